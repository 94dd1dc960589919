#include <stdio.h>

#include "checks/table.h"
#include "cli/cli.h"
#include "cli/table.h"

static json_t *describe(enum check_id id) {
    const struct check *check = check_get(id);
    const struct manual *manual = &check->manual;

    return must(json_pack("{ss sb ss ss ss ss ss}", "check", check_name(id), "required",
                          check->required, "summary", manual->summary, "reads", manual->reads,
                          "limits", manual->limits, "clears", manual->clears, "action",
                          manual->action));
}

static int list_checks(bool as_json) {
    _cleanup_json_ json_t *all = json_array();

    for (enum check_id id = 0; id < CHECK_COUNT; id++) {
        json_array_append_new(all, describe(id));
        if (!as_json)
            printf("%-16s %s\n", check_name(id), check_get(id)->manual.summary);
    }
    if (as_json)
        print_json(all);
    return EXIT_HEALTHY;
}

int command_explain(const struct arguments *arguments) {
    static const char *const parts[][2] = {
        {"What it reads", "reads"},
        {"Limits", "limits"},
        {"What clears it", "clears"},
        {"What to do", "action"},
    };

    if (!arguments->operand)
        return list_checks(arguments->json);

    int id = check_find(arguments->operand);
    if (id < 0) {
        _cleanup_free_ char *suggestion = check_suggest(arguments->operand);
        return complain(EXIT_USAGE, "%s", suggestion);
    }

    _cleanup_json_ json_t *manual = describe((enum check_id)id);
    if (arguments->json) {
        print_json(manual);
        return EXIT_HEALTHY;
    }
    printf("%s%s\n", json_get_string(manual, "check"),
           json_get_bool(manual, "required") ? " (required: without it, the verdict is unknown)"
                                             : "");
    print_wrapped("  ", json_get_string(manual, "summary"));
    for (size_t i = 0; i < ELEMENTSOF(parts); i++) {
        printf("\n%s\n", parts[i][0]);
        print_wrapped("  ", json_get_string(manual, parts[i][1]));
    }
    return EXIT_HEALTHY;
}
