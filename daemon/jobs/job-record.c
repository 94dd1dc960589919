#include "daemon/jobs/job-record.h"

#include <inttypes.h>

#include "daemon/jobs/job-causes.h"
#include "node/policy/remember.h"
#include "probes/gpu/models.h"

#define EVENTS_MAX 20

const struct field job_description_fields[] = {
    FIELD(struct job_description, "repository", repository),
    FIELD(struct job_description, "workflow", workflow),
    FIELD(struct job_description, "job", name),
    FIELD(struct job_description, "server_url", server_url),
    FIELD(struct job_description, "run_id", run_id),
    FIELD(struct job_description, "run_attempt", attempt),
    FIELD(struct job_description, "sha", commit),
    FIELD(struct job_description, "event_name", event),
    FIELD(struct job_description, "actor", actor),
    FIELD(struct job_description, "tracking_id", tracking_id),
    FIELD(struct job_description, "workspace", workspace),
    {0},
};

struct job_origin job_description_origin(const struct job_description *description) {
    return origin_from_names(&(struct job_names){.repository = description->repository,
                                                 .workflow = description->workflow,
                                                 .job = description->name,
                                                 .run_id = description->run_id,
                                                 .event = description->event,
                                                 .actor = description->actor});
}

struct open_record *job_record_new(const struct world *world) {
    struct open_record *record = xcalloc(1, sizeof(*record));

    FOR_EACH(event, world->kernel.events, world->kernel.count)
        record->kernel_usec = MAX(record->kernel_usec, event->last_usec);
    return record;
}

static bool is_number(const char *string) {
    return *string && strlen(string) < 20 && !string[strspn(string, DIGITS)];
}

/* Returns NULL unless each part is plain, since a job must not choose where the link leads. */
static char *make_url(const struct job_description *told) {
    const char *host =
        after_prefix(told->server_url, "https://") ?: after_prefix(told->server_url, "http://");
    bool has_attempt = is_number(told->attempt);

    if (is_empty(host) || !is_made_of(host, ".:-") || !is_made_of(told->repository, "/._-"))
        return NULL;
    return xasprintf("%s/%s/actions/runs/%s%s%s", told->server_url, told->repository, told->run_id,
                     has_attempt ? "/attempts/" : "", has_attempt ? told->attempt : "");
}

void job_record_introduce(struct job_record *record, const struct job_description *description) {
    if (!record->commit && *description->commit && is_made_of(description->commit, ""))
        record->commit = xstrdup(description->commit);
    if (!record->event && *description->event && is_made_of(description->event, "_"))
        record->event = xstrdup(description->event);
    if (!is_empty(record->repository) || !*description->repository)
        return;
    replace_string(&record->repository, xstrdup(description->repository));
    replace_string(&record->workflow, xstrdup(description->workflow));
    replace_string(&record->name, xstrdup(description->name));
    if (is_number(description->attempt))
        record->attempt = known_number(strtoull(description->attempt, NULL, 10));
    if (!is_number(description->run_id))
        return;
    replace_string(&record->run_id, xstrdup(description->run_id));
    replace_string(&record->url, make_url(description));
}

/* Keeps the latest text for each GPU and kind, so that a flood of lines does not grow the record.
 */
static void note_event(struct job_record *record, const char *address, enum gpu_event_kind kind,
                       const char *text) {
    FOR_EACH(event, record->events, record->n_events)
        if (event->kind == kind && streq(event->gpu, address)) {
            replace_string(&event->text, xstrdup(text));
            return;
        }
    if (record->n_events >= EVENTS_MAX)
        return;

    struct gpu_event *event = ARRAY_APPEND(record->events, record->n_events);
    *event = (struct gpu_event){.kind = kind, .text = xstrdup(text)};
    COPY_STRING(event->gpu, address);
}

