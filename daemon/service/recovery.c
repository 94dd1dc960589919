#include "daemon/service/recovery.h"

#include "checks/gpu/activity.h"
#include "common/file.h"
#include "common/log.h"
#include "common/quantity.h"
#include "common/task.h"
#include "daemon/service/machine.h"
#include "daemon/service/repair-outlook.h"
#include "node/gpu-use/disturbance.h"
#include "node/sampling/sampler.h"
#include "node/world/samples.h"

#define RECOVERY_MESSAGE_ID "47d9b0c2a85e4f13b6c1e93f5a20d784"
/* A node that has been well for this long gets its attempts back. */
#define FORGIVE_USEC USEC_PER_DAY
/* The command asks several times a second, and a restart of the daemon begins this time anew. */
#define LAPSE_USEC (10 * USEC_PER_SEC)
/* After a drain was given up, the runners work for this long before the next. */
#define RESPITE_USEC USEC_PER_HOUR
/* For a write to sysfs, a call of systemd, or a save of the state. */
#define BRIEF_USEC (10 * USEC_PER_SEC)
/* The driver logs a reset's success before the read returns, so this only covers our own delay. */
#define LOG_DELAY_USEC (2 * USEC_PER_SEC)
/* A sound call of the driver is in state D too, but not in each of this many samples. */
#define STUCK_LOOKS 20
#define LOOK_PAUSE_USEC (250 * USEC_PER_MSEC)
#define LINES_MAX 200

enum step {
    STEP_IDLE,
    STEP_MEASURING,
    STEP_RESTORING,
    STEP_QUEUED, /* waiting for the cluster's Lease */
    STEP_DRAINING,
    STEP_SAVING,
    STEP_RUNNING,
    STEP_SETTLING, /* waiting for the action's effect */
    STEP_RETURNING,
};

static const char *const step_names[] = {
    [STEP_IDLE] = "idle",       [STEP_MEASURING] = "measuring", [STEP_RESTORING] = "restoring",
    [STEP_QUEUED] = "queued",   [STEP_DRAINING] = "draining",   [STEP_SAVING] = "saving",
    [STEP_RUNNING] = "running", [STEP_SETTLING] = "settling",   [STEP_RETURNING] = "returning",
};

/* The latest action, and the fault that it is meant to cure. */
struct action {
    enum repair_action kind;
    char check[CHECK_NAME_SIZE], cause[1024];
    char gpus[GPUS_MAX * PCI_ADDRESS_SIZE];  /* the sick ones */
    char hives[GPUS_MAX * PCI_ADDRESS_SIZE]; /* the first sick GPU of each */
    struct member {
        char address[PCI_ADDRESS_SIZE];
        uint64_t last_reset_usec; /* before ours, on the log's clock */
        struct tuning tuning;     /* to write back, since the driver forgets it in a reset */
    } members[GPUS_MAX];          /* of the hive that is reset */
    size_t n_members;
    bool takes_attempt; /* the action is its repair's first */
};

struct recovery {
    struct node *node;
    const struct store *store;
    struct recorder *recorder;
    struct evidence *evidence;
    uint64_t n_attempts, attempted_wall_usec;
    struct tried tried;

    /* The latest repair. It takes one attempt, however many actions it has. */
    uint64_t id;
    struct repair_terms terms;
    struct action action;
    struct string_list lines;
    enum step step;
    bool has_attempt, has_shown_plan, has_restored, is_repaired;
    bool command_succeeded;
    uint64_t followed_usec;

    /* The present step. */
    uint64_t step_usec, step_mark, settled_usec;
    uint64_t look_usec; /* the node counts as drained only by samples from this time on */
    unsigned n_looks;
    uint64_t blocked_usec; /* since when only a process keeps the node from being drained */
    bool has_evidence;
    struct task *task, *tuning_task;
    struct tuning_change tunings[GPUS_MAX];
    size_t n_tunings;
    const char *obstacle; /* why an unattended repair does not begin, or NULL */
    const char *delay;    /* what the repair waits for besides the runners, or NULL */

    /* When an unattended repair begins. */
    uint64_t stalled_usec, stalled_bytes, respite_until_usec;
};

struct recovery *recovery_new(struct node *node, const struct store *store,
                              struct recorder *recorder, struct evidence *evidence) {
    struct recovery *recovery = xcalloc(1, sizeof(*recovery));

    recovery->node = node;
    recovery->store = store;
    recovery->recorder = recorder;
    recovery->evidence = evidence;
    return recovery;
}

void recovery_free(struct recovery *recovery) {
    if (!recovery)
        return;
    task_abandon(recovery->task);
    task_abandon(recovery->tuning_task);
    string_list_done(&recovery->lines);
    string_list_done(&recovery->tried.reset_gpus);
    free(recovery);
}

static void forget_tried(struct recovery *recovery) {
    string_list_done(&recovery->tried.reset_gpus);
    recovery->tried = (struct tried){0};
}

void recovery_give_attempts_back(struct recovery *recovery) {
    recovery->n_attempts = recovery->respite_until_usec = 0;
    if (recovery->step == STEP_IDLE)
        forget_tried(recovery);
}

