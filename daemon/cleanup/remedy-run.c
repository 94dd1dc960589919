#include "daemon/cleanup/remedy-run.h"

#include "common/file.h"
#include "common/log.h"
#include "common/task.h"
#include "daemon/jobs/job-record.h"
#include "node/sampling/sampler.h"

#define REMEDY_MESSAGE_ID "e1a6c3f09b5d4872a4f7d20c8b93561e"
#define LAST_RETRY_USEC USEC_PER_HOUR
/* Runners are out while their disk is full, and nothing tells us when a file there is closed, so
 * that remedy is retried more often. */
#define LAST_URGENT_RETRY_USEC USEC_PER_MINUTE

enum known_state {
    KNOWN_DONE,
    KNOWN_NOTED,     /* reported only, since we could not act then */
    KNOWN_SET_ASIDE, /* left in observe mode, and waiting for `clean` */
    KNOWN_POSTPONED, /* not reached, or in use */
    KNOWN_FAILED,
};

/* A target that has had its turn. It is forgotten once a plan no longer names it. */
struct known_target {
    uint64_t digest;
    enum known_state state;
    bool planned; /* used only within remedy_run_plan() */
};

/* The state has a known target as an array with these items. */
enum {
    SAVED_DIGEST,
    SAVED_HAS_FAILED,
    SAVED_IS_SET_ASIDE,
};

/* The digests are saved, so a change here would have every leftover reported again. */
static uint64_t digest_target(const struct target *target) {
    return digest_string(DIGEST_START + target->number + (target->why_kept != NULL) +
                             2 * (uint64_t)target->only_below_fail,
                         target->id);
}

static struct known_target *find_known(const struct remedy_run *run, const struct target *target) {
    uint64_t digest = digest_target(target);

    FOR_EACH(known, run->known, run->n_known)
        if (known->digest == digest)
            return known;
    return NULL;
}

/* A remedy gets no targets where its child could not reach the runner's files or engine. */
static void plan(const struct remedy_run *run, const struct remedy_input *input,
                 struct targets *targets) {
    if (run->remedy->by_path ? runner_has_host_folder(run->runner)
                             : !(run->remedy->as_runner && runner_is_out_of_sight(run->runner)))
        run->remedy->plan(input, targets);
}

static struct remedy_input input_of(const struct remedy_run *run) {
    struct remedy_input input = {
        .node = run->cleanup->node,
        .subject = subject_of_runner(run->cleanup->world, run->runner),
        .may_act = runner_is_tended(run->runner) && run->remedy->is_on(&run->runner->settings),
        .state_dir = recorder_folder(run->cleanup->recorder),
    };

    input.images = image_book_page(&run->cleanup->images, &input.subject);
    return input;
}

/* Calls `visit` for each sample that the remedy plans from. */
static void visit_samples(const struct remedy_run *run,
                          void (*visit)(const struct sample *, enum probe_id, void *),
                          void *userdata) {
    struct subject subject = subject_of_runner(run->cleanup->world, run->runner);

    for (enum probe_id id = 0; id < PROBE_COUNT; id++) {
        if (!(run->remedy->needs & BIT(id)))
            continue;
        visit(subject_sample(&subject, id), id, userdata);
        FOR_EACH(place, run->runner->places.items, run->runner->places.count)
            visit(place->samples[id], id, userdata);
        FOR_EACH(gpu, subject.world->gpus, subject.world->n_gpus)
            if (run->remedy->watches_gpu && gpu->samples[id] &&
                run->remedy->watches_gpu(&subject, gpu))
                visit(gpu->samples[id], id, userdata);
    }
}

struct look {
    uint64_t since_usec, finished_usec;
    bool complete, waits_for_background;
};

static void refresh(const struct sample *sample, enum probe_id probe, void *userdata) {
    struct look *look = userdata;

    if (!probe_get(probe)->background)
        look->complete &= sample_refresh(sample, MAX(look->since_usec, look->finished_usec));
    else if (look->waits_for_background)
        look->complete &= sample_refresh(sample, look->finished_usec);
}

bool remedy_run_look(struct remedy_run *run, uint64_t since_usec) {
    struct look look = {.since_usec = since_usec,
                        .finished_usec = run->finished_usec,
                        .complete = true,
                        .waits_for_background = run->remedy->phase == PHASE_BACKGROUND};

    visit_samples(run, refresh, &look);
    return look.complete;
}

static void add_version(const struct sample *sample, enum probe_id probe, void *digest) {
    *(uint64_t *)digest = *(uint64_t *)digest * 31 + sample_version(sample);
}

