/* A runner's .env, and the settings and GPU lists in it. */
#include <assert.h>

#include "config/envfile.h"
#include "node/world/visibility.h"
#include "tests/fuzz/fuzz.h"

static void visit(const struct env_line *line, void *variables) {
    static const struct topology topology = {2, {{.unique_id = 1}, {.unique_id = 2}}};
    static struct settings settings;
    _cleanup_free_ char *error = NULL;
    char bad_entry[ENTRY_SIZE];

    env_line_oddity(line);
    if (!line->value)
        return;
    variables_set(variables, line->name, line->value);
    assert(((struct variables *)variables)->overflowed ||
           streq(variables_get(variables, line->name), line->value));
    if (variable_is_setting(line->name))
        settings_override(&settings, line->name, line->value, &error);
    visibility_apply_rocr(line->value, &topology, &(struct selection){2, {0, 1}}, bad_entry);
    visibility_apply_hip(line->value, &topology, &(struct selection){2, {0, 1}}, bad_entry);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct variables variables = {0};
    unsigned fatal_line;

    envfile_parse((const char *)data, size, visit, &variables, &fatal_line);
    variables_digest(&variables);
    return 0;
}