static const struct settings *settings_of(const struct recovery *recovery) {
    return node_world(recovery->node)->settings;
}

static bool needs_lease(const struct settings *settings) {
    return settings->kubernetes.enabled && settings->kubernetes.max_recovering > 0;
}

static enum recovery_needs needs_of(const struct recovery *recovery) {
    switch (recovery->step) {
    case STEP_RUNNING:
    case STEP_SETTLING:
        return RECOVERY_NEEDS_GPUS_LEFT_ALONE;
    case STEP_DRAINING:
    case STEP_SAVING:
        return RECOVERY_NEEDS_RUNNERS_OUT;
    case STEP_MEASURING:
    case STEP_RESTORING:
        /* After an action the node stays drained, since another may have to follow. */
        return recovery->has_attempt ? RECOVERY_NEEDS_RUNNERS_OUT : RECOVERY_NEEDS_NOTHING;
    default:
        return RECOVERY_NEEDS_NOTHING;
    }
}

static void go_to(struct recovery *recovery, enum step step) {
    struct world *world = node_world(recovery->node);

    recovery->step = step;
    recovery->step_usec = recovery->look_usec = now_usec();
    recovery->step_mark = store_mark(recovery->store);
    recovery->n_looks = 0;
    recovery->blocked_usec = 0;
    recovery->delay = NULL;
    recovery->has_attempt &= step != STEP_IDLE;
    world->cluster.wants_lease =
        needs_lease(world->settings) && (step >= STEP_QUEUED || recovery->has_attempt);
    node_set_recovery_needs(recovery->node, needs_of(recovery));
}

static void settle(struct recovery *recovery, uint64_t usec) {
    go_to(recovery, STEP_SETTLING);
    recovery->settled_usec = recovery->step_usec + usec;
}

#define TELL(recovery, ...)                                    \
    do {                                                       \
        if ((recovery)->lines.count < LINES_MAX)               \
            string_list_addf(&(recovery)->lines, __VA_ARGS__); \
    } while (0)

static void record(struct recovery *recovery, const char *event, const char *detail) {
    const struct action *action = &recovery->action;
    const char *name = repair_action_names[action->kind];
    struct history_record record = {
        .type = RECORD_RECOVERY,
        .recovery = {
            .event = event, .step = name, .detail = detail, .attempt = recovery->n_attempts}};

    log_fields(streq(event, "failed") ? LOG_ERR : LOG_WARNING,
               LOG_FIELDS("MESSAGE_ID", RECOVERY_MESSAGE_ID, "ACTION", event), "the %s%s %s: %s",
               action->kind == REPAIR_COMMAND ? "recovery " : "", name,
               streq(event, "would_run") ? "would run in enforce mode" : event, detail);
    if (*action->check) {
        record.recovery.check = action->check;
        record.recovery.cause = action->cause;
        record.recovery.gpus = action->gpus;
    }
    recorder_queue(recovery->recorder, &record);
    if (recovery->step != STEP_IDLE)
        TELL(recovery, "The %s %s: %s", name, event, detail);
}

static void take_action(struct recovery *recovery, const struct repair_plan *plan) {
    const struct world *world = node_world(recovery->node);
    struct action *action = &recovery->action;
    uint64_t hive = plan->action == REPAIR_RESET
                        ? hive_of(world, (size_t)__builtin_ctzll(plan->sick))
                        : UINT64_MAX;
    _cleanup_free_ char *cause = finding_describe(plan->fault),
                        *gpus = outlook_list_gpus(world, plan->sick & hive),
                        *hives = outlook_list_gpus(world, first_of_each_hive(world, plan->sick));

    *action = (struct action){.kind = plan->action};
    COPY_STRING(action->check, plan->fault->check);
    COPY_STRING(action->cause, cause);
    COPY_STRING(action->gpus, gpus);
    COPY_STRING(action->hives, hives);
    for (size_t i = 0; plan->action == REPAIR_RESET && i < world->n_gpus; i++) {
        if (!(hive & BIT(i)))
            continue;
        struct member *member = &action->members[action->n_members++];

        COPY_STRING(member->address, world->gpus[i].address);
        member->last_reset_usec = machine_last_reset_usec(world, member->address);
        member->tuning = tuning_to_keep(world, &world->gpus[i]);
    }
}

static void begin(struct recovery *recovery, const struct repair_terms *terms, enum step step) {
    string_list_done(&recovery->lines);
    recovery->lines = (struct string_list){0};
    recovery->id++;
    recovery->terms = *terms;
    recovery->obstacle = NULL;
    recovery->has_shown_plan = !terms->is_attended;
    recovery->has_restored = false;
    recovery->is_repaired = false;
    go_to(recovery, step);
}

static void give_up(struct recovery *recovery, const char *reason) {
    TELL(recovery, "The repair stops, since %s.", reason);
    log_warning("the repair stops, since %s", reason);
    go_to(recovery, STEP_IDLE);
}

static void finish(struct recovery *recovery) {
    struct string_list *lines = &recovery->lines;

    recovery->is_repaired =
        outlook_describe_rest(recovery->node, &recovery->terms, &recovery->tried, lines);
    if (recovery->is_repaired) {
        string_list_addf(lines, "No fault is left.");
    } else if (recovery->has_attempt) {
        _cleanup_free_ char *detail =
            xasprintf("a fault is left. %s", lines->items[lines->count - 1]);

        go_to(recovery, STEP_IDLE);
        record(recovery, "failed", detail);
    }
    go_to(recovery, STEP_IDLE);
}