/* The digest changes whenever the remedy's plan could. */
static uint64_t digest_inputs(const struct remedy_run *run) {
    const struct node *node = run->cleanup->node;
    uint64_t digest = node_shape_version(node) * 31 + run->finished_usec;

    if (run->remedy->watches_gpu)
        return node_now(node).usec;
    visit_samples(run, add_version, &digest);
    if (run->remedy->holds_jobs)
        FOR_EACH(runner, run->cleanup->world->runners, run->cleanup->world->n_runners)
            digest = digest * 31 + ((*runner)->n_jobs > 0 ? (*runner)->jobs->state : 0);
    return digest * 2 + (node_now(node).usec >= run->backoff.due_usec);
}

static bool is_due(const struct remedy_run *run, const struct known_target *known, bool may_act) {
    if (!known)
        return true;
    return may_act && known->state != KNOWN_DONE && known->state != KNOWN_SET_ASIDE &&
           (known->state == KNOWN_NOTED ||
            node_now(run->cleanup->node).usec >= run->backoff.due_usec);
}

bool remedy_run_plan(struct remedy_run *run) {
    struct remedy_input input = input_of(run);
    struct targets *due = &run->due;
    size_t count = 0;

    if (run->task)
        return false;
    due->count = 0;
    plan(run, &input, due);
    FOR_EACH(target, due->items, due->count) {
        struct known_target *known = find_known(run, target);

        if (known)
            known->planned = true;
        if (is_due(run, known, input.may_act))
            due->items[count++] = *target;
    }
    due->count = count;

    for (size_t i = run->n_known; i-- > 0;) {
        if (run->known[i].planned) {
            run->known[i].planned = false;
            continue;
        }
        ARRAY_REMOVE(run->known, run->n_known, i);
    }
    return count > 0;
}

bool remedy_run_has_news(struct remedy_run *run) {
    uint64_t inputs = digest_inputs(run);

    if (run->task || inputs == run->planned_inputs || !remedy_run_look(run, 0))
        return false;
    run->planned_inputs = inputs;
    return remedy_run_plan(run);
}

static void remember(struct remedy_run *run, const struct target *target, enum known_state state) {
    struct known_target *known = find_known(run, target) ?: ARRAY_APPEND(run->known, run->n_known);

    *known = (struct known_target){.digest = digest_target(target), .state = state};
}

static void tell(const struct remedy_run *run, const char *runner, const struct target *target,
                 enum leftover_action action, const char *outcome, struct leftovers *unclaimed) {
    const char *name = run->remedy->name, *run_id = target->job.run_id;
    struct leftover leftover = {.kind = name,
                                .what = target->what,
                                .proof = target->proof,
                                .action = action,
                                .outcome = outcome};

    log_fields(action == LEFTOVER_FAILED ? LOG_WARNING : LOG_NOTICE,
               LOG_FIELDS("MESSAGE_ID", REMEDY_MESSAGE_ID, "RUNNER", runner, "REMEDY", name,
                          "ACTION", leftover_action_name(action), "RUN_ID", run_id),
               "runner %s: %s%s%s: %s%s (%s)", runner, target->what, *run_id ? " of run " : "",
               run_id, action == LEFTOVER_FAILED ? "not cleaned: " : "", outcome, target->proof);
    run->cleanup->on_leftover(run->cleanup->userdata, name, leftover_action_name(action));
    job_record_leftover(run->cleanup->world, &target->job, leftover, unclaimed);
}

/* Reports the targets that are to be kept, and takes them off the list. Such a report belongs only
 * in a job's record, so it is dropped if that record is already closed. */
static void report_kept(struct remedy_run *run) {
    struct targets *due = &run->due;
    size_t count = 0;

    FOR_EACH(target, due->items, due->count) {
        if (!target->why_kept) {
            due->items[count++] = *target;
            continue;
        }
        _cleanup_free_ char *outcome = xasprintf("left, since %s", target->why_kept);

        remember(run, target, KNOWN_DONE);
        if (target->job.worker.pid > 0 && !target->job.tidied_wall_usec)
            tell(run, run->runner->name, target, LEFTOVER_LEFT, outcome, NULL);
    }
    due->count = count;
}