static void note_new_errors(struct job_record *record, const struct error_baseline *before,
                            const struct error_baseline *now) {
    static const enum gpu_event_kind kinds[ERROR_KINDS] = {GPU_EVENT_UNCORRECTABLE,
                                                           GPU_EVENT_DEFERRED, GPU_EVENT_CORRECTED};

    for (size_t i = 0; i < ERROR_KINDS; i++) {
        uint64_t count = now->counts[i] - before->counts[i];
        char text[80];

        if (now->counts[i] <= before->counts[i])
            continue;
        PRINT_STRING(text, "%" PRIu64 " %s error%s", count, gpu_event_kind_name(kinds[i]),
                     plural(count));
        note_event(record, now->gpu, kinds[i], text);
    }
}

static void observe_errors(struct open_record *record, const struct subject *subject) {
    const struct gpu_ras_facts *ras = facts_gpu_ras(subject);
    struct error_baseline now = {0};

    if (!ras || ras->mishap.error || ras->n_blocks == 0)
        return;
    COPY_STRING(now.gpu, subject->gpu->address);
    FOR_EACH(block, ras->blocks, ras->n_blocks) {
        now.counts[0] += block->uncorrectable;
        now.counts[1] += block->deferred;
        now.counts[2] += block->corrected;
    }
    FOR_EACH(baseline, record->baselines, record->n_baselines)
        if (streq(baseline->gpu, now.gpu)) {
            note_new_errors(&record->facts, baseline, &now);
            return;
        }
    *ARRAY_APPEND(record->baselines, record->n_baselines) = now;
}

static struct job_gpu *find_or_add_gpu(struct job_record *record, const char *address) {
    FOR_EACH(gpu, record->gpus, record->n_gpus)
        if (streq(gpu->address, address))
            return gpu;

    struct job_gpu *gpu = ARRAY_APPEND(record->gpus, record->n_gpus);
    COPY_STRING(gpu->address, address);
    return gpu;
}

/* A sample from before `since_usec` shows an earlier job, so it sets no peak. */
static void observe_gpu(struct open_record *record, const struct subject *subject,
                        uint64_t since_usec) {
    const struct gpu_vram_facts *vram = facts_gpu_vram(subject);
    const struct gpu_sensor_facts *sensors = facts_gpu_sensors(subject);
    struct job_gpu *gpu = find_or_add_gpu(&record->facts, subject->gpu->address);

    if (vram && vram->counted &&
        subject_sample(subject, PROBE_gpu_vram)->started_usec >= since_usec)
        gpu->peak_vram_bytes = MAX(gpu->peak_vram_bytes, vram->used_bytes);
    if (sensors && subject_sample(subject, PROBE_gpu_sensors)->started_usec >= since_usec)
        FOR_EACH(temperature, sensors->temperatures, TEMPERATURE_COUNT)
            if (!temperature->error)
                gpu->peak_celsius = MAX(gpu->peak_celsius, temperature->celsius);
    observe_errors(record, subject);
}

/* The kernel's events that have no row here are not recorded. */
static const enum gpu_event_kind recorded_as[KERNEL_KIND_COUNT] = {
    [KERNEL_HANG] = GPU_EVENT_HANG,           [KERNEL_RESET_BEGUN] = GPU_EVENT_RESET,
    [KERNEL_RESET_ASKED] = GPU_EVENT_RESET,   [KERNEL_JOB_BUG] = GPU_EVENT_JOB_BUG,
    [KERNEL_WARNING] = GPU_EVENT_WARNING,     [KERNEL_FATAL] = GPU_EVENT_FATAL,
    [KERNEL_RESET_WITHHELD] = GPU_EVENT_HANG, [KERNEL_FATAL_INTERRUPT] = GPU_EVENT_FATAL,
    [KERNEL_CRASH] = GPU_EVENT_FATAL,         [KERNEL_DOWN] = GPU_EVENT_FATAL,
    [KERNEL_BLOCKED] = GPU_EVENT_HANG,        [KERNEL_FIRMWARE_SILENT] = GPU_EVENT_FATAL,
    [KERNEL_INIT_FAILED] = GPU_EVENT_FATAL,   [KERNEL_WORN_OUT] = GPU_EVENT_FATAL,
};

