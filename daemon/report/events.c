#include "daemon/report/events.h"

#include <inttypes.h>

#define QUEUE_MAX 1000

const char *event_subject(const json_t *event) {
    return json_get_string(event, "runner");
}

static const char *state_name(const char *verdict, bool held) {
    return !held ? verdict : streq(verdict, "unhealthy") ? "held and unhealthy" : "held";
}

const char *event_state(const json_t *event) {
    return state_name(json_get_string(event, "verdict"), json_get_bool(event, "held"));
}

static bool is_verdict(const json_t *event) {
    return streq(json_get_string(event, "event"), "verdict");
}

/* The oldest job event goes, or the oldest verdict that a later one replaces. The first in line
 * may be on its way. */
static void make_room(json_t *queue) {
    _cleanup_json_ json_t *later = json_object();
    size_t victim = 1;

    for (size_t i = json_array_size(queue) - 1; i > 0; i--) {
        const json_t *event = json_array_get(queue, i);

        if (!is_verdict(event) || json_object_get(later, event_subject(event)))
            victim = i;
        if (is_verdict(event))
            json_object_set_new(later, event_subject(event), json_true());
    }
    json_array_remove(queue, victim);
}

static void add(struct daemon *daemon, const char *name, const struct runner *runner,
                json_t *details) {
    const struct standing *standing = node_standing(daemon->node, runner);
    const struct finding *cause = node_cause(daemon->node, runner);
    const struct hold *hold = policy_find_hold(&daemon->node->policy, runner ? runner->name : "");
    _cleanup_free_ char *description = cause ? finding_describe(cause) : NULL;
    json_t *event = must(json_pack(
        "{si so ss so so so ss sb so so so ss}", "version", 1, "id",
        json_textf("%.8s-%" PRIx64 "-%" PRIu64, daemon->boot_id, daemon->started_usec,
                   ++daemon->n_events),
        "event", name, "time", json_date(daemon->node->now.wall_usec), "node",
        json_text(node_name(daemon->node->world.settings)), "runner",
        json_text(runner ? runner->name : NULL), "verdict", verdict_name(standing->verdict), "held",
        standing->held, "hold_reason", json_text(hold ? hold->reason : NULL), "check",
        json_text(cause ? cause->check : NULL), "cause", json_text(description), "mode",
        daemon->node->world.settings->daemon.mode == MODE_OBSERVE ? "observe" : "enforce"));

    json_object_update_new(event, details);
    daemon->events = daemon->events ?: must(json_array());
    if (json_array_size(daemon->events) >= QUEUE_MAX)
        make_room(daemon->events);
    json_array_append_new(daemon->events, event);
}

void events_add_job(struct daemon *daemon, const char *phase, const struct runner *runner,
                    const json_t *record) {
    const struct settings *settings = daemon->node->world.settings;
    _cleanup_free_ char *name = xasprintf("job_%s", phase);

    if (settings_have_webhook(settings) && settings->webhook.format == WEBHOOK_JSON)
        add(daemon, name, runner,
            json_pack("{so ss}", "job", json_deep_copy(record), "runner",
                      json_get_string(record, "runner")));
}

static void add_verdict(struct daemon *daemon, const struct runner *runner, const json_t *before,
                        json_t *now) {
    const struct standing *standing = node_standing(daemon->node, runner);
    const char *key = runner ? runner->name : "", *old = json_get_string(before, key),
               *state = state_name(verdict_name(standing->verdict), standing->held);

    if (standing->in_doubt && standing->held == (after_prefix(old, "held") != NULL) &&
        standing->verdict != VERDICT_UNHEALTHY)
        state = old;
    /* Pods come and go with each job, and nobody in a chat needs to hear that a node is new. */
    bool is_quiet =
        !*old && streq(state, "healthy") &&
        ((runner && *runner->pod) || daemon->node->world.settings->webhook.format == WEBHOOK_SLACK);
    if (!streq(state, old) && !is_quiet)
        add(daemon, "verdict", runner, json_pack("{so}", "previous", json_text_or_null(old)));
    json_object_set_new(now, key, json_string(state));
}

void events_add_verdicts(struct daemon *daemon, const json_t *delivered) {
    _cleanup_json_ json_t *before = daemon->queued_verdicts ?: json_deep_copy(delivered);

    daemon->queued_verdicts = must(json_object());
    add_verdict(daemon, NULL, before, daemon->queued_verdicts);
    FOR_EACH(runner, daemon->node->world.runners, daemon->node->world.n_runners)
        add_verdict(daemon, *runner, before, daemon->queued_verdicts);
}

const json_t *events_next(struct daemon *daemon, const char *delivered_id) {
    if (streq(json_get_string(json_array_get(daemon->events, 0), "id"), delivered_id))
        json_array_remove(daemon->events, 0);
    return json_array_get(daemon->events, 0);
}
