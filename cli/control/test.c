/* runner-health test: starts an operator test, follows it, and prints the result.
 *
 * The daemon runs the test if there is one, since it knows of the jobs. Otherwise the same code
 * runs in this process. Both give their progress in the form of the reply of /v1/test. */
#include "cli/cli.h"
#include "cli/survey.h"
#include "cli/table.h"
#include "common/alloc.h"
#include "common/file.h"
#include "common/quantity.h"
#include "node/compute/operator-test.h"
#include "node/compute/results.h"
#include "node/storage/state.h"
#include "node/world/samples.h"

#define POLL_USEC (100 * USEC_PER_MSEC)
#define LOOK_USEC USEC_PER_SEC
/* A shorter wait than this is not announced. */
#define SHORT_WAIT_USEC (500 * USEC_PER_MSEC)

enum gpu_state {
    GPU_WAITING,
    GPU_RUNNING,
    GPU_DONE,
};

enum overall_result {
    OVERALL_PENDING,
    OVERALL_FAILED,
    OVERALL_PASSED,
    OVERALL_NOT_TESTED,
};

static const char *const state_names[] = {
    [GPU_WAITING] = "waiting", [GPU_RUNNING] = "running", [GPU_DONE] = "done"};
static const char *const result_names[] = {[OVERALL_PENDING] = "pending",
                                           [OVERALL_FAILED] = "failed",
                                           [OVERALL_PASSED] = "passed",
                                           [OVERALL_NOT_TESTED] = "not tested"};

struct tested_gpu {
    char *address, *waiting, *stage, *result, *message, *warning;
    enum gpu_state state;
    uint64_t bytes_per_second[SPEED_COUNT];
    double seconds;
    bool failed;
};

struct tested_container {
    char *runner, *result, *message, *warning;
    bool failed;
};

struct test_reply {
    json_t *json;
    uint64_t id;
    bool deep, done;
    enum overall_result result;
    struct tested_gpu *gpus;
    size_t n_gpus;
    struct tested_container *containers;
    size_t n_containers;
};

static const struct field speed_fields[] = {
    FIELD(struct tested_gpu, "memory", bytes_per_second[SPEED_MEMORY]),
    FIELD(struct tested_gpu, "copy", bytes_per_second[SPEED_COPY]),
    FIELD(struct tested_gpu, "peers", bytes_per_second[SPEED_PEERS]),
    {0},
};

static const struct field gpu_fields[] = {
    FIELD(struct tested_gpu, "address", address),
    FIELD_ENUM(struct tested_gpu, "state", state, state_names),
    FIELD(struct tested_gpu, "waiting", waiting),
    FIELD(struct tested_gpu, "stage", stage),
    FIELD(struct tested_gpu, "result", result),
    FIELD(struct tested_gpu, "message", message),
    FIELD(struct tested_gpu, "warning", warning),
    FIELD_GROUP("bytes_per_second", speed_fields),
    FIELD(struct tested_gpu, "seconds", seconds),
    FIELD(struct tested_gpu, "failed", failed),
    {0},
};

static const struct field container_fields[] = {
    FIELD(struct tested_container, "runner", runner),
    FIELD(struct tested_container, "result", result),
    FIELD(struct tested_container, "message", message),
    FIELD(struct tested_container, "warning", warning),
    FIELD(struct tested_container, "failed", failed),
    {0},
};

static const struct field reply_fields[] = {
    FIELD(struct test_reply, "id", id),
    FIELD(struct test_reply, "deep", deep),
    FIELD(struct test_reply, "done", done),
    FIELD_ENUM(struct test_reply, "result", result, result_names),
    FIELD_LIST(struct test_reply, "gpus", gpus, n_gpus, gpu_fields),
    FIELD_LIST(struct test_reply, "containers", containers, n_containers, container_fields),
    {0},
};

static void reply_done(struct test_reply *reply) {
    fields_release(reply_fields, reply);
    json_decref(reply->json);
    *reply = (struct test_reply){0};
}

