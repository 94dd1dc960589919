#include "daemon/jobs/job-record.h"

#include <inttypes.h>

#include "daemon/jobs/container-users.h"
#include "probes/gpu/models.h"

/* These bound a record. The journal has every leftover. */
#define LEFTOVERS_MAX 50
#define EVENTS_MAX 20
#define FIELD_MAX 200

json_t *job_record_new(const struct world *world) {
    uint64_t last_usec = 0;

    FOR_EACH(event, world->kernel.events, world->kernel.count)
        last_usec = MAX(last_usec, event->last_usec);
    return must(json_pack("{s[] s[] s{} s{sI}}", "gpus", "leftovers", "events", "baseline",
                          "kernel_usec", (json_int_t)last_usec));
}

static bool is_number(const char *string) {
    return *string && strlen(string) < 20 && !string[strspn(string, DIGITS)];
}

void job_record_introduce(json_t *record, const json_t *description) {
    static const char *const names[] = {"repository", "workflow", "job"};
    const char *server = json_get_string(description, "server_url"),
               *repository = json_get_string(description, "repository"),
               *run_id = json_get_string(description, "run_id"),
               *attempt = json_get_string(description, "run_attempt"),
               *host = after_prefix(server, "https://") ?: after_prefix(server, "http://");

    if (*json_get_string(record, "repository") || !*repository)
        return;
    FOR_EACH(name, names, ELEMENTSOF(names))
        json_object_set_new(record, *name,
                            json_textf("%.*s", FIELD_MAX, json_get_string(description, *name)));
    if (is_number(attempt))
        json_object_set_new(record, "attempt", json_integer(strtoll(attempt, NULL, 10)));
    if (!is_number(run_id))
        return;
    json_object_set_new(record, "run_id", json_text(run_id));
    if (!is_empty(host) && is_made_of(host, ".:-") && is_made_of(repository, "/._-"))
        json_object_set_new(record, "url",
                            json_textf("%.*s/%.*s/actions/runs/%s%s%s", FIELD_MAX, server,
                                       FIELD_MAX, repository, run_id,
                                       is_number(attempt) ? "/attempts/" : "",
                                       is_number(attempt) ? attempt : ""));
}

static void raise_to(json_t *object, const char *key, uint64_t value) {
    if (value > json_get_u64(object, key))
        json_object_set_new(object, key, json_u64(value));
}

/* One entry for each GPU and kind, so that a flood of lines does not grow the record. */
static void note_event(json_t *record, const char *address, const char *kind, const char *text) {
    json_t *events = json_object_get(record, "events");
    char key[64];

    PRINT_STRING(key, "%s %s", address, kind);
    if (json_object_size(events) < EVENTS_MAX || json_object_get(events, key))
        json_object_set_new(events, key,
                            json_pack("{so ss so}", "gpu", json_text_or_null(address), "kind", kind,
                                      "text", json_text(text)));
}

static void observe_errors(json_t *record, const struct subject *subject) {
    static const char *const kinds[] = {"uncorrectable", "deferred", "corrected"};
    const struct gpu_ras_facts *ras = facts_gpu_ras(subject);
    json_t *baselines = json_object_get(record, "baseline");
    const json_t *baseline = json_object_get(baselines, subject->gpu->address);
    uint64_t counts[3] = {0};

    if (!ras || ras->mishap.error || ras->n_blocks == 0)
        return;
    FOR_EACH(block, ras->blocks, ras->n_blocks) {
        counts[0] += block->uncorrectable;
        counts[1] += block->deferred;
        counts[2] += block->corrected;
    }
    if (!baseline)
        json_object_set_new(baselines, subject->gpu->address,
                            json_pack("[III]", (json_int_t)counts[0], (json_int_t)counts[1],
                                      (json_int_t)counts[2]));
    for (size_t i = 0; baseline && i < ELEMENTSOF(kinds); i++) {
        uint64_t before = (uint64_t)json_integer_value(json_array_get(baseline, i));
        char text[80];

        if (counts[i] <= before)
            continue;
        PRINT_STRING(text, "%" PRIu64 " %s error%s", counts[i] - before, kinds[i],
                     plural(counts[i] - before));
        note_event(record, subject->gpu->address, kinds[i], text);
    }
}

