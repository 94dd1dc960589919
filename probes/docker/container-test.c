#include "probes/docker/container-test.h"

#include <inttypes.h>
#include <signal.h>

#include "common/file.h"
#include "common/product.h"
#include "common/quantity.h"
#include "probes/docker/client.h"
#include "probes/docker/replies.h"

#define NAME_PREFIX "runner-health-test-"
#define IMAGE_PREFIX "localhost/"
#define PROGRAM_MAX_BYTES (64 * MIB)
/* A busy engine takes far longer to start a container than to answer a ping. */
#define REQUEST_TIMEOUTS 6
/* A run ends at its first timeout, and then only tidies. This leaves room for slow requests too. */
#define RUN_REQUEST_TIMEOUTS 5
/* With a second name, one container that the engine cannot remove does not stop the tests. */
#define N_NAMES 2
/* The status of a container that a signal has ended is this plus the signal's number. */
#define SIGNAL_STATUS 128

#define TAR_BLOCK_SIZE ((size_t)512)

struct tar_header {
    char name[100], mode[8], uid[8], gid[8], size[12], mtime[12], checksum[8], type;
    char link[100], magic[6], version[2], unused[247];
};
_Static_assert(sizeof(struct tar_header) == TAR_BLOCK_SIZE, "a header fills one block");

int container_image_make(struct text *ret) {
    static const char zeros[3 * TAR_BLOCK_SIZE];
    _cleanup_free_ char *path = path_find_helper(HOOK_PROGRAM);
    _cleanup_text_ struct text program = {0};
    struct tar_header header = {.name = HOOK_PROGRAM,
                                .mode = "0000755",
                                .uid = "0000000",
                                .gid = "0000000",
                                .mtime = "00000000000",
                                .type = '0',
                                .magic = "ustar",
                                .version = {'0', '0'}};
    unsigned sum = 0;
    int r = path ? file_read(path, PROGRAM_MAX_BYTES, &program, NULL) : -ENOENT;

    if (r < 0)
        return r;
    PRINT_STRING(header.size, "%011zo", program.length);
    /* The checksum counts its own field as spaces. */
    memset(header.checksum, ' ', sizeof(header.checksum));
    FOR_EACH(byte, (const unsigned char *)&header, sizeof(header))
        sum += *byte;
    PRINT_STRING(header.checksum, "%06o", sum);

    text_add(ret, (const char *)&header, sizeof(header));
    text_add(ret, program.data, program.length);
    /* The file is padded to a whole block, and two empty blocks end the archive. */
    text_add(ret, zeros, -program.length % TAR_BLOCK_SIZE + 2 * TAR_BLOCK_SIZE);
    return 0;
}

struct session {
    const struct subject *subject;
    const struct container_plan *plan;
    struct container_result *result;
    struct docker_client client;
    char name[NAME_SIZE];
    /* A request had no answer, so the engine may yet make something after we have tidied. */
    bool has_lost_request;
};

bool container_test_owns(const char *name) {
    return after_prefix(name, NAME_PREFIX);
}

uint64_t container_test_limit_usec(const struct settings *settings) {
    return settings->docker.timeout_usec * REQUEST_TIMEOUTS * RUN_REQUEST_TIMEOUTS;
}

/* The host's name is part of it, since several nodes may share a remote engine. */
static void choose_name(struct session *session, unsigned number) {
    char host[HOST_NAME_MAX + 1] = "";

    gethostname(host, sizeof(host) - 1);
    PRINT_STRING(session->name, NAME_PREFIX "%016" PRIx64 "-%u",
                 digest_string(digest_string(DIGEST_START, host), session->subject->runner->id),
                 number);
}

static bool connect_engine(struct session *session) {
    bool is_there = docker_connect(session->subject, &session->client);

    session->client.timeout_usec *= REQUEST_TIMEOUTS;
    return is_there;
}

static bool was_refused_with(const struct session *session, long status) {
    return session->client.outcome.kind == DOCKER_REFUSED &&
           session->client.outcome.http_status == status;
}

static bool remove_object(struct session *session, const char *folder, const char *query) {
    _cleanup_free_ char *path = xasprintf("%s%s%s", folder, session->name, query);

    return docker_call(&session->client, "DELETE", path, NULL) || was_refused_with(session, 404);
}

static bool remove_container(struct session *session) {
    return remove_object(session, "/containers/", "?force=1");
}

static bool remove_all(struct session *session) {
    bool is_gone = remove_container(session);

    if (!is_gone && session->client.outcome.kind != DOCKER_REFUSED)
        return false;
    is_gone &= remove_object(session, "/networks/", "");
    return remove_object(session, "/images/" IMAGE_PREFIX, "") && is_gone;
}

static bool remove_under_each_name(struct session *session) {
    bool is_tidy = true;

    for (unsigned number = 0; number < N_NAMES; number++) {
        choose_name(session, number);
        is_tidy &= remove_all(session);
        if (session->client.outcome.error < 0)
            return false;
    }
    return is_tidy;
}

