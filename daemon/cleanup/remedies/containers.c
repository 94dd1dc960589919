/* The remedy for a finished job's containers. All get their stop signal first and share one grace
 * period, since a hard kill can leak VRAM. Then each is removed. The child runs as the runner's
 * user, so it can do no more to an engine than the job could. */
#include "common/cgroup.h"
#include "common/fields.h"
#include "daemon/cleanup/remedies/remedy.h"
#include "probes/docker/client.h"

#define POLL_USEC (25 * USEC_PER_MSEC)
/* The engine itself waits 10 s for a killed container, and then says that it is stuck. */
#define REMOVE_TIMEOUT_USEC (30 * USEC_PER_SEC)
/* How long to wait for a removal that somebody else has begun. */
#define OTHERS_REMOVAL_USEC (5 * USEC_PER_SEC)

static void plan(const struct remedy_input *input, struct targets *targets) {
    const struct container_facts *found = facts_containers(&input->subject);

    for (size_t i = 0; found && i < found->count; i++) {
        const struct container *container = &found->containers[i];
        struct claim claim = claim_container(&input->subject, container);
        bool is_guess = claim.kind == CLAIM_NONE;

        /* A container that is only suspected may be a stranger's, so it is reported and kept. */
        if (is_guess)
            claim = suspect_container(&input->subject, container);
        struct target *target =
            claim.kind == CLAIM_FINISHED
                ? targets_add(targets, claim, container->id, "container %s (%.12s)",
                              container->name, container->id)
                : NULL;

        if (!target)
            continue;
        if (is_guess)
            target->why_kept =
                container->restarts ? "it has a restart policy" : "it bears no mark of the job";
        /* Without a label or a mount of the workspace, the proof is too weak to destroy files
         * on. */
        target->stop_only = !container->mounts_workspace && container->marks.job.pid == 0 &&
                            !*container->marks.label;
    }
}

/* What the engine says of a container at this moment. */
struct inspection {
    bool is_answered, is_running;
    uint32_t init_pid;
    char stop_signal[64];
};

static const struct field state_fields[] = {
    FIELD(struct inspection, "Running", is_running),
    FIELD(struct inspection, "Pid", init_pid),
    {0},
};

static const struct field config_fields[] = {
    FIELD(struct inspection, "StopSignal", stop_signal),
    {0},
};

static const struct field inspection_fields[] = {
    FIELD_GROUP("State", state_fields),
    FIELD_GROUP("Config", config_fields),
    {0},
};

static struct inspection inspect(struct docker_client *client, const char *id) {
    _cleanup_free_ char *path = xasprintf("/containers/%s/json", id);
    _cleanup_json_ json_t *reply = NULL;

    docker_get(client, path, &reply);
    struct inspection container = {.is_answered = reply != NULL};

    fields_read(inspection_fields, &container, reply);
    return container;
}

static bool uses_gpu(const struct subject *subject, const char *id) {
    const struct holder_facts *holders = facts_holders(subject);

    for (size_t i = 0; holders && i < holders->count; i++)
        if (holding_is_in(&holders->holdings[i], id) &&
            process_is_alive(holders->holdings[i].process))
            return true;
    return false;
}

/* Sends the container's stop signal. Returns false if its init cannot act on that signal, as
 * `sleep` cannot, so that no grace period is spent on it. */
static bool ask_to_stop(struct docker_client *client, const char *id,
                        const struct inspection *container) {
    const char *signal_name = container->stop_signal;
    pid_t init = (pid_t)container->init_pid;
    /* The job chooses the signal's name, which goes into the request's path only if it is plain. */
    bool is_term = !docker_name_is_plain(signal_name) || streq(signal_name, "SIGTERM");
    _cleanup_free_ char *path =
        xasprintf("/containers/%s/kill?signal=%s", id, is_term ? "SIGTERM" : signal_name);
    char cgroup[PATH_SIZE];

    /* The pid may be of another namespace or host, so it counts only if its cgroup has the id. */
    bool is_deaf = is_term && process_read_cgroup(init, cgroup, sizeof(cgroup)) >= 0 &&
                   strstr(cgroup, id) && process_is_deaf(init);
    docker_call(client, "POST", path, NULL);
    return !is_deaf;
}

