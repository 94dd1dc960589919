#include "hook/wait.h"

#include <stdio.h>

#include "common/calls.h"
#include "common/clock.h"
#include "common/file.h"
#include "common/product.h"
#include "hook/ask.h"
#include "hook/pod.h"
#include "hook/published.h"

#define PATIENCE_USEC (5 * USEC_PER_SEC)
/* The patience is short until there is an obstacle to show. */
#define FIRST_PATIENCE_USEC (500 * USEC_PER_MSEC)
#define ANSWER_USEC (10 * USEC_PER_SEC)
/* A daemon that has gone away is given this long, so that a restart lets no sick runner through. */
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
                : "this pod's GPU or node is out of service, so it gives way to a new one",
            cause);
    return EXIT_UNHEALTHY;
}

static char *find_last_obstacle(const struct wait_options *options) {
    _cleanup_json_ json_t *published = published_read(options->socket_path);
    const char *cause = published_find_obstacle(published, options->runner, options->is_gate).cause;

    return cause ? xasprintf("%s (the daemon does not answer, so this is its last word)", cause)
                 : NULL;
}

static void write_pod_files(const struct wait_options *options, const json_t *files) {
    int r = options->pod_info ? pod_write_files(options->pod_info, files) : 0;

    if (r < 0)
        fprintf(stderr, "runner-health: cannot write in %s: %s\n", options->pod_info,
                error_text(r));
}

static int conclude(const struct wait_options *options, int status, const json_t *body) {
    struct wait_reply reply = {0};

    /* A runner that the daemon does not know is a typing error in a loop, but no reason to keep
     * a unit from starting. */
    if (status == REPLY_NOT_FOUND && !options->is_gate) {
        fprintf(stderr, "runner-health: %s\n", ask_explain_failure(status, body));
        return EXIT_USAGE;
    }
    if (status != REPLY_DONE) {
        write_pod_files(options, NULL);
        return pass_unchecked(options, ask_explain_failure(status, body));
    }

    fields_read(wait_reply_fields, &reply, body);
    if (reply.proceed)
        write_pod_files(options, reply.files);
    int exit_status = reply.proceed ? EXIT_HEALTHY : refuse(options, reply.cause ?: "");
    fields_release(wait_reply_fields, &reply);
    return exit_status;
}

static int ask(const struct wait_options *options, uint64_t patience_usec, uint64_t waited_usec,
               json_t **ret) {
    _cleanup_json_ json_t *body = must(json_pack("{so}", "runner", json_text(options->runner)));

    fields_write_into(
        body, wait_request_fields,
        &(struct wait_request){.is_gate = options->is_gate,
                               .runs_as_root = !is_empty(getenv("RUNNER_ALLOW_RUNASROOT"))});
    /* A patience of 0 would mean no limit. */
    fields_write_into(body, patience_fields,
                      &(struct patience){.patience_msec = patience_usec / USEC_PER_MSEC + 1,
                                         .waited_msec = waited_usec / USEC_PER_MSEC});
    return ask_daemon(options->socket_path, "/v1/wait", body, patience_usec + ANSWER_USEC, ret);
}

int wait_until_runnable(const struct wait_options *options) {
    uint64_t started_usec = now_usec(), answered_usec = 0;
    _cleanup_free_ char *obstacle = NULL;

    for (;;) {
        uint64_t waited_usec = now_usec() - started_usec;
        uint64_t patience_usec =
            obstacle ? MIN(PATIENCE_USEC, usec_between(waited_usec, options->timeout_usec))
                     : FIRST_PATIENCE_USEC;
        _cleanup_json_ json_t *reply = NULL;
        int status = ask(options, patience_usec, waited_usec, &reply);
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

        _cleanup_free_ char *reason =
            last_obstacle ? xstrdup(last_obstacle) : ask_read_wait_reason(reply);
        if (!is_empty(reason) && !obstacle)
            fprintf(stderr, "runner-health: waiting: %s\n", reason);
        if (!is_empty(reason))
            replace_string(&obstacle, xstrdup(reason));
        if (now_usec() - started_usec >= MAX(options->timeout_usec, obstacle ? 0 : MEASURE_USEC)) {
            fprintf(stderr, "runner-health: gave up waiting: %s\n",
                    obstacle ? obstacle : "there is no verdict yet");
            return obstacle ? EXIT_UNHEALTHY : EXIT_UNKNOWN;
        }
    }
}
