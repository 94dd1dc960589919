/* runner-health explain: prints the manual that each check carries in its own source. */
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

static void print_part(const char *heading, const char *text) {
    printf("\n%s\n", heading);
    print_wrapped("  ", text);
}

int command_explain(const struct arguments *arguments) {
    if (!arguments->operand)
        return list_checks(arguments->json);

    int id = check_find(arguments->operand);
    if (id < 0) {
        _cleanup_free_ char *suggestion = check_suggest(arguments->operand);
        return complain(EXIT_USAGE, "%s", suggestion);
    }

    if (arguments->json) {
        _cleanup_json_ json_t *description = describe((enum check_id)id);

        print_json(description);
        return EXIT_HEALTHY;
    }

    const struct check *check = check_get((enum check_id)id);
    printf("%s%s\n", check_name((enum check_id)id),
           check->required ? " (required: without it, the verdict is unknown)" : "");
    print_wrapped("  ", check->manual.summary);
    print_part("What it reads", check->manual.reads);
    print_part("Limits", check->manual.limits);
    print_part("What clears it", check->manual.clears);
    print_part("What to do", check->manual.action);
    return EXIT_HEALTHY;
}
