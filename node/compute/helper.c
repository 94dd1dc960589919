#include "node/compute/helper.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "common/alloc.h"
#include "common/file.h"
#include "common/quantity.h"
#include "probes/facts.h"
#include "probes/sysfs.h"

#define NOBODY 65534
/* An APU's memory is the host's, and others need it too. */
#define SHARED_MEMORY_LIMIT_BYTES (4 * GIB)

uint64_t helper_setup(const struct subject *subject) {
    const struct rocr_facts *rocr = facts_rocr(subject);
    const struct kfd_node *logical = subject->gpu->node;
    const uint64_t mode[] = {logical->device_id, logical->compute_units,
                             logical->memory_bytes / GIB, subject->gpu->n_partitions};

    if (!rocr)
        return 0;
    return digest_string(digest_bytes(rocr->identity, mode, sizeof(mode)),
                         driver_version(facts_pci(subject)) ?: "");
}

char *helper_find_lack(const struct subject *subject) {
    const struct rocr_facts *rocr = facts_rocr(subject);
    const char *named = subject->settings->compute.library;

    if (!rocr)
        return xstrdup("the search for ROCr gave no answer");
    if (!*rocr->helper)
        return xstrdup(GPU_TEST_PROGRAM " is not installed");
    if (!*rocr->library && *named)
        return xasprintf("[compute] library names %s, which does not exist", named);
    if (!*rocr->library)
        return xstrdup("there is no " ROCR_LIBRARY "; install ROCr, or set [compute] library");
    return NULL;
}

static bool has_runner_in_group_root(const struct world *world) {
    FOR_EACH(runner, world->runners, world->n_runners)
        if (!(*runner)->has_credentials || credentials_have_group(&(*runner)->credentials, 0))
            return true;
    return false;
}

static void write_order(const struct subject *subject, enum test_kind kind, uint64_t peers,
                        struct test_order *order) {
    const struct world *world = subject->world;
    const struct gpu *gpu = subject->gpu;
    const struct gpu_model *model = gpu_model_find(gpu->device_id);

    order->kind = kind;
    COPY_STRING(order->arch, gpu_arch(gpu->node->gfx_version).string);
    COPY_STRING(order->library, facts_rocr(subject)->library);
    order->trusts_group_root = !has_runner_in_group_root(world);
    order->memory_limit_bytes = !model || model->kind == MODEL_SHARED_MEMORY
                                    ? SHARED_MEMORY_LIMIT_BYTES / gpu->n_partitions
                                    : UINT64_MAX;
    /* The partitions of a GPU share its links. */
    FOR_EACH(node, world->live.nodes, world->live.count)
        if (streq(node->address, gpu->address) &&
            order->n_partitions < (kind == TEST_PEERS ? 1 : PARTITIONS_MAX))
            order->partitions[order->n_partitions++] =
                (struct test_target){node->gpu_id, node->render_minor};
    for (size_t i = 0; i < world->n_gpus; i++)
        if (peers & BIT(i))
            order->peers[order->n_peers++] = (struct test_target){
                world->gpus[i].node->gpu_id, world->gpus[i].node->render_minor};
}

/* What the child needs, beside the caller's userdata. It has a copy of our memory. */
struct launch {
    const struct subject *subject;
    struct credentials credentials;
    int fd;
};

static struct launch *launching;

static void join_group_of(struct credentials *credentials, const char *path) {
    struct stat status;

    if (sysfs_stat(&status, "%s", path) >= 0 && status.st_gid != 0)
        credentials_add_group(credentials, status.st_gid);
}

static int join_groups(void *userdata) {
    const struct world *world = launching->subject->world;
    int r = sysfs_set_root(world->sysroot);
    char path[32];

    join_group_of(&launching->credentials, "/dev/kfd");
    FOR_EACH(node, world->live.nodes, world->live.count) {
        PRINT_STRING(path, "/dev/dri/renderD%u", node->render_minor);
        join_group_of(&launching->credentials, path);
    }
    return r;
}

/* The environment is empty, since ROCr's variables can load code and hide compute units. */
static int become_helper(void *shared, void *userdata) {
    const struct rocr_facts *rocr = facts_rocr(launching->subject);
    sigset_t none;

    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (rocr && dup2(launching->fd, STDIN_FILENO) >= 0 && chdir("/") >= 0 &&
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) >= 0)
        execle(rocr->helper, GPU_TEST_PROGRAM, launching->subject->gpu->address, NULL,
               (char *[]){NULL});
    return negative_errno();
}

void helper_start(sd_event *event, const struct subject *subject, enum test_kind kind,
                  uint64_t peers, struct task_spec spec, struct helper *helper) {
    struct test_exchange exchange = {TEST_EXCHANGE_VERSION, .answer.step_usec = now_usec()};
    struct launch launch = {subject, {NOBODY, NOBODY}};

    write_order(subject, kind, peers, &exchange.order);
    launch.fd = helper->fd = memfd_create(GPU_TEST_PROGRAM, MFD_CLOEXEC);
    int r = helper->fd < 0 ? negative_errno()
                           : file_write_all(helper->fd, (char *)&exchange, sizeof(exchange));
    if (r < 0) {
        spec.on_done(NULL, r, spec.userdata);
        return;
    }
    spec.credentials = geteuid() == 0 ? &launch.credentials : NULL;
    spec.kept_fds[0] = helper->fd;
    spec.prepare = join_groups;
    spec.run = become_helper;
    launching = &launch;
    task_start(event, &spec, &helper->task);
    launching = NULL;
}

struct test_answer helper_read(const struct helper *helper) {
    struct test_answer answer;

    if (pread(helper->fd, &answer, sizeof(answer), offsetof(struct test_exchange, answer)) !=
            sizeof(answer) ||
        answer.stage >= STAGE_COUNT || answer.outcome >= TEST_OUTCOME_COUNT)
        return (struct test_answer){0};
    answer.detail[sizeof(answer.detail) - 1] = '\0';
    answer.step_usec = MIN(answer.step_usec, now_usec());
    return answer;
}

void helper_done(struct helper *helper) {
    task_abandon(helper->task);
    closep(&helper->fd);
}
