#include "daemon/cleanup/treatment.h"

#include "common/file.h"
#include "common/log.h"
#include "daemon/cleanup/image-book.h"
#include "daemon/jobs/job-record.h"
#include "daemon/report/metrics.h"

#define REMEDY_MESSAGE_ID "e1a6c3f09b5d4872a4f7d20c8b93561e"
#define LAST_RETRY_USEC USEC_PER_HOUR

/* A target that is still planned for, though it has had its turn. */
struct known_target {
    uint64_t digest;
    enum {
        KNOWN_DONE,
        KNOWN_NOTED, /* we could not act then */
        KNOWN_SPARED,
        KNOWN_FAILED,
    } state;
    bool planned;
};

static uint64_t digest_target(const struct target *target) {
    return digest_string(DIGEST_START + target->number + (target->spared != NULL) +
                             2 * (uint64_t)target->only_below_fail,
                         target->id);
}

static struct known_target *find_known(const struct treatment *treatment,
                                       const struct target *target) {
    uint64_t digest = digest_target(target);

    FOR_EACH(known, treatment->known, treatment->n_known)
        if (known->digest == digest)
            return known;
    return NULL;
}

static struct patient patient_of(const struct treatment *treatment, struct runner *runner) {
    struct patient patient = {subject_of_runner(&treatment->daemon->node->world, runner),
                              runner_is_enforced(runner) &&
                                  treatment->remedy->is_on(&runner->settings)};

    patient.image_uses = image_book_uses(treatment->daemon, &patient.subject);
    patient.image_origins = image_book_origins(treatment->daemon, &patient.subject);
    patient.state_dir = treatment->daemon->recorder.folder;
    return patient;
}

