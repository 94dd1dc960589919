#include "daemon/service/recovery.h"

#include "common/file.h"
#include "common/log.h"
#include "daemon/daemon.h"
#include "daemon/service/reconcile.h"

#define RECOVERY_MESSAGE_ID "47d9b0c2a85e4f13b6c1e93f5a20d784"
/* A node that has been well for this long gets its attempts back. */
#define FORGIVE_USEC USEC_PER_DAY

static const char only_observing[] = "runner-health is in observe mode";

bool recovery_wants_out(const struct recovery *recovery, const struct runner *runner) {
    return recovery->step != RECOVERY_IDLE && (!runner || runner_is_enforced(runner));
}

/* One that came back after a reboot is beyond this. */
static bool is_recoverable(const struct node *node, const struct finding *finding) {
    FOR_EACH(track, node->policy.tracks,
             finding->latched && finding->status == STATUS_FAIL ? node->policy.n_tracks : 0)
        if (track->latch == LATCH_HELD && streq(track->check, finding->check) &&
            streq(track->subject, finding->subject))
            return true;
    return false;
}

/* NULL if no fault calls for it. Of each hive it names one GPU, whose reset takes the rest. */
static json_t *make_request(const struct node *node) {
    _cleanup_json_ json_t *hives = json_object();
    _cleanup_text_ struct text gpus = {0};
    const struct finding *first = NULL;

    FOR_EACH(finding, node->findings.items, node->findings.count) {
        if (!is_recoverable(node, finding))
            continue;
        first = first ?: finding;

        int index = world_find_gpu(&node->world, finding->gpu);
        const struct kfd_node *logical = index < 0 ? NULL : node->world.gpus[index].node;
        _cleanup_free_ char *hive = logical && logical->hive_id
                                        ? xasprintf("%jx", (uintmax_t)logical->hive_id)
                                        : xstrdup(finding->gpu);
        if (*finding->gpu && !json_object_get(hives, hive))
            text_join(&gpus, " ", "%s", finding->gpu);
        json_object_set_new(hives, hive, json_true());
    }
    if (!first)
        return NULL;

    _cleanup_free_ char *cause = finding_describe(first);
    return must(json_pack("{ss so ss}", "check", first->check, "cause", json_text(cause), "gpus",
                          text_string(&gpus)));
}

/* What no waiting of ours would change. */
static const char *find_lasting_obstacle(const struct daemon *daemon) {
    const struct node *node = daemon->node;

    if (daemon->recovery.step != RECOVERY_SAVING &&
        daemon->recovery.n_attempts >= node->world.settings->recovery.attempts)
        return "its attempts are used up";

    if (node->policy.n_holds > 0)
        return "an operator has placed a hold";
    FOR_EACH(each, node->world.runners, node->world.n_runners) {
        const struct runner *runner = *each;
        bool can_withdraw = runner->settings.runner.enrolled && runner->settings.local.enabled;

        if (!can_withdraw && (runner->listener.pid > 0 || runner->phase != JOB_NONE))
            return "a runner that we may not stop is running";
        if (runner->settings.runner.enrolled && !node->world.settings->recovery.drain &&
            standing_deserves(node_standing(node, runner), &runner->settings, node->now.usec) !=
                PLACE_OUT)
            return "a runner is still in service, and [recovery] drain is no";
    }
    return node->world.settings->daemon.mode == MODE_OBSERVE ? only_observing : NULL;
}

static bool is_drained(struct daemon *daemon) {
    const struct node *node = daemon->node;

    FOR_EACH(runner, node->world.runners, node->world.n_runners)
        if (!service_is_at_rest(daemon, *runner) || (*runner)->cleaning)
            return false;
    return !node->must_reshape;
}

static void go_to(struct daemon *daemon, unsigned step) {
    daemon->recovery.step = step;
    daemon->recovery.step_usec = now_usec();
    daemon->node->resting = step >= RECOVERY_RUNNING;
    node_wake(daemon->node);
}

static void record(struct daemon *daemon, const char *event, const char *detail) {
    const struct recovery *recovery = &daemon->recovery;
    json_t *record = must(json_pack("{ss ss sI so}", "type", "recovery", "event", event, "attempt",
                                    (json_int_t)recovery->n_attempts, "detail", json_text(detail)));

    log_fields(streq(event, "failed") ? LOG_ERR : LOG_WARNING,
               LOG_FIELDS("MESSAGE_ID", RECOVERY_MESSAGE_ID, "ACTION", event),
               "the recovery command %s: %s",
               streq(event, "would_run") ? "would run, but for observe mode" : event, detail);
    json_object_update(record, recovery->request);
    recorder_add(&daemon->recorder, record);
}

static int run_child(void *shared, void *userdata) {
    const struct daemon *daemon = userdata;
    const struct settings *settings = daemon->node->world.settings;
    const json_t *request = daemon->recovery.request;
    const char *const variables[] = {"RUNNER_HEALTH_CHECK",
                                     json_get_string(request, "check"),
                                     "RUNNER_HEALTH_CAUSE",
                                     json_get_string(request, "cause"),
                                     "RUNNER_HEALTH_GPUS",
                                     json_get_string(request, "gpus"),
                                     NULL};

    return command_run(&(struct command){settings->recovery.command, geteuid() == 0 ? "root" : "",
                                         settings->recovery.timeout_usec, variables},
                       shared);
}

static void conclude(struct daemon *daemon, int error, const struct command_result *result) {
    _cleanup_free_ char *detail =
        error < 0 ? xstrdup(error == -ETIME ? "it took too long" : error_text(error))
                  : xasprintf("exit status %u%s%s", result->exit_status,
                              *result->output ? ", " : "", result->output);

    daemon->recovery.succeeded = error == 0 && result->exit_status == 0;
    record(daemon, daemon->recovery.succeeded ? "succeeded" : "failed", detail);
    go_to(daemon, RECOVERY_SETTLING);
}

