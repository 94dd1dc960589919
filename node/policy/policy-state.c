#include "node/policy/policy-state.h"

static const char *const latch_names[] = {
    [LATCH_NONE] = "ended",
    [LATCH_SET] = "held",
    [LATCH_REBOOTED] = "rebooted",
    [LATCH_PERMANENT] = "permanent",
};

static json_t *save_track(const struct track *track) {
    const char *passing = track->state == TRACK_FAILED ? track->first_message : "";

    return must(json_pack(
        "{ss ss ss ss si ss ss ss sI sI}", "check", track->check, "subject", track_subject(track),
        "runner", track->runner ? track->runner->name : "", "gpu", track->gpu, "partitions",
        (int)(track->partitions & INT32_MAX), "latch", latch_names[track->latch], "message",
        track->latch ? track->message : passing, "advice", track->latch ? track->advice : "",
        "since_usec", (json_int_t)track->since_wall_usec, "reprieved_usec",
        (json_int_t)track->reprieved_wall_usec));
}

static void save_hold(json_t *holds, const struct hold *hold, const char *runner) {
    if (hold->is_set)
        json_array_append_new(holds, must(json_pack("{ss so* so sI}", "runner", runner, "gpu",
                                                    *hold->gpu ? json_text(hold->gpu) : NULL,
                                                    "reason", json_text(hold->reason), "since_usec",
                                                    (json_int_t)hold->since_wall_usec)));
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
        json_array_append_new(ignores,
                              must(json_pack("{ss so* so sI}", "check", ignore->check, "gpu",
                                             *ignore->gpu ? json_text(ignore->gpu) : NULL, "reason",
                                             json_text(ignore->reason), "until_usec",
                                             (json_int_t)ignore->until_wall_usec)));
    return must(json_pack("{so so so so}", "latches", latches, "faults", faults, "holds", holds,
                          "ignores", ignores));
}

static struct track *load_track(struct policy *policy, struct world *world, const json_t *saved) {
    const char *runner = json_get_string(saved, "runner"),
               *subject = json_get_string(saved, "subject");
    struct track *track = ARRAY_APPEND(policy->tracks, policy->n_tracks);

    track->check = xstrdup(json_get_string(saved, "check"));
    track->runner = *runner ? world_expect_runner(world, runner) : NULL;
    track->subject = xstrdup(streq(subject, runner) ? "" : subject);
    track->first_message = xstrdup(json_get_string(saved, "message"));
    track->message = xstrdup(json_get_string(saved, "message"));
    track->advice = xstrdup(json_get_string(saved, "advice"));

    COPY_STRING(track->gpu, json_get_string(saved, "gpu"));
    track->partitions = (uint32_t)json_get_u64(saved, "partitions");
    track->since_wall_usec = json_get_u64(saved, "since_usec");
    track->reprieved_wall_usec = json_get_u64(saved, "reprieved_usec");

    track->latch = LATCH_SET;
    for (enum latch latch = 0; latch < ELEMENTSOF(latch_names); latch++)
        if (streq(latch_names[latch], json_get_string(saved, "latch")))
            track->latch = latch;
    track->state = track->latch ? TRACK_FAILED : TRACK_CLEAR;
    return track;
}

static void load_hold(struct world *world, const json_t *saved) {
    const char *runner = json_get_string(saved, "runner"), *gpu = json_get_string(saved, "gpu");
    struct hold *hold = *gpu      ? world_expect_gpu_hold(world, gpu)
                        : *runner ? &world_expect_runner(world, runner)->hold
                                  : &world->hold;

    hold->is_set = true;
    hold->since_wall_usec = json_get_u64(saved, "since_usec");
    COPY_STRING(hold->reason, json_get_string(saved, "reason"));
}

void policy_load(struct policy *policy, struct world *world, const json_t *saved) {
    const json_t *item;
    size_t i;

    json_array_foreach(json_object_get(saved, "latches"), i, item)
        load_track(policy, world, item);
    /* Or a sick node would be healthy until its fault had been confirmed again. */
    json_array_foreach(json_object_get(saved, "faults"), i, item) {
        struct track *track = load_track(policy, world, item);

        track->state = TRACK_FAILED;
        track->is_inherited = true;
    }
    json_array_foreach(json_object_get(saved, "holds"), i, item)
        load_hold(world, item);
    json_array_foreach(json_object_get(saved, "ignores"), i, item)
        policy_ignore(policy, json_get_string(item, "check"), json_get_string(item, "gpu"),
                      json_get_string(item, "reason"), json_get_u64(item, "until_usec"));
}