struct progress {
    struct survey survey; /* comes first, since the survey's callbacks get its address */
    const struct arguments *arguments;
    struct test_reply latest;
    /* The last line that was printed on each GPU, on waiting, and on saving. */
    char *told_of_gpu[GPUS_MAX], *told_of_wait, *told_of_saving;
    uint64_t started_usec, ran_usec, sampled_usec, saved_serial;
    int status;
};

static void progress_done(struct progress *progress) {
    survey_done(&progress->survey);
    reply_done(&progress->latest);
    FOR_EACH(line, progress->told_of_gpu, GPUS_MAX)
        free(*line);
    free(progress->told_of_wait);
    free(progress->told_of_saving);
}

/* Prints a line unless it repeats *last. Takes over `line`. */
static void tell(char **last, char *line) {
    if (!streq_ptr(*last, line))
        fprintf(stderr, "%s\n", line);
    replace_string(last, line);
}

/* Takes over `reply`, and prints what is new in it. Returns whether to go on following the test. */
static bool take_progress(struct progress *progress, json_t *reply) {
    struct test_reply *latest = &progress->latest;
    const char *waiting = NULL;

    reply_done(latest);
    latest->json = reply;
    reply_read(reply_fields, latest, reply);
    /* A test's rows are fixed when it begins, so an index stands for one GPU throughout. */
    for (size_t i = 0; i < MIN(latest->n_gpus, GPUS_MAX); i++) {
        const struct tested_gpu *gpu = &latest->gpus[i];

        if (gpu->state == GPU_RUNNING) {
            tell(&progress->told_of_gpu[i], xasprintf("%s: %s", gpu->address, gpu->stage));
            progress->ran_usec = now_usec();
        }
        if (!waiting && *gpu->waiting)
            waiting = gpu->waiting;
    }
    if (waiting && now_usec() > MAX(progress->ran_usec, progress->started_usec) + SHORT_WAIT_USEC)
        tell(&progress->told_of_wait, xasprintf("Waiting, since %s.", waiting));
    return !latest->done && now_usec() - progress->started_usec < progress->arguments->timeout_usec;
}

static int follow_daemon(struct progress *progress) {
    const struct arguments *arguments = progress->arguments;
    _cleanup_json_ json_t *body =
        json_pack("{so sb}", "gpu", json_text(arguments->gpu), "deep", arguments->deep);

    for (json_t *reply;; sleep_usec(POLL_USEC)) {
        int status = call_daemon(arguments, "/v1/test", body, &reply);

        if (status != 0 || !take_progress(progress, reply))
            return status;
        json_object_set_new(body, "id", json_u64(progress->latest.id));
    }
}

/* Saves the results in the state folder, where the next daemon takes them over. */
static bool save(void *userdata, uint64_t *mark) {
    struct progress *progress = userdata;
    const struct compute *compute = &node_world(progress->survey.node)->compute;
    const char *folder = progress->survey.state_dir;

    if (!folder || progress->saved_serial == compute->serial)
        return true;
    progress->saved_serial = compute->serial;

    _cleanup_free_ char *path = xasprintf("%s/" COMPUTE_FILE, folder);
    _cleanup_json_ json_t *saved = compute_save(compute);
    int r = make_directories(folder, 0755) ?: state_write(path, saved, 0644);
    if (r < 0)
        tell(&progress->told_of_saving,
             xasprintf("The daemon will not know the result: %s: %s", path, error_text(r)));
    return true;
}