/* Restoring settings. */

static int restore_in_child(void *shared, void *userdata) {
    const struct recovery *recovery = userdata;
    int *results = shared;

    /* A result is stored less one, so that 0 marks a write that never returned. */
    for (size_t i = 0; i < recovery->n_tunings; i++)
        results[i] = tuning_restore(node_world(recovery->node), &recovery->tunings[i]) - 1;
    return 0;
}

static void on_restored(void *shared, int error, void *userdata) {
    struct recovery *recovery = userdata;
    const int *results = shared;

    for (size_t i = 0; i < recovery->n_tunings; i++) {
        _cleanup_free_ char *words = tuning_describe(&recovery->tunings[i]);
        int r = results && results[i] ? results[i] + 1 : error;

        if (r < 0) {
            TELL(recovery, "Could not restore the %s: %s.", words, error_text(r));
        } else {
            TELL(recovery, "Restored the %s.", words);
            log_info("the repair has restored the %s", words);
        }
    }
    go_to(recovery, STEP_MEASURING);
}

/* A GPU whose settings nobody has asked us to restore gets back what it had before our reset. */
static void add_lost_tunings(struct recovery *recovery) {
    struct world *world = node_world(recovery->node);

    FOR_EACH(member, recovery->action.members, recovery->action.n_members) {
        int index = world_find_gpu(world, member->address);

        if (index < 0 || outlook_covers_tuning(&recovery->terms, member->address))
            continue;
        struct subject subject = subject_of_gpu(world, &world->gpus[index]);

        if (tuning_compare(&subject, &member->tuning, &recovery->tunings[recovery->n_tunings]))
            recovery->n_tunings++;
    }
}

/* Returns whether there is anything to restore. */
static bool restore_settings(struct recovery *recovery) {
    recovery->has_restored = true;
    recovery->n_tunings = outlook_find_tunings(recovery->node, &recovery->terms, recovery->tunings);
    if (recovery->has_attempt)
        add_lost_tunings(recovery);
    if (recovery->n_tunings == 0 || recovery->tuning_task)
        return false;
    go_to(recovery, STEP_RESTORING);
    task_start(node_event(recovery->node),
               &(struct task_spec){.shared_size = sizeof(int[GPUS_MAX]),
                                   .timeout_usec = BRIEF_USEC,
                                   .run = restore_in_child,
                                   .on_done = on_restored,
                                   .userdata = recovery},
               &recovery->tuning_task);
    return true;
}

/* The action. */

static int act_in_child(void *shared, void *userdata) {
    const struct recovery *recovery = userdata;
    const struct world *world = node_world(recovery->node);
    const struct action *action = &recovery->action;
    const char *const variables[] = {"RUNNER_HEALTH_CHECK",
                                     action->check,
                                     "RUNNER_HEALTH_CAUSE",
                                     action->cause,
                                     "RUNNER_HEALTH_GPUS",
                                     action->hives,
                                     NULL};

    if (action->kind == REPAIR_RESET)
        return machine_reset(world, action->members[0].address);
    if (action->kind == REPAIR_REBOOT)
        return machine_reboot(world);
    return command_run(&(struct command){.line = world->settings->recovery.command,
                                         .user = geteuid() == 0 ? "root" : "",
                                         .timeout_usec = world->settings->recovery.timeout_usec,
                                         .variables = variables},
                       shared);
}

static void measure_again(struct recovery *recovery) {
    recovery->has_restored = false;
    go_to(recovery, STEP_MEASURING);
}

/* After a reset that has not worked, KFD may stay locked for every GPU, so the whole node latches.
 */
static void fail_reset(struct recovery *recovery, const char *detail) {
    record(recovery, "failed", detail);
    node_note_failed_reset(recovery->node, detail);
    measure_again(recovery);
}

static void fail_reboot(struct recovery *recovery, const char *detail) {
    record(recovery, "failed", detail);
    give_up(recovery, "the node must be rebooted by hand");
}

static void end_command(struct recovery *recovery, const struct command_result *result, int error) {
    _cleanup_free_ char *detail =
        error < 0 ? xstrdup(error == -ETIME ? "it took too long" : error_text(error))
                  : xasprintf("exit status %u%s%s", result->exit_status,
                              *result->output ? ", " : "", result->output);

    recovery->command_succeeded = error == 0 && result->exit_status == 0;
    record(recovery, recovery->command_succeeded ? "succeeded" : "failed", detail);
    settle(recovery, settings_of(recovery)->recovery.settle_usec);
}

/* The node's shutdown may end the child that asked for it, or keep the answer from that child. So
 * only a refusal counts as the failure of a reboot. */
