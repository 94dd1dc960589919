#include "daemon/service/recovery.h"

#include "common/fields.h"
#include "common/file.h"
#include "common/log.h"
#include "common/task.h"
#include "node/gpu-use/disturbance.h"
#include "node/sampling/sampler.h"
#include "node/world/samples.h"

#define RECOVERY_MESSAGE_ID "47d9b0c2a85e4f13b6c1e93f5a20d784"
/* A node that has been well for this long gets its attempts back. */
#define FORGIVE_USEC USEC_PER_DAY

static const char only_observing[] = "runner-health is in observe mode or warn mode";

/* The fault that the command is meant to cure. */
struct fault {
    char check[CHECK_NAME_SIZE]; /* empty if no fault calls for the command */
    char cause[1024];
    char gpus[GPUS_MAX * PCI_ADDRESS_SIZE];
};

struct recovery {
    struct node *node;
    const struct store *store;
    struct recorder *recorder;
    enum step {
        RECOVERY_IDLE,
        RECOVERY_QUEUED, /* waiting for the cluster's Lease */
        RECOVERY_DRAINING,
        RECOVERY_SAVING,
        RECOVERY_RUNNING,
        RECOVERY_SETTLING,
    } step;
    uint64_t step_usec, step_mark;
    uint64_t n_attempts, attempted_wall_usec; /* saved */
    struct task *task;
    bool succeeded;
    struct fault fault;
    const char *obstacle; /* why the command does not run, or NULL */
    const char *delay;    /* what the command waits for besides the runners, or NULL */
};

struct recovery *recovery_new(struct node *node, const struct store *store,
                              struct recorder *recorder) {
    return xmemdup(&(struct recovery){.node = node, .store = store, .recorder = recorder},
                   sizeof(struct recovery));
}

void recovery_free(struct recovery *recovery) {
    if (recovery)
        task_abandon(recovery->task);
    free(recovery);
}

void recovery_give_attempts_back(struct recovery *recovery) {
    recovery->n_attempts = 0;
}

/* A reset of one GPU takes its whole hive, so the command is told of only one GPU of each. */
static bool is_first_of_hive(const struct world *world, const struct gpu *gpu) {
    FOR_EACH(earlier, world->gpus, (size_t)(gpu - world->gpus))
        if (earlier->needs_recovery && gpus_share_hive(earlier, gpu))
            return false;
    return true;
}

static void find_fault(struct node *node, struct fault *fault) {
    const struct world *world = node_world(node);
    const struct finding *first = node_standing(node, NULL)->recoverable;
    _cleanup_text_ struct text gpus = {0};

    FOR_EACH(gpu, world->gpus, world->n_gpus)
        if (gpu->needs_recovery && is_first_of_hive(world, gpu))
            text_join(&gpus, " ", "%s", gpu->address);
    _cleanup_free_ char *cause = first ? finding_describe(first) : NULL;

    COPY_STRING(fault->check, first && *world->settings->recovery.command ? first->check : "");
    COPY_STRING(fault->cause, cause ?: "");
    COPY_STRING(fault->gpus, text_string(&gpus));
}

static bool pods_have_sound_gpu(const struct world *world) {
    FOR_EACH(logical, world->live.nodes, world->live.count) {
        int index = world_find_gpu(world, logical->address);

        if ((index < 0 || !world->gpus[index].has_fault) &&
            pods_find_owner(last_pods(world), logical))
            return true;
    }
    return false;
}

/* Looks for an obstacle that waiting would not remove, so that no runner is taken out in vain.
 * `in_the_way` is the answer of gpu_find_obstacle(). */
static const char *find_lasting_obstacle(const struct recovery *recovery, const char *in_the_way) {
    const struct world *world = node_world(recovery->node);

    if (recovery->step != RECOVERY_SAVING &&
        recovery->n_attempts >= world->settings->recovery.attempts)
        return "its attempts are used up";
    if (in_the_way == obstacle_hold)
        return in_the_way;

    FOR_EACH(each, world->runners, world->n_runners) {
        const struct runner *runner = *each;
        bool can_withdraw =
            !*runner->pod
                ? runner->settings.runner.enrolled && runner->settings.local.enabled
                : runner->settings.kubernetes.enabled && runner->settings.kubernetes.remove_idle;

        if (!can_withdraw && (runner->listener.pid > 0 || runner_live_job(runner)))
            return "a runner that we may not stop is running";
        if (runner->settings.runner.enrolled && !world->settings->recovery.drain &&
            (runner->placement.deserved != SIDE_OUT || runner->placement.reason == REASON_RECOVERY))
            return "a runner is still in service, and [recovery] drain is no";
    }
    if (!world->settings->recovery.drain && pods_have_sound_gpu(world))
        return "a pod has a GPU that works, and [recovery] drain is no";
    return world->settings->daemon.mode != MODE_ENFORCE ? only_observing : NULL;
}

