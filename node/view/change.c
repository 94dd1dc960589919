#include "node/view/change.h"

#include <inttypes.h>

#include "node/view/report-format.h"

const struct field change_fields[] = {
    FIELD_AS(&field_reported_verdict, struct change, "verdict", verdict),
    FIELD(struct change, "held", held),
    FIELD(struct change, "released", released),
    FIELD(struct change, "cause", cause),
    FIELD(struct change, "check", check),
    FIELD(struct change, "until", until),
    FIELD(struct change, "cleared", cleared),
    FIELD_STRING_LIST(struct change, "runners", runners),
    FIELD_STRING_LIST(struct change, "problems", problems),
    {0},
};

const struct field repair_progress_fields[] = {
    FIELD(struct repair_progress, "id", id),
    FIELD(struct repair_progress, "done", is_done),
    FIELD(struct repair_progress, "repaired", is_repaired),
    FIELD(struct repair_progress, "waiting", waiting),
    FIELD_STRING_LIST(struct repair_progress, "lines", lines),
    {0},
};

static char *describe_verdict(const struct change *change) {
    return xasprintf("%s%s%s%s", verdict_name(change->verdict), change->held ? " and held" : "",
                     is_empty(change->cause) ? "" : ": ", change->cause ?: "");
}

static char *name_subject(const char *runner, const char *gpu) {
    return gpu ? xasprintf("GPU %s", gpu) : xstrdup(runner ?: "The node");
}

char *change_describe_hold(const char *runner, const char *gpu) {
    _cleanup_free_ char *subject = name_subject(runner, gpu);

    return xasprintf("%s is held.", subject);
}

char *change_describe_release(const struct change *change, const char *runner, const char *gpu) {
    _cleanup_free_ char *verdict = describe_verdict(change), *subject = name_subject(runner, gpu);

    return xasprintf("%s %s, and %sis %s", subject,
                     change->released ? "is released" : "had no hold of its own",
                     gpu ? "the node " : "", verdict);
}

char *change_describe_clear(const struct change *change) {
    _cleanup_free_ char *verdict = describe_verdict(change);

    return xasprintf("Cleared %" PRIu64 " latch%s. The node is %s", change->cleared,
                     change->cleared == 1 ? "" : "es", verdict);
}
