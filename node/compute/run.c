#include "node/compute/run.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "common/alloc.h"
#include "common/file.h"
#include "common/product.h"
#include "common/quantity.h"
#include "node/compute/results.h"
#include "node/private.h"
#include "node/sampling/sampler.h"
#include "probes/facts.h"
#include "probes/sysfs.h"

#define NOBODY 65534
/* An APU shares the host's memory, so a test takes no more than this of it. */
#define SHARED_MEMORY_LIMIT_BYTES (4 * GIB)

/* Each step has its own deadline. This limit ends a helper that announces new steps for ever. */
#define RUN_LIMIT_USEC USEC_PER_HOUR
/* How often we look for a job that calls no hook, and how often for the memory to come back. */
#define WATCH_USEC (500 * USEC_PER_MSEC)
#define DRAIN_POLL_USEC (20 * USEC_PER_MSEC)
/* Memory that is not back after this long is left for gpu.memory to judge. */
#define DRAIN_LIMIT_USEC (10 * USEC_PER_SEC)
#define DRAIN_SLACK_BYTES (16 * MIB)
/* A killed helper gets at least this long to exit before it counts as stuck. */
#define EXIT_LIMIT_USEC (5 * USEC_PER_SEC)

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

static void write_request(const struct subject *subject, enum test_kind kind, uint64_t peers,
                          struct test_request *request) {
    const struct world *world = subject->world;
    const struct gpu *gpu = subject->gpu;
    const struct gpu_model *model = gpu_model_find(gpu->device_id);

    request->kind = kind;
    COPY_STRING(request->arch, gpu_arch(gpu->node->gfx_version).string);
    COPY_STRING(request->library, facts_rocr(subject)->library);
    request->trusts_group_root = !has_runner_in_group_root(world);
    request->memory_limit_bytes = !model || model->kind == MODEL_SHARED_MEMORY
                                      ? SHARED_MEMORY_LIMIT_BYTES / gpu->n_partitions
                                      : UINT64_MAX;
    /* The partitions of a GPU share its links, so one partition is enough to test them. */
    FOR_EACH(node, world->live.nodes, world->live.count)
        if (streq(node->address, gpu->address) &&
            request->n_partitions < (kind == TEST_PEERS ? 1 : PARTITIONS_MAX))
            request->partitions[request->n_partitions++] =
                (struct test_target){.gpu_id = node->gpu_id, .render_minor = node->render_minor};
    for (size_t i = 0; i < world->n_gpus; i++)
        if (peers & BIT(i))
            request->peers[request->n_peers++] =
                (struct test_target){.gpu_id = world->gpus[i].node->gpu_id,
                                     .render_minor = world->gpus[i].node->render_minor};
}

/* The child finds this through `launching`, in its copy of our memory, since the task's userdata is
 * the run. */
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