static bool needs_lease(const struct settings *settings) {
    return settings->kubernetes.enabled && settings->kubernetes.max_recovering > 0;
}

static enum recovery_needs needs_of(enum step step) {
    if (step >= RECOVERY_RUNNING)
        return RECOVERY_NEEDS_GPUS_LEFT_ALONE;
    return step >= RECOVERY_DRAINING ? RECOVERY_NEEDS_RUNNERS_OUT : RECOVERY_NEEDS_NOTHING;
}

static void go_to(struct recovery *recovery, enum step step) {
    struct world *world = node_world(recovery->node);

    recovery->step = step;
    recovery->step_usec = now_usec();
    recovery->step_mark = store_mark(recovery->store);
    world->cluster.wants_lease = step != RECOVERY_IDLE && needs_lease(world->settings);
    node_set_recovery_needs(recovery->node, needs_of(step));
}

static void record(struct recovery *recovery, const char *event, const char *detail) {
    struct history_record record = {
        .type = RECORD_RECOVERY,
        .recovery = {.event = event, .detail = detail, .attempt = recovery->n_attempts}};

    log_fields(streq(event, "failed") ? LOG_ERR : LOG_WARNING,
               LOG_FIELDS("MESSAGE_ID", RECOVERY_MESSAGE_ID, "ACTION", event),
               "the recovery command %s: %s",
               streq(event, "would_run") ? "would run in enforce mode" : event, detail);
    if (*recovery->fault.check) {
        record.recovery.check = recovery->fault.check;
        record.recovery.cause = recovery->fault.cause;
        record.recovery.gpus = recovery->fault.gpus;
    }
    recorder_queue(recovery->recorder, &record);
}

static int run_child(void *shared, void *userdata) {
    const struct recovery *recovery = userdata;
    const struct settings *settings = node_world(recovery->node)->settings;
    const struct fault *fault = &recovery->fault;
    const char *const variables[] = {"RUNNER_HEALTH_CHECK",
                                     fault->check,
                                     "RUNNER_HEALTH_CAUSE",
                                     fault->cause,
                                     "RUNNER_HEALTH_GPUS",
                                     fault->gpus,
                                     NULL};

    return command_run(&(struct command){.line = settings->recovery.command,
                                         .user = geteuid() == 0 ? "root" : "",
                                         .timeout_usec = settings->recovery.timeout_usec,
                                         .variables = variables},
                       shared);
}

static void on_done(void *shared, int error, void *userdata) {
    const struct command_result *result = shared;
    struct recovery *recovery = userdata;
    _cleanup_free_ char *detail =
        error < 0 ? xstrdup(error == -ETIME ? "it took too long" : error_text(error))
                  : xasprintf("exit status %u%s%s", result->exit_status,
                              *result->output ? ", " : "", result->output);

    recovery->succeeded = error == 0 && result->exit_status == 0;
    record(recovery, recovery->succeeded ? "succeeded" : "failed", detail);
    go_to(recovery, RECOVERY_SETTLING);
}

/* The child enforces the command's deadline, and exits only once the command has. Nothing may touch
 * the GPUs before that, so the task itself has in effect no deadline. */
static void start(struct recovery *recovery) {
    go_to(recovery, RECOVERY_RUNNING);
    node_expect_reset(recovery->node);
    task_start(node_event(recovery->node),
               &(struct task_spec){.shared_size = sizeof(struct command_result),
                                   .timeout_usec = 365 * USEC_PER_DAY,
                                   .grace_usec = COMMAND_ENDING_USEC,
                                   .run = run_child,
                                   .on_done = on_done,
                                   .userdata = recovery},
               &recovery->task);
}

static void begin_attempt(struct recovery *recovery) {
    if (recovery->step == RECOVERY_DRAINING) {
        recovery->n_attempts++;
        recovery->attempted_wall_usec = node_now(recovery->node).wall_usec;
        record(recovery, "begins", recovery->fault.cause);
        go_to(recovery, RECOVERY_SAVING);
    } else if (store_is_durable(recovery->store, recovery->step_mark) &&
               recorder_is_idle(recovery->recorder)) {
        /* The attempt is saved first, since the cap on attempts must hold even if the command
         * reboots the node. */
        start(recovery);
    }
}

