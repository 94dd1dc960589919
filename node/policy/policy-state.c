#include "node/policy/policy-state.h"

#include "common/fields.h"

static const char *const latch_names[] = {
    [LATCH_NONE] = "ended",
    [LATCH_SET] = "held",
    [LATCH_REBOOTED] = "rebooted",
    [LATCH_PERMANENT] = "permanent",
};

static const char *const cure_names[] = {
    [CURE_RESET] = "reset",
    [CURE_DRIVER] = "driver",
    [CURE_REBOOT] = "reboot",
    [CURE_PERSON] = "person",
};

/* The file refers to a runner by its name, where the daemon has a pointer. */
struct saved_track {
    struct track track;
    char runner[RUNNER_NAME_SIZE];
};

struct saved_hold {
    struct hold hold;
    char runner[RUNNER_NAME_SIZE];
};

static const struct field track_fields[] = {
    FIELD(struct saved_track, "check", track.check),
    FIELD(struct saved_track, "subject", track.subject),
    FIELD(struct saved_track, "runner", runner),
    FIELD(struct saved_track, "gpu", track.gpu),
    FIELD(struct saved_track, "partitions", track.partitions),
    FIELD_ENUM(struct saved_track, "latch", track.latch, latch_names),
    FIELD_ENUM(struct saved_track, "cure", track.cure, cure_names, .flags = FIELD_OMIT_EMPTY),
    FIELD(struct saved_track, "message", track.message),
    FIELD(struct saved_track, "advice", track.advice),
    FIELD(struct saved_track, "since_usec", track.since_wall_usec),
    FIELD(struct saved_track, "reprieved_usec", track.reprieved_wall_usec),
    {0},
};

static const struct field hold_fields[] = {
    FIELD(struct saved_hold, "runner", runner),
    FIELD(struct saved_hold, "gpu", hold.gpu, .flags = FIELD_OMIT_EMPTY),
    FIELD(struct saved_hold, "reason", hold.reason),
    FIELD(struct saved_hold, "since_usec", hold.since_wall_usec),
    {0},
};

static const struct field ignore_fields[] = {
    FIELD(struct ignore, "check", check),
    FIELD(struct ignore, "gpu", gpu, .flags = FIELD_OMIT_EMPTY),
    FIELD(struct ignore, "reason", reason),
    FIELD(struct ignore, "until_usec", until_wall_usec),
    {0},
};

static json_t *save_track(const struct track *track) {
    struct saved_track saved = {.track = *track};

    COPY_STRING(saved.runner, track->runner ? track->runner->name : "");
    saved.track.subject = (char *)track_subject(track);
    /* The figures in the message of a passing fault change with each sample, and each change would
     * cost a write. So its first message is saved. */
    if (!track->latch) {
        saved.track.message = track->state == TRACK_FAILED ? track->first_message : (char *)"";
        saved.track.advice = (char *)"";
    }
    return fields_write(track_fields, &saved);
}

static void save_hold(json_t *holds, const struct hold *hold, const char *runner) {
    if (!hold->is_set)
        return;

    struct saved_hold saved = {.hold = *hold};
    COPY_STRING(saved.runner, runner);
    json_array_append_new(holds, fields_write(hold_fields, &saved));
}

json_t *policy_save(const struct policy *policy, const struct world *world) {
    json_t *latches = json_array(), *faults = json_array(), *holds = json_array(),
           *ignores = json_array();

    FOR_EACH(track, policy->tracks, policy->n_tracks)
        if (track->state == TRACK_FAILED && !track->latch)
            json_array_append_new(faults, save_track(track));
        else if (track->latch || track->reprieved_wall_usec)
            json_array_append_new(latches, save_track(track));
    save_hold(holds, &world->hold, "");
    FOR_EACH(hold, world->gpu_holds, world->n_gpu_holds)
        save_hold(holds, *hold, "");
    FOR_EACH(runner, world->all_runners, world->n_all_runners)
        save_hold(holds, &(*runner)->hold, (*runner)->name);
    FOR_EACH(ignore, policy->ignores, policy->n_ignores)
        json_array_append_new(ignores, fields_write(ignore_fields, ignore));
    return must(json_pack("{so so so so}", "latches", latches, "faults", faults, "holds", holds,
                          "ignores", ignores));
}

static struct track *load_track(struct policy *policy, struct world *world, const json_t *item) {
    /* A kind of latch that this release does not know must still hold. */
    struct saved_track saved = {.track = {.check = xstrdup(""),
                                          .subject = xstrdup(""),
                                          .message = xstrdup(""),
                                          .advice = xstrdup(""),
                                          .latch = LATCH_SET}};
    struct track *track = ARRAY_APPEND(policy->tracks, policy->n_tracks);

    fields_read(track_fields, &saved, item);
    *track = saved.track;
    track->runner = *saved.runner ? world_expect_runner(world, saved.runner) : NULL;
    if (streq(track->subject, saved.runner))
        *track->subject = '\0';
    track->first_message = xstrdup(track->message);
    track->state = track->latch ? TRACK_FAILED : TRACK_CLEAR;
    return track;
}

static void load_hold(struct world *world, const json_t *item) {
    struct saved_hold saved = {.hold.is_set = true};

    fields_read(hold_fields, &saved, item);
    if (*saved.hold.gpu)
        *world_expect_gpu_hold(world, saved.hold.gpu) = saved.hold;
    else if (*saved.runner)
        world_expect_runner(world, saved.runner)->hold = saved.hold;
    else
        world->hold = saved.hold;
}

static void load_ignore(struct policy *policy, const json_t *item) {
    struct ignore saved = {0};

    fields_read(ignore_fields, &saved, item);
    policy_ignore(policy, saved.check ?: "", saved.gpu, saved.reason ?: "", saved.until_wall_usec);
    fields_release(ignore_fields, &saved);
}

void policy_load(struct policy *policy, struct world *world, const json_t *saved) {
    const json_t *item;
    size_t i;

    json_array_foreach(json_object_get(saved, "latches"), i, item)
        load_track(policy, world, item);
    /* Passing faults are loaded too, or a sick node would be healthy until its fault had been
     * confirmed again. */
    json_array_foreach(json_object_get(saved, "faults"), i, item) {
        struct track *track = load_track(policy, world, item);

        track->state = TRACK_FAILED;
        track->is_inherited = true;
    }
    json_array_foreach(json_object_get(saved, "holds"), i, item)
        load_hold(world, item);
    json_array_foreach(json_object_get(saved, "ignores"), i, item)
        load_ignore(policy, item);
}

json_t *policy_take_gpu(struct policy *policy, const char *address) {
    json_t *latches = must(json_array());

    FOR_EACH(track, policy->tracks, policy->n_tracks)
        if (!track->runner && streq(track->gpu, address) &&
            (track->latch || track->reprieved_wall_usec))
            json_array_append_new(latches, save_track(track));
    policy_clear(policy, NULL, address);
    return latches;
}

void policy_put_gpu(struct policy *policy, struct world *world, const char *address,
                    const json_t *taken) {
    const json_t *item;
    size_t i;

    json_array_foreach(taken, i, item)
        policy_clear(policy, json_get_string(item, "check"), address);
    json_array_foreach(taken, i, item) {
        struct track *track = load_track(policy, world, item);

        if (streq(track->subject, track->gpu))
            replace_string(&track->subject, xstrdup(address));
        COPY_STRING(track->gpu, address);
        /* A part that was taken out has been through as much as a reboot. */
        if (track->latch == LATCH_SET)
            track->latch = LATCH_REBOOTED;
    }
}
