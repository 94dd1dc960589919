#include "node/policy/policy.h"

#include "common/backoff.h"

/* The time to a failure's second sample. It outlasts a torn read or a socket being replaced, and is
 * short against the start of a job. */
#define CONFIRM_USEC (250 * USEC_PER_MSEC)
#define RECOVERY_PACE_USEC USEC_PER_SEC
/* A fault that returns within this time of its end is the same one, flapping. */
#define RELAPSE_USEC USEC_PER_HOUR
/* A hardware fault that returns within this time of the reboot that ended it was not cured. Any
 * other fault, such as a leak, may just have happened again. */
#define REPRIEVE_USEC (30 * USEC_PER_DAY)

static void remove_track(struct policy *policy, size_t index) {
    struct track *track = &policy->tracks[index];

    free(track->check);
    free(track->subject);
    free(track->message);
    free(track->advice);
    free(track->first_message);
    ARRAY_REMOVE(policy->tracks, policy->n_tracks, index);
}

void policy_done(struct policy *policy) {
    while (policy->n_tracks > 0)
        remove_track(policy, 0);

    FOR_EACH(ignore, policy->ignores, policy->n_ignores) {
        free(ignore->check);
        free(ignore->reason);
    }
    free(policy->tracks);

    free(policy->ignores);
    *policy = (struct policy){0};
}

static struct track *find_track(struct policy *policy, const struct finding *finding) {
    const char *subject =
        finding->runner && streq(finding->subject, finding->runner->name) ? "" : finding->subject;

    FOR_EACH(track, policy->tracks, policy->n_tracks)
        if (track->runner == finding->runner && streq(track->subject, subject) &&
            streq(track->check, finding->check))
            return track;
    if (finding->measured != STATUS_FAIL)
        return NULL;

    struct track *track = ARRAY_APPEND(policy->tracks, policy->n_tracks);
    track->check = xstrdup(finding->check);
    track->subject = xstrdup(subject);
    track->runner = finding->runner;
    return track;
}

static void take_cause(struct track *track, const struct finding *finding) {
    replace_string(&track->message, xstrdup(finding->message));
    replace_string(&track->advice, xstrdup(finding->advice ? finding->advice : ""));
    COPY_STRING(track->gpu, finding->gpu);
    track->partitions = finding->partitions;
    track->cure = finding->cure;
}

static void end_fault(struct track *track, struct moment now) {
    if (track->state == TRACK_FAILED)
        track->cleared_usec = now.usec;
    if (track->latch == LATCH_REBOOTED)
        track->reprieved_wall_usec = now.wall_usec;
    track->state = TRACK_CLEAR;
    track->latch = LATCH_NONE;
    track->latchable_usec = 0;
}

static void on_failure(struct track *track, struct finding *finding,
                       const struct settings *settings, struct moment now) {
    uint64_t confirm_usec = finding->confirm_usec ?: CONFIRM_USEC;

    if (track_is_locked(track))
        return;
    take_cause(track, finding);
    track->n_good = 0;
    track->last_sample_usec = finding->sampled_usec;
    if (finding->latch_after_usec == USEC_NEVER || finding->provisional)
        track->latchable_usec = 0;
    else if (!track->latchable_usec || finding->latch_after_usec < track->latch_after_usec)
        track->latchable_usec = now.usec;
    track->latch_after_usec = finding->latch_after_usec;

    if (track->state == TRACK_CLEAR) {
        track->state = TRACK_SUSPECT;
        track->suspected_usec = now.usec;
        track->since_wall_usec = now.wall_usec;
    }
    if (track->state == TRACK_SUSPECT) {
        if (track->provisional && !finding->provisional)
            track->suspected_usec = now.usec;
        track->provisional = finding->provisional;
        finding->recheck_usec =
            (finding->provisional ? finding->sampled_usec : track->suspected_usec) + confirm_usec;
        if (!finding->is_confirmed && finding->sampled_usec < finding->recheck_usec)
            return;
        track->state = TRACK_FAILED;
        replace_string(&track->first_message, xstrdup(track->message));
        track->n_episodes += !finding->may_be_jobs_doing;
    }

    finding->recheck_usec = finding->sampled_usec + settings->daemon.interval_usec;
    if (!track->latchable_usec)
        return;

    bool outlasts_reboot =
        finding->needs_person || (track->reprieved_wall_usec && finding->points_at_hardware);
    /* No latch rests on a single sample. */
    uint64_t latch_usec = track->latchable_usec + MAX(finding->latch_after_usec, confirm_usec);
    if (finding->sampled_usec >= latch_usec)
        track->latch = outlasts_reboot ? LATCH_PERMANENT : LATCH_SET;
    else
        finding->recheck_usec = MIN(finding->recheck_usec, latch_usec);
}

