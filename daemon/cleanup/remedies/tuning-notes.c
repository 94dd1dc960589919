#include "daemon/cleanup/remedies/tuning-notes.h"

#include <ctype.h>

#include "checks/gpu/activity.h"
#include "common/fields.h"
#include "node/gpu-use/disturbance.h"
#include "node/sampling/sampler.h"
#include "probes/gpu/sensors.h"
#include "probes/probe.h"
#include "probes/sysfs.h"

const struct tuning_note *tuning_find_note(const struct world *world, const struct gpu *gpu) {
    FOR_EACH(note, world->tunings, world->n_tunings)
        if (streq(note->gpu, gpu->address))
            return note;
    return NULL;
}

/* A refused job still runs some steps, and a step may call the completed hook. */
static bool may_tune(const struct job *job) {
    return !job_is_waiting(job) && !job_is_over(job);
}

/* Returns how many jobs may be changing the GPU's settings now, and one of them in *ret. */
static size_t count_jobs(const struct subject *subject, const struct job **ret) {
    const struct world *world = subject->world;
    size_t count = 0;

    FOR_EACH(runner, world->runners, world->n_runners)
        FOR_EACH(job, (*runner)->jobs, (*runner)->n_jobs)
            if (may_tune(job) &&
                runner_uses_gpu(*runner, (size_t)(subject->gpu - world->gpus), 0)) {
                *ret = job;
                count++;
            }
    return count;
}

/* Whether a pod has the GPU, or a process that is older than the job has been at work on it. */
static bool has_other_user(const struct subject *subject, const struct tuning_note *note) {
    const struct sample *holders = subject->world->samples[PROBE_holders];

    if (holders && holders->started_usec >= note->phase_usec)
        FOR_EACH_HOLDING(holding, subject)
            if (holding->has_queue && !holding->exited &&
                holding->process.start_ticks < note->sole_job.start_ticks)
                return true;
    return pods_find_stranger(subject->world, subject->gpu) != NULL;
}

/* A change that is no job's doing, or that leads back to the earlier value, leaves nothing to undo.
 */
static void take_reading(struct tuning_note *note, const struct gpu_tuning_facts *facts) {
    bool follows_jobs = note->phase == TUNING_AWAITS_LAST_READING;

    if (*facts->level && !streq(facts->level, note->seen.level)) {
        bool is_left = follows_jobs && !streq(facts->level, note->before.level);

        COPY_STRING(note->before.level, is_left ? note->seen.level : facts->level);
        COPY_STRING(note->seen.level, facts->level);
        note->level_job = is_left ? note->sole_job : (struct process_id){0};
    }
    if (facts->cap_watts && facts->cap_watts != note->seen.cap_watts) {
        bool is_left = follows_jobs && facts->cap_watts != note->before.cap_watts;

        note->before.cap_watts = is_left ? note->seen.cap_watts : facts->cap_watts;
        note->seen.cap_watts = facts->cap_watts;
        note->cap_job = is_left ? note->sole_job : (struct process_id){0};
    }
}

static void enter_phase(struct tuning_note *note, enum tuning_phase phase, uint64_t time_usec) {
    note->phase = phase;
    note->phase_usec = time_usec;
}

/* Takes in the reading that the phase waits for. A reading that fails leaves a gap in which anyone
 * may have written, so the proof is lost. */
static void follow_readings(const struct subject *subject, struct tuning_note *note) {
    const struct sample *sample = subject->gpu->samples[PROBE_gpu_tuning];
    const struct gpu_tuning_facts *facts = facts_gpu_tuning(subject);

    if (note->phase == TUNING_IN_USE || (sample && !sample_refresh(sample, note->phase_usec)))
        return;
    if (facts)
        take_reading(note, facts);
    if (!facts || (!*facts->level && !facts->cap_watts) ||
        note->phase == TUNING_AWAITS_LAST_READING)
        note->sole_job = (struct process_id){0};
    if (note->phase == TUNING_AWAITS_FIRST_READING)
        note->phase = TUNING_IN_USE;
    else if (facts)
        note->phase = TUNING_AT_REST;
}