static void on_pass(void *userdata) {
    struct progress *progress = userdata;
    struct node *node = progress->survey.node;
    const struct arguments *arguments = progress->arguments;

    if (!progress->latest.json) {
        if (!node_is_ready(node) || !node_measure(node, NULL, DEPTH_QUICK, 0))
            return;

        _cleanup_free_ char *refusal =
            operator_test_begin(node, arguments->gpu ?: "", arguments->deep);
        progress->status = refusal ? complain(EXIT_USAGE, "%s", refusal) : 0;
    }
    progress->survey.done =
        progress->status || !take_progress(progress, operator_test_take_progress(node));
    /* There are no periodic rounds here, so a job's end is seen only by measuring again. */
    if (node_now(node).usec >= progress->sampled_usec + LOOK_USEC) {
        progress->sampled_usec = node_now(node).usec;
        node_measure(node, NULL, DEPTH_QUICK, node_now(node).usec);
    }
    save(progress, NULL);
    node_wake_at(node, node_now(node).usec + POLL_USEC);
}

static int run_here(struct progress *progress) {
    struct arguments arguments = *progress->arguments;

    arguments.only = "gpu.compute,gpu.kernel,gpu.access,docker.engine,docker.container";
    progress->survey.on_pass = on_pass;
    progress->survey.is_saved = save;
    return survey_run(&arguments, &progress->survey) ?: progress->status;
}

static void print_rows(const struct test_reply *reply) {
    struct table table = reply->deep
                             ? TABLE("GPU", "RESULT", "TIME", "MEMORY", "COPY", "PEERS", "DETAIL")
                             : TABLE("GPU", "RESULT", "TIME", "DETAIL");

    FOR_EACH(gpu, reply->gpus, reply->n_gpus) {
        table_add(&table, "%s", gpu->address);
        table_add(&table, "%s", gpu->result);
        table_add(&table, "%.1f s", gpu->seconds);
        FOR_EACH(speed, gpu->bytes_per_second, reply->deep ? SPEED_COUNT : 0)
            if (*speed)
                table_add(&table, "%.1f GB/s", (double)*speed / 1e9);
            else
                table_add(&table, "-");
        table_add(&table, "%s%s%s", *gpu->waiting ? gpu->waiting : gpu->message,
                  *gpu->warning ? "; " : "", gpu->warning);
    }
    table_finish(&table);
}

static void print_containers(const struct test_reply *reply) {
    struct table table = TABLE("RUNNER", "CONTAINER", "DETAIL");

    FOR_EACH(container, reply->containers, reply->n_containers) {
        table_add(&table, "%s", container->runner);
        table_add(&table, "%s", container->result);
        table_add(&table, "%s%s%s", container->message, *container->warning ? "; " : "",
                  container->warning);
    }
    putchar('\n');
    table_finish(&table);
}

static int conclude(const struct arguments *arguments, const struct test_reply *reply) {
    if (arguments->json)
        print_json(reply->json);
    else
        print_rows(reply);
    if (!arguments->json && reply->n_containers > 0)
        print_containers(reply);
    FOR_EACH(container, reply->containers, reply->n_containers)
        if (container->failed)
            return EXIT_UNHEALTHY;
    if (reply->n_gpus == 0)
        return complain(EXIT_UNKNOWN, "KFD lists no GPU");
    if (!reply->done)
        complain(0, "gave up after %s. `runner-health hold` frees the node for a test",
                 DURATION(arguments->timeout_usec));
    /* A GPU that has failed counts even if the command gave up on the others. */
    FOR_EACH(gpu, reply->gpus, reply->n_gpus)
        if (gpu->failed)
            return EXIT_UNHEALTHY;
    return reply->result == OVERALL_PASSED ? EXIT_HEALTHY : EXIT_UNKNOWN;
}

int command_test(const struct arguments *arguments) {
    _cleanup_(progress_done) struct progress progress = {.arguments = arguments,
                                                         .started_usec = now_usec()};
    _cleanup_json_ json_t *reply = NULL;

    /* The test runs here only if there is surely no daemon. A daemon that is merely slow would take
     * our helper's queues for a stranger's. */
    int r = try_daemon(arguments, "/healthz", NULL, &reply);
    int status =
        r == -ENOENT || r == -ECONNREFUSED ? run_here(&progress) : follow_daemon(&progress);
    return status ?: conclude(arguments, &progress.latest);
}