static void on_exited(struct task *task, int result, void *userdata) {
    struct daemon *daemon = userdata;

    daemon->recovery.task = NULL;
    conclude(daemon, result, &((const struct command_run *)task_shared(task))->result);
}

static void start(struct daemon *daemon) {
    /* The child keeps the command's deadline itself, and stays for as long as the command does. */
    struct task_spec spec = {.shared_size = sizeof(struct command_run),
                             .timeout_usec = 365 * USEC_PER_DAY,
                             .run = run_child,
                             .on_exit = on_exited,
                             .userdata = daemon};

    go_to(daemon, RECOVERY_RUNNING);
    kernel_log_forget(&daemon->node->kernel_log);

    int r = task_start(daemon->event, &spec, &daemon->recovery.task);
    if (r < 0)
        conclude(daemon, r, NULL);
}

static void begin_attempt(struct daemon *daemon) {
    struct recovery *recovery = &daemon->recovery;

    if (recovery->step == RECOVERY_DRAINING) {
        recovery->n_attempts++;
        recovery->attempted_wall_usec = daemon->node->now.wall_usec;
        record(daemon, "begins", json_get_string(recovery->request, "cause"));
        go_to(daemon, RECOVERY_SAVING);
    } else if (store_is_durable(&daemon->store) && recorder_is_idle(&daemon->recorder)) {
        /* Unless the count outlives a reboot, the cap would not hold. */
        start(daemon);
    }
}

static void prepare(struct daemon *daemon) {
    struct recovery *recovery = &daemon->recovery;
    struct node *node = daemon->node;
    const char *obstacle = recovery->request ? find_lasting_obstacle(daemon) : NULL;

    if (obstacle == only_observing && obstacle != recovery->obstacle)
        record(daemon, "would_run", json_get_string(recovery->request, "cause"));
    else if (obstacle && obstacle != recovery->obstacle)
        log_warning("the recovery command does not run: %s", obstacle);
    recovery->obstacle = obstacle;

    if (!recovery->request || obstacle) {
        recovery->n_attempts -= recovery->step == RECOVERY_SAVING && recovery->n_attempts > 0;
        if (recovery->step != RECOVERY_IDLE)
            go_to(daemon, RECOVERY_IDLE);
    } else if (recovery->step == RECOVERY_IDLE) {
        go_to(daemon, RECOVERY_DRAINING);
    } else if (!is_drained(daemon)) {
        recovery->step_usec = now_usec();
    } else if (node_discover(node, recovery->step_usec)) {
        /* Afresh, since a listener may have started since the last round. */
        begin_attempt(daemon);
    }
}

void recovery_update(struct daemon *daemon) {
    struct recovery *recovery = &daemon->recovery;
    struct node *node = daemon->node;
    uint64_t settled_usec = recovery->step_usec + node->world.settings->recovery.settle_usec;

    node->resting = recovery->step >= RECOVERY_RUNNING;
    if (recovery->step == RECOVERY_RUNNING || !daemon->ready)
        return;
    if (recovery->step == RECOVERY_SETTLING && node->now.usec < settled_usec) {
        node_wake_at(node, settled_usec);
        return;
    }
    if (recovery->step == RECOVERY_SETTLING) {
        if (recovery->succeeded)
            policy_note_reboot(&node->policy);
        go_to(daemon, RECOVERY_IDLE);
        return;
    }

    json_decref(recovery->request);
    recovery->request = *node->world.settings->recovery.command ? make_request(node) : NULL;
    if (node->standing.verdict == VERDICT_HEALTHY &&
        node->now.wall_usec > recovery->attempted_wall_usec + FORGIVE_USEC)
        recovery->n_attempts = 0;
    prepare(daemon);
}

json_t *recovery_report(const struct daemon *daemon) {
    static const char *const names[] = {"idle", "draining", "saving", "running", "settling"};
    const struct recovery *recovery = &daemon->recovery;

    if (!*daemon->node->world.settings->recovery.command)
        return json_null();
    return must(json_pack("{ss sI so}", "state", names[recovery->step], "attempts",
                          (json_int_t)recovery->n_attempts, "obstacle",
                          json_text(recovery->obstacle)));
}

json_t *recovery_save(const struct recovery *recovery) {
    return must(json_pack("{sb sI sI sb sb}", "running", recovery->step == RECOVERY_RUNNING,
                          "attempts", (json_int_t)recovery->n_attempts, "attempted_usec",
                          (json_int_t)recovery->attempted_wall_usec, "under_way",
                          recovery->step >= RECOVERY_SAVING, "succeeded",
                          recovery->step == RECOVERY_SETTLING && recovery->succeeded));
}

void recovery_load(struct daemon *daemon, const json_t *saved, bool same_boot) {
    struct recovery *recovery = &daemon->recovery;

    recovery->n_attempts = json_get_u64(saved, "attempts");
    recovery->attempted_wall_usec = json_get_u64(saved, "attempted_usec");
    if (!same_boot || !json_get_bool(saved, "under_way"))
        return;
    recovery->step = RECOVERY_SETTLING;
    recovery->step_usec = now_usec();
    recovery->succeeded = json_get_bool(saved, "succeeded");
    if (json_get_bool(saved, "running"))
        record(daemon, "failed", "it was ended with the daemon");
}

void recovery_done(struct recovery *recovery) {
    if (recovery->task)
        command_kill(task_shared(recovery->task));
    task_abandon(recovery->task);
    json_decref(recovery->request);
}