/* `spec` needs only its deadline and callbacks. Its on_done is called whatever happens. */
static void helper_start(sd_event *event, const struct subject *subject, enum test_kind kind,
                         uint64_t peers, struct task_spec spec, struct helper *helper) {
    struct test_exchange exchange = {.version = TEST_EXCHANGE_VERSION,
                                     .answer.step_usec = now_usec()};
    struct launch launch = {.subject = subject, .credentials = {.uid = NOBODY, .gid = NOBODY}};

    write_request(subject, kind, peers, &exchange.request);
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

static struct gpu_record *record_of(const struct test_run *run, size_t index) {
    return results_record(&run->node->world.compute, run->gpus[index].address);
}

static void vacate_gpus(const struct test_run *run) {
    if (run->state < RUN_STUCK)
        FOR_EACH(gpu, run->gpus, run->n_gpus)
            occupants_remove(&run->node->world.occupants, gpu->address);
}

static void go_to(struct test_run *run, enum run_state state) {
    if (state >= RUN_STUCK)
        vacate_gpus(run);
    run->state = state;
    run->state_usec = run->sampled_usec = now_usec();
    record_of(run, 0)->stuck_since_usec = state == RUN_STUCK ? run->state_usec : 0;
    node_wake(run->node);
}

static void take_links(struct test_run *run, const struct test_answer *answer) {
    for (size_t i = 0; i + 1 < run->n_gpus; i++) {
        struct test_result link = run->result;

        link.stage = STAGE_PEERS;
        if ((answer->right_peers | answer->wrong_peers) & BIT(i)) {
            link.outcome = answer->right_peers & BIT(i) ? TEST_PASSED : TEST_WRONG;
            *link.detail = '\0';
        } else if (!test_has_failed(link.outcome) || answer->stage != STAGE_PEERS ||
                   answer->peer != i) {
            continue;
        }
        results_take_link(&run->node->world.compute, run->gpus[0].address, run->gpus[i + 1].address,
                          &link);
    }
}

_printf_(4, 5) static void conclude(struct test_run *run, const struct test_answer *answer,
                                    enum test_outcome outcome, const char *format, ...) {
    _cleanup_free_ char *detail = XFORMAT(format);
    struct gpu_record *record = record_of(run, 0);
    struct test_result *result = &run->result;

    /* A failure while ROCr loads says nothing about the GPU. */
    result->outcome = answer->stage == STAGE_LIBRARY ? TEST_NOT_TESTED : outcome;
    COPY_STRING(result->detail, result->outcome == outcome ? detail : "ROCr crashed when loaded");
    result->stage = answer->stage;
    result->partition = answer->partition;
    result->tested_bytes = answer->tested_bytes;
    record->ended_usec = now_usec();
    result->took_usec = record->ended_usec - result->began.usec;
    /* If tests have worked with this setup, a test that could not begin is still owed, so its start
     * is not noted. */
    if (result->outcome != TEST_NOT_TESTED || result->kind == TEST_PEERS || run->plan.is_void ||
        !compute_is_proven(&run->node->world.compute, result->setup, TEST_QUICK))
        record->began_usec[result->kind] = result->began.usec;
    record->stalled_usec = 0;
    record->tried_setup = result->setup;
    record->had_job = false;
    if (!result_is_of_gpu_alone(result))
        take_links(run, answer);
    else
        results_take(&run->node->world.compute, record, result);
    if (outcome == TEST_PASSED && result->kind != TEST_QUICK)
        results_take_speeds(record, result->setup, answer->speeds);
}

static void conclude_at_exit(struct test_run *run, int error) {
    struct test_answer answer = helper_read(&run->helper);

    if (answer.outcome != TEST_PENDING)
        conclude(run, &answer, answer.outcome, "%s", answer.detail);
    else if (error == -ECANCELED)
        conclude(run, &answer, TEST_NOT_TESTED,
                 "the helper was killed, perhaps for lack of memory");
    else
        conclude(run, &answer, TEST_NOT_TESTED, "%s could not run, or is of another version: %s",
                 GPU_TEST_PROGRAM, error_text(error));
}

static void on_done(void *shared, int error, void *userdata) {
    struct test_run *run = userdata;
    struct test_answer answer = helper_read(&run->helper);
    bool is_stuck = run->helper.task;

    if (is_stuck && !test_has_failed(run->result.outcome) && answer.stage >= STAGE_LOAD)
        conclude(run, &answer, TEST_HUNG, "the helper does not end");
    else if (run->state == RUN_WORKING)
        conclude_at_exit(run, error);
    run->has_news = true;
    go_to(run, is_stuck ? RUN_STUCK : RUN_DRAINING);
}

static void on_gone(void *userdata) {
    go_to(userdata, RUN_OVER);
}

static void add_gpu(struct test_run *run, struct gpu *gpu) {
    struct subject subject = subject_of_gpu(&run->node->world, gpu);
    const struct gpu_vram_facts *vram = facts_gpu_vram(&subject);
    struct run_gpu *used = &run->gpus[run->n_gpus++];

    COPY_STRING(used->address, gpu->address);
    used->used_bytes = vram ? vram->used_bytes : 0;
}

void run_start(const struct subject *subject, struct node *node, struct run_plan plan) {
    struct test_run *run = xcalloc(1, sizeof(*run));
    _cleanup_free_ char *lack = helper_find_lack(subject);

    *ARRAY_APPEND(node->tester.runs, node->tester.n_runs) = run;
    run->node = node;
    run->plan = plan;
    run->helper.fd = -1;
    run->result = (struct test_result){.kind = plan.kind,
                                       .setup = helper_setup(subject),
                                       .began = moment_now(),
                                       .began_ticks = ticks_now()};
    add_gpu(run, subject->gpu);
    if (plan.is_void) {
        /* The run never occupies its GPU, which a site command may have. */
        run->state = RUN_OVER;
        conclude(run, &(struct test_answer){0}, TEST_NOT_TESTED, "%s", lack ?: "it has no peer");
        run->has_news = true;
        go_to(run, RUN_OVER);
        return;
    }

    for (size_t i = 0; i < node->world.n_gpus; i++)
        if (plan.peers & BIT(i))
            add_gpu(run, &node->world.gpus[i]);
    FOR_EACH(gpu, run->gpus, run->n_gpus)
        occupants_add(&node->world.occupants, gpu->address, OCCUPANT_TEST);
    go_to(run, RUN_WORKING);
    helper_start(node->event, subject, plan.kind, plan.peers,
                 (struct task_spec){.timeout_usec = RUN_LIMIT_USEC,
                                    .on_done = on_done,
                                    .on_gone = on_gone,
                                    .userdata = run},
                 &run->helper);
    run->pid = run->helper.task ? task_pid(run->helper.task) : 0;
}

/* Adds up the time that cancelled runs have spent in stages which should take milliseconds.
 * Otherwise a GPU whose jobs follow each other closely could hang in every test and never be
 * caught. */
static void count_stall(struct test_run *run, const struct test_answer *answer) {
    uint64_t usec = usec_between(answer->step_usec, now_usec()),
             *sum_usec = &record_of(run, 0)->stalled_usec;

    if ((answer->stage != STAGE_COMPUTE && answer->stage != STAGE_PATTERN) || usec < USEC_PER_SEC)
        return;
    *sum_usec += usec;
    if (*sum_usec >= run->node->world.settings->compute.timeout_usec)
        conclude(run, answer, TEST_HUNG, "no answer in several tests, within %s in all",
                 DURATION(*sum_usec));
}

void run_cancel(struct test_run *run) {
    if (run->state != RUN_WORKING)
        return;
    /* The helper may have answered already, and only be slow to exit. */
    struct test_answer answer = helper_read(&run->helper);
    if (answer.outcome != TEST_PENDING)
        conclude_at_exit(run, 0);
    else if (run->result.outcome == TEST_PENDING)
        count_stall(run, &answer);
    task_cancel(run->helper.task);
    task_set_deadline(run->helper.task,
                      now_usec() +
                          MAX(run->node->world.settings->compute.timeout_usec, EXIT_LIMIT_USEC));
    go_to(run, RUN_ENDING);
}

static void keep_deadline(struct test_run *run) {
    uint64_t timeout_usec = run->node->world.settings->compute.timeout_usec;
    struct test_answer answer = helper_read(&run->helper);

    if (!node_has_reached(run->node, answer.step_usec + timeout_usec))
        return;
    /* ROCr's start waits for every exiting GPU process, which says nothing of this GPU. */
    if (answer.outcome == TEST_PENDING && answer.stage <= STAGE_START)
        conclude(run, &answer, TEST_NOT_TESTED, "ROCr did not start within %s",
                 DURATION(timeout_usec));
    else if (answer.outcome == TEST_PENDING)
        conclude(run, &answer, TEST_HUNG, "no answer within %s", DURATION(timeout_usec));
    run_cancel(run);
}

static void watch_for_work(struct test_run *run) {
    struct world *world = &run->node->world;

    if (node_has_reached(run->node, run->sampled_usec + WATCH_USEC)) {
        run->sampled_usec = run->node->now.usec;
        node_wake_at(run->node, run->sampled_usec + WATCH_USEC);
        sample_refresh(world->samples[PROBE_holders], run->sampled_usec);
        FOR_EACH(runner, world->runners, world->n_runners)
            sample_refresh((*runner)->samples[PROBE_runner_process], run->sampled_usec);
    }
}

/* Returns whether fresh samples have arrived. Sets *ret to whether they show that the helper's
 * memory has been freed. */
static bool measure_return(struct test_run *run, bool *ret) {
    struct world *world = &run->node->world;
    struct subject subject = subject_of_node(world);
    bool is_measured = sample_refresh(world->samples[PROBE_holders], run->sampled_usec);
    const struct holder_facts *holders = facts_holders(&subject);

    *ret = true;
    for (size_t i = 0; holders && i < holders->count; i++)
        *ret &= holders->holdings[i].process.pid != run->pid;
    FOR_EACH(used, run->gpus, run->n_gpus) {
        int index = world_find_gpu(world, used->address);
        if (index < 0)
            continue;

        subject.gpu = &world->gpus[index];
        is_measured &= sample_refresh(subject.gpu->samples[PROBE_gpu_vram], run->sampled_usec);
        const struct gpu_vram_facts *vram = facts_gpu_vram(&subject);
        *ret &= !vram || vram->used_bytes <= used->used_bytes + DRAIN_SLACK_BYTES;
    }
    return is_measured;
}

static void drain(struct test_run *run) {
    bool is_back = false, is_measured = measure_return(run, &is_back);

    if ((is_measured && is_back) ||
        node_has_reached(run->node, run->state_usec + DRAIN_LIMIT_USEC)) {
        go_to(run, RUN_OVER);
    } else if (is_measured && node_has_reached(run->node, run->sampled_usec + DRAIN_POLL_USEC)) {
        run->sampled_usec = run->node->now.usec;
        measure_return(run, &is_back);
    }
}

void run_follow(struct test_run *run) {
    if (run->state == RUN_WORKING) {
        watch_for_work(run);
        keep_deadline(run);
    } else if (run->state == RUN_DRAINING) {
        drain(run);
    }
}

void run_free(struct test_run *run) {
    vacate_gpus(run);
    task_abandon(run->helper.task);
    closep(&run->helper.fd);
    free(run);
}

struct test_run *run_find(const struct tester *tester, const char *address) {
    FOR_EACH(run, tester->runs, tester->n_runs)
        if (streq((*run)->gpus[0].address, address))
            return *run;
    return NULL;
}