static void observe_gpu(struct job *job, const struct subject *subject, uint64_t since_usec) {
    const struct gpu_vram_facts *vram = facts_gpu_vram(subject);
    const struct gpu_sensor_facts *sensors = facts_gpu_sensors(subject);
    json_t *gpus = json_object_get(job->record, "gpus"),
           *entry = json_array_find(gpus, "address", subject->gpu->address);

    if (!entry) {
        entry = json_pack("{ss sn sn}", "address", subject->gpu->address, "peak_vram_bytes",
                          "peak_celsius");
        json_array_append_new(gpus, entry);
    }
    if (vram && vram->counted &&
        subject_sample(subject, PROBE_gpu_vram)->started_usec >= since_usec)
        raise_to(entry, "peak_vram_bytes", vram->used_bytes);
    if (sensors && subject_sample(subject, PROBE_gpu_sensors)->started_usec >= since_usec)
        FOR_EACH(temperature, sensors->temperatures, TEMPERATURE_COUNT)
            raise_to(entry, "peak_celsius", temperature->error ? 0 : temperature->celsius);
    observe_errors(job->record, subject);
}

static const char *event_kind(enum kernel_kind kind) {
    static const char *const names[KERNEL_KIND_COUNT] = {
        [KERNEL_HANG] = "hang",
        [KERNEL_RESET_BEGUN] = "reset",
        [KERNEL_RESET_ASKED] = "reset",
        [KERNEL_JOB_BUG] = "job_bug",
        [KERNEL_WARNING] = "warning",
        [KERNEL_FATAL] = "fatal",
        [KERNEL_FATAL_INTERRUPT] = "fatal",
        [KERNEL_CRASH] = "fatal",
        [KERNEL_DOWN] = "fatal",
        [KERNEL_BLOCKED] = "hang",
        [KERNEL_FIRMWARE_SILENT] = "fatal",
        [KERNEL_INIT_FAILED] = "fatal",
        [KERNEL_WORN_OUT] = "fatal",
    };

    return names[kind];
}

/* A reset, and a fatal interrupt, take the whole hive. */
static bool event_touches(const struct world *world, const struct kernel_event *event,
                          const struct runner *runner) {
    int index = world_find_gpu(world, event->address);
    const struct kfd_node *node = index < 0 ? NULL : world->gpus[index].node;

    if (index < 0 || runner_uses_gpu(runner, (size_t)index, 0))
        return true;
    FOR_EACH(own, runner->scope.selected.nodes, runner->scope.selected.count)
        if ((streq(event_kind(event->kind), "reset") || event->kind == KERNEL_FATAL_INTERRUPT) &&
            node && node->hive_id && !gpu_is_virtual(node->device_id) &&
            node->hive_id == world->live.nodes[*own].hive_id)
            return true;
    return false;
}

void job_record_observe(struct job *job, struct world *world, struct runner *runner) {
    json_t *baseline = json_object_get(job->record, "baseline");
    uint64_t seen_usec = json_get_u64(baseline, "kernel_usec");
    uint64_t since_usec =
        usec_between(usec_between(job->start_wall_usec, clock_usec(CLOCK_REALTIME)), now_usec());

    /* Until it is let in, what is on its GPUs is not the job's. */
    FOR_EACH(gpu, world->gpus, world->n_gpus)
        if (job->state != JOB_WAITING && !job_was_refused(job) &&
            runner_uses_gpu(runner, (size_t)(gpu - world->gpus), 0)) {
            struct subject subject = subject_of_gpu(world, gpu);

            observe_gpu(job, &subject, since_usec);
        }
    FOR_EACH(event, world->kernel.events, world->kernel.count) {
        if (event->last_usec <= seen_usec)
            continue;
        raise_to(baseline, "kernel_usec", event->last_usec);
        if (!world->kernel.reading && event_kind(event->kind) &&
            event_touches(world, event, runner))
            note_event(job->record, event->address, event_kind(event->kind), event->line);
    }
}

void job_record_unclaimed_findings(struct job *job, const struct node *node,
                                   const struct runner *runner) {
    /* What has no beginning may have been there before a job that did not pass on a healthy node.
     */
    bool found_it_free = job->admitted_wall_usec && !*json_get_string(job->record, "outcome");
    json_t *left = must(json_array());

    FOR_EACH(finding, node->findings.items, node->findings.count) {
        if (!finding->is_unclaimed || !finding_counts_against(finding, runner) ||
            job_was_refused(job))
            continue;
        if (finding->began_ticks ? finding->began_ticks >= job->worker.start_ticks &&
                                       finding->began_ticks < job->end_ticks
                                 : found_it_free)
            json_array_append_new(
                left, json_pack("{ss so ss ss ss}", "kind", "vram", "what",
                                json_textf("%s: %s", finding->subject, finding->message), "proof",
                                "it appeared on the job's GPU during the job", "action", "left",
                                "outcome", "left, since nothing proves whose it is"));
    }
    json_object_set_new(job->record, "unclaimed", left);
}