/* Reports the due targets without acting on them. */
static void note_only(struct remedy_run *run) {
    _cleanup_leftovers_ struct leftovers unclaimed = {0};
    bool is_on = run->remedy->is_on(&run->runner->settings);
    char outcome[80];

    PRINT_STRING(outcome, "left, since [cleanup] %s is no", run->remedy->name);
    FOR_EACH(target, run->due.items, run->due.count) {
        /* A background remedy sets nothing aside: a full disk needs room, even if it was filled in
         * observe mode. */
        remember(run, target,
                 is_on && run->remedy->phase != PHASE_BACKGROUND ? KNOWN_SET_ASIDE : KNOWN_NOTED);
        /* Images are nobody's leftovers, so there is nothing to say of them if pruning is off. */
        if (is_on || run->remedy->phase != PHASE_BACKGROUND)
            tell(run, run->runner->name, target, is_on ? LEFTOVER_WOULD_CLEAN : LEFTOVER_LEFT,
                 is_on ? "would be cleaned, but for observe mode" : outcome, &unclaimed);
    }
    job_record_cleanup(run->cleanup->recorder, run->runner->name, &unclaimed);
    run->due.count = 0;
}

/* Returns whether the target is to be tried again. */
static bool take_outcome(struct remedy_run *run, const struct target *target,
                         struct outcome outcome, struct leftovers *unclaimed) {
    const struct known_target *known = find_known(run, target);

    /* The child may have run as the job's user, so its text is not trusted to have an end. */
    outcome.text[sizeof(outcome.text) - 1] = '\0';
    if (outcome.kind == OUTCOME_CLEANED) {
        run->n_cleaned++;
        tell(run, run->runner->name, target, LEFTOVER_CLEANED, outcome.text, unclaimed);
    } else if (outcome.kind == OUTCOME_FAILED && !(known && known->state == KNOWN_FAILED)) {
        tell(run, run->runner->name, target, LEFTOVER_FAILED, outcome.text, unclaimed);
    }
    if (outcome.kind == OUTCOME_NONE)
        remember(run, target, KNOWN_POSTPONED);
    else
        remember(run, target, outcome.kind == OUTCOME_FAILED ? KNOWN_FAILED : KNOWN_DONE);
    return outcome.kind == OUTCOME_NONE || outcome.kind == OUTCOME_FAILED;
}

static void take_note(struct remedy_run *run, const struct note *note) {
    const struct runner *runner = world_find_runner(run->cleanup->world, note->runner);
    _cleanup_leftovers_ struct leftovers unclaimed = {0};
    struct target target = {.proof = note->proof};

    if (!*note->runner) {
        log_fields(LOG_NOTICE, LOG_FIELDS("RUNNER", run->runner->name, "REMEDY", run->remedy->name),
                   "runner %s: %s: %s", run->runner->name, note->what, note->outcome);
        return;
    }
    COPY_STRING(target.what, note->what);
    if (runner && runner_find_job(runner, note->job))
        target.job = *runner_find_job(runner, note->job);
    run->n_cleaned++;
    tell(run, note->runner, &target, LEFTOVER_CLEANED, note->outcome, &unclaimed);
    job_record_cleanup(run->cleanup->recorder, note->runner, &unclaimed);
}

static void refresh_now(const struct sample *sample, enum probe_id probe, void *userdata) {
    sample_refresh(sample, now_usec());
}

static void on_done(void *shared, int result, void *userdata) {
    struct remedy_run *run = userdata;
    const struct work *work = shared;
    _cleanup_leftovers_ struct leftovers unclaimed = {0};
    struct node *node = run->cleanup->node;
    uint64_t n_cleaned = run->n_cleaned;
    bool retries = false;

    for (size_t i = 0; i < run->due.count; i++) {
        struct outcome outcome = work ? work->outcomes[i] : (struct outcome){0};

        if (outcome.kind == OUTCOME_NONE && result < 0)
            outcome_set(&outcome, OUTCOME_FAILED, "%s", error_text(result));
        retries |= take_outcome(run, &run->due.items[i], outcome, &unclaimed);
    }
    job_record_cleanup(run->cleanup->recorder, run->runner->name, &unclaimed);

    /* Notes hold pointers and counts that we use unchecked, so they are taken only from root's
     * children. */
    free(TAKE_PTR(run->kept));
    if (work && !run->remedy->as_runner) {
        FOR_EACH(note, work->notes, work->n_notes)
            take_note(run, note);
        if (work->kept.count > 0)
            run->kept = xmemdup(&work->kept, sizeof(work->kept));
    }
    uint64_t remark_digest = work ? digest_string(DIGEST_START, work->remark) : 0;
    if (work && *work->remark && remark_digest != run->remark_digest)
        log_warning("runner %s: %s", run->runner->name, work->remark);
    run->remark_digest = remark_digest;

    /* What has been cleaned must not go on being reported until the next slow round. */
    if (n_cleaned != run->n_cleaned)
        visit_samples(run, refresh_now, NULL);

    run->due.count = 0;
    run->finished_usec = now_usec();
    if (!retries || n_cleaned != run->n_cleaned)
        run->backoff.n_failures = 0;
    backoff_note_failure(&run->backoff, run->finished_usec,
                         run->cleanup->world->settings->daemon.interval_usec,
                         run->remedy->holds_jobs ? LAST_URGENT_RETRY_USEC : LAST_RETRY_USEC);
    node_wake(node);
}

