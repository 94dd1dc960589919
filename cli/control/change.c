#include "cli/control/change.h"

#include <stdio.h>

int post_change(const struct arguments *arguments, const char *route, json_t *body, json_t **ret) {
    int status = call_daemon(arguments, route, must(body), ret);
    const json_t *problem;
    size_t i;

    json_decref(body);
    json_array_foreach(status == 0 ? json_object_get(*ret, "problems") : NULL, i, problem)
        complain(0, "%s", json_string_value(problem) ?: "");
    return status;
}

int conclude(const struct arguments *arguments, const json_t *reply, int status, const char *format,
             ...) {
    _cleanup_free_ char *text = XFORMAT(format);
    if (arguments->json)
        print_json(reply);
    else
        puts(text);
    return status;
}

char *describe_verdict(const json_t *reply) {
    const char *cause = json_get_string(reply, "cause");

    return xasprintf("%s%s%s%s", json_get_string(reply, "verdict"),
                     json_get_bool(reply, "held") ? " and held" : "", *cause ? ": " : "", cause);
}