void job_record_refusal(json_t *record, const char *cause, bool enforced) {
    json_object_set_new(record, "outcome",
                        json_text(!cause     ? NULL
                                  : enforced ? "refused"
                                             : "would_refuse"));
    json_object_set_new(record, "cause", json_text(cause));
}

bool job_was_refused(const struct job *job) {
    return streq(json_get_string(job->record, "outcome"), "refused");
}

void job_record_end(json_t *record, bool had_hook, uint64_t wall_usec) {
    json_object_set_new(record, "ended", json_date(wall_usec));
    json_object_set_new(record, "hook_missed", json_boolean(!had_hook));
}

static bool is_nodes_fault(const json_t *event) {
    const char *kind = json_get_string(event, "kind");

    return streq(kind, "uncorrectable") || streq(kind, "reset") || streq(kind, "fatal");
}

json_t *job_record_finish(const struct job *job, const struct runner *runner) {
    static const char *const copied[] = {"repository", "workflow", "job",  "run_id",     "attempt",
                                         "url",        "ended",    "gpus", "hook_missed"};
    _cleanup_free_ char *cause = job->fault ? xstrdup(job->fault) : NULL;
    const char *refusal = json_get_string(job->record, "outcome"), *key;
    json_t *unclaimed = json_object_get(job->record, "unclaimed"), *leftovers = json_array();
    uint64_t n_leftovers = json_get_u64(job->record, "n_leftovers") + json_array_size(unclaimed),
             end_usec = job_is_live(job)                      ? clock_usec(CLOCK_REALTIME)
                        : json_get_date(job->record, "ended") ? job->end_wall_usec
                                                              : 0;
    json_t *events = json_array(), *event;

    json_object_foreach(json_object_get(job->record, "events"), key, event) {
        json_array_append(events, event);
        if (!cause && is_nodes_fault(event))
            cause =
                xasprintf("%s: %s", json_get_string(event, "gpu"), json_get_string(event, "text"));
    }

    json_t *record = must(
        json_pack("{ss ss sb ss so so so sI so}", "type", "job", "runner", runner->name, "enforced",
                  runner_is_enforced(runner), "outcome",
                  *refusal      ? refusal
                  : cause       ? "fault"
                  : n_leftovers ? "leaked"
                                : "clean",
                  "cause", json_text(*refusal ? json_get_string(job->record, "cause") : cause),
                  "started", json_date(job->start_wall_usec), "seconds",
                  end_usec ? json_u64((usec_between(job->start_wall_usec, end_usec) / USEC_PER_SEC))
                           : json_null(),
                  "n_leftovers", (json_int_t)n_leftovers, "events", events));
    FOR_EACH(name, copied, ELEMENTSOF(copied))
        json_object_set_new(record, *name,
                            json_deep_copy(json_object_get(job->record, *name) ?: json_null()));
    json_array_extend(leftovers, unclaimed);
    json_array_extend(leftovers, json_object_get(job->record, "leftovers"));
    json_object_set_new(record, "leftovers", leftovers);
    json_object_set_new(record, "container_users", container_users_to_json(&job->container_users));
    if (runner->has_credentials && runner_has_host_folder(runner))
        json_object_set_new(record, "uid", json_u64(runner->credentials.uid));
    return record;
}

void job_record_leftover(const struct world *world, const struct job *culprit, json_t *leftover,
                         json_t *unclaimed) {
    FOR_EACH(runner, world->runners, world->n_runners) {
        const struct job *job = runner_find_job(*runner, culprit->worker);

        if (!job || !job->record)
            continue;
        uint64_t count = json_get_u64(job->record, "n_leftovers");

        raise_to(job->record, "n_leftovers", count + 1);
        json_array_append_new(
            count < LEFTOVERS_MAX ? json_object_get(job->record, "leftovers") : NULL, leftover);
        return;
    }
    json_object_set_new(leftover, "run_id", json_text_or_null(culprit->run_id));
    json_array_append_new(unclaimed, leftover);
}

void job_record_unclaimed(struct recorder *recorder, const char *runner, json_t *unclaimed) {
    size_t count = json_array_size(unclaimed);

    if (count == 0)
        return;
    while (json_array_size(unclaimed) > LEFTOVERS_MAX)
        json_array_remove(unclaimed, json_array_size(unclaimed) - 1);
    recorder_add(recorder, json_pack("{ss ss sI sO}", "type", "cleanup", "runner", runner,
                                     "n_leftovers", (json_int_t)count, "leftovers", unclaimed));
}
