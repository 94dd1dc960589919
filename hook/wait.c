#include "hook/wait.h"

#include <stdio.h>

#include "common/clock.h"
#include "common/file.h"
#include "common/product.h"
#include "hook/ask.h"
#include "hook/pod.h"
#include "hook/published.h"

#define PATIENCE_USEC (5 * USEC_PER_SEC)
#define FIRST_PATIENCE_USEC (500 * USEC_PER_MSEC)
#define ANSWER_USEC (10 * USEC_PER_SEC)
/* A daemon that is being restarted must not let a sick runner through. */
#define RECONNECT_USEC (10 * USEC_PER_SEC)
/* Even the shortest wait leaves time for a measurement. */
#define MEASURE_USEC (15 * USEC_PER_SEC)

static int pass_unchecked(const struct wait_options *options, const char *cause) {
    fprintf(stderr, "runner-health: no verdict from %s (%s), so the runner starts unchecked\n",
            options->socket_path, cause);
    return EXIT_HEALTHY;
}

static int refuse(const struct wait_options *options, const char *cause) {
    fprintf(stderr, "runner-health: %s: %s\n",
            options->is_gate
                ? "the runner may not start now, and will be started when it may"
                : "this pod was given a GPU that is withheld, so it gives way to a new one",
            cause);
    return EXIT_UNHEALTHY;
}

static char *find_last_obstacle(const struct wait_options *options) {
    _cleanup_json_ json_t *published = published_read(options->socket_path);
    const char *cause = published_find_obstacle(
        published, published_resolve_name(published, options->runner, options->is_gate));

    return cause ? xasprintf("%s (the daemon does not answer, so this is its last word)", cause)
                 : NULL;
}

static int conclude(const struct wait_options *options, int status, const json_t *reply) {
    /* A runner that the daemon does not know is a typing error in a loop, but no reason to keep
     * a unit from starting. */
    if (status == REPLY_NOT_FOUND && !options->is_gate) {
        fprintf(stderr, "runner-health: %s\n", json_get_string(reply, "error"));
        return EXIT_USAGE;
    }
    if (options->pod_info && (status != REPLY_DONE || json_get_bool(reply, "proceed"))) {
        int r = pod_write_files(options->pod_info, json_object_get(reply, "files"));

        if (r < 0)
            fprintf(stderr, "runner-health: cannot write in %s: %s\n", options->pod_info,
                    error_text(r));
    }
    if (status != REPLY_DONE)
        return pass_unchecked(options,
                              status < 0 ? error_text(status) : json_get_string(reply, "error"));
    return json_get_bool(reply, "proceed") ? EXIT_HEALTHY
                                           : refuse(options, json_get_string(reply, "cause"));
}

int wait_until_runnable(const struct wait_options *options) {
    uint64_t started_usec = now_usec(), answered_usec = 0;
    _cleanup_free_ char *obstacle = NULL;

    for (;;) {
        uint64_t waited_usec = now_usec() - started_usec;
        uint64_t patience_usec =
            obstacle ? MIN(PATIENCE_USEC, usec_between(waited_usec, options->timeout_usec))
                     : FIRST_PATIENCE_USEC;
        _cleanup_json_ json_t *reply = NULL,
                              *body = json_pack(
                                  "{so sb sb sI sI}", "runner", json_text(options->runner),
                                  "runs_as_root", !is_empty(getenv("RUNNER_ALLOW_RUNASROOT")),
                                  "gate", options->is_gate, "patience_ms",
                                  (json_int_t)(patience_usec / USEC_PER_MSEC) + 1, "waited_ms",
                                  (json_int_t)(waited_usec / USEC_PER_MSEC));
        int status =
            ask_daemon(options->socket_path, "/v1/wait", body, patience_usec + ANSWER_USEC, &reply);
        bool is_restarting =
            (status < 0 || status == REPLY_UNAVAILABLE) && status != -ETIMEDOUT &&
            (answered_usec ? now_usec() - answered_usec < patience_usec + RECONNECT_USEC
                           : status == -ECONNRESET && waited_usec < RECONNECT_USEC);

        bool is_answered =
            status == REPLY_WAITING || status == REPLY_DONE || status == REPLY_NOT_FOUND;
        _cleanup_free_ char *last_obstacle =
            is_answered || is_restarting ? NULL : find_last_obstacle(options);

        if (last_obstacle && options->is_gate)
            return refuse(options, last_obstacle);
        if (status != REPLY_WAITING && !is_restarting && !last_obstacle)
            return conclude(options, status, reply);
        if (status == REPLY_WAITING)
            answered_usec = now_usec();
        else
            sleep_usec(last_obstacle ? FIRST_PATIENCE_USEC : 100 * USEC_PER_MSEC);

        const char *reason = last_obstacle ?: json_get_string(reply, "waiting");
        if (*reason && !obstacle)
            fprintf(stderr, "runner-health: waiting: %s\n", reason);
        if (*reason)
            replace_string(&obstacle, xstrdup(reason));
        if (now_usec() - started_usec >= MAX(options->timeout_usec, obstacle ? 0 : MEASURE_USEC)) {
            fprintf(stderr, "runner-health: gave up waiting: %s\n",
                    obstacle ? obstacle : "there is no verdict yet");
            return obstacle ? EXIT_UNHEALTHY : EXIT_UNKNOWN;
        }
    }
}
