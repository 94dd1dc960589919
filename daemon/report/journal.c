#include "daemon/report/journal.h"

#include <systemd/sd-daemon.h>

#include "common/log.h"

/* For `journalctl MESSAGE_ID=...`. */
#define FINDING_MESSAGE_ID "6f1c0b5e3a7d4c29b8e54f0a9d2c7e13"
#define VERDICT_MESSAGE_ID "c48a2e97d05b4f61a3be7c1f68d90a54"

#define TROUBLE_PACE_USEC (10 * USEC_PER_MINUTE)

/* One event can fail every GPU of a hive, so the advice of the line before is not repeated. */
static void log_finding(const struct finding *finding, const char *state,
                        const char **last_advice) {
    int priority = finding->status == STATUS_FAIL ? LOG_ERR
                   : finding->status > STATUS_OK  ? LOG_WARNING
                                                  : LOG_INFO;
    const char *advice =
        finding->advice && !streq_ptr(finding->advice, *last_advice) ? finding->advice : "";

    *last_advice = finding->advice;
    log_fields(priority,
               LOG_FIELDS("MESSAGE_ID", FINDING_MESSAGE_ID, "CHECK", finding->check, "SUBJECT",
                          finding->subject, "STATUS", status_name(finding->status), "RUNNER",
                          finding->runner ? finding->runner->name : ""),
               "%s %s: %s: %s%s%s", finding->check, state, finding->subject, finding->message,
               *advice ? ". " : "", advice);
}

/* Only findings that are not well are remembered, and only a change of status is news:
 * a message's figures move all the time. */
static void announce_findings(struct reports *reports) {
    _cleanup_json_ json_t *before = reports->logged_findings;
    json_t *now = reports->logged_findings = must(json_object());
    const char *key, *last_advice = NULL;
    const json_t *state;

    FOR_EACH(finding, reports->node->findings.items, reports->node->findings.count) {
        if (finding->status <= STATUS_OK && json_object_size(before) == 0)
            continue;

        _cleanup_free_ char *own_key =
            xasprintf("%s: %s%s%s", finding->check, finding->subject, finding->runner ? " of " : "",
                      finding->runner ? finding->runner->name : "");
        const char *old = json_get_string(before, own_key),
                   *new = finding->latched && finding->status == STATUS_FAIL
                              ? "latched"
                              : status_name(finding->status);

        if (finding->pending || finding->our_trouble || finding_is_suspect(finding))
            new = old;
        else if (*old ? !streq(old, new) : finding->status > STATUS_OK)
            log_finding(finding, new, &last_advice);
        if (*new && finding->status > STATUS_OK)
            json_object_set_new(now, own_key, json_text(new));
        json_object_del(before, own_key);
    }
    json_object_foreach(before, key, state)
        log_info("%s: no longer reported (was %s)", key, json_string_value(state));
}

/* It shows in dozens of findings at once, and is said once. */
static void announce_our_trouble(struct reports *reports) {
    FOR_EACH(finding, reports->node->findings.items, reports->node->findings.count)
        if (finding->our_trouble && reports->node->now.usec >= reports->trouble_quiet_usec) {
            log_warning("%s and maybe others cannot be measured: %s", finding->check,
                        finding->message);
            reports->trouble_quiet_usec = reports->node->now.usec + TROUBLE_PACE_USEC;
        }
}

static void announce_verdict(struct reports *reports, const json_t *before,
                             const struct runner *runner) {
    const struct standing *standing = node_standing(reports->node, runner);
    const char *name = runner ? runner->name : "", *verdict = verdict_name(standing->verdict);

    if (standing->in_doubt && standing->verdict != VERDICT_UNHEALTHY)
        verdict = json_get_string(before, name);
    json_object_set_new(reports->logged_verdicts, name, json_string(verdict));
    if (streq(verdict, json_get_string(before, name)))
        return;

    const struct finding *cause = node_standing(reports->node, runner)->cause;
    log_fields(cause ? LOG_WARNING : LOG_NOTICE,
               LOG_FIELDS("MESSAGE_ID", VERDICT_MESSAGE_ID, "RUNNER", name, "VERDICT", verdict),
               "%s%s is %s%s%s", runner ? "runner " : "the node", name, verdict, cause ? ": " : "",
               cause ? cause->check : "");
}

static void update_status_line(struct reports *reports) {
    const struct node *node = reports->node;
    const struct finding *cause = node_standing(node, NULL)->cause;
    size_t n_gpus = world_count_live_gpus(&node->world), n_healthy = 0;

    FOR_EACH(runner, node->world.runners, node->world.n_runners)
        n_healthy += node_standing(node, *runner)->verdict == VERDICT_HEALTHY;

    _cleanup_free_ char *line =
        xasprintf("STATUS=%s%s%s%s; %zu GPU%s; %zu of %zu runners healthy",
                  verdict_name(node->standing.verdict), node->placement.hold ? " and held" : "",
                  cause ? ": " : "", cause ? cause->check : "", n_gpus, plural(n_gpus), n_healthy,
                  node->world.n_runners);
    if (streq_ptr(line, reports->status_line))
        return;
    sd_notify(false, line);
    replace_string(&reports->status_line, TAKE_PTR(line));
}

void journal_update(struct reports *reports) {
    _cleanup_json_ json_t *verdicts_before = reports->logged_verdicts;

    announce_our_trouble(reports);
    announce_findings(reports);
    reports->logged_verdicts = must(json_object());
    announce_verdict(reports, verdicts_before, NULL);
    FOR_EACH(runner, reports->node->world.runners, reports->node->world.n_runners)
        announce_verdict(reports, verdicts_before, *runner);
    update_status_line(reports);
}