static void on_acted(void *shared, int error, void *userdata) {
    struct recovery *recovery = userdata;
    enum repair_action kind = recovery->action.kind;

    if (kind == REPAIR_COMMAND)
        end_command(recovery, shared, error);
    else if (kind == REPAIR_RESET && error < 0)
        fail_reset(recovery, error == -ETIMEDOUT ? "it has not returned" : error_text(error));
    else if (kind == REPAIR_RESET)
        settle(recovery, LOG_DELAY_USEC);
    else if (error < 0 && error != -ETIMEDOUT && error != -ECANCELED && error != -ECONNRESET)
        fail_reboot(recovery, error_text(error));
    else
        settle(recovery, settings_of(recovery)->recovery.timeout_usec);
}

static void note_tried(struct recovery *recovery) {
    FOR_EACH(member, recovery->action.members, recovery->action.n_members)
        if (!string_list_has(&recovery->tried.reset_gpus, member->address))
            string_list_addf(&recovery->tried.reset_gpus, "%s", member->address);
}

static void start_child(struct recovery *recovery) {
    struct task_spec spec = {.shared_size = sizeof(struct command_result),
                             .timeout_usec = settings_of(recovery)->recovery.timeout_usec,
                             .run = act_in_child,
                             .on_done = on_acted,
                             .userdata = recovery};

    /* The child enforces the command's deadline, and exits only once the command has. Nothing may
     * touch the GPUs before that, so the task itself has in effect no deadline. */
    if (recovery->action.kind == REPAIR_COMMAND) {
        spec.timeout_usec = 365 * USEC_PER_DAY;
        spec.grace_usec = COMMAND_ENDING_USEC;
        node_expect_reset(recovery->node);
    }
    note_tried(recovery);
    task_start(node_event(recovery->node), &spec, &recovery->task);
}

static void call_off(struct recovery *recovery, const char *reason) {
    _cleanup_free_ char *detail = xasprintf("it was not begun, since %s", reason);

    record(recovery, "failed", detail);
    give_up(recovery, reason);
}

/* The action begins once the state says that it has, since it may take the node down. Until then a
 * hold or a change of mode still stops it. */
static void run(struct recovery *recovery) {
    if (recovery->task)
        return;
    const char *obstacle = outlook_find_obstacle(recovery->node, recovery->action.kind);

    if (obstacle) {
        call_off(recovery, obstacle);
        recovery->n_attempts -= recovery->action.takes_attempt && recovery->n_attempts > 0;
    } else if (node_has_reached(recovery->node, recovery->step_usec + BRIEF_USEC)) {
        call_off(recovery, "the state could not be saved while the node was known to be at rest");
    } else if (store_is_durable(recovery->store, recovery->step_mark) &&
               recorder_is_idle(recovery->recorder)) {
        start_child(recovery);
    }
}

static const struct member *find_unconfirmed(const struct recovery *recovery) {
    const struct world *world = node_world(recovery->node);

    FOR_EACH(member, recovery->action.members, recovery->action.n_members)
        if (machine_last_reset_usec(world, member->address) <= member->last_reset_usec)
            return member;
    return NULL;
}

static void confirm_reset(struct recovery *recovery, bool is_late) {
    const struct member *unconfirmed = find_unconfirmed(recovery);

    if (!unconfirmed) {
        record(recovery, "succeeded", "the kernel's log says so for each GPU of the hive");
        FOR_EACH(member, recovery->action.members, recovery->action.n_members)
            node_note_reset(recovery->node, member->address);
        measure_again(recovery);
    } else if (is_late) {
        _cleanup_free_ char *detail =
            xasprintf("the kernel has logged no success for %s", unconfirmed->address);

        fail_reset(recovery, detail);
    }
}

static void await_effect(struct recovery *recovery) {
    bool is_late = node_has_reached(recovery->node, recovery->settled_usec);

    if (recovery->action.kind == REPAIR_RESET) {
        confirm_reset(recovery, is_late);
    } else if (is_late && recovery->action.kind == REPAIR_REBOOT) {
        fail_reboot(recovery, "the node has not gone down");
    } else if (is_late) {
        if (recovery->command_succeeded)
            node_note_reboot(recovery->node);
        go_to(recovery, STEP_IDLE);
    }
}

/* Draining the node. */

static bool is_uninterruptible(const struct holding *holding) {
    return holding->state == 'D';
}

/* Returns whether fresh samples show the node at rest, since a listener or a process may have
 * started after the last round. */
static bool is_drained(struct recovery *recovery) {
    struct node *node = recovery->node;
    struct world *world = node_world(node);
    struct subject subject = subject_of_node(world);
    const char *in_the_way =
        gpu_find_obstacle(node, &subject, (struct disturbance){.kind = DISTURBANCE_RESET});

    recovery->delay = in_the_way == obstacle_runner_at_work ? NULL : in_the_way;
    if (!recovery->delay || world_has_pods(world))
        recovery->blocked_usec = 0;
    else if (!recovery->blocked_usec)
        recovery->blocked_usec = now_usec();
    if (in_the_way || !node_is_settled(node)) {
        recovery->look_usec = now_usec();
        recovery->n_looks = 0;
        return false;
    }
    if (!node_has_reached(node, recovery->look_usec) || !node_discover(node, recovery->look_usec) ||
        !sample_refresh(world->samples[PROBE_holders], recovery->look_usec))
        return false;
    if (gpu_find_holder(&subject, is_uninterruptible) && ++recovery->n_looks < STUCK_LOOKS) {
        recovery->look_usec = now_usec() + LOOK_PAUSE_USEC;
        node_wake_at(node, recovery->look_usec);
        return false;
    }
    return true;
}

