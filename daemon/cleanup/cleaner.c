#include "daemon/cleanup/cleaner.h"

#include <inttypes.h>

#include "common/log.h"
#include "daemon/api/routes.h"
#include "daemon/cleanup/remedies/workspace.h"
#include "daemon/jobs/job-record.h"

#define TIMEOUT_USEC USEC_PER_HOUR

/* Shared with the child, one for each runner. */
struct repair {
    bool is_done;
    int error;
    char workspace[PATH_SIZE];
    struct handback_result result;
};

static const char *name_at(const struct cleaner *cleaner, size_t index) {
    return json_string_value(json_array_get(cleaner->runners, index));
}

static int run_child(void *shared, void *userdata) {
    const struct daemon *daemon = userdata;
    const struct cleaner *cleaner = &daemon->cleaner;

    for (size_t i = 0; i < json_array_size(cleaner->runners); i++) {
        struct subject subject = subject_of_runner(
            &daemon->node->world, node_find_runner(daemon->node, name_at(cleaner, i)));
        _cleanup_free_ char *workspace = runner_workspace(&subject);
        struct repair *repair = (struct repair *)shared + i;

        COPY_STRING(repair->workspace, workspace);
        /* Root can remove anything. */
        if (subject.runner->credentials.uid != 0)
            repair->error = workspace_repair(&subject, true, cleaner->dry_run,
                                             &(atomic_bool){false}, &repair->result);
        repair->is_done = true;
    }
    return 0;
}

static json_t *describe(const char *runner, const struct repair *repair) {
    const struct handback_result *result = &repair->result;
    int error = repair->is_done ? repair->error : -ECANCELED;
    json_t *paths = json_array();

    FOR_EACH(entry, result->paths, MIN(result->n_paths, HANDBACK_PATHS_MAX))
        json_array_append_new(paths,
                              json_pack("{so sI so}", "path",
                                        json_textf("%s/%s", repair->workspace, entry->path), "uid",
                                        (json_int_t)entry->uid, "left", json_text(entry->left)));
    return must(json_pack(
        "{ss so so so so so}", "name", runner, "given", json_u64(result->n_given), "left",
        json_u64(result->n_left), "paths", paths, "n_paths", json_u64(result->n_paths), "error",
        json_text(error < 0 ? workspace_obstacle(error) ?: error_text(error) : NULL)));
}

static void record(struct daemon *daemon, const json_t *repair) {
    const char *runner = json_get_string(repair, "name");
    const struct runner *known = node_find_runner(daemon->node, runner);
    _cleanup_json_ json_t *leftovers = json_array();
    const json_t *entry;
    size_t i;

    json_array_foreach(json_object_get(repair, "paths"), i, entry) {
        _cleanup_free_ char *what = xasprintf("%s of uid %" PRIu64, json_get_string(entry, "path"),
                                              json_get_u64(entry, "uid"));

        if (*json_get_string(entry, "left"))
            continue;
        log_info("runner %s: %s: given to the runner, on request", runner, what);
        json_array_append_new(leftovers,
                              json_pack("{ss so ss ss ss}", "kind", "workspace", "what",
                                        json_text(what), "proof", "an operator asked for it",
                                        "action", "cleaned", "outcome", "given back"));
    }
    job_record_unclaimed(daemon, runner, leftovers);
    if (known)
        sample_refresh(known->samples[PROBE_workspace], now_usec());
}

static void on_exited(struct task *task, int result, void *userdata) {
    struct daemon *daemon = userdata;
    struct cleaner *cleaner = &daemon->cleaner;
    json_t *repairs = json_array();

    for (size_t i = 0; i < json_array_size(cleaner->runners); i++) {
        json_array_append_new(
            repairs, describe(name_at(cleaner, i), (const struct repair *)task_shared(task) + i));
        if (!cleaner->dry_run)
            record(daemon, json_array_get(repairs, i));
    }
    cleaner->answer = must(json_pack("{sb so}", "dry_run", cleaner->dry_run, "runners", repairs));
    cleaner->task = NULL;
    node_wake(daemon->node);
}

static void begin(struct daemon *daemon, struct request *request, const struct runner *named) {
    const struct world *world = &daemon->node->world;
    struct cleaner *cleaner = &daemon->cleaner;

    cleaner_done(cleaner);
    *cleaner = (struct cleaner){.runners = json_array(),
                                .dry_run = json_get_bool(request->body, "dry_run"),
                                .ticket = cleaner->ticket + 1};
    FOR_EACH(runner, world->runners, world->n_runners)
        if ((!named || named == *runner) && runner_is_swept(*runner) && (*runner)->has_credentials)
            json_array_append_new(cleaner->runners, json_text((*runner)->name));
    if (json_array_size(cleaner->runners) == 0) {
        request_refuse(request, HTTP_CONFLICT, "%s",
                       !named                   ? "no runner is enrolled"
                       : runner_is_swept(named) ? "that runner's user is not known"
                                                : "that runner is not enrolled on this host");
        return;
    }

    int r = task_start(daemon->event,
                       &(struct task_spec){.shared_size = json_array_size(cleaner->runners) *
                                                          sizeof(struct repair),
                                           .timeout_usec = TIMEOUT_USEC,
                                           .run = run_child,
                                           .on_exit = on_exited,
                                           .userdata = daemon},
                       &cleaner->task);
    if (r < 0)
        request_refuse(request, HTTP_UNAVAILABLE, "cannot begin: %s", error_text(r));
    request->ticket = cleaner->ticket;
}

void handle_clean(struct daemon *daemon, struct request *request) {
    struct cleaner *cleaner = &daemon->cleaner;
    struct runner *named;

    if (request->ticket && request->ticket != cleaner->ticket)
        request_refuse(request, HTTP_UNAVAILABLE, "the answer was lost; see the history");
    else if (request->ticket && cleaner->answer)
        request_reply(request, HTTP_OK, TAKE_PTR(cleaner->answer));
    else if (!request->ticket && cleaner->task)
        request_refuse(request, HTTP_CONFLICT, "another clean is under way");
    /* A fresh look shows a job that has begun since the last round. */
    else if (!request->ticket && daemon->ready && request_find_runner(daemon, request, &named) &&
             node_measure(daemon->node, named, DEPTH_QUICK, request->arrived_usec))
        begin(daemon, request, named);
}

void cleaner_done(struct cleaner *cleaner) {
    task_abandon(cleaner->task);
    json_decref(cleaner->runners);
    json_decref(cleaner->answer);
}
