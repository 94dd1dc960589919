/* Logs the findings and verdicts that have changed, and keeps systemd's status line current. It
 * remembers what it last said, and only a change of status is news, because the figures in a
 * finding's message change all the time. */
#include <systemd/sd-daemon.h>

#include "common/log.h"
#include "daemon/report/context.h"

/* An operator can select these lines with `journalctl MESSAGE_ID=...`. */
#define FINDING_MESSAGE_ID "6f1c0b5e3a7d4c29b8e54f0a9d2c7e13"
#define VERDICT_MESSAGE_ID "c48a2e97d05b4f61a3be7c1f68d90a54"

#define TROUBLE_PACE_USEC (10 * USEC_PER_MINUTE)

struct logged_finding {
    char *key; /* names the check, the subject and the runner */
    enum status status;
    bool is_latched;
    bool is_matched; /* the current pass has a finding with this key */
};

struct logged_verdict {
    char runner[RUNNER_NAME_SIZE]; /* empty for the node */
    enum verdict verdict;
};

/* What the journal has been told. Findings that are ok are not remembered. */
struct logged {
    struct logged_finding *findings;
    size_t n_findings;
    struct logged_verdict *verdicts;
    size_t n_verdicts;
};

struct journal {
    struct logged logged;
    uint64_t trouble_quiet_usec;
    char *status_line;
};

static void logged_done(struct logged *logged) {
    FOR_EACH(finding, logged->findings, logged->n_findings)
        free(finding->key);
    free(logged->findings);
    free(logged->verdicts);
}

struct journal *journal_new(void) {
    return xcalloc(1, sizeof(struct journal));
}

void journal_free(struct journal *journal) {
    logged_done(&journal->logged);
    free(journal->status_line);
    free(journal);
}

static const char *state_name(const struct logged_finding *logged) {
    return logged->is_latched ? "latched" : status_name(logged->status);
}

/* A fault can fail every GPU of a hive, so advice that the line before has given is left out. */
static void log_finding(const struct finding *finding, const char *state,
                        const char **last_advice) {
    int priority = finding->status > STATUS_OK ? LOG_WARNING : LOG_INFO;
    const char *advice =
        finding->advice && !streq_ptr(finding->advice, *last_advice) ? finding->advice : "";

    if (finding->status == STATUS_FAIL)
        priority = LOG_ERR;
    *last_advice = finding->advice;
    log_fields(priority,
               LOG_FIELDS("MESSAGE_ID", FINDING_MESSAGE_ID, "CHECK", finding->check, "SUBJECT",
                          finding->subject, "STATUS", status_name(finding->status), "RUNNER",
                          finding->runner ? finding->runner->name : ""),
               "%s %s: %s: %s%s%s", finding->check, state, finding->subject, finding->message,
               *advice ? ". " : "", advice);
}

static struct logged_finding *match_finding(struct logged *before, const char *key) {
    FOR_EACH(logged, before->findings, before->n_findings)
        if (!logged->is_matched && streq(logged->key, key)) {
            logged->is_matched = true;
            return logged;
        }
    return NULL;
}

static bool has_logged_check(const struct logged *logged, const char *check) {
    FOR_EACH(finding, logged->findings, logged->n_findings)
        if (after_prefix(finding->key, check))
            return true;
    return false;
}

static void announce_findings(const struct findings *findings, struct logged *before,
                              struct logged *now) {
    const char *last_advice = NULL;
    bool is_check_logged = false;

    FOR_EACH(finding, findings->items, findings->count) {
        if (finding == findings->items || !streq(finding->check, finding[-1].check))
            is_check_logged = has_logged_check(before, finding->check);
        if (finding->status <= STATUS_OK && !is_check_logged)
            continue;

        _cleanup_free_ char *key =
            xasprintf("%s: %s%s%s", finding->check, finding->subject, finding->runner ? " of " : "",
                      finding->runner ? finding->runner->name : "");
        const struct logged_finding *old = match_finding(before, key);
        struct logged_finding new = {
            .status = finding->status,
            .is_latched = finding->latched && finding->status == STATUS_FAIL,
        };

        /* A finding that is not confirmed changes nothing of what we last said. */
        if (finding->pending || finding->our_trouble || finding_is_suspect(finding)) {
            if (!old)
                continue;
            new = (struct logged_finding){.status = old->status, .is_latched = old->is_latched};
        } else if (old ? old->status != new.status || old->is_latched != new.is_latched
                       : new.status > STATUS_OK) {
            log_finding(finding, state_name(&new), &last_advice);
        }
        if (finding->status > STATUS_OK) {
            new.key = TAKE_PTR(key);
            *ARRAY_APPEND(now->findings, now->n_findings) = new;
        }
    }
    FOR_EACH(old, before->findings, before->n_findings)
        if (!old->is_matched)
            log_info("%s: no longer reported (was %s)", old->key, state_name(old));
}