/* How long a fault must stay away before it ends. Two episodes may be chance, so the wait begins
 * with the third, and doubles from then on. */
static uint64_t backoff_usec(const struct track *track, const struct settings *settings) {
    if (track->n_episodes < 3)
        return 0;
    return backoff_pause_usec(track->n_episodes - 2, settings->daemon.interval_usec,
                              settings->daemon.backoff_limit_usec);
}

static void on_good_sample(struct track *track, struct finding *finding,
                           const struct settings *settings, struct moment now) {
    uint64_t pace_usec = MIN(settings->daemon.interval_usec, RECOVERY_PACE_USEC);

    if (track_is_locked(track))
        return;
    if (track->state != TRACK_FAILED || track->is_inherited ||
        (finding->overruled && !track->latch)) {
        end_fault(track, now);
        return;
    }

    track->latchable_usec = 0;
    if (track->n_good == 0)
        track->good_usec = now.usec;
    /* A waiting hook causes samples in quick succession, so only one in each pace counts. */
    if (track->n_good == 0 || finding->sampled_usec >= track->last_sample_usec + pace_usec) {
        track->n_good++;
        track->last_sample_usec = finding->sampled_usec;
    }
    finding->is_mending = !finding->costly && track->n_good < settings->daemon.recover_samples &&
                          backoff_usec(track, settings) == 0;
    if (track->n_good < settings->daemon.recover_samples)
        finding->recheck_usec = MIN(finding->recheck_usec, track->last_sample_usec + pace_usec);
    else if (finding->sampled_usec >= track->good_usec + backoff_usec(track, settings) ||
             backoff_usec(track, settings) == 0)
        end_fault(track, now);
}

/* A fault cannot end while its check gives no new measurement. */
static bool lacks_measurement(const struct finding *finding) {
    return finding->measured == STATUS_UNKNOWN ||
           (finding->measured == STATUS_SKIP && finding->costly);
}

static enum cure find_cure(const struct track *track, const struct finding *finding) {
    enum cure measured = finding->measured == STATUS_FAIL ? finding->cure : CURE_NONE;

    if (track->latch == LATCH_PERMANENT)
        return CURE_PERSON;
    if (track->latch == LATCH_SET)
        return MAX(measured,
                   track->cure == CURE_RESET ? CURE_RESET : MAX(track->cure, CURE_REBOOT));
    return lacks_measurement(finding) && !track->latch ? track->cure : measured;
}

