/* runner-health config: shows the settings in force, prints a sample, or checks a file.
 *
 * The first two gather one row for each setting, and print the rows as a config file or as JSON. */
#include <stdio.h>

#include "cli/settings/preview.h"
#include "cli/survey.h"
#include "cli/table.h"
#include "common/unicode.h"
#include "node/view/report.h"

#define SECRET_TEXT "(hidden)"

static const char *const reach_names[] = {
    [REACH_NODE] = "node", [REACH_RUNNER] = "runner", [REACH_ENV] = "env"};

/* A setting as one section has it. */
struct row {
    char *section, *key, *value, *origin, *default_value, *description, *choices;
    enum reach reach;
    bool in_effect;
};

struct rows {
    struct row *items;
    size_t count;
};

static const struct field row_fields[] = {
    FIELD(struct row, "section", section),
    FIELD(struct row, "key", key),
    FIELD(struct row, "value", value),
    FIELD(struct row, "origin", origin),
    FIELD(struct row, "default", default_value),
    FIELD(struct row, "description", description),
    FIELD(struct row, "choices", choices),
    FIELD_ENUM(struct row, "reach", reach, reach_names),
    FIELD(struct row, "in_effect", in_effect),
    {0},
};

static const struct field rows_fields[] = {
    FIELD_LIST(struct rows, "settings", items, count, row_fields),
    {0},
};

static void rows_done(struct rows *rows) {
    fields_release(rows_fields, rows);
}

static bool needs_name(const struct setting *setting) {
    return streq(setting->section, "runner") || streq(setting->section, "site");
}

/* A setting that stands in another section than its own goes by its flat name. */
static void add_row(struct rows *rows, const struct setting *setting, const char *section,
                    const char *value, const char *origin) {
    *ARRAY_APPEND(rows->items, rows->count) = (struct row){
        .section = unicode_clean(xstrdup(section)),
        .key = after_prefix(section, setting->section) ? xstrdup(setting->key)
                                                       : setting_flat_name(setting),
        .value = unicode_clean(xstrdup(setting_is_hidden(setting) && *value ? SECRET_TEXT : value)),
        .origin = unicode_clean(xstrdup(origin)),
        .default_value = xstrdup(setting->default_value),
        .description = setting->description ? xstrdup(setting->description) : NULL,
        .choices = setting->choices ? xstrdup(setting->choices) : NULL,
        .reach = setting->reach,
        .in_effect = true,
    };
}

static void add_section(struct rows *rows, const struct section *section, const char *kind) {
    _cleanup_free_ char *header = section->label ? xasprintf("%s %s", kind, section->label) : NULL;

    FOR_EACH(setting, setting_table, setting_count) {
        const struct assignment *assignment = section_find(section, setting);
        const char *own_header = header ? header : setting->section;

        if (assignment)
            add_row(rows, setting, own_header, assignment->value, assignment->origin);
        else if (needs_name(setting) ? streq(setting->section, kind) : !header)
            add_row(rows, setting, own_header, setting->default_value, "default");
        else if (header && streq(kind, "disk") && streq(setting->key, "fail_below") &&
                 section->n_assignments == 0)
            add_row(rows, setting, own_header, "", section->origin);
    }
}

/* Adds the settings in each runner's .env. A probe has read those files, as the runner's user. */
static void add_overrides(struct rows *rows, struct world *world) {
    FOR_EACH(runner, world->runners, world->n_runners) {
        struct subject subject = subject_of_runner(world, *runner);
        const struct runner_file_facts *files = facts_runner_files(&subject);
        _cleanup_free_ char *header = xasprintf("runner %s", (*runner)->name),
                            *origin = xasprintf("%s/.env", (*runner)->directory);

        if (!files)
            continue;
        FOR_EACH_VARIABLE(name, &files->env) {
            _cleanup_free_ char *error = NULL;
            struct settings scratch;

            if (variable_is_setting(name) && *variable_value(name) &&
                settings_override(&scratch, name, variable_value(name), &error) >= 0)
                add_row(rows, setting_find_flat(name), header, variable_value(name), origin);
        }
    }
}