/* A trouble of our own, such as a lack of descriptors, shows in dozens of findings at once. So only
 * the first is logged, and then none for a while. */
static void announce_our_trouble(struct journal *journal, const struct findings *findings,
                                 uint64_t usec) {
    FOR_EACH(finding, findings->items, findings->count)
        if (finding->our_trouble && usec >= journal->trouble_quiet_usec) {
            log_warning("%s and maybe others cannot be measured: %s", finding->check,
                        finding->message);
            journal->trouble_quiet_usec = usec + TROUBLE_PACE_USEC;
        }
}

/* `name` is a runner's, or empty for the node. */
static void announce_verdict(const char *name, const struct standing *standing,
                             const struct logged *before, struct logged *now) {
    bool is_doubtful = standing->in_doubt && standing->verdict != VERDICT_UNHEALTHY;
    const struct logged_verdict *old = NULL;

    FOR_EACH(logged, before->verdicts, before->n_verdicts)
        if (streq(logged->runner, name))
            old = logged;
    if (is_doubtful && !old)
        return;

    struct logged_verdict *new = ARRAY_APPEND(now->verdicts, now->n_verdicts);
    COPY_STRING(new->runner, name);
    new->verdict = is_doubtful ? old->verdict : standing->verdict;
    if (old && old->verdict == new->verdict)
        return;

    const char *verdict = verdict_name(new->verdict);
    const struct finding *cause = standing->cause;
    log_fields(cause ? LOG_WARNING : LOG_NOTICE,
               LOG_FIELDS("MESSAGE_ID", VERDICT_MESSAGE_ID, "RUNNER", name, "VERDICT", verdict),
               "%s%s is %s%s%s", *name ? "runner " : "the node", name, verdict, cause ? ": " : "",
               cause ? cause->check : "");
}

static void update_status_line(struct journal *journal, struct node *node) {
    const struct world *world = node_world(node);
    const struct standing *standing = node_standing(node, NULL);
    const struct finding *cause = standing->cause;
    size_t n_gpus = world_count_live_gpus(world), n_healthy = 0;

    FOR_EACH(runner, world->runners, world->n_runners)
        n_healthy += (*runner)->standing.verdict == VERDICT_HEALTHY;

    _cleanup_free_ char *line = xasprintf(
        "STATUS=%s%s%s%s; %zu GPU%s; %zu of %zu runners healthy", verdict_name(standing->verdict),
        node_placement(node, NULL)->hold ? " and held" : "", cause ? ": " : "",
        cause ? cause->check : "", n_gpus, plural(n_gpus), n_healthy, world->n_runners);
    if (streq_ptr(line, journal->status_line))
        return;
    sd_notify(false, line);
    replace_string(&journal->status_line, TAKE_PTR(line));
}

void journal_update(struct journal *journal, struct node *node) {
    const struct world *world = node_world(node);
    struct logged *before = &journal->logged, now = {0};

    announce_our_trouble(journal, node_findings(node), node_now(node).usec);
    announce_findings(node_findings(node), before, &now);
    announce_verdict("", node_standing(node, NULL), before, &now);
    FOR_EACH(runner, world->runners, world->n_runners)
        announce_verdict((*runner)->name, &(*runner)->standing, before, &now);
    logged_done(before);
    journal->logged = now;
    update_status_line(journal, node);
}
