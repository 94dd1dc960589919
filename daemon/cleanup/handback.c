#include "daemon/cleanup/handback.h"

#include "common/log.h"
#include "common/unicode.h"
#include "daemon/cleanup/remedies/workspace.h"
#include "daemon/jobs/job-record.h"
#include "node/sampling/sampler.h"

#define TIMEOUT_USEC USEC_PER_HOUR

struct handbacks {
    struct node *node;
    struct recorder *recorder;
    struct inquiry inquiry;

    /* What the latest request asked for. */
    struct handback_target {
        char runner[RUNNER_NAME_SIZE];
    } * targets;
    size_t n_targets;
    bool dry_run;
    json_t *leftovers;
};

/* The child's notes have one of these for each target. */
struct handback {
    bool is_done;
    int error;
    char workspace[PATH_SIZE];
    struct handback_result result;
};

static int handback_all(const void *question, void *notes, json_t **ret) {
    const struct handbacks *handbacks = question;
    struct world *world = node_world(handbacks->node);

    for (size_t i = 0; i < handbacks->n_targets; i++) {
        struct subject subject =
            subject_of_runner(world, world_find_runner(world, handbacks->targets[i].runner));
        _cleanup_free_ char *workspace = runner_workspace(&subject);
        struct handback *handback = (struct handback *)notes + i;
        atomic_bool is_cut_short = false;

        COPY_STRING(handback->workspace, workspace);
        /* A runner that runs as root can remove anything, and needs nothing handed back. */
        if (subject.runner->credentials.uid != 0)
            handback->error = workspace_hand_back(&subject, true, handbacks->dry_run, &is_cut_short,
                                                  &handback->result);
        handback->is_done = true;
    }
    return 0;
}

static json_t *describe(const char *runner, const struct handback *handback) {
    const struct handback_result *result = &handback->result;
    int error = handback->is_done ? handback->error : -ECANCELED;
    json_t *paths = json_array();

    FOR_EACH(entry, result->paths, MIN(result->n_paths, HANDBACK_PATHS_MAX))
        json_array_append_new(
            paths,
            json_pack("{so sI so}", "path", json_textf("%s/%s", handback->workspace, entry->path),
                      "uid", (json_int_t)entry->uid, "left", json_text(entry->left)));
    return must(json_pack(
        "{ss so so so so so}", "name", runner, "given", json_u64(result->n_given), "left",
        json_u64(result->n_left), "paths", paths, "n_paths", json_u64(result->n_paths), "error",
        json_text(error < 0 ? workspace_obstacle(error) ?: error_text(error) : NULL)));
}

static void record(struct handbacks *handbacks, const char *runner,
                   const struct handback *handback) {
    const struct runner *known = world_find_runner(node_world(handbacks->node), runner);
    _cleanup_leftovers_ struct leftovers leftovers = {0};

    FOR_EACH(entry, handback->result.paths, MIN(handback->result.n_paths, HANDBACK_PATHS_MAX)) {
        _cleanup_free_ char *what = unicode_clean(
            xasprintf("%s/%s of uid %u", handback->workspace, entry->path, (unsigned)entry->uid));

        if (!is_empty(entry->left))
            continue;
        log_info("runner %s: %s: given to the runner, on request", runner, what);
        leftovers_add(&leftovers, &(struct leftover){.kind = "workspace",
                                                     .what = what,
                                                     .proof = "an operator asked for it",
                                                     .action = LEFTOVER_CLEANED,
                                                     .outcome = "given back"});
    }
    job_record_cleanup(handbacks->recorder, runner, &leftovers);
    if (known)
        sample_refresh(known->samples[PROBE_workspace], now_usec());
}

/* The reply is made from the notes, so that a child that was killed still reports what it did. */
static void on_done(struct answer *answer, const void *notes, void *userdata) {
    static const struct handback not_begun;
    struct handbacks *handbacks = userdata;
    json_t *results = json_array();

    for (size_t i = 0; i < handbacks->n_targets; i++) {
        const struct handback *handback = notes ? (const struct handback *)notes + i : &not_begun;

        json_array_append_new(results, describe(handbacks->targets[i].runner, handback));
        if (!handbacks->dry_run)
            record(handbacks, handbacks->targets[i].runner, handback);
    }
    answer_set(answer, json_pack("{sb so so ss}", "dry_run", handbacks->dry_run, "runners", results,
                                 "leftovers", TAKE_PTR(handbacks->leftovers), "mode",
                                 mode_name(node_world(handbacks->node)->settings->daemon.mode)));
    node_wake(handbacks->node);
}

struct handbacks *handbacks_new(struct node *node, struct recorder *recorder) {
    return xmemdup(&(struct handbacks){.node = node, .recorder = recorder},
                   sizeof(struct handbacks));
}

void handbacks_free(struct handbacks *handbacks) {
    if (!handbacks)
        return;
    inquiry_done(&handbacks->inquiry);
    free(handbacks->targets);
    json_decref(handbacks->leftovers);
    free(handbacks);
}

const char *handbacks_begin(struct handbacks *handbacks, const struct runner *only, bool dry_run,
                            json_t *leftovers, struct answer *answer) {
    const struct world *world = node_world(handbacks->node);

    if (inquiry_is_busy(&handbacks->inquiry))
        return "another clean is under way";
    if (only && !runner_is_swept(only))
        return "that runner is not enrolled on this host";

    free(TAKE_PTR(handbacks->targets));
    handbacks->n_targets = 0;
    FOR_EACH(runner, world->runners, world->n_runners)
        if ((!only || only == *runner) && runner_is_swept(*runner) && (*runner)->has_credentials) {
            struct handback_target *target = ARRAY_APPEND(handbacks->targets, handbacks->n_targets);

            COPY_STRING(target->runner, (*runner)->name);
        }
    if (handbacks->n_targets == 0)
        return only ? "that runner's user is not known" : "no runner is enrolled";

    handbacks->dry_run = dry_run;
    handbacks->leftovers = json_incref(leftovers);
    inquiry_start(
        &handbacks->inquiry, node_event(handbacks->node),
        &(struct inquiry_spec){.timeout_usec = TIMEOUT_USEC,
                               .notes_size = handbacks->n_targets * sizeof(struct handback),
                               .run = handback_all,
                               .question = handbacks,
                               .on_done = on_done,
                               .userdata = handbacks},
        answer);
    return NULL;
}
