/* What policy keeps across restarts. A passing fault is simply measured again. */
#include "node/policy/policy.h"

static const char *const latch_names[] = {
    [LATCH_NONE] = "ended",
    [LATCH_HELD] = "held",
    [LATCH_REBOOTED] = "rebooted",
    [LATCH_PERMANENT] = "permanent",
};

static json_t *save_track(const struct track *track) {
    /* Only a latch's cause is kept, or a passing fault's changing figures would be saved too. */
    return json_pack("{ss ss ss ss si ss ss ss sI sI}", "check", track->check, "subject",
                     track->subject, "runner", track->runner, "gpu", track->gpu, "partitions",
                     (int)(track->partitions & INT32_MAX), "latch", latch_names[track->latch],
                     "message", track->latch ? track->message : "", "advice",
                     track->latch ? track->advice : "", "since_usec",
                     (json_int_t)track->since_wall_usec, "reprieved_usec",
                     (json_int_t)track->reprieved_wall_usec);
}

json_t *policy_save(const struct policy *policy) {
    json_t *latches = json_array(), *holds = json_array(), *ignores = json_array();

    FOR_EACH(track, policy->tracks, policy->n_tracks)
        if (track->latch || track->reprieved_wall_usec)
            json_array_append_new(latches, must(save_track(track)));
    FOR_EACH(hold, policy->holds, policy->n_holds)
        json_array_append_new(holds, must(json_pack("{ss so sI}", "runner", hold->runner, "reason",
                                                    json_text(hold->reason), "since_usec",
                                                    (json_int_t)hold->since_wall_usec)));
    FOR_EACH(ignore, policy->ignores, policy->n_ignores)
        json_array_append_new(ignores,
                              must(json_pack("{ss so sI}", "check", ignore->check, "reason",
                                             json_text(ignore->reason), "until_usec",
                                             (json_int_t)ignore->until_wall_usec)));
    return must(json_pack("{so so so}", "latches", latches, "holds", holds, "ignores", ignores));
}

static void load_track(struct track *track, const json_t *saved) {
    track->check = xstrdup(json_get_string(saved, "check"));
    track->subject = xstrdup(json_get_string(saved, "subject"));
    track->message = xstrdup(json_get_string(saved, "message"));
    track->advice = xstrdup(json_get_string(saved, "advice"));
    COPY_STRING(track->runner, json_get_string(saved, "runner"));
    COPY_STRING(track->gpu, json_get_string(saved, "gpu"));
    track->partitions = (uint32_t)json_get_u64(saved, "partitions");
    track->since_wall_usec = json_get_u64(saved, "since_usec");
    track->reprieved_wall_usec = json_get_u64(saved, "reprieved_usec");

    track->latch = LATCH_HELD;
    for (enum latch latch = 0; latch < ELEMENTSOF(latch_names); latch++)
        if (streq(latch_names[latch], json_get_string(saved, "latch")))
            track->latch = latch;
    track->state = track->latch ? TRACK_FAILED : TRACK_CLEAR;
}

void policy_load(struct policy *policy, const json_t *saved) {
    const json_t *item;
    size_t i;

    json_array_foreach(json_object_get(saved, "latches"), i, item)
        load_track(ARRAY_APPEND(policy->tracks, policy->n_tracks), item);
    json_array_foreach(json_object_get(saved, "holds"), i, item)
        policy_hold(policy, json_get_string(item, "runner"), json_get_string(item, "reason"),
                    json_get_u64(item, "since_usec"));
    json_array_foreach(json_object_get(saved, "ignores"), i, item)
        policy_ignore(policy, json_get_string(item, "check"), json_get_string(item, "reason"),
                      json_get_u64(item, "until_usec"));
}