static void print_rows(const struct rows *rows) {
    const char *section = "";

    FOR_EACH(row, rows->items, rows->count) {
        bool is_label_only = after_prefix(row->section, "disk ") && !*row->value;
        bool needs_quotes = strpbrk(row->value, "#;") && !strchr(row->value, '"');
        _cleanup_free_ char *line =
            xasprintf(needs_quotes ? "%s = \"%s\"" : "%s = %s", row->key, row->value);

        if (!streq(section, row->section)) {
            section = row->section;
            printf("%s[%s]\n", row > rows->items ? "\n" : "", section);
        }
        if (!is_label_only)
            printf("%-40s # %s\n", line, row->origin);
    }
}

static void add_defaults(struct rows *rows) {
    FOR_EACH(setting, setting_table, setting_count) {
        _cleanup_free_ char *header =
            xasprintf("%s%s", setting->section, needs_name(setting) ? " NAME" : "");

        add_row(rows, setting, header, setting->default_value, "default");
    }
}

static void print_sample(const struct rows *rows) {
    const char *section = "";

    puts("# runner-health needs no configuration to start. These are the defaults.");
    FOR_EACH(row, rows->items, rows->count) {
        if (!streq(section, row->section)) {
            section = row->section;
            printf("\n%s[%s]\n", ends_with(section, " NAME") ? "#" : "", section);
            if (streq(section, "checks"))
                puts("# Each is on, warn (never worse than a warning) or off.");
        }
        print_wrapped("# ", row->description ?: "");
        printf("#%s =%s%s\n", row->key, *row->value ? " " : "", row->value);
    }
}

static int show(const struct arguments *arguments, const struct rows *rows,
                void (*print)(const struct rows *rows)) {
    _cleanup_json_ json_t *result = fields_write(rows_fields, rows);

    if (arguments->json)
        print_json(result);
    else
        print(rows);
    return EXIT_HEALTHY;
}

/* Says which secrets a job could read, or returns NULL. The node is measured to learn which users
 * the runners have. */
static char *find_open_secrets(const struct arguments *arguments) {
    _cleanup_(survey_done) struct survey survey = {0};
    _cleanup_json_ json_t *problems = json_array();
    struct text text = {0};

    if (survey_run(arguments, &survey) != 0)
        return xstrdup("it cannot be told who can read its secrets");
    secrets_add_problems(survey.node, problems);
    for (size_t i = 0; i < json_array_size(problems); i++)
        text_join(&text, ". ", "%s", json_string_value(json_array_get(problems, i)));
    return text.data;
}

static int check_file(const struct arguments *arguments) {
    _cleanup_(config_freep) struct config *config = NULL;
    _cleanup_json_ json_t *notices = json_array(), *result = NULL;
    _cleanup_free_ char *error = NULL;

    config_load(arguments->config_path, &config, &error);
    for (size_t i = 0; config && i < config->n_notices; i++) {
        json_array_append_new(notices, json_text(config->notices[i]));
        complain(0, "%s", config->notices[i]);
    }
    if (config && config->n_secrets > 0)
        error = find_open_secrets(arguments);

    _cleanup_json_ json_t *preview = error ? NULL : preview_ask(arguments, config, NULL);
    result = json_pack("{sb so sO sO?}", "valid", !error, "error", json_text(error), "notices",
                       notices, "preview", preview);
    if (arguments->json)
        print_json(result);
    else if (!error)
        puts("The configuration is valid.");
    if (preview && !arguments->json)
        preview_print(preview);
    return error ? complain(EXIT_USAGE, "%s", error) : EXIT_HEALTHY;
}

int command_config(const struct arguments *given) {
    _cleanup_(survey_done) struct survey survey = {.needs_whole_config = true};
    _cleanup_(rows_done) struct rows rows = {0};
    struct arguments arguments = *given;

    arguments.config_path = given->operand ? given->operand : given->config_path;
    arguments.only = check_name(CHECK_runner_env);
    if (arguments.sample) {
        add_defaults(&rows);
        return show(given, &rows, print_sample);
    }
    if (arguments.check)
        return check_file(&arguments);

    int status = survey_run(&arguments, &survey);
    if (status != 0)
        return status;

    const struct config *config = node_config(survey.node);
    add_section(&rows, &config->node, "");
    FOR_EACH(section, config->disks, config->n_disks)
        add_section(&rows, section, "disk");
    FOR_EACH(section, config->runners, config->n_runners)
        add_section(&rows, section, "runner");
    FOR_EACH(section, config->sites, config->n_sites)
        add_section(&rows, section, "site");
    add_overrides(&rows, node_world(survey.node));
    return show(given, &rows, print_rows);
}
