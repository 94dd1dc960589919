/* runner-health test. The daemon runs it if there is one, since that knows of the jobs. */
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
/* Not worth a line. */
#define SHORT_WAIT_USEC (500 * USEC_PER_MSEC)

/* One test, as it is followed. */
struct progress {
    struct survey survey; /* first, so that its callbacks lead here */
    const struct arguments *arguments;
    json_t *latest;
    json_t *told; /* the last line on each GPU */
    uint64_t started_usec, ran_usec, sampled_usec, saved_serial;
    int status;
};

static void tell(struct progress *progress, const char *key, const char *line) {
    if (!streq(json_get_string(progress->told, key), line))
        fprintf(stderr, "%s\n", line);
    json_object_set_new(progress->told, key, json_text(line));
}

/* Takes over `latest`. Returns whether to go on. */
static bool take_progress(struct progress *progress, json_t *latest) {
    const char *waiting = NULL;
    bool is_running = false;
    const json_t *gpu;
    size_t i;

    json_decref(progress->latest);
    progress->latest = latest;
    json_array_foreach(json_object_get(latest, "gpus"), i, gpu) {
        const char *address = json_get_string(gpu, "address");
        _cleanup_free_ char *line = xasprintf("%s: %s", address, json_get_string(gpu, "stage"));

        if (streq(json_get_string(gpu, "state"), "running")) {
            is_running = true;
            tell(progress, address, line);
        }
        if (*json_get_string(gpu, "waiting"))
            waiting = waiting ?: json_get_string(gpu, "waiting");
    }
    if (is_running)
        progress->ran_usec = now_usec();
    if (waiting && now_usec() > MAX(progress->ran_usec, progress->started_usec) + SHORT_WAIT_USEC) {
        _cleanup_free_ char *line = xasprintf("Waiting, since %s.", waiting);

        tell(progress, "", line);
    }
    return !json_get_bool(latest, "done") &&
           now_usec() - progress->started_usec < progress->arguments->timeout_usec;
}

static int follow_daemon(struct progress *progress) {
    const struct arguments *arguments = progress->arguments;
    _cleanup_json_ json_t *body =
        json_pack("{so sb}", "gpu", json_text(arguments->gpu), "deep", arguments->deep);

    for (json_t *reply;; sleep_usec(POLL_USEC)) {
        int status = call_daemon(arguments, "/v1/test", body, &reply);

        if (status != 0 || !take_progress(progress, reply))
            return status;
        json_object_set(body, "id", json_object_get(reply, "id"));
    }
}

/* For the daemon to take over. */
static bool save(void *userdata, uint64_t *mark) {
    struct progress *progress = userdata;
    const struct node *node = progress->survey.node;

    if (!node->options.state_dir || progress->saved_serial == node->world.compute.serial)
        return true;
    progress->saved_serial = node->world.compute.serial;

    _cleanup_free_ char *path = xasprintf("%s/" COMPUTE_FILE, node->options.state_dir);
    _cleanup_json_ json_t *saved = compute_save(&node->world.compute);
    int r = make_directories(node->options.state_dir, 0755) ?: state_write(path, saved, 0644);
    if (r < 0) {
        _cleanup_free_ char *line =
            xasprintf("The daemon will not know the result: %s: %s", path, error_text(r));

        tell(progress, "state", line);
    }
    return true;
}

static void on_pass(void *userdata) {
    struct progress *progress = userdata;
    struct node *node = progress->survey.node;
    const struct arguments *arguments = progress->arguments;

    if (!progress->latest) {
        if (!node->is_ready || !node_measure(node, NULL, DEPTH_QUICK, 0))
            return;

        _cleanup_free_ char *refusal =
            operator_test_begin(node, arguments->gpu ?: "", arguments->deep);
        progress->status = refusal ? complain(EXIT_USAGE, "%s", refusal) : 0;
    }
    progress->survey.done =
        progress->status || !take_progress(progress, operator_test_take_progress(node));
    /* Without the daemon's rounds, only this shows that a job has ended. */
    if (node->now.usec >= progress->sampled_usec + LOOK_USEC) {
        progress->sampled_usec = node->now.usec;
        node_measure(node, NULL, DEPTH_QUICK, node->now.usec);
    }
    save(progress, NULL);
    node_wake_at(node, node->now.usec + POLL_USEC);
}

static int run_here(struct progress *progress) {
    struct arguments arguments = *progress->arguments;

    arguments.only = "gpu.compute,gpu.kernel";
    progress->survey.on_pass = on_pass;
    progress->survey.is_saved = save;
    return survey_run(&arguments, &progress->survey) ?: progress->status;
}

static void add_speed(struct table *table, const json_t *gpu, enum test_speed speed) {
    uint64_t value = json_get_u64(json_object_get(gpu, "bytes_per_second"), test_speed_name(speed));

    if (value)
        table_add(table, "%.1f GB/s", (double)value / 1e9);
    else
        table_add(table, "-");
}

static void print_rows(const json_t *latest) {
    bool is_deep = json_get_bool(latest, "deep");
    struct table table = is_deep
                             ? TABLE("GPU", "RESULT", "TIME", "MEMORY", "COPY", "PEERS", "DETAIL")
                             : TABLE("GPU", "RESULT", "TIME", "DETAIL");
    const json_t *gpu;
    size_t i;

    json_array_foreach(json_object_get(latest, "gpus"), i, gpu) {
        const char *warning = json_get_string(gpu, "warning"),
                   *waiting = json_get_string(gpu, "waiting");

        table_add(&table, "%s", json_get_string(gpu, "address"));
        table_add(&table, "%s", json_get_string(gpu, "result"));
        table_add(&table, "%.1f s", json_number_value(json_object_get(gpu, "seconds")));
        for (enum test_speed speed = 0; is_deep && speed < SPEED_COUNT; speed++)
            add_speed(&table, gpu, speed);
        table_add(&table, "%s%s%s", *waiting ? waiting : json_get_string(gpu, "message"),
                  *warning ? "; " : "", warning);
    }
    table_finish(&table);
}

static int conclude(const struct arguments *arguments, const json_t *latest) {
    bool has_failed = false;
    const json_t *gpu;
    size_t i;

    json_array_foreach(json_object_get(latest, "gpus"), i, gpu)
        has_failed |= json_get_bool(gpu, "failed");
    if (arguments->json)
        print_json(latest);
    else
        print_rows(latest);
    if (json_array_size(json_object_get(latest, "gpus")) == 0)
        return complain(EXIT_UNKNOWN, "KFD lists no GPU");
    if (!json_get_bool(latest, "done"))
        complain(0, "gave up after %s. `runner-health hold` frees the node for a test",
                 DURATION(arguments->timeout_usec));
    return has_failed                                           ? EXIT_UNHEALTHY
           : streq(json_get_string(latest, "result"), "passed") ? EXIT_HEALTHY
                                                                : EXIT_UNKNOWN;
}

int command_test(const struct arguments *arguments) {
    struct progress progress = {
        .arguments = arguments, .told = json_object(), .started_usec = now_usec()};
    _cleanup_json_ json_t *reply = NULL;

    /* A daemon that is only slow would take our helper's queues for a stranger's. */
    int r = try_daemon(arguments, "/healthz", NULL, &reply);
    int status =
        r == -ENOENT || r == -ECONNREFUSED ? run_here(&progress) : follow_daemon(&progress);
    status = status ?: conclude(arguments, progress.latest);
    survey_done(&progress.survey);
    json_decref(progress.latest);
    json_decref(progress.told);
    return status;
}