/* Returns false while the evidence is being saved. A node is repaired even if that fails. */
static bool save_evidence(struct recovery *recovery, enum repair_action kind) {
    static const char *const reasons[] = {[REPAIR_RESET] = "before a reset",
                                          [REPAIR_REBOOT] = "before a reboot",
                                          [REPAIR_COMMAND] = "before the recovery command"};

    if (recovery->has_evidence)
        return true;
    int r = evidence_save(recovery->evidence, reasons[kind], recovery->step_usec);

    if (r == -EINPROGRESS)
        return false;
    if (r < 0)
        TELL(recovery, "The evidence could not be saved: %s.", error_text(r));
    else
        TELL(recovery, "The evidence is in %s.", evidence_path(recovery->evidence));
    recovery->has_evidence = true;
    recovery->look_usec = now_usec();
    return true;
}

static void commit(struct recovery *recovery, const struct repair_plan *plan) {
    take_action(recovery, plan);
    recovery->action.takes_attempt = !recovery->has_attempt;
    recovery->n_attempts += recovery->action.takes_attempt;
    recovery->has_attempt = true;
    recovery->attempted_wall_usec = node_now(recovery->node).wall_usec;
    recovery->command_succeeded = false;
    record(recovery, "begins", recovery->action.cause);

    /* A child that an earlier reset has left in the driver must not keep the node from rebooting.
     */
    task_abandon(recovery->task);
    recovery->task = NULL;
    go_to(recovery, STEP_RUNNING);
}

static void approach(struct recovery *recovery, const struct repair_plan *plan) {
    struct node *node = recovery->node;
    const struct world *world = node_world(node);

    if (needs_lease(world->settings) && !world->cluster.has_lease) {
        if (recovery->step != STEP_QUEUED)
            go_to(recovery, STEP_QUEUED);
        recovery->delay = "it does not have the cluster's Lease yet";
    } else if (recovery->step != STEP_DRAINING && recovery->step != STEP_SAVING) {
        TELL(recovery, "Draining the node.");
        go_to(recovery, STEP_DRAINING);
    } else if (recovery->step == STEP_DRAINING) {
        if (is_drained(recovery)) {
            recovery->has_evidence = false;
            go_to(recovery, STEP_SAVING);
        } else if (recovery->blocked_usec &&
                   node_has_reached(node, recovery->blocked_usec +
                                              world->settings->recovery.timeout_usec)) {
            recovery->respite_until_usec = now_usec() + RESPITE_USEC;
            give_up(recovery, recovery->delay);
        }
    } else if (save_evidence(recovery, plan->action) && is_drained(recovery)) {
        /* An operator who has interrupted the command by now gets no action. */
        if (store_is_durable(recovery->store, recovery->step_mark) &&
            (!recovery->terms.is_attended || recovery->followed_usec > recovery->step_usec))
            commit(recovery, plan);
    } else if (recovery->delay) {
        go_to(recovery, STEP_DRAINING);
    }
}

/* When the daemon repairs by itself. */

static struct repair_terms unattended_terms(const struct settings *settings) {
    return (struct repair_terms){.may_reset = strstr(settings->recovery.steps, "reset") != NULL,
                                 .may_reboot = strstr(settings->recovery.steps, "reboot") != NULL};
}

/* Returns whether a fault that a reset can cure has shown no progress for latch_after. A teardown
 * makes progress while it frees VRAM, and a GPU on which a job still runs is not judged. */
static bool has_stalled(struct recovery *recovery) {
    struct world *world = node_world(recovery->node);
    const struct findings *findings = node_findings(recovery->node);
    uint64_t bytes = 0;
    bool has_fault = false;

    FOR_EACH(finding, findings->items, findings->count) {
        int index = world_find_gpu(world, finding->gpu);
        struct subject subject = subject_of_gpu(world, index < 0 ? NULL : &world->gpus[index]);

        if (!repair_covers(finding, "") || finding->cure != CURE_RESET ||
            (subject.gpu && gpu_has_job(world, subject.gpu, job_runs_steps)))
            continue;
        has_fault = true;
        if (subject.gpu && facts_gpu_vram(&subject))
            bytes = MAX(bytes, facts_gpu_vram(&subject)->used_bytes);
    }
    if (!has_fault)
        recovery->stalled_usec = 0;
    else if (!recovery->stalled_usec || (bytes > 0 && bytes < recovery->stalled_bytes))
        recovery->stalled_usec = node_now(recovery->node).usec;
    recovery->stalled_bytes = bytes ?: recovery->stalled_bytes;
    return has_fault &&
           node_has_reached(recovery->node,
                            recovery->stalled_usec + world->settings->daemon.latch_after_usec);
}

static bool is_due(struct recovery *recovery, const struct repair_plan *plan) {
    return plan->action != REPAIR_NOTHING && (plan->has_latch || has_stalled(recovery));
}