static bool is_gone_within(struct docker_client *client, const char *id, uint64_t usec) {
    for (uint64_t limit_usec = now_usec() + usec; now_usec() < limit_usec; sleep_usec(POLL_USEC)) {
        inspect(client, id);
        if (client->outcome.http_status == 404)
            return true;
    }
    return false;
}

static void remove_container(struct docker_client client, const char *id, const char *how,
                             struct outcome *outcome) {
    /* With v=1, anonymous volumes go too, as under --rm. Named volumes never do. */
    _cleanup_free_ char *path = xasprintf("/containers/%s?force=1&v=1", id);

    client.timeout_usec = MAX(client.timeout_usec, REMOVE_TIMEOUT_USEC);
    if (!docker_call(&client, "DELETE", path, NULL) && client.outcome.http_status != 404) {
        outcome_set(outcome, OUTCOME_FAILED, "%s", docker_failure(&client));
        /* The engine answers 409 while it is removing the container itself, as under --rm. */
        if (client.outcome.http_status != 409 || !is_gone_within(&client, id, OTHERS_REMOVAL_USEC))
            return;
    }
    outcome_set(outcome, OUTCOME_CLEANED, "%s", how);
}

/* Ends a container without removing it, since it may hold somebody's work. */
static void finish_stopping(struct docker_client *client, const char *id, bool runs,
                            struct outcome *outcome) {
    _cleanup_free_ char *path = xasprintf("/containers/%s/kill?signal=SIGKILL", id);

    if (runs && !docker_call(client, "POST", path, NULL) && client->outcome.http_status != 409 &&
        client->outcome.http_status != 404)
        outcome_set(outcome, OUTCOME_FAILED, "%s", docker_failure(client));
    else
        outcome_set(outcome, OUTCOME_CLEANED,
                    runs ? "killed, since its stop signal did not end it" : "stopped");
}

static const char *describe_removal(bool ran, bool still_runs) {
    if (!ran)
        return "removed";
    return still_runs ? "killed and removed, since its stop signal did not end it"
                      : "stopped and removed";
}

static int apply(const struct remedy_input *input, const struct targets *targets,
                 struct work *work) {
    const struct subject *subject = &input->subject;
    bool ran[TARGETS_MAX] = {false}, listens[TARGETS_MAX] = {false};
    struct docker_client client;

    if (!docker_connect(subject, &client))
        return client.outcome.error ?: -ENOTCONN;
    for (size_t i = 0; i < targets->count; i++) {
        struct inspection container = inspect(&client, targets->items[i].id);

        if (client.outcome.http_status == 404)
            work->outcomes[i].kind = OUTCOME_NEEDLESS;
        else if (!container.is_answered)
            outcome_set(&work->outcomes[i], OUTCOME_FAILED, "%s", docker_failure(&client));
        ran[i] = container.is_running;
        listens[i] = ran[i] && ask_to_stop(&client, targets->items[i].id, &container);
    }

    uint64_t limit_usec = now_usec() + subject->settings->cleanup.grace_usec;
    for (size_t i = 0; i < targets->count; i++) {
        const char *id = targets->items[i].id;
        bool runs = ran[i];

        if (work->outcomes[i].kind != OUTCOME_NONE)
            continue;
        for (bool waits = runs; waits; sleep_usec(waits ? POLL_USEC : 0)) {
            struct inspection container = inspect(&client, id);

            runs = container.is_answered ? container.is_running : client.outcome.http_status != 404;
            waits = runs && now_usec() < limit_usec && (listens[i] || uses_gpu(subject, id));
        }
        if (targets->items[i].stop_only)
            finish_stopping(&client, id, runs, &work->outcomes[i]);
        else
            remove_container(client, id, describe_removal(ran[i], runs), &work->outcomes[i]);
    }
    return 0;
}

static bool is_on(const struct settings *settings) {
    return settings->cleanup.containers;
}

const struct remedy remedy_containers = {
    .name = "containers",
    .phase = PHASE_END,
    .needs = PROBE_BIT(containers),
    .as_runner = true,
    .timeout_usec = 5 * USEC_PER_MINUTE,
    .is_on = is_on,
    .plan = plan,
    .apply = apply,
};
