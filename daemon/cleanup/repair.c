#include "daemon/cleanup/repair.h"

#include <inttypes.h>

#include "common/log.h"
#include "common/task.h"
#include "daemon/cleanup/remedies/workspace.h"
#include "daemon/jobs/job-record.h"

#define TIMEOUT_USEC USEC_PER_HOUR

struct repairs {
    struct node *node;
    struct recorder *recorder;
    struct task *task;
    json_t *runners; /* their names */
    bool dry_run;
    uint64_t ticket;
    json_t *answer; /* once the child is gone */
};

/* Shared with the child, one for each runner. */
struct repair {
    bool is_done;
    int error;
    char workspace[PATH_SIZE];
    struct handback_result result;
};

static const char *name_at(const struct repairs *repairs, size_t index) {
    return json_string_value(json_array_get(repairs->runners, index));
}

static int run_child(void *shared, void *userdata) {
    const struct repairs *repairs = userdata;

    for (size_t i = 0; i < json_array_size(repairs->runners); i++) {
        struct subject subject = subject_of_runner(
            &repairs->node->world, world_find_runner(&repairs->node->world, name_at(repairs, i)));
        _cleanup_free_ char *workspace = runner_workspace(&subject);
        struct repair *repair = (struct repair *)shared + i;
        atomic_bool unhurried = false;

        COPY_STRING(repair->workspace, workspace);
        /* Root can remove anything. */
        if (subject.runner->credentials.uid != 0)
            repair->error =
                workspace_repair(&subject, true, repairs->dry_run, &unhurried, &repair->result);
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

static void record(struct repairs *repairs, const json_t *repair) {
    const char *runner = json_get_string(repair, "name");
    const struct runner *known = world_find_runner(&repairs->node->world, runner);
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
    job_record_unclaimed(repairs->recorder, runner, leftovers);
    if (known)
        sample_refresh(known->samples[PROBE_workspace], now_usec());
}

static void on_done(void *shared, int result, void *userdata) {
    static const struct repair not_begun;
    struct repairs *repairs = userdata;
    json_t *results = json_array();

    for (size_t i = 0; i < json_array_size(repairs->runners); i++) {
        json_array_append_new(
            results,
            describe(name_at(repairs, i), shared ? (const struct repair *)shared + i : &not_begun));
        if (!repairs->dry_run)
            record(repairs, json_array_get(results, i));
    }
    repairs->answer = must(json_pack("{sb so}", "dry_run", repairs->dry_run, "runners", results));
    node_wake(repairs->node);
}

struct repairs *repairs_new(struct node *node, struct recorder *recorder) {
    return xmemdup(&(struct repairs){node, recorder, .runners = must(json_array())},
                   sizeof(struct repairs));
}

void repairs_free(struct repairs *repairs) {
    if (!repairs)
        return;
    task_abandon(repairs->task);
    json_decref(repairs->runners);
    json_decref(repairs->answer);
    free(repairs);
}

const char *repairs_begin(struct repairs *repairs, const struct runner *only, bool dry_run,
                          uint64_t *ret_ticket) {
    const struct world *world = &repairs->node->world;

    if (repairs->task)
        return "another clean is under way";
    json_array_clear(repairs->runners);
    FOR_EACH(runner, world->runners, world->n_runners)
        if ((!only || only == *runner) && runner_is_swept(*runner) && (*runner)->has_credentials)
            json_array_append_new(repairs->runners, json_text((*runner)->name));
    if (json_array_size(repairs->runners) == 0)
        return !only                   ? "no runner is enrolled"
               : runner_is_swept(only) ? "that runner's user is not known"
                                       : "that runner is not enrolled on this host";

    json_decref(TAKE_PTR(repairs->answer));
    repairs->dry_run = dry_run;
    *ret_ticket = ++repairs->ticket;
    task_start(repairs->node->event,
               &(struct task_spec){.shared_size =
                                       json_array_size(repairs->runners) * sizeof(struct repair),
                                   .timeout_usec = TIMEOUT_USEC,
                                   .run = run_child,
                                   .on_done = on_done,
                                   .userdata = repairs},
               &repairs->task);
    return NULL;
}

int repairs_take_answer(struct repairs *repairs, uint64_t ticket, json_t **ret) {
    if (ticket != repairs->ticket)
        return -ECANCELED;
    *ret = TAKE_PTR(repairs->answer);
    return *ret ? 0 : -EINPROGRESS;
}
