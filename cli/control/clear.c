/* runner-health clear. */
#include <stdio.h>

#include "cli/control/change.h"
#include "cli/control/lift.h"

static bool is_trouble(const json_t *finding) {
    return streq(json_get_string(finding, "status"), "warn") ||
           streq(json_get_string(finding, "status"), "fail");
}

static bool is_still_there(const json_t *finding, const json_t *report) {
    const json_t *other;
    size_t i;

    json_array_foreach(json_object_get(report, "findings"), i, other)
        if (is_trouble(other) &&
            streq(json_get_string(other, "check"), json_get_string(finding, "check")) &&
            streq(json_get_string(other, "subject"), json_get_string(finding, "subject")))
            return true;
    return false;
}

/* The warnings and failures that have gone with it. */
static json_t *list_forgiven(const json_t *before, const json_t *after) {
    json_t *forgiven = must(json_array());
    const json_t *finding;
    size_t i;

    json_array_foreach(json_object_get(before, "findings"), i, finding)
        if (is_trouble(finding) && !is_still_there(finding, after))
            json_array_append_new(forgiven,
                                  json_textf("%s: %s: %s", json_get_string(finding, "check"),
                                             json_get_string(finding, "subject"),
                                             json_get_string(finding, "message")));
    return forgiven;
}

/* The node's verdict leaves them out. */
static void print_failures_of_held(const json_t *report) {
    const json_t *finding;
    size_t i;

    json_array_foreach(json_object_get(report, "findings"), i, finding)
        if (streq(json_get_string(finding, "status"), "fail") &&
            json_array_find(json_object_get(report, "held_gpus"), "gpu",
                            json_get_string(finding, "subject")))
            printf("The held GPU %s still fails %s: %s\n", json_get_string(finding, "subject"),
                   json_get_string(finding, "check"), json_get_string(finding, "message"));
}

int command_clear(const struct arguments *arguments) {
    _cleanup_json_ json_t *reply = NULL, *before = NULL, *after = NULL;
    int status = arguments->accept ? -1 : lift_without_daemon(arguments, "latch");

    if (status >= 0)
        return status;
    status =
        call_daemon(arguments, "/v1/status", NULL, &before)
            ?: post_change(arguments, "/v1/clear",
                           json_pack("{so so sb}", "check", json_text(arguments->operand), "gpu",
                                     json_text(arguments->gpu), "accept", arguments->accept),
                           &reply);
    status = status ?: call_daemon(arguments, "/v1/status", NULL, &after);
    if (status != 0)
        return status;

    _cleanup_free_ char *verdict = describe_verdict(reply);
    json_t *forgiven = list_forgiven(before, after);
    size_t count = json_get_u64(reply, "cleared");

    json_object_set_new(reply, "forgiven", forgiven);
    for (size_t i = 0; !arguments->json && i < json_array_size(forgiven); i++)
        printf("Forgiven: %s\n", json_string_value(json_array_get(forgiven, i)));
    if (!arguments->json)
        print_failures_of_held(after);
    return conclude(arguments, reply, EXIT_HEALTHY, "Cleared %zu latch%s. The node is %s", count,
                    count == 1 ? "" : "es", verdict);
}
