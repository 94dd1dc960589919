#include "node/node.h"

#include "node/gpu-use/disturbance.h"
#include "node/private.h"
#include "node/world/kernel-history.h"

/* How long a listener may be missing while it restarts, or registers for its next job. */
#define RESTART_USEC (10 * USEC_PER_SEC)
#define REGISTRATION_USEC (10 * USEC_PER_MINUTE)

struct world *node_world(struct node *node) {
    return &node->world;
}

const struct findings *node_findings(const struct node *node) {
    return &node->findings;
}

const struct config *node_config(const struct node *node) {
    return node->config;
}

sd_event *node_event(const struct node *node) {
    return node->event;
}

struct moment node_now(const struct node *node) {
    return node->now;
}

bool node_is_ready(const struct node *node) {
    return node->is_ready;
}

bool node_is_settled(const struct node *node) {
    return !node->must_reshape;
}

uint64_t node_shape_version(const struct node *node) {
    return node->n_reshapes;
}

const struct subject *node_finding_subject(const struct node *node, const struct finding *finding) {
    return &node->origins[finding->origin].subject;
}

bool node_is_drained(const struct node *node) {
    return node->is_drained;
}

bool node_is_paused(const struct node *node) {
    return node->paused;
}

bool node_is_recovering(const struct node *node) {
    return node->recovery_needs != RECOVERY_NEEDS_NOTHING;
}

void node_set_recovery_needs(struct node *node, enum recovery_needs needs) {
    node->recovery_needs = needs;
    node_wake(node);
}

void node_expect_reset(struct node *node) {
    kernel_log_forget(&node->kernel_log, "");
}

void node_note_reboot(struct node *node) {
    policy_note_reboot(&node->policy);
}

void node_note_reset(struct node *node, const char *gpu) {
    policy_note_reset(&node->policy, gpu);
}

void node_note_failed_reset(struct node *node, const char *detail) {
    struct kernel_history *history = &node->world.kernel;
    struct kernel_event event = {.kind = KERNEL_RESET_UNCONFIRMED,
                                 .first_usec = history->now_usec,
                                 .last_usec = history->now_usec,
                                 .count = 1};

    COPY_STRING(event.line, detail);
    kernel_history_add(history, event);
    node->kernel_log.changed = true;
}

/* Each pass gets a new event source. sd-event serves first the source that has been pending
 * longest, and a deferred source counts as pending from its creation. So with a reused one, slow
 * passes would starve the socket and the signals. */
void node_ignore(struct node *node, const char *check, const char *gpu, const char *reason,
                 uint64_t until_wall_usec) {
    policy_ignore(&node->policy, check, gpu, reason, until_wall_usec);
}

void node_observe_until_reload(struct node *node) {
    node->config->settings.daemon.mode = MODE_OBSERVE;
}

void node_wake(struct node *node) {
    sd_event_source *old = node->pass_source;

    if (sd_event_source_get_enabled(old, NULL) > 0)
        return;
    if (sd_event_add_defer(node->event, &node->pass_source, node->run_pass, node) >= 0)
        sd_event_source_unref(old);
    else
        sd_event_source_set_enabled(old, SD_EVENT_ONESHOT);
}

void node_reshape(struct node *node) {
    node->must_reshape = true;
    node_wake(node);
}

void node_wake_at(struct node *node, uint64_t usec) {
    node->wake_usec = MIN(node->wake_usec, usec);
}

bool node_has_reached(struct node *node, uint64_t usec) {
    if (node->now.usec < usec)
        node_wake_at(node, usec);
    return node->now.usec >= usec;
}

bool runner_is_down(struct node *node, const struct runner *runner) {
    return runner->down_since_usec && !runner_is_short_lived(runner) &&
           node_has_reached(node, runner->down_since_usec +
                                      (runner->ephemeral ? REGISTRATION_USEC : RESTART_USEC));
}

bool check_is_selected(const struct node *node, enum check_id id, const struct settings *settings) {
    return settings->checks[id] != CHECK_OFF &&
           (!node->options.only_checks || (node->options.only_checks & BIT(id)));
}

const char *check_exemption(const struct node *node, enum check_id id,
                            const struct subject *subject) {
    const struct check *check = check_get(id);
    const char *obstacle =
        gpu_find_obstacle(node, subject, (struct disturbance){.kind = DISTURBANCE_PROBE});

    if (subject->runner && subject->runner->is_deleted && id != CHECK_runner_service)
        return "the runner's folder is gone";
    if (obstacle && (check->traits & TRAIT_OF_GPUS))
        return obstacle;
    return check->exemption ? check->exemption(subject) : NULL;
}

const struct standing *node_standing(const struct node *node, const struct runner *runner) {
    return runner ? &runner->standing : &node->standing;
}

const struct placement *node_placement(const struct node *node, const struct runner *runner) {
    return runner ? &runner->placement : &node->placement;
}
