#include "daemon/report/events.h"

const char *event_subject(const json_t *event) {
    return json_get_string(event, "runner");
}

static const char *state_name(const char *verdict, bool held, bool latched) {
    if (held)
        return streq(verdict, "unhealthy") ? "held and unhealthy" : "held";
    return latched ? "latched" : verdict;
}

const char *event_state(const json_t *event) {
    return state_name(json_get_string(event, "verdict"), json_get_bool(event, "held"),
                      json_get_bool(event, "latched"));
}

static bool is_verdict(const json_t *event) {
    return streq(json_get_string(event, "event"), "verdict");
}

/* The oldest job event goes, or the oldest verdict that a later one replaces. The first in line
 * may be on its way. */
static void make_room(struct backlog *queue) {
    _cleanup_json_ json_t *later = json_object();
    size_t victim = 1;

    for (size_t i = backlog_count(queue) - 1; i > 0; i--) {
        const json_t *event = backlog_get(queue, i);

        if (!is_verdict(event) || json_object_get(later, event_subject(event)))
            victim = i;
        if (is_verdict(event))
            json_object_set_new(later, event_subject(event), json_true());
    }
    backlog_remove(queue, victim);
}

static void add(struct reports *reports, const char *name, const struct runner *runner,
                json_t *details) {
    const struct node *node = reports->node;
    const struct runner *judged = runner && runner->is_present ? runner : NULL;
    const struct standing *standing = node_standing(node, judged);
    const struct hold *hold = node_placement(node, judged)->hold;
    const struct finding *worst = standing->latch ?: standing->cause;
    _cleanup_free_ char *cause = worst ? finding_describe(worst) : NULL;
    json_t *event = must(json_pack(
        "{si ss so so so ss sb so so so sb so ss}", "version", 1, "event", name, "time",
        json_date(node->now.wall_usec), "node", json_text(node_name(node->world.settings)),
        "runner", json_text(runner ? runner->name : NULL), "verdict",
        verdict_name(standing->verdict), "held", hold != NULL, "hold_reason",
        json_text(hold ? hold->reason : NULL), "check", json_text(worst ? worst->check : NULL),
        "cause", json_text(cause), "latched", standing->latch != NULL, "advice",
        json_text(worst ? worst->advice : NULL), "mode",
        mode_name(node->world.settings->daemon.mode)));

    json_object_update_new(event, details);
    while (backlog_is_full(&reports->events) && backlog_count(&reports->events) > 1)
        make_room(&reports->events);
    backlog_add(&reports->events, event);
    reports->events_mark = store_mark(reports->store);
}

bool events_add_job(struct reports *reports, const char *name, const struct runner *runner,
                    const json_t *record) {
    const struct settings *settings = reports->node->world.settings;
    bool is_wanted = settings_have_webhook(settings) && settings->webhook.format == WEBHOOK_JSON;

    if (is_wanted)
        add(reports, name, runner, json_pack("{so}", "job", json_deep_copy(record)));
    return is_wanted;
}

static void add_verdict(struct reports *reports, const struct runner *runner, const json_t *before,
                        json_t *now) {
    const struct standing *standing = node_standing(reports->node, runner);
    bool is_held = node_placement(reports->node, runner)->hold;
    const char *key = runner ? runner->name : "", *old = json_get_string(before, key),
               *state = state_name(verdict_name(standing->verdict), is_held, standing->latch);

    if (standing->in_doubt && is_held == (after_prefix(old, "held") != NULL) &&
        standing->verdict != VERDICT_UNHEALTHY)
        state = old;
    /* Pods come and go with each job, and nobody in a chat needs to hear that a node is new. */
    bool is_quiet = !*old && streq(state, "healthy") &&
                    ((runner && runner_is_short_lived(runner)) ||
                     reports->node->world.settings->webhook.format == WEBHOOK_SLACK);
    if (!streq(state, old) && !is_quiet)
        add(reports, "verdict", runner,
            json_pack("{so}", "previous",
                      json_text_or_null(streq(old, "latched") ? "unhealthy" : old)));
    json_object_set_new(now, key, json_string(state));
}

/* What the receiver will believe once it has all that an earlier daemon left for it. */
static json_t *recall_verdicts(const struct reports *reports, const json_t *delivered) {
    json_t *verdicts = json_deep_copy(delivered) ?: must(json_object());

    for (size_t i = 0; i < backlog_count(&reports->events); i++) {
        const json_t *event = backlog_get(&reports->events, i);

        if (is_verdict(event))
            json_object_set_new(verdicts, event_subject(event), json_text(event_state(event)));
    }
    return verdicts;
}

void events_add_verdicts(struct reports *reports, const json_t *delivered) {
    _cleanup_json_ json_t *before = reports->queued_verdicts ?: recall_verdicts(reports, delivered);

    reports->queued_verdicts = must(json_object());
    add_verdict(reports, NULL, before, reports->queued_verdicts);
    FOR_EACH(runner, reports->node->world.runners, reports->node->world.n_runners)
        add_verdict(reports, *runner, before, reports->queued_verdicts);
}

const json_t *events_next(struct reports *reports, const char *delivered_id) {
    if (*delivered_id &&
        streq(json_get_string(backlog_get(&reports->events, 0), "id"), delivered_id))
        backlog_remove(&reports->events, 0);
    return backlog_get(&reports->events, 0);
}