bool container_test_tidy(const struct subject *subject) {
    struct session session = {.subject = subject};

    return connect_engine(&session) && remove_under_each_name(&session);
}

/* Records that the last request has failed, and returns false. An engine that has gone is left to
 * docker.engine. A missing or a busy object means that somebody has pruned ours in mid-test. */
static bool fail_request(struct session *session, enum container_step step, const char *action) {
    const struct docker_outcome *outcome = &session->client.outcome;
    struct container_result *result = session->result;
    bool is_late = outcome->kind == DOCKER_UNREACHABLE && outcome->error == -ETIMEDOUT;
    bool is_refused = outcome->kind == DOCKER_REFUSED && !was_refused_with(session, 404) &&
                      !was_refused_with(session, 409);

    session->has_lost_request |= outcome->kind == DOCKER_UNREACHABLE;
    result->outcome = is_late || is_refused ? CONTAINER_FAILED : CONTAINER_NOT_TESTED;
    result->failed_step = step;
    if (is_late)
        PRINT_STRING(result->message, "the engine did not %s within %s", action,
                     DURATION(session->client.timeout_usec));
    else
        PRINT_STRING(result->message, "the engine could not %s: %s", action,
                     docker_failure(&session->client));
    return false;
}

static bool find_free_name(struct session *session) {
    for (unsigned number = 0; number < N_NAMES; number++) {
        choose_name(session, number);
        if (remove_all(session))
            return true;
        if (session->client.outcome.error < 0)
            break;
    }
    return fail_request(session, CONTAINER_STEP_START, "remove an earlier test's container");
}

static bool import_image(struct session *session) {
    _cleanup_free_ char *path =
        xasprintf("/images/create?fromSrc=-&repo=" IMAGE_PREFIX "%s&tag=latest", session->name);

    if (!docker_post_tar(&session->client, path, &session->plan->image))
        return fail_request(session, CONTAINER_STEP_IMAGE, "import an image");
    session->result->passed_steps |= BIT(CONTAINER_STEP_IMAGE);
    return true;
}

static bool create_network(struct session *session) {
    _cleanup_json_ json_t *body =
        must(json_pack("{ss sb}", "Name", session->name, "CheckDuplicate", true));

    if (docker_post(&session->client, "/networks/create", body, NULL))
        return true;
    fail_request(session, CONTAINER_STEP_NETWORK, "make a network");
    /* Nothing of ours can be missing here. Docker 20.10 answers so when it has no address range
     * left. */
    if (was_refused_with(session, 404))
        session->result->outcome = CONTAINER_FAILED;
    return false;
}

/* The value has the form HOST[:INSIDE[:PERMISSIONS]], or HOST:PERMISSIONS. */
static json_t *describe_device(char *value) {
    const char *host = strsep(&value, ":");
    const char *inside = value && *value == '/' ? strsep(&value, ":") : host;

    return must(json_pack("{so so so}", "PathOnHost", json_text(host), "PathInContainer",
                          json_text(inside), "CgroupPermissions", json_text(value ?: "rwm")));
}

/* Turns the flags that give access to devices into what `docker run` would send. The labels are
 * left out with the rest, since they would make the container pass for a job's. */
static void add_gpu_flag(const char *flag, json_t *host_config) {
    _cleanup_free_ char *words = xstrdup(flag);
    json_t *devices = must(json_array()), *groups = must(json_array());
    char *rest = NULL;

    for (char *word = strtok_r(words, WHITESPACE, &rest); word;
         word = strtok_r(NULL, WHITESPACE, &rest)) {
        const char *option = strsep(&word, "=");

        if (!streq(option, "--device") && !streq(option, "--group-add"))
            continue;
        char *value = word ?: strtok_r(NULL, WHITESPACE, &rest);
        if (!value)
            break;
        if (streq(option, "--device"))
            json_array_append_new(devices, describe_device(value));
        else
            json_array_append_new(groups, json_text(value));
    }
    json_object_set_new(host_config, "Devices", devices);
    json_object_set_new(host_config, "GroupAdd", groups);
}

static void add_devices(const struct session *session, json_t *config) {
    const struct runner *runner = session->subject->runner;
    json_t *command = json_object_get(config, "Cmd");

    add_gpu_flag(session->plan->gpu_flag, json_object_get(config, "HostConfig"));
    json_array_append_new(command,
                          json_textf("--open-by=%" PRIu64, session->plan->open_by_wall_usec));
    json_array_append_new(command, json_text("/dev/kfd"));
    FOR_EACH(index, runner->scope.selected.nodes, runner->scope.selected.count)
        json_array_append_new(command,
                              json_textf("/dev/dri/renderD%u",
                                         session->subject->world->live.nodes[*index].render_minor));
    /* Root would need no group. Under a rootless engine, root is the runner's user already. */
    if (!runner->engine->rootless)
        json_object_set_new(config, "User",
                            json_textf("%u:%u", runner->credentials.uid, runner->credentials.gid));
}