static void follow(struct node *node, const struct subject *subject, struct tuning_note *note) {
    const struct job *job = NULL;
    size_t n_jobs = count_jobs(subject, &job);

    /* An operator who holds a GPU may be tuning it. */
    if (gpu_find_hold_obstacle(subject->world, subject->gpu))
        note->sole_job = note->level_job = note->cap_job = (struct process_id){0};
    follow_readings(subject, note);

    if (n_jobs > 0 &&
        (note->phase == TUNING_AT_REST || note->phase == TUNING_AWAITS_LAST_READING)) {
        enter_phase(note, TUNING_AWAITS_FIRST_READING, node_now(node).usec);
        note->sole_job = job->worker;
    } else if (n_jobs == 0 && note->phase == TUNING_IN_USE) {
        enter_phase(note, TUNING_AWAITS_LAST_READING, node_now(node).usec);
    } else if (n_jobs == 0 && note->phase == TUNING_AWAITS_FIRST_READING) {
        enter_phase(note, TUNING_AT_REST, node_now(node).usec);
    }
    if (n_jobs > 1 ||
        (job && (!process_id_equal(job->worker, note->sole_job) || has_other_user(subject, note))))
        note->sole_job = (struct process_id){0};
    sample_refresh(subject->gpu->samples[PROBE_gpu_tuning], note->phase_usec);
}

void tunings_follow(struct node *node) {
    struct world *world = node_world(node);

    /* Before the node is ready, a runner may seem to have every GPU. */
    if (!node_is_ready(node))
        return;
    FOR_EACH(gpu, world->gpus, world->n_gpus) {
        struct subject subject = subject_of_gpu(world, gpu);
        struct tuning_note *note = (struct tuning_note *)tuning_find_note(world, gpu);

        if (!note && world->n_tunings < ELEMENTSOF(world->tunings)) {
            note = &world->tunings[world->n_tunings++];
            COPY_STRING(note->gpu, gpu->address);
        }
        if (note)
            follow(node, &subject, note);
    }
}

static const char *wanted_level(const struct node *node, const struct subject *subject,
                                const struct tuning_note *note,
                                const struct gpu_tuning_facts *facts) {
    const char *configured = subject->world->settings->gpu.performance_level;

    if (section_find(&node_config(node)->node, setting_find("gpu", "performance_level")))
        return configured;
    if (note && *note->before.level && !streq(note->before.level, facts->level))
        return note->before.level;
    /* What a guest has had from the start is its host's choice. */
    return gpu_is_virtual(subject->gpu->device_id) ? facts->level : configured;
}

static uint32_t wanted_cap_watts(const struct subject *subject, const struct tuning_note *note,
                                 const struct gpu_tuning_facts *facts) {
    if (subject->world->settings->gpu.power_cap_watts)
        return (uint32_t)subject->world->settings->gpu.power_cap_watts;
    if (note && note->before.cap_watts && note->before.cap_watts != facts->cap_watts)
        return note->before.cap_watts;
    return gpu_is_virtual(subject->gpu->device_id) ? facts->cap_watts : facts->default_cap_watts;
}

