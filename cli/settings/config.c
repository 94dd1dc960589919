/* The config command. */
#include <stdio.h>

#include "cli/settings/preview.h"
#include "cli/survey.h"
#include "cli/table.h"
#include "common/unicode.h"
#include "node/view/secrets.h"

#define SECRET_TEXT "(hidden)"

static const char *const reach_names[] = {
    [REACH_NODE] = "node", [REACH_RUNNER] = "runner", [REACH_ENV] = "env"};

static bool needs_name(const struct setting *setting) {
    return streq(setting->section, "runner") || streq(setting->section, "site");
}

static void add_row(json_t *rows, const struct setting *setting, const char *section,
                    const char *value, const char *origin) {
    _cleanup_free_ char *flat = setting_flat_name(setting);
    bool is_own = after_prefix(section, setting->section);

    json_array_append_new(
        rows, must(json_pack("{so ss so so ss so so ss sb}", "section", json_text(section), "key",
                             is_own ? setting->key : flat, "value",
                             json_text(setting_is_hidden(setting) && *value ? SECRET_TEXT : value),
                             "origin", json_text(origin), "default", setting->default_value,
                             "description", json_text(setting->description), "choices",
                             json_text(setting->choices), "reach", reach_names[setting->reach],
                             "in_effect", true)));
}

static void add_section(json_t *rows, const struct section *section, const char *kind) {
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

/* A runner's .env is read as its user, so that takes a look at the node. */
static void add_overrides(json_t *rows, struct node *node) {
    FOR_EACH(runner, node->world.runners, node->world.n_runners) {
        struct subject subject = subject_of_runner(&node->world, *runner);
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

static void print_rows(const json_t *rows) {
    const char *section = "";
    const json_t *row;
    size_t i;

    json_array_foreach(rows, i, row) {
        const char *value = json_get_string(row, "value");
        bool is_label_only = after_prefix(json_get_string(row, "section"), "disk ") && !*value;
        bool needs_quotes = strpbrk(value, "#;") && !strchr(value, '"');
        _cleanup_free_ char *line =
            xasprintf(needs_quotes ? "%s = \"%s\"" : "%s = %s", json_get_string(row, "key"), value);

        if (!streq(section, json_get_string(row, "section"))) {
            section = json_get_string(row, "section");
            printf("%s[%s]\n", i > 0 ? "\n" : "", section);
        }
        if (!is_label_only)
            printf("%-40s # %s\n", line, json_get_string(row, "origin"));
    }
}

static json_t *sample_rows(void) {
    json_t *rows = must(json_array());

    FOR_EACH(setting, setting_table, setting_count) {
        _cleanup_free_ char *header =
            xasprintf("%s%s", setting->section, needs_name(setting) ? " NAME" : "");

        add_row(rows, setting, header, setting->default_value, "default");
    }
    return rows;
}

static void print_sample(const json_t *rows) {
    const char *section = "";
    const json_t *row;
    size_t i;

    puts("# runner-health needs no configuration to start. These are the defaults.");
    json_array_foreach(rows, i, row) {
        const char *value = json_get_string(row, "value");

        if (!streq(section, json_get_string(row, "section"))) {
            section = json_get_string(row, "section");
            printf("\n%s[%s]\n", ends_with(section, " NAME") ? "#" : "", section);
            if (streq(section, "checks"))
                puts("# Each is on, warn (never worse than a warning) or off.");
        }
        print_wrapped("# ", json_get_string(row, "description"));
        printf("#%s =%s%s\n", json_get_string(row, "key"), *value ? " " : "", value);
    }
}

/* Takes over `rows`. */
static int show(const struct arguments *arguments, json_t *rows,
                void (*print)(const json_t *rows)) {
    _cleanup_json_ json_t *result = json_pack("{so}", "settings", rows);

    if (arguments->json)
        print_json(result);
    else
        print(rows);
    return EXIT_HEALTHY;
}

/* Which users there are to keep secrets from takes a look at the node. */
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
    struct arguments arguments = *given;

    arguments.config_path = given->operand ? given->operand : given->config_path;
    arguments.only = check_name(CHECK_runner_env);
    if (arguments.sample)
        return show(given, sample_rows(), print_sample);
    if (arguments.check)
        return check_file(&arguments);

    int status = survey_run(&arguments, &survey);
    if (status != 0)
        return status;

    const struct config *config = survey.node->config;
    json_t *rows = must(json_array());
    add_section(rows, &config->node, "");
    FOR_EACH(section, config->disks, config->n_disks)
        add_section(rows, section, "disk");
    FOR_EACH(section, config->runners, config->n_runners)
        add_section(rows, section, "runner");
    FOR_EACH(section, config->sites, config->n_sites)
        add_section(rows, section, "site");
    add_overrides(rows, survey.node);
    return show(given, rows, print_rows);
}