static json_t *describe_container(const struct session *session, enum container_step step) {
    json_t *config = must(json_pack("{ss+ s[ss] s{ss}}", "Image", IMAGE_PREFIX, session->name,
                                    "Cmd", "/" HOOK_PROGRAM, "devices", "HostConfig", "NetworkMode",
                                    step == CONTAINER_STEP_START ? "none" : session->name));

    if (step == CONTAINER_STEP_DEVICES)
        add_devices(session, config);
    return config;
}

static bool take_exit_status(struct session *session, enum container_step step, int64_t status) {
    struct container_result *result = session->result;

    result->passed_steps |= BIT(CONTAINER_STEP_START);
    if (status == 0) {
        result->passed_steps |= (uint32_t)(BIT(CONTAINER_STEP_PROGRAM) | (BIT(step + 1) - 1));
        return true;
    }
    result->outcome = CONTAINER_FAILED;
    if (status > EXIT_DEVICE_BASE && status <= EXIT_DEVICE_BASE + EXIT_DEVICE_ERRNO_MAX) {
        result->failed_step = CONTAINER_STEP_DEVICES;
        PRINT_STRING(result->message, "a container with $GPU_FLAG cannot use its devices: %s",
                     strerror((int)(status - EXIT_DEVICE_BASE)));
    } else if (status == SIGNAL_STATUS + SIGKILL || status == SIGNAL_STATUS + SIGTERM) {
        result->outcome = CONTAINER_NOT_TESTED;
        COPY_STRING(result->message, "something else ended the test's container");
    } else {
        result->failed_step = CONTAINER_STEP_PROGRAM;
        PRINT_STRING(result->message, "the container's program ended with status %" PRId64, status);
    }
    return false;
}

/* Runs a container that has what the step is about, and what the steps before it are about. */
static bool run_container(struct session *session, enum container_step step) {
    static const char *const actions[] = {
        [CONTAINER_STEP_START] = "start a container",
        [CONTAINER_STEP_NETWORK] = "start a container on a network of its own",
        [CONTAINER_STEP_DEVICES] = "start a container with $GPU_FLAG",
    };
    _cleanup_free_ char *create = xasprintf("/containers/create?name=%s", session->name),
                        *start = xasprintf("/containers/%s/start", session->name),
                        *wait = xasprintf("/containers/%s/wait", session->name);
    _cleanup_json_ json_t *config = describe_container(session, step), *reply = NULL;
    struct docker_client *client = &session->client;

    if (!docker_post(client, create, config, NULL) || !docker_post(client, start, NULL, NULL) ||
        !docker_post(client, wait, NULL, &reply))
        return fail_request(session, step, actions[step]);

    const json_t *status = json_object_get(reply, "StatusCode");
    return take_exit_status(session, step,
                            json_is_integer(status) ? json_integer_value(status) : -1);
}

/* Whether a plainer container could show that the failure lies in an earlier step. */
static bool may_narrow_down(struct session *session) {
    return session->result->outcome == CONTAINER_FAILED && !session->has_lost_request &&
           !(session->result->passed_steps & BIT(CONTAINER_STEP_START)) &&
           remove_container(session);
}

/* A test that passes starts one container. After a refusal, ever plainer ones find the step that is
 * at fault, since that decides whether the failure counts. */
static void run_steps(struct session *session) {
    const struct container_plan *plan = session->plan;
    struct container_result *result = session->result;

    if (!import_image(session) || !create_network(session))
        return;
    if (run_container(session, plan->gpu_flag ? CONTAINER_STEP_DEVICES : CONTAINER_STEP_NETWORK)) {
        result->outcome = CONTAINER_PASSED;
        COPY_STRING(result->message, "a container ran on a network of its own");
        if (plan->gpu_flag)
            PRINT_STRING(result->message, "a container ran on a network of its own, and %s",
                         clock_usec(CLOCK_REALTIME) < plan->open_by_wall_usec
                             ? "opened its devices"
                             : "may open its devices");
        return;
    }
    if (plan->gpu_flag && may_narrow_down(session))
        run_container(session, CONTAINER_STEP_NETWORK);
    if (may_narrow_down(session))
        run_container(session, CONTAINER_STEP_START);
    /* An engine that hangs has started no container at all, and is not given another. */
    if (session->has_lost_request)
        result->failed_step = CONTAINER_STEP_START;
}

void container_test_perform(const struct subject *subject, const struct container_plan *plan,
                            struct container_result *ret) {
    struct session session = {.subject = subject, .plan = plan, .result = ret};

    if (!connect_engine(&session)) {
        PRINT_STRING(ret->message, "the engine does not answer: %s",
                     docker_failure(&session.client));
        return;
    }
    if (!find_free_name(&session))
        return;
    run_steps(&session);
    ret->is_tidy = remove_under_each_name(&session) && !session.has_lost_request;
}
