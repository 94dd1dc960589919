#include "daemon/cleanup/repair.h"

#include "common/log.h"
#include "common/unicode.h"
#include "daemon/cleanup/remedies/workspace.h"
#include "daemon/jobs/job-record.h"
#include "node/sampling/sampler.h"

#define TIMEOUT_USEC USEC_PER_HOUR

struct repairs {
    struct node *node;
    struct recorder *recorder;
    struct inquiry inquiry;

    /* What the latest request asked for. */
    struct repair_target {
        char runner[RUNNER_NAME_SIZE];
    } * targets;
    size_t n_targets;
    bool dry_run;
    json_t *leftovers;
};

/* The child's notes have one of these for each target. */
struct repair {
    bool is_done;
    int error;
    char workspace[PATH_SIZE];
    struct handback_result result;
};

static int repair_all(const void *question, void *notes, json_t **ret) {
    const struct repairs *repairs = question;
    struct world *world = node_world(repairs->node);

    for (size_t i = 0; i < repairs->n_targets; i++) {
        struct subject subject =
            subject_of_runner(world, world_find_runner(world, repairs->targets[i].runner));
        _cleanup_free_ char *workspace = runner_workspace(&subject);
        struct repair *repair = (struct repair *)notes + i;
        atomic_bool is_cut_short = false;

        COPY_STRING(repair->workspace, workspace);
        /* A runner that runs as root can remove anything, and needs no repair. */
        if (subject.runner->credentials.uid != 0)
            repair->error =
                workspace_repair(&subject, true, repairs->dry_run, &is_cut_short, &repair->result);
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

static void record(struct repairs *repairs, const char *runner, const struct repair *repair) {
    const struct runner *known = world_find_runner(node_world(repairs->node), runner);
    _cleanup_leftovers_ struct leftovers leftovers = {0};

    FOR_EACH(entry, repair->result.paths, MIN(repair->result.n_paths, HANDBACK_PATHS_MAX)) {
        _cleanup_free_ char *what = unicode_clean(
            xasprintf("%s/%s of uid %u", repair->workspace, entry->path, (unsigned)entry->uid));

        if (!is_empty(entry->left))
            continue;
        log_info("runner %s: %s: given to the runner, on request", runner, what);
        leftovers_add(&leftovers, &(struct leftover){.kind = "workspace",
                                                     .what = what,
                                                     .proof = "an operator asked for it",
                                                     .action = LEFTOVER_CLEANED,
                                                     .outcome = "given back"});
    }
    job_record_cleanup(repairs->recorder, runner, &leftovers);
    if (known)
        sample_refresh(known->samples[PROBE_workspace], now_usec());
}

/* The reply is made from the notes, so that a child that was killed still reports what it did. */
static void on_done(struct answer *answer, const void *notes, void *userdata) {
    static const struct repair not_begun;
    struct repairs *repairs = userdata;
    json_t *results = json_array();

    for (size_t i = 0; i < repairs->n_targets; i++) {
        const struct repair *repair = notes ? (const struct repair *)notes + i : &not_begun;

        json_array_append_new(results, describe(repairs->targets[i].runner, repair));
        if (!repairs->dry_run)
            record(repairs, repairs->targets[i].runner, repair);
    }
    answer_set(answer, json_pack("{sb so so ss}", "dry_run", repairs->dry_run, "runners", results,
                                 "leftovers", TAKE_PTR(repairs->leftovers), "mode",
                                 mode_name(node_world(repairs->node)->settings->daemon.mode)));
    node_wake(repairs->node);
}

struct repairs *repairs_new(struct node *node, struct recorder *recorder) {
    return xmemdup(&(struct repairs){.node = node, .recorder = recorder}, sizeof(struct repairs));
}

void repairs_free(struct repairs *repairs) {
    if (!repairs)
        return;
    inquiry_done(&repairs->inquiry);
    free(repairs->targets);
    json_decref(repairs->leftovers);
    free(repairs);
}

const char *repairs_begin(struct repairs *repairs, const struct runner *only, bool dry_run,
                          json_t *leftovers, struct answer *answer) {
    const struct world *world = node_world(repairs->node);

    if (inquiry_is_busy(&repairs->inquiry))
        return "another clean is under way";
    if (only && !runner_is_swept(only))
        return "that runner is not enrolled on this host";

    free(TAKE_PTR(repairs->targets));
    repairs->n_targets = 0;
    FOR_EACH(runner, world->runners, world->n_runners)
        if ((!only || only == *runner) && runner_is_swept(*runner) && (*runner)->has_credentials) {
            struct repair_target *target = ARRAY_APPEND(repairs->targets, repairs->n_targets);

            COPY_STRING(target->runner, (*runner)->name);
        }
    if (repairs->n_targets == 0)
        return only ? "that runner's user is not known" : "no runner is enrolled";

    repairs->dry_run = dry_run;
    repairs->leftovers = json_incref(leftovers);
    inquiry_start(&repairs->inquiry, node_event(repairs->node),
                  &(struct inquiry_spec){.timeout_usec = TIMEOUT_USEC,
                                         .notes_size = repairs->n_targets * sizeof(struct repair),
                                         .run = repair_all,
                                         .question = repairs,
                                         .on_done = on_done,
                                         .userdata = repairs},
                  answer);
    return NULL;
}