/* Calls `visit` for each sample that the remedy plans from. */
static void visit_samples(const struct treatment *treatment, struct runner *runner,
                          void (*visit)(const struct sample *, enum probe_id, void *),
                          void *userdata) {
    struct subject subject = subject_of_runner(&treatment->daemon->node->world, runner);

    for (enum probe_id id = 0; id < PROBE_COUNT; id++) {
        if (!(treatment->remedy->needs & BIT(id)))
            continue;
        visit(subject_sample(&subject, id), id, userdata);
        FOR_EACH(place, runner->places.items, runner->places.count)
            visit(place->samples[id], id, userdata);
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

bool treatment_look(struct treatment *treatment, struct runner *runner, uint64_t since_usec) {
    struct look look = {since_usec, treatment->finished_usec, true,
                        treatment->remedy->stage == STAGE_BACKGROUND};

    visit_samples(treatment, runner, refresh, &look);
    return look.complete;
}

static void add_version(const struct sample *sample, enum probe_id probe, void *digest) {
    *(uint64_t *)digest = *(uint64_t *)digest * 31 + sample_version(sample);
}

uint64_t treatment_inputs(const struct treatment *treatment, struct runner *runner) {
    const struct node *node = treatment->daemon->node;
    uint64_t digest = node->n_reshapes * 31 + treatment->finished_usec;

    visit_samples(treatment, runner, add_version, &digest);
    return digest * 2 + (node->now.usec >= treatment->retry_usec);
}

static bool is_due(const struct treatment *treatment, const struct known_target *known,
                   bool may_act) {
    if (!known)
        return true;
    return may_act && known->state != KNOWN_DONE &&
           (known->state == KNOWN_NOTED ||
            treatment->daemon->node->now.usec >= treatment->retry_usec);
}

bool treatment_plan(struct treatment *treatment, struct runner *runner) {
    struct patient patient = patient_of(treatment, runner);
    struct targets *due = &treatment->due;
    size_t count = 0;

    if (treatment->task)
        return false;
    due->count = 0;
    treatment->remedy->plan(&patient, due);
    FOR_EACH(target, due->items, due->count) {
        struct known_target *known = find_known(treatment, target);

        if (known)
            known->planned = true;
        if (is_due(treatment, known, patient.may_act))
            due->items[count++] = *target;
    }
    due->count = count;

    for (size_t i = treatment->n_known; i-- > 0;) {
        if (!treatment->known[i].planned)
            ARRAY_REMOVE(treatment->known, treatment->n_known, i);
        else
            treatment->known[i].planned = false;
    }
    return count > 0;
}

static void remember(struct treatment *treatment, const struct target *target, unsigned state) {
    struct known_target *known =
        find_known(treatment, target) ?: ARRAY_APPEND(treatment->known, treatment->n_known);

    *known = (struct known_target){digest_target(target), state};
}

static void tell(const struct treatment *treatment, const char *runner, const struct target *target,
                 const char *action, const char *outcome, json_t *unclaimed) {
    const char *name = treatment->remedy->name, *run_id = target->job.run_id;
    json_t *leftover =
        must(json_pack("{ss so ss ss so}", "kind", name, "what", json_text(target->what), "proof",
                       target->proof, "action", action, "outcome", json_text(outcome)));

    log_fields(streq(action, "failed") ? LOG_WARNING : LOG_NOTICE,
               LOG_FIELDS("MESSAGE_ID", REMEDY_MESSAGE_ID, "RUNNER", runner, "REMEDY", name,
                          "ACTION", action, "RUN_ID", run_id),
               "runner %s: %s%s%s: %s%s (%s)", runner, target->what, *run_id ? " of run " : "",
               run_id, streq(action, "failed") ? "not cleaned: " : "", outcome, target->proof);
    metrics_count_cleanup(treatment->daemon, name, action);
    job_record_leftover(treatment->daemon, &target->job, leftover, unclaimed);
}

/* A job's record is the only place for a guess, so one that comes too late for that is dropped. */
static void report_spared(struct treatment *treatment) {
    struct targets *due = &treatment->due;
    size_t count = 0;

    FOR_EACH(target, due->items, due->count) {
        if (!target->spared) {
            due->items[count++] = *target;
            continue;
        }
        _cleanup_free_ char *outcome = xasprintf("left, since %s", target->spared);

        remember(treatment, target, KNOWN_DONE);
        if (target->job.worker.pid > 0 && !target->job.tidied_wall_usec)
            tell(treatment, treatment->runner, target, "left", outcome, NULL);
    }
    due->count = count;
}

static void note_only(struct treatment *treatment, const struct runner *runner) {
    _cleanup_json_ json_t *unclaimed = json_array();
    bool is_on = treatment->remedy->is_on(&runner->settings);
    char outcome[80];

    PRINT_STRING(outcome, "left, since [cleanup] %s is no", treatment->remedy->name);
    FOR_EACH(target, treatment->due.items, treatment->due.count) {
        remember(treatment, target, KNOWN_NOTED);
        /* Images are nobody's leftovers, so there is nothing to say of them if pruning is off. */
        if (is_on || treatment->remedy->stage != STAGE_BACKGROUND)
            tell(treatment, treatment->runner, target, is_on ? "would_clean" : "left",
                 is_on ? "would be cleaned, but for observe mode" : outcome, unclaimed);
    }
    job_record_unclaimed(treatment->daemon, treatment->runner, unclaimed);
    treatment->due.count = 0;
}

/* Returns whether the target is to be tried again. */
static bool take_outcome(struct treatment *treatment, const struct target *target,
                         struct outcome outcome, json_t *unclaimed) {
    const struct known_target *known = find_known(treatment, target);

    outcome.text[sizeof(outcome.text) - 1] = '\0';
    if (outcome.kind == OUTCOME_CLEANED) {
        treatment->n_cleaned++;
        tell(treatment, treatment->runner, target, "cleaned", outcome.text, unclaimed);
    } else if (outcome.kind == OUTCOME_FAILED && !(known && known->state == KNOWN_FAILED)) {
        tell(treatment, treatment->runner, target, "failed", outcome.text, unclaimed);
    }
    remember(treatment, target,
             outcome.kind == OUTCOME_NONE     ? KNOWN_SPARED
             : outcome.kind == OUTCOME_FAILED ? KNOWN_FAILED
                                              : KNOWN_DONE);
    return outcome.kind == OUTCOME_NONE || outcome.kind == OUTCOME_FAILED;
}

static void take_note(struct treatment *treatment, const struct note *note) {
    const struct runner *runner = node_find_runner(treatment->daemon->node, note->runner);
    _cleanup_json_ json_t *unclaimed = json_array();
    struct target target = {.proof = note->proof};

    if (!*note->runner) {
        log_fields(LOG_NOTICE,
                   LOG_FIELDS("RUNNER", treatment->runner, "REMEDY", treatment->remedy->name),
                   "runner %s: %s: %s", treatment->runner, note->what, note->outcome);
        return;
    }
    COPY_STRING(target.what, note->what);
    for (size_t i = 0; runner && i < runner->n_spans; i++)
        if (process_id_equal(runner->spans[i].worker, note->job))
            target.job = runner->spans[i];
    treatment->n_cleaned++;
    tell(treatment, note->runner, &target, "cleaned", note->outcome, unclaimed);
    job_record_unclaimed(treatment->daemon, note->runner, unclaimed);
}

static void refresh_now(const struct sample *sample, enum probe_id probe, void *userdata) {
    sample_refresh(sample, now_usec());
}

/* `work` is NULL if there was no child. */
static void finish(struct treatment *treatment, const struct work *work, int result) {
    _cleanup_json_ json_t *unclaimed = json_array();
    struct node *node = treatment->daemon->node;
    uint64_t n_cleaned = treatment->n_cleaned;
    bool retries = false;

    for (size_t i = 0; i < treatment->due.count; i++) {
        struct outcome outcome = work ? work->outcomes[i] : (struct outcome){0};

        if (outcome.kind == OUTCOME_NONE && result < 0)
            outcome_set(&outcome, OUTCOME_FAILED, "%s", error_text(result));
        retries |= take_outcome(treatment, &treatment->due.items[i], outcome, unclaimed);
    }
    job_record_unclaimed(treatment->daemon, treatment->runner, unclaimed);

    /* Only root's children write notes. */
    if (work && !treatment->remedy->as_runner)
        FOR_EACH(note, work->notes, work->n_notes)
            take_note(treatment, note);
    uint64_t remark_digest = work ? digest_string(DIGEST_START, work->remark) : 0;
    if (work && *work->remark && remark_digest != treatment->remark_digest)
        log_warning("runner %s: %s", treatment->runner, work->remark);
    treatment->remark_digest = remark_digest;

    /* What has been cleaned must not go on being reported until the next slow round. */
    struct runner *runner = node_find_runner(node, treatment->runner);
    if (runner && n_cleaned != treatment->n_cleaned)
        visit_samples(treatment, runner, refresh_now, NULL);

    treatment->due.count = 0;
    treatment->finished_usec = now_usec();
    treatment->n_retries =
        retries && n_cleaned == treatment->n_cleaned ? treatment->n_retries + 1 : 0;
    treatment->retry_usec =
        treatment->finished_usec +
        MIN(node->world.settings->daemon.interval_usec << MIN(treatment->n_retries, 20),
            LAST_RETRY_USEC);
    node_wake(node);
}

static void on_late(struct task *task, void *userdata) {
    struct treatment *treatment = userdata;

    treatment->is_late = true;
    finish(treatment, task_shared(task), -ETIMEDOUT);
}

static void on_exited(struct task *task, int result, void *userdata) {
    struct treatment *treatment = userdata;

    if (!treatment->is_late)
        finish(treatment, task_shared(task), result);
    treatment->task = NULL;
}

static int run_child(void *shared, void *userdata) {
    const struct treatment *treatment = userdata;

    return treatment->remedy->apply(&treatment->patient, &treatment->due, shared);
}

void treatment_start(struct treatment *treatment, struct runner *runner) {
    const struct remedy *remedy = treatment->remedy;
    struct task_spec spec = {
        .shared_size = sizeof(struct work) + treatment->due.count * sizeof(struct outcome),
        .timeout_usec = runner->settings.cleanup.grace_usec + remedy->timeout_usec,
        .run = run_child,
        .on_late = on_late,
        .on_exit = on_exited,
        .userdata = treatment,
    };

    if (treatment->task)
        return;
    report_spared(treatment);
    if (treatment->due.count == 0)
        return;
    treatment->patient = patient_of(treatment, runner);
    if (!treatment->patient.may_act) {
        note_only(treatment, runner);
        return;
    }
    if (remedy->as_runner)
        runner_lend_identity(runner, &spec);
    treatment->is_late = false;
    treatment->started_usec = now_usec();

    int r = task_start(treatment->daemon->event, &spec, &treatment->task);
    if (r < 0)
        finish(treatment, NULL, r);
}

bool treatment_is_pressing(const struct treatment *treatment) {
    return treatment->task && !treatment->is_late &&
           !((const struct work *)task_shared(treatment->task))->unhurried;
}

void treatment_done(struct treatment *treatment) {
    task_abandon(treatment->task);
    free(treatment->due.items);
    free(treatment->known);
}