/* An event touches the runners of its GPU, or all runners if it names no GPU that we know. A reset
 * and a fatal interrupt also touch the rest of the hive. */
static bool event_touches(const struct world *world, const struct kernel_event *event,
                          const struct runner *runner) {
    int index = world_find_gpu(world, event->address);
    const struct kfd_node *node = index < 0 ? NULL : world->gpus[index].node;

    if (index < 0 || runner_uses_gpu(runner, (size_t)index, 0))
        return true;
    for (size_t own = 0; own < world->n_gpus; own++)
        if ((recorded_as[event->kind] == GPU_EVENT_RESET ||
             event->kind == KERNEL_FATAL_INTERRUPT) &&
            node && !gpu_is_virtual(node->device_id) && runner_uses_gpu(runner, own, 0) &&
            gpus_share_hive(&world->gpus[index], &world->gpus[own]))
            return true;
    return false;
}

void job_record_observe(struct job *job, struct world *world, struct runner *runner) {
    struct open_record *record = job->record;
    uint64_t seen_usec = record->kernel_usec;
    uint64_t since_usec =
        usec_between(usec_between(job->start_wall_usec, clock_usec(CLOCK_REALTIME)), now_usec());

    /* Until a job is admitted, what is on its GPUs belongs to someone else. */
    FOR_EACH(gpu, world->gpus, world->n_gpus)
        if (job->state != JOB_WAITING && !job_was_refused(job) &&
            runner_uses_gpu(runner, (size_t)(gpu - world->gpus), 0)) {
            struct subject subject = subject_of_gpu(world, gpu);

            observe_gpu(record, &subject, since_usec);
        }
    FOR_EACH(event, world->kernel.events, world->kernel.count) {
        if (event->last_usec <= seen_usec)
            continue;
        record->kernel_usec = MAX(record->kernel_usec, event->last_usec);
        if (world->kernel.reading || !event_touches(world, event, runner))
            continue;
        job_causes_take_gpu_event(job, &world->kernel, event);
        if (recorded_as[event->kind] != GPU_EVENT_NONE)
            note_event(&record->facts, event->address, recorded_as[event->kind], event->line);
    }
    job_causes_observe(job, world, runner);
}

static bool appeared_during_job(const struct finding *finding, const struct job *job) {
    if (finding->began_ticks)
        return finding->began_ticks >= job->worker.start_ticks &&
               finding->began_ticks < job->end_ticks;
    /* An undated finding is known to be new only if the job was admitted to a healthy node. */
    return job->admitted_wall_usec && job->record->facts.outcome == JOB_OUTCOME_UNKNOWN;
}

void job_record_unclaimed_findings(struct job *job, const struct node *node,
                                   const struct runner *runner) {
    const struct findings *findings = node_findings(node);

    leftovers_done(&job->record->unclaimed);
    FOR_EACH(finding, findings->items, findings->count) {
        if (!finding->is_unclaimed || !finding_counts_against(finding, runner) ||
            job_was_refused(job) || !appeared_during_job(finding, job))
            continue;

        _cleanup_free_ char *what = xasprintf("%s: %s", finding->subject, finding->message);
        leftovers_add(&job->record->unclaimed,
                      &(struct leftover){.kind = "vram",
                                         .what = what,
                                         .proof = "it appeared on the job's GPU during the job",
                                         .action = LEFTOVER_LEFT,
                                         .outcome = "left, since nothing proves whose it is"});
    }
}

void job_record_refusal(struct job *job, const char *cause, bool enforced) {
    struct job_record *record = &job->record->facts;

    record->outcome = JOB_OUTCOME_UNKNOWN;
    if (cause)
        record->outcome = enforced ? JOB_OUTCOME_REFUSED : JOB_OUTCOME_WOULD_REFUSE;
    replace_string(&record->cause, cause ? xstrdup(cause) : NULL);
}