static void show_track(const struct track *track, struct finding *finding) {
    static const char *const endings[] = {
        [LATCH_SET] = "It is latched until a reboot cures it, or you run `runner-health clear`.",
        [LATCH_REBOOTED] = "It was latched before the reboot, and ends once the probes are clean. "
                           "They wait for `runner-health release` if the node is held.",
        [LATCH_PERMANENT] = "It came back after a reboot, so only `runner-health clear` ends it.",
    };

    if (track->state == TRACK_CLEAR)
        return;
    finding->since_wall_usec = track->since_wall_usec;
    if (track->state == TRACK_SUSPECT) {
        finding->status = STATUS_WARN;
        return;
    }

    finding->status = STATUS_FAIL;
    finding->latched = track->latch != LATCH_NONE;
    finding->is_fresh_latch = track->latch == LATCH_SET;
    finding->cure = find_cure(track, finding);
    COPY_STRING(finding->gpu, track->gpu);
    finding->partitions = finding->measured == STATUS_FAIL && !finding->latched
                              ? finding->partitions
                              : track->partitions;
    if (finding->latched) {
        const char *advice = track->latch == LATCH_REBOOTED ? "" : track->advice;
        const char *ending = finding->needs_person ? "It is latched until `runner-health clear`."
                                                   : endings[track->latch];

        finding_reword(finding, "%s", track->message);
        finding_advise(finding, "%s%s%s", advice, *advice ? " " : "", ending);
    } else if (lacks_measurement(finding)) {
        finding_reword(finding, "%s; since then: %s", track->message, finding->message);
    } else if (finding->measured != STATUS_FAIL) {
        finding_reword(finding, "recovering from: %s", track->message);
        finding_advise(finding, track->n_episodes < 3
                                    ? "It ends after a few more good samples."
                                    : "It keeps coming back, so it must stay away for longer.");
    }
}

/* Returns a finding that shows that the track's check has measured, or NULL. If it has, and says
 * nothing of the track's subject, then it finds nothing wrong with that subject. */
static struct finding *find_witness(struct findings *findings, size_t n_judged,
                                    const struct track *track) {
    struct finding *witness = NULL;

    FOR_EACH(finding, findings->items, n_judged) {
        if (!streq(finding->check, track->check))
            continue;
        if (finding->measured == STATUS_UNKNOWN)
            return NULL;
        if (finding->measured != STATUS_SKIP && !*track->gpu)
            witness = finding;
    }
    return witness;
}

static void step_unseen(struct track *track, struct findings *findings, size_t n_judged,
                        const struct settings *settings, struct moment now, bool is_partial) {
    struct finding *witness =
        track->latch == LATCH_REBOOTED ? find_witness(findings, n_judged, track) : NULL;

    if (witness)
        on_good_sample(track, witness, settings, now);
    if (!track->latch && !(track->is_inherited && is_partial)) {
        end_fault(track, now);
        return;
    }

    struct finding *finding =
        findings_add(findings, STATUS_FAIL, track_subject(track), "it is not measured yet");
    COPY_STRING(finding->check, track->check);
    finding->measured = track->latch ? STATUS_SKIP : STATUS_UNKNOWN;
    finding->origin = SIZE_MAX;
    finding->runner = track->runner;
    show_track(track, finding);
}

static bool is_forgotten(struct track *track, const struct settings *settings, struct moment now) {
    if (usec_between(track->reprieved_wall_usec, now.wall_usec) > REPRIEVE_USEC)
        track->reprieved_wall_usec = 0;
    if (track->state != TRACK_CLEAR)
        return false;
    if (now.usec - track->cleared_usec > MAX(RELAPSE_USEC, 2 * settings->daemon.backoff_limit_usec))
        track->n_episodes = 0;
    return track->n_episodes == 0 && !track->reprieved_wall_usec;
}

void policy_apply(struct policy *policy, const struct settings *settings, struct findings *findings,
                  struct moment now, bool is_partial) {
    size_t n_judged = findings->count;

    for (size_t i = policy->n_tracks; i-- > 0;) {
        policy->tracks[i].seen = false;
        if (is_forgotten(&policy->tracks[i], settings, now))
            remove_track(policy, i);
    }
    FOR_EACH(finding, findings->items, n_judged) {
        struct track *track = find_track(policy, finding);

        finding->status = finding->measured;
        if (!track)
            continue;
        track->seen = true;

        /* A latch ends on clean probes, and a probe that was skipped or overruled is not clean. */
        bool unmeasured =
            lacks_measurement(finding) ||
            (track->latch && (finding->measured == STATUS_SKIP ||
                              (finding->overruled && finding->measured != STATUS_OK)));

        if (finding->measured == STATUS_FAIL)
            on_failure(track, finding, settings, now);
        else if (!unmeasured || track->state == TRACK_SUSPECT)
            on_good_sample(track, finding, settings, now);
        else
            track->n_good = 0;
        track->is_inherited &= unmeasured;
        show_track(track, finding);
    }
    FOR_EACH(track, policy->tracks, policy->n_tracks)
        if (!track->seen)
            step_unseen(track, findings, n_judged, settings, now, is_partial);
}