static int run_child(void *shared, void *userdata) {
    const struct remedy_run *run = userdata;

    return run->remedy->apply(&run->input, &run->due, shared);
}

void remedy_run_start(struct remedy_run *run) {
    const struct remedy *remedy = run->remedy;
    struct task_spec spec = {
        .shared_size = sizeof(struct work) + run->due.count * sizeof(struct outcome),
        .timeout_usec = run->runner->settings.cleanup.grace_usec + remedy->timeout_usec,
        .run = run_child,
        .on_done = on_done,
        .userdata = run,
    };

    if (run->task)
        return;
    report_kept(run);
    if (run->due.count == 0)
        return;
    run->input = input_of(run);
    if (!run->input.may_act) {
        note_only(run);
        return;
    }
    if (remedy->as_runner)
        runner_lend_identity(run->runner, &spec);

    run->started_usec = now_usec();
    task_start(node_event(run->cleanup->node), &spec, &run->task);
}

bool remedy_run_is_pressing(const struct remedy_run *run) {
    return run->task && !task_is_late(run->task) &&
           !((const struct work *)task_shared(run->task))->unhurried;
}

void remedy_run_list(const struct remedy_run *run, bool set_aside, json_t *list) {
    struct remedy_input input = input_of(run);
    struct targets targets = {0};

    if (input.may_act)
        plan(run, &input, &targets);
    FOR_EACH(target, targets.items, targets.count) {
        const struct known_target *known = find_known(run, target);

        if (!target->why_kept &&
            (set_aside ? known && known->state == KNOWN_SET_ASIDE : is_due(run, known, true)))
            json_array_append_new(list,
                                  json_pack("{ss ss so}", "runner", run->runner->name, "kind",
                                            run->remedy->name, "what", json_text(target->what)));
    }
    free(targets.items);
}

void remedy_run_explain(const struct remedy_run *run, const struct place *place,
                        struct kept_list *list) {
    struct remedy_input input = input_of(run);

    for (size_t i = 0; input.may_act && run->kept && i < run->kept->count; i++)
        if (run->kept->items[i].place_digest == digest_string(DIGEST_START, place->path))
            kept_list_add(list, place, run->kept->items[i]);
    if (run->remedy->explain && runner_is_tended(run->runner))
        run->remedy->explain(&input, place, list);
}

void remedy_run_take_up(struct remedy_run *run) {
    FOR_EACH(known, run->known, run->n_known)
        if (known->state == KNOWN_SET_ASIDE && runner_is_tended(run->runner))
            known->state = KNOWN_NOTED;
}

json_t *remedy_run_save(const struct remedy_run *run) {
    json_t *saved = json_array();

    FOR_EACH(known, run->known, run->n_known)
        if (known->state != KNOWN_DONE && known->state != KNOWN_POSTPONED)
            json_array_append_new(saved, json_pack("[Ibb]", (json_int_t)known->digest,
                                                   known->state == KNOWN_FAILED,
                                                   known->state == KNOWN_SET_ASIDE));
    return saved;
}

void remedy_run_load(struct remedy_run *run, const json_t *saved) {
    const json_t *item;
    size_t i;

    json_array_foreach(saved, i, item) {
        struct known_target *known = ARRAY_APPEND(run->known, run->n_known);

        known->digest = (uint64_t)json_integer_value(json_array_get(item, SAVED_DIGEST));
        if (json_is_true(json_array_get(item, SAVED_HAS_FAILED)))
            known->state = KNOWN_FAILED;
        else if (json_is_true(json_array_get(item, SAVED_IS_SET_ASIDE)))
            known->state = KNOWN_SET_ASIDE;
        else
            known->state = KNOWN_NOTED;
    }
}

void remedy_run_done(struct remedy_run *run) {
    task_abandon(run->task);
    free(run->due.items);
    free(run->known);
    free(run->kept);
}