static const char *find_unattended_obstacle(struct recovery *recovery, enum repair_action action) {
    if (recovery->n_attempts >= settings_of(recovery)->recovery.attempts)
        return "its attempts are used up";
    if (!node_has_reached(recovery->node, recovery->respite_until_usec))
        return "a process kept the last drain from ending, so the runners work for an hour first";
    return outlook_find_obstacle(recovery->node, action);
}

static void watch(struct recovery *recovery) {
    struct node *node = recovery->node;
    const struct standing *standing = node_standing(node, NULL);
    struct repair_terms terms = unattended_terms(settings_of(recovery));
    struct repair_plan plan = outlook_plan(node, &terms, &recovery->tried);

    if (standing->verdict == VERDICT_HEALTHY &&
        node_now(node).wall_usec > recovery->attempted_wall_usec + FORGIVE_USEC)
        recovery->n_attempts = 0;
    if (!plan.fault && !standing->in_doubt && !node_is_paused(node))
        forget_tried(recovery);
    if (plan.action == REPAIR_NOTHING)
        recovery->stalled_usec = 0;
    if (!is_due(recovery, &plan)) {
        recovery->obstacle = NULL;
        return;
    }

    const char *obstacle = find_unattended_obstacle(recovery, plan.action);
    if (!obstacle) {
        begin(recovery, &terms, STEP_QUEUED);
        approach(recovery, &plan);
    } else if (obstacle != recovery->obstacle && obstacle == obstacle_mode) {
        take_action(recovery, &plan);
        record(recovery, "would_run", recovery->action.cause);
    } else if (obstacle != recovery->obstacle) {
        log_warning("the node is not repaired unattended: %s", obstacle);
    }
    recovery->obstacle = obstacle;
}

/* Deciding what comes next. */

/* Returns whether the repair is still wanted, and otherwise ends it. */
static bool goes_on(struct recovery *recovery, const struct repair_plan *plan) {
    const char *obstacle = outlook_find_obstacle(recovery->node, plan->action);

    if (recovery->terms.is_attended &&
        node_has_reached(recovery->node, recovery->followed_usec + LAPSE_USEC))
        obstacle = "its command has gone";
    else if (!recovery->terms.is_attended && !recovery->has_attempt && !is_due(recovery, plan))
        obstacle = "the fault shows progress";
    if (obstacle)
        give_up(recovery, obstacle);
    return !obstacle;
}

static void proceed(struct recovery *recovery, const struct repair_plan *plan) {
    if (plan->action != REPAIR_NOTHING) {
        if (goes_on(recovery, plan))
            approach(recovery, plan);
    } else if (recovery->step != STEP_RETURNING && node_is_recovering(recovery->node)) {
        go_to(recovery, STEP_RETURNING);
    } else {
        finish(recovery);
    }
}

/* Returns whether a fault may yet end by itself after an action. A fault that rests on a test is
 * left out, since no test runs while the node is drained. */
static bool awaits_faults(const struct recovery *recovery) {
    const struct findings *findings = node_findings(recovery->node);
    uint64_t settled_usec = recovery->step_usec + settings_of(recovery)->recovery.settle_usec;

    FOR_EACH(finding, findings->items, findings->count)
        if (repair_covers(finding, recovery->terms.gpu) && finding->is_fresh_latch &&
            finding->cure >= CURE_REBOOT)
            return false;
    FOR_EACH(finding, findings->items, findings->count)
        if (repair_covers(finding, recovery->terms.gpu) && !finding->costly &&
            !finding->is_fresh_latch &&
            (finding->is_mending || !node_has_reached(recovery->node, settled_usec)))
            return true;
    return false;
}

/* Returns whether a test has still to say if its fault is cured. */
static bool awaits_retest(const struct recovery *recovery) {
    const struct findings *findings = node_findings(recovery->node);

    FOR_EACH(finding, findings->items, findings->count)
        if (recovery->has_attempt && repair_covers(finding, recovery->terms.gpu) &&
            finding->costly && !finding->is_fresh_latch &&
            (finding->measured != STATUS_FAIL || finding->sampled_usec < recovery->step_usec))
            return true;
    return false;
}

static bool is_overdue(const struct recovery *recovery) {
    return node_has_reached(recovery->node,
                            recovery->step_usec + settings_of(recovery)->recovery.timeout_usec);
}

static void measure(struct recovery *recovery, const struct repair_plan *plan) {
    struct node *node = recovery->node;

    if (node_world(node)->hold.is_set) {
        give_up(recovery, obstacle_hold);
        return;
    }
    if (node_is_paused(node) || !node_is_settled(node) ||
        !node_measure(node, NULL, DEPTH_FULL, recovery->step_usec))
        return;
    if ((node_standing(node, NULL)->in_doubt ||
         (recovery->has_attempt && plan->action != REPAIR_RESET && awaits_faults(recovery))) &&
        !is_overdue(recovery))
        return;

    if (!recovery->has_shown_plan)
        outlook_describe_plan(node, &recovery->terms, &recovery->tried, &recovery->lines);
    recovery->has_shown_plan = true;
    if (!recovery->has_restored && restore_settings(recovery))
        return;
    if (plan->action != REPAIR_RESET && awaits_retest(recovery))
        go_to(recovery, STEP_RETURNING);
    else
        proceed(recovery, plan);
}