bool tuning_compare(const struct subject *of_gpu, const struct tuning *wanted,
                    struct tuning_change *ret) {
    const struct gpu_tuning_facts *facts = facts_gpu_tuning(of_gpu);

    *ret = (struct tuning_change){0};
    if (!facts)
        return false;
    COPY_STRING(ret->gpu, of_gpu->gpu->address);
    COPY_STRING(ret->from.level, facts->level);
    ret->from.cap_watts = facts->cap_watts;
    if (*facts->level && strcasecmp(facts->level, wanted->level) != 0)
        COPY_STRING(ret->to.level, wanted->level);
    /* The config may spell a level in any case, and the driver takes only lower case. */
    for (char *letter = ret->to.level; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    if (facts->cap_watts && facts->cap_watts != wanted->cap_watts)
        ret->to.cap_watts = wanted->cap_watts;
    return *ret->to.level || ret->to.cap_watts;
}

bool tuning_find_change(const struct node *node, const struct subject *of_gpu,
                        struct tuning_change *ret) {
    const struct gpu_tuning_facts *facts = facts_gpu_tuning(of_gpu);
    const struct tuning_note *note = tuning_find_note(of_gpu->world, of_gpu->gpu);
    struct tuning wanted = {0};

    if (facts) {
        COPY_STRING(wanted.level, wanted_level(node, of_gpu, note, facts));
        wanted.cap_watts = wanted_cap_watts(of_gpu, note, facts);
    }
    return tuning_compare(of_gpu, &wanted, ret);
}

struct tuning tuning_to_keep(const struct world *world, const struct gpu *gpu) {
    const struct tuning_note *note = tuning_find_note(world, gpu);

    if (!note)
        return (struct tuning){0};
    struct tuning kept = note->seen;

    if (note->level_job.pid > 0)
        COPY_STRING(kept.level, note->before.level);
    if (note->cap_job.pid > 0)
        kept.cap_watts = MIN(kept.cap_watts, note->before.cap_watts);
    return kept;
}

char *tuning_describe(const struct tuning_change *change) {
    struct text text = {0};

    if (*change->to.level)
        text_addf(&text, "performance level %s (should be %s)", change->from.level,
                  change->to.level);
    if (change->to.cap_watts)
        text_join(&text, " and ", "power cap %u W (should be %u W)", change->from.cap_watts,
                  change->to.cap_watts);
    text_addf(&text, " on GPU %s", change->gpu);
    return text_take(&text);
}

static int write_attribute(const char *folder, const char *name, const char *value) {
    _cleanup_close_ int fd = sysfs_open(O_WRONLY | O_TRUNC, "%s/%s", folder, name);

    if (fd < 0)
        return fd;
    return write(fd, value, strlen(value)) < 0 ? negative_errno() : 0;
}

static int write_change(const struct tuning_change *change) {
    char folder[HWMON_PATH_SIZE], microwatts[24];
    int level_result = 0, cap_result = 0;

    PRINT_STRING(folder, PCI_DEVICES "/%s", change->gpu);
    if (*change->to.level)
        level_result =
            write_attribute(folder, "power_dpm_force_performance_level", change->to.level);
    PRINT_STRING(microwatts, "%u000000", change->to.cap_watts);
    if (change->to.cap_watts)
        cap_result =
            hwmon_find(change->gpu, folder) ?: write_attribute(folder, "power1_cap", microwatts);
    return level_result ?: cap_result;
}

/* Whether each setting that the change touches has the value in `a` or that in `b`. */
static bool reads_as(const struct tuning_change *change, const struct gpu_tuning_facts *facts,
                     const struct tuning *a, const struct tuning *b) {
    return (!*change->to.level || strcasecmp(facts->level, a->level) == 0 ||
            strcasecmp(facts->level, b->level) == 0) &&
           (!change->to.cap_watts || facts->cap_watts == a->cap_watts ||
            facts->cap_watts == b->cap_watts);
}

int tuning_restore(struct world *world, const struct tuning_change *change) {
    struct gpu_tuning_facts first = {0}, last = {0};
    int index = world_find_gpu(world, change->gpu);

    if (index < 0)
        return index;
    struct subject subject = subject_of_gpu(world, &world->gpus[index]);
    int r = sysfs_set_root(world->sysroot) ?: probe_gpu_tuning.observe(&subject, &first);

    if (r < 0)
        return r;
    if (!reads_as(change, &first, &change->from, &change->to))
        return -ESTALE;
    r = write_change(change) ?: probe_gpu_tuning.observe(&subject, &last);
    if (r < 0)
        return r;
    return reads_as(change, &last, &change->to, &change->to) ? 0 : -EIO;
}

static const struct field tuning_fields[] = {
    FIELD(struct tuning, "level", level),
    FIELD(struct tuning, "cap_watts", cap_watts),
    {0},
};

static const char *const phase_names[] = {
    [TUNING_AT_REST] = "at rest",
    [TUNING_AWAITS_FIRST_READING] = "awaits first reading",
    [TUNING_IN_USE] = "in use",
    [TUNING_AWAITS_LAST_READING] = "awaits last reading",
};

/* The sole job is not saved, since others may use the GPU unseen while there is no daemon. */
static const struct field note_fields[] = {
    FIELD(struct tuning_note, "gpu", gpu),
    FIELD_STRUCT(struct tuning_note, "seen", seen, tuning_fields),
    FIELD_STRUCT(struct tuning_note, "before", before, tuning_fields),
    FIELD(struct tuning_note, "level_job", level_job, .flags = FIELD_OMIT_EMPTY),
    FIELD(struct tuning_note, "cap_job", cap_job, .flags = FIELD_OMIT_EMPTY),
    FIELD_ENUM(struct tuning_note, "phase", phase, phase_names),
    {0},
};

static const struct field world_fields[] = {
    FIELD_ARRAY(struct world, "tunings", tunings, n_tunings, note_fields,
                .flags = FIELD_THIS_BOOT | FIELD_OMIT_EMPTY),
    {0},
};

void tunings_save(const struct world *world, json_t *state) {
    fields_write_into(state, world_fields, world);
}

void tunings_load(struct world *world, const json_t *state, bool same_boot) {
    fields_load(world_fields, world, state, same_boot);
}