static void prepare(struct recovery *recovery) {
    struct node *node = recovery->node;
    struct world *world = node_world(node);
    struct subject subject = subject_of_node(world);
    const char *in_the_way =
        gpu_find_obstacle(node, &subject, (struct disturbance){.kind = DISTURBANCE_RESET});
    const char *obstacle =
        *recovery->fault.check ? find_lasting_obstacle(recovery, in_the_way) : NULL;

    if (obstacle == only_observing && obstacle != recovery->obstacle)
        record(recovery, "would_run", recovery->fault.cause);
    else if (obstacle && obstacle != recovery->obstacle)
        log_warning("the recovery command does not run: %s", obstacle);
    recovery->obstacle = obstacle;
    recovery->delay = NULL;

    if (!*recovery->fault.check || obstacle) {
        recovery->n_attempts -= recovery->step == RECOVERY_SAVING && recovery->n_attempts > 0;
        if (recovery->step != RECOVERY_IDLE)
            go_to(recovery, RECOVERY_IDLE);
    } else if (needs_lease(world->settings) && !world->cluster.has_lease) {
        recovery->delay = "it does not have the cluster's Lease yet";
        recovery->n_attempts -= recovery->step == RECOVERY_SAVING;
        if (recovery->step != RECOVERY_QUEUED)
            go_to(recovery, RECOVERY_QUEUED);
    } else if (recovery->step < RECOVERY_DRAINING) {
        go_to(recovery, RECOVERY_DRAINING);
    } else if (in_the_way || !node_is_settled(node)) {
        recovery->delay = in_the_way == obstacle_runner_at_work ? NULL : in_the_way;
        recovery->step_usec = now_usec();
    } else if (node_discover(node, recovery->step_usec) &&
               sample_refresh(world->samples[PROBE_holders], recovery->step_usec)) {
        /* The samples above are fresh, since a listener may have started after the last round. */
        begin_attempt(recovery);
    }
}

void recovery_update(struct recovery *recovery) {
    struct node *node = recovery->node;
    struct world *world = node_world(node);
    uint64_t settled_usec = recovery->step_usec + world->settings->recovery.settle_usec;

    if (recovery->step == RECOVERY_RUNNING || !node_is_ready(node))
        return;
    if (recovery->step == RECOVERY_SETTLING && !node_has_reached(node, settled_usec))
        return;
    if (recovery->step == RECOVERY_SETTLING) {
        if (recovery->succeeded)
            node_note_reset(node);
        go_to(recovery, RECOVERY_IDLE);
        return;
    }

    find_fault(node, &recovery->fault);
    if (node_standing(node, NULL)->verdict == VERDICT_HEALTHY &&
        node_now(node).wall_usec > recovery->attempted_wall_usec + FORGIVE_USEC)
        recovery->n_attempts = 0;
    prepare(recovery);
}

json_t *recovery_report(const struct recovery *recovery) {
    static const char *const names[] = {"idle",   "queued",  "draining",
                                        "saving", "running", "settling"};
    if (!*node_world(recovery->node)->settings->recovery.command)
        return json_null();
    return must(json_pack("{ss sI so so}", "state", names[recovery->step], "attempts",
                          (json_int_t)recovery->n_attempts, "obstacle",
                          json_text(recovery->obstacle), "waiting", json_text(recovery->delay)));
}

struct saved_recovery {
    bool is_running, is_under_way, succeeded;
    uint64_t n_attempts, attempted_wall_usec;
};

static const struct field saved_fields[] = {
    FIELD(struct saved_recovery, "running", is_running, .flags = FIELD_THIS_BOOT),
    FIELD(struct saved_recovery, "attempts", n_attempts),
    FIELD(struct saved_recovery, "attempted_usec", attempted_wall_usec),
    FIELD(struct saved_recovery, "under_way", is_under_way, .flags = FIELD_THIS_BOOT),
    FIELD(struct saved_recovery, "succeeded", succeeded, .flags = FIELD_THIS_BOOT),
    {0},
};

json_t *recovery_save(const struct recovery *recovery) {
    struct saved_recovery saved = {
        .is_running = recovery->step == RECOVERY_RUNNING,
        .is_under_way = recovery->step >= RECOVERY_SAVING,
        .succeeded = recovery->step == RECOVERY_SETTLING && recovery->succeeded,
        .n_attempts = recovery->n_attempts,
        .attempted_wall_usec = recovery->attempted_wall_usec,
    };

    return fields_write(saved_fields, &saved);
}

void recovery_load(struct recovery *recovery, const json_t *object, bool same_boot) {
    struct saved_recovery saved = {0};

    fields_load(saved_fields, &saved, object, same_boot);
    recovery->n_attempts = saved.n_attempts;
    recovery->attempted_wall_usec = saved.attempted_wall_usec;
    if (!saved.is_under_way)
        return;
    go_to(recovery, RECOVERY_SETTLING);
    recovery->succeeded = saved.succeeded;
    if (saved.is_running)
        record(recovery, "failed", "it was ended with the daemon");
}