/* The deep test and the runners' return are the same as after any fault, so we only wait for them.
 */
static void await_return(struct recovery *recovery, const struct repair_plan *plan) {
    struct node *node = recovery->node;
    const struct world *world = node_world(node);
    bool waits = node_now(node).usec < recovery->step_usec || awaits_retest(recovery);

    FOR_EACH(runner, world->runners, world->n_runners)
        waits |= (*runner)->stopped_by_us && (*runner)->placement.side == SIDE_AS_IS;
    FOR_EACH(gpu, world->gpus, world->n_gpus)
        waits |= gpu->is_out && !gpu->has_fault && !gpu_find_hold_obstacle(world, gpu);
    if (!waits || is_overdue(recovery))
        proceed(recovery, plan);
}

void recovery_update(struct recovery *recovery) {
    if (!node_is_ready(recovery->node) || recovery->step == STEP_RESTORING)
        return;
    if (recovery->step == STEP_IDLE) {
        watch(recovery);
        return;
    }
    if (!recovery->terms.is_attended)
        recovery->terms = unattended_terms(settings_of(recovery));

    struct repair_plan plan = outlook_plan(recovery->node, &recovery->terms, &recovery->tried);
    switch (recovery->step) {
    case STEP_MEASURING:
        measure(recovery, &plan);
        break;
    case STEP_RUNNING:
        run(recovery);
        break;
    case STEP_SETTLING:
        await_effect(recovery);
        break;
    case STEP_RETURNING:
        await_return(recovery, &plan);
        break;
    default:
        proceed(recovery, &plan);
    }
}

/* What the daemon is asked. */

struct progress {
    uint64_t id;
    enum step step;
    bool is_done, is_repaired;
    char *waiting;
    struct string_list lines;
};

static const struct field progress_fields[] = {
    FIELD(struct progress, "id", id),
    FIELD_ENUM(struct progress, "state", step, step_names),
    FIELD(struct progress, "done", is_done),
    FIELD(struct progress, "repaired", is_repaired),
    FIELD(struct progress, "waiting", waiting, .flags = FIELD_NULL_IF_EMPTY),
    FIELD_STRING_LIST(struct progress, "lines", lines),
    {0},
};

static struct repair_terms attended_terms(const struct repair_wish *wish) {
    struct repair_terms terms = {
        .is_attended = true, .may_reset = true, .may_reboot = wish->may_reboot};

    COPY_STRING(terms.gpu, wish->gpu);
    return terms;
}

json_t *recovery_preview(const struct recovery *recovery, const struct repair_wish *wish) {
    struct node *node = recovery->node;
    struct repair_terms terms = attended_terms(wish);
    struct repair_plan plan = outlook_plan(node, &terms, &recovery->tried);
    struct progress progress = {.step = recovery->step, .is_done = true};
    const char *obstacle = plan.action != REPAIR_NOTHING || node_world(node)->hold.is_set
                               ? outlook_find_obstacle(node, plan.action)
                               : NULL;

    outlook_describe_plan(node, &terms, &recovery->tried, &progress.lines);
    if (obstacle)
        string_list_addf(&progress.lines, "The repair would stop, since %s.", obstacle);
    else if (plan.action == REPAIR_NOTHING)
        progress.is_repaired =
            outlook_describe_rest(node, &terms, &recovery->tried, &progress.lines);
    if (progress.lines.count == 0)
        string_list_addf(&progress.lines, "There is nothing to repair.");

    json_t *reply = fields_write(progress_fields, &progress);
    string_list_done(&progress.lines);
    return reply;
}

json_t *recovery_begin(struct recovery *recovery, const struct repair_wish *wish) {
    struct repair_terms terms = attended_terms(wish);

    /* Until a repair has acted, the latest operator's word decides what it may do. */
    if (recovery->has_attempt || recovery->step == STEP_RESTORING)
        TELL(recovery, "A repair is under way already, and goes on as it was begun.");
    else
        begin(recovery, &terms, STEP_MEASURING);
    return recovery_follow(recovery, recovery->id);
}

static char *describe_wait(const struct recovery *recovery) {
    const struct world *world = node_world(recovery->node);

    if (recovery->delay)
        return xstrdup(recovery->delay);
    FOR_EACH(runner, world->runners, world->n_runners) {
        if (recovery->step == STEP_DRAINING && runner_live_job(*runner))
            return xasprintf("a job is running on %s", (*runner)->name);
        if (recovery->step == STEP_RETURNING && (*runner)->placement.reason == REASON_TEST)
            return xstrdup("the deep test must pass first");
    }
    return NULL;
}

json_t *recovery_follow(struct recovery *recovery, uint64_t id) {
    if (id != recovery->id)
        return NULL;
    _cleanup_free_ char *waiting = describe_wait(recovery);

    recovery->followed_usec = now_usec();
    return fields_write(progress_fields, &(struct progress){.id = id,
                                                            .step = recovery->step,
                                                            .is_done = recovery->step == STEP_IDLE,
                                                            .is_repaired = recovery->is_repaired,
                                                            .waiting = waiting,
                                                            .lines = recovery->lines});
}