void policy_note_reboot(struct policy *policy) {
    FOR_EACH(track, policy->tracks, policy->n_tracks)
        if (track->latch == LATCH_SET) {
            track->latch = LATCH_REBOOTED;
            /* A sample that began before the recovery command must not set the latch again. */
            track->latchable_usec = 0;
        }
}

void policy_note_reset(struct policy *policy, const char *gpu) {
    FOR_EACH(track, policy->tracks, policy->n_tracks)
        if (track->latch == LATCH_SET && track->cure == CURE_RESET &&
            (!*track->gpu || streq(track->gpu, gpu))) {
            track->latch = LATCH_NONE;
            track->latchable_usec = 0;
        }
}

static bool outlasts_acceptance(const struct track *track, const struct world *world) {
    int gpu = world_find_gpu(world, track->gpu);

    return track->latch == LATCH_PERMANENT && gpu >= 0 && world->gpus[gpu].node;
}

static size_t remove_tracks(struct policy *policy, const char *check, const char *gpu,
                            const struct world *accepted) {
    size_t n_latched = 0;

    for (size_t i = policy->n_tracks; i-- > 0;) {
        if ((check && !streq(policy->tracks[i].check, check)) ||
            (*gpu && !streq(policy->tracks[i].gpu, gpu)) ||
            (accepted && outlasts_acceptance(&policy->tracks[i], accepted)))
            continue;
        n_latched += policy->tracks[i].latch != LATCH_NONE;
        remove_track(policy, i);
    }
    return n_latched;
}

size_t policy_clear(struct policy *policy, const char *check, const char *gpu) {
    return remove_tracks(policy, check, gpu, NULL);
}

size_t policy_accept(struct policy *policy, const char *check, const struct world *world) {
    return remove_tracks(policy, check, "", world);
}

bool policy_has_latch_of(const struct policy *policy, const struct runner *runner) {
    FOR_EACH(track, policy->tracks, policy->n_tracks)
        if (track->runner == runner && track->latch)
            return true;
    return false;
}

void policy_forget_runner(struct policy *policy, const struct runner *runner) {
    for (size_t i = policy->n_tracks; i-- > 0;)
        if (policy->tracks[i].runner == runner)
            remove_track(policy, i);
}

void policy_ignore(struct policy *policy, const char *check, const char *gpu, const char *reason,
                   uint64_t until_wall_usec) {
    struct ignore *ignore = NULL;

    FOR_EACH(each, policy->ignores, policy->n_ignores) {
        if (!streq(each->check, check))
            continue;
        if (streq(each->gpu, gpu))
            ignore = each;
        else if (!*gpu && until_wall_usec == 0)
            each->until_wall_usec = 1;
    }
    if (!ignore) {
        ignore = ARRAY_APPEND(policy->ignores, policy->n_ignores);
        ignore->check = xstrdup(check);
        COPY_STRING(ignore->gpu, gpu);
    }
    replace_string(&ignore->reason, xstrdup(reason));
    ignore->until_wall_usec = MAX(until_wall_usec, 1);
}

const struct ignore *policy_find_ignore(const struct policy *policy, const char *check,
                                        const char *gpu, uint64_t wall_usec) {
    FOR_EACH(ignore, policy->ignores, policy->n_ignores)
        if (streq(ignore->check, check) && (!*ignore->gpu || streq(ignore->gpu, gpu)) &&
            wall_usec < ignore->until_wall_usec)
            return ignore;
    return NULL;
}
