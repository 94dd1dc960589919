#include "model/finding.h"

#include "common/unicode.h"

struct finding *findings_add(struct findings *findings, enum status status, const char *subject,
                             const char *format, ...) {
    if (findings->count >= findings->capacity) {
        findings->capacity = MAX(2 * findings->count, 16);
        findings->items =
            must(reallocarray(findings->items, findings->capacity, sizeof(struct finding)));
    }
    struct finding *finding = &findings->items[findings->count++];

    *finding = (struct finding){
        .status = status, .latch_after_usec = USEC_NEVER, .recheck_usec = USEC_NEVER};
    finding->subject = unicode_clean(xstrdup(subject));
    finding->message = unicode_clean(XFORMAT(format));
    return finding;
}

struct finding *finding_advise(struct finding *finding, const char *format, ...) {
    replace_string(&finding->advice, unicode_clean(XFORMAT(format)));
    return finding;
}

void finding_reword(struct finding *finding, const char *format, ...) {
    replace_string(&finding->message, unicode_clean(XFORMAT(format)));
}

char *finding_describe(const struct finding *finding) {
    return xasprintf("%s: %s: %s", finding->check, finding->subject, finding->message);
}

void findings_clear(struct findings *findings) {
    FOR_EACH(finding, findings->items, findings->count) {
        free(finding->subject);
        free(finding->message);
        free(finding->advice);
    }
    findings->count = 0;
}

void findings_done(struct findings *findings) {
    findings_clear(findings);
    free(findings->items);
    *findings = (struct findings){0};
}

const char *status_name(enum status status) {
    static const char *const names[] = {
        [STATUS_SKIP] = "skip",       [STATUS_OK] = "ok",     [STATUS_WARN] = "warn",
        [STATUS_UNKNOWN] = "unknown", [STATUS_FAIL] = "fail",
    };

    return names[status];
}

const char *verdict_name(enum verdict verdict) {
    static const char *const names[] = {
        [VERDICT_HEALTHY] = "healthy",
        [VERDICT_UNKNOWN] = "unknown",
        [VERDICT_UNHEALTHY] = "unhealthy",
    };

    return names[verdict];
}