json_t *recovery_report(const struct recovery *recovery) {
    const struct settings *settings = settings_of(recovery);

    if (!*settings->recovery.command && !*settings->recovery.steps && recovery->step == STEP_IDLE)
        return json_null();
    return must(json_pack("{ss sI so so}", "state", step_names[recovery->step], "attempts",
                          (json_int_t)recovery->n_attempts, "obstacle",
                          json_text(recovery->obstacle), "waiting", json_text(recovery->delay)));
}

/* Saving. */

static const struct field member_fields[] = {
    FIELD(struct member, "address", address),
    FIELD(struct member, "last_reset_usec", last_reset_usec),
    FIELD(struct member, "level", tuning.level, .flags = FIELD_THIS_BOOT),
    FIELD(struct member, "cap_watts", tuning.cap_watts, .flags = FIELD_THIS_BOOT),
    {0},
};

static const struct field repair_fields[] = {
    FIELD(struct recovery, "id", id),
    FIELD_ENUM(struct recovery, "step", step, step_names),
    FIELD(struct recovery, "attended", terms.is_attended),
    FIELD(struct recovery, "gpu", terms.gpu),
    FIELD(struct recovery, "may_reset", terms.may_reset),
    FIELD(struct recovery, "may_reboot", terms.may_reboot),
    FIELD_ENUM(struct recovery, "action", action.kind, repair_action_names),
    FIELD(struct recovery, "check", action.check),
    FIELD(struct recovery, "cause", action.cause),
    FIELD(struct recovery, "gpus", action.gpus),
    FIELD_ARRAY(struct recovery, "members", action.members, action.n_members, member_fields),
    FIELD(struct recovery, "has_attempt", has_attempt),
    FIELD(struct recovery, "shown_plan", has_shown_plan),
    FIELD(struct recovery, "repaired", is_repaired),
    FIELD_STRING_LIST(struct recovery, "lines", lines),
    FIELD_STRING_LIST(struct recovery, "reset_gpus", tried.reset_gpus),
    FIELD(struct recovery, "rebooted", tried.reboot),
    {0},
};

static const struct field saved_fields[] = {
    FIELD(struct recovery, "attempts", n_attempts),
    FIELD(struct recovery, "attempted_usec", attempted_wall_usec),
    FIELD(struct recovery, "succeeded", command_succeeded, .flags = FIELD_THIS_BOOT),
    FIELD_GROUP("repair", repair_fields),
    {0},
};

/* The command's step, in the two flags that the state has had since before there were other
 * actions. */
struct command_step {
    bool is_running, is_under_way;
};

static const struct field command_step_fields[] = {
    FIELD(struct command_step, "running", is_running, .flags = FIELD_THIS_BOOT),
    FIELD(struct command_step, "under_way", is_under_way, .flags = FIELD_THIS_BOOT),
    {0},
};

json_t *recovery_save(const struct recovery *recovery) {
    json_t *saved = fields_write(saved_fields, recovery);
    bool is_command = recovery->action.kind == REPAIR_COMMAND;
    struct command_step step = {
        .is_running = is_command && recovery->step == STEP_RUNNING,
        .is_under_way = is_command && needs_of(recovery) == RECOVERY_NEEDS_GPUS_LEFT_ALONE,
    };

    fields_write_into(saved, command_step_fields, &step);
    return saved;
}

static void resume_action(struct recovery *recovery, bool same_boot) {
    const struct settings *settings = settings_of(recovery);
    enum repair_action kind = recovery->action.kind;

    note_tried(recovery);
    if (same_boot && kind == REPAIR_COMMAND) {
        if (recovery->step == STEP_RUNNING)
            record(recovery, "failed", "it was ended with the daemon");
        settle(recovery, settings->recovery.settle_usec);
    } else if (same_boot) {
        /* A reset or a shutdown goes on without the child that began it. */
        settle(recovery, settings->recovery.timeout_usec);
    } else if (kind == REPAIR_COMMAND) {
        go_to(recovery, STEP_IDLE);
    } else {
        record(recovery, kind == REPAIR_REBOOT ? "succeeded" : "failed", "the node has booted");
        recovery->tried.reboot = true;
        measure_again(recovery);
    }
}

void recovery_load(struct recovery *recovery, const json_t *object, bool same_boot) {
    struct command_step command = {0};

    fields_load(saved_fields, recovery, object, same_boot);
    fields_load(command_step_fields, &command, object, same_boot);
    if (command.is_under_way) {
        recovery->action.kind = REPAIR_COMMAND;
        recovery->step = command.is_running ? STEP_RUNNING : STEP_SETTLING;
        recovery->has_attempt = true;
    }
    recovery->followed_usec = now_usec();

    if (recovery->step == STEP_RUNNING || recovery->step == STEP_SETTLING)
        resume_action(recovery, same_boot);
    else if (recovery->step == STEP_IDLE || (!same_boot && !recovery->has_attempt))
        go_to(recovery, STEP_IDLE);
    else if (recovery->step == STEP_RETURNING ||
             (recovery->step >= STEP_QUEUED && !recovery->has_attempt))
        go_to(recovery, recovery->step == STEP_SAVING ? STEP_DRAINING : recovery->step);
    else
        measure_again(recovery);
}