void job_record_end(struct job *job, bool had_hook, uint64_t wall_usec) {
    job->record->facts.end_wall_usec = wall_usec;
    job->record->facts.hook_missed = known_bool(!had_hook);
}

/* Returns the first fault of the node that touched the job, or NULL. */
static char *find_fault(const struct job *job) {
    const struct job_record *record = &job->record->facts;

    if (job->fault)
        return xstrdup(job->fault);
    FOR_EACH(event, record->events, record->n_events)
        if (event->kind == GPU_EVENT_UNCORRECTABLE || event->kind == GPU_EVENT_RESET ||
            event->kind == GPU_EVENT_FATAL)
            return xasprintf("%s: %s", event->gpu, event->text ?: "");
    return NULL;
}

static struct maybe_number count_seconds(const struct job *job) {
    uint64_t end_wall_usec = job->end_wall_usec;

    if (job_is_live(job))
        end_wall_usec = clock_usec(CLOCK_REALTIME);
    else if (!job->record->facts.end_wall_usec)
        return (struct maybe_number){0};
    return known_number(usec_between(job->start_wall_usec, end_wall_usec) / USEC_PER_SEC);
}

/* The unclaimed leftovers go first, so that a full list does not drop them. */
static struct leftovers join_leftovers(const struct open_record *record) {
    struct leftovers all = {0};

    FOR_EACH(leftover, record->unclaimed.items, record->unclaimed.count)
        leftovers_add(&all, leftover);
    FOR_EACH(leftover, record->facts.leftovers.items, record->facts.leftovers.count)
        leftovers_add(&all, leftover);
    all.total = record->unclaimed.count + record->facts.leftovers.total;
    return all;
}

struct history_record job_record_finish(const struct job *job, const struct runner *runner) {
    struct history_record record = {.type = RECORD_JOB,
                                    .is_enforced = runner_is_enforced(runner),
                                    .start_wall_usec = job->start_wall_usec,
                                    .seconds = count_seconds(job),
                                    .container_users = job->container_users};
    /* The facts are copied by their table, so that a new member needs no code here. */
    _cleanup_json_ json_t *facts = fields_write(job_record_fields, &job->record->facts);

    fields_read(job_record_fields, &record.job, facts);
    leftovers_done(&record.job.leftovers);
    record.job.leftovers = join_leftovers(job->record);
    job_causes_finish(job, &record.job);
    COPY_STRING(record.runner, runner->name);
    if (runner->has_credentials && runner_has_host_folder(runner))
        record.uid = known_number(runner->credentials.uid);

    /* A refusal has set the outcome already, and outranks the others. */
    if (record.job.outcome != JOB_OUTCOME_UNKNOWN)
        return record;
    replace_string(&record.job.cause, find_fault(job));
    if (record.job.cause)
        record.job.outcome = JOB_OUTCOME_FAULT;
    else if (record.job.leftovers.total > 0)
        record.job.outcome = JOB_OUTCOME_LEAKED;
    else
        record.job.outcome = JOB_OUTCOME_CLEAN;
    return record;
}

void job_record_leftover(const struct world *world, const struct job *culprit,
                         struct leftover leftover, struct leftovers *unclaimed) {
    FOR_EACH(runner, world->runners, world->n_runners) {
        const struct job *job = runner_find_job(*runner, culprit->worker);

        if (job && job->record) {
            leftovers_add(&job->record->facts.leftovers, &leftover);
            return;
        }
    }
    leftover.run_id = culprit->run_id;
    if (unclaimed)
        leftovers_add(unclaimed, &leftover);
}

void job_record_cleanup(struct recorder *recorder, const char *runner,
                        const struct leftovers *unclaimed) {
    struct history_record record = {.type = RECORD_CLEANUP, .cleanup = *unclaimed};

    COPY_STRING(record.runner, runner);
    if (unclaimed->total > 0)
        recorder_queue(recorder, &record);
}
