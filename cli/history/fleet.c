/* runner-health fleet. */
#include <inttypes.h>
#include <stdio.h>

#include "cli/cli.h"
#include "cli/history/fleet-sources.h"
#include "cli/table.h"
#include "clients/labels.h"
#include "hook/workflow.h"

static int override(struct settings *settings, const char *section, const char *url) {
    _cleanup_free_ char *error = NULL;

    /* The config's credentials are for the config's server. */
    struct settings before = *settings;
    if (setting_assign(setting_find(section, "url"), url, settings, &error) < 0)
        return complain(EXIT_USAGE, "--%s: %s", section, error);
    if (!streq(before.github.url, settings->github.url))
        *settings->github.token_file = *settings->github.app_id = *settings->github.api_url = '\0';
    if (!streq(before.kubernetes.url, settings->kubernetes.url))
        *settings->kubernetes.token_file = '\0';
    return 0;
}

static int fetch(const struct arguments *arguments, json_t **ret) {
    _cleanup_(config_freep) struct config *config = NULL;
    struct trouble trouble = {0};
    int status = load_visible_config(arguments, &config);

    if (status != 0)
        return status;

    struct settings *settings = &config->settings;
    if (arguments->github && arguments->kubernetes)
        return complain(EXIT_USAGE, "give --github or --kubernetes, not both");
    if (arguments->github || arguments->kubernetes)
        status = override(settings, arguments->github ? "github" : "kubernetes",
                          arguments->github ?: arguments->kubernetes);
    if (status != 0)
        return status;

    bool from_github = !arguments->kubernetes && *settings->github.url;
    if (!from_github && !*settings->kubernetes.url && is_empty(getenv("KUBERNETES_SERVICE_HOST")))
        return complain(EXIT_USAGE,
                        "there is nobody to ask; give --github URL or --kubernetes URL");
    /* Only the labels that are asked for say which runners are out. */
    if (arguments->label)
        *settings->github.labels = '\0';
    if ((from_github ? fleet_from_github : fleet_from_kubernetes)(settings, ret, &trouble) < 0)
        return complain(EXIT_UNKNOWN, "%s", trouble.text);
    return 0;
}

static bool is_available(const json_t *row) {
    return streq(json_get_string(row, "state"), "online") ||
           streq(json_get_string(row, "state"), "busy");
}

static void keep_labelled(json_t *rows, const json_t *wanted) {
    for (size_t i = json_array_size(rows); i-- > 0;) {
        bool has_all = true;

        FOR_EACH_LABEL(label, wanted)
            has_all &= labels_have(json_object_get(json_array_get(rows, i), "labels"), label);
        if (!has_all)
            json_array_remove(rows, i);
    }
}

static void require_name(const json_t *rows, const char *name, const json_t *labels,
                         json_t *unmet) {
    const json_t *row, *found = NULL;
    size_t i;

    json_array_foreach(rows, i, row)
        found = strcasecmp(json_get_string(row, "name"), name) == 0 ? row : found;
    if (!found)
        json_array_append_new(unmet, json_textf("runner %s is not listed", name));
    else if (!is_available(found))
        json_array_append_new(unmet, json_textf("runner %s is %s%s%s", name,
                                                json_get_string(found, "state"),
                                                *json_get_string(found, "cause") ? ": " : "",
                                                json_get_string(found, "cause")));
    FOR_EACH_LABEL(label, found && is_available(found) ? labels : NULL)
        if (!labels_have(json_object_get(found, "labels"), label))
            json_array_append_new(unmet, json_textf("runner %s lacks the label %s", name, label));
}

static json_t *count_states(const json_t *rows) {
    json_t *counts =
        must(json_pack("{si si si si}", "online", 0, "busy", 0, "out", 0, "offline", 0));
    const json_t *row;
    size_t i;

    json_array_foreach(rows, i, row)
        json_add_u64(counts, json_get_string(row, "state"), 1);
    return counts;
}

static void show(const json_t *rows, json_t *counts) {
    struct table table = TABLE("RUNNER", "STATE", "NODE", "LABELS", "CAUSE");
    _cleanup_text_ struct text summary = {0};
    const json_t *item;
    const char *state;
    size_t i;

    json_object_foreach(counts, state, item)
        text_join(&summary, ", ", "%" PRIu64 " %s", json_get_u64(counts, state), state);
    printf("%s.\n", summary.data);
    json_array_foreach(rows, i, item) {
        _cleanup_text_ struct text labels = {0};

        FOR_EACH_LABEL(label, json_object_get(item, "labels"))
            text_join(&labels, ",", "%s", label);
        table_add(&table, "%s", json_get_string(item, "name"));
        table_add(&table, "%s", json_get_string(item, "state"));
        table_add(&table, "%s", json_string_value(json_object_get(item, "node")) ?: "-");
        table_add(&table, "%s", labels.length ? labels.data : "-");
        table_add(&table, "%s", json_string_value(json_object_get(item, "cause")) ?: "-");
    }
    table_finish(&table);
}

int command_fleet(const struct arguments *arguments) {
    _cleanup_json_ json_t *names = labels_parse(arguments->require ?: ""),
                          *labels = labels_parse(arguments->label ?: ""), *rows = NULL,
                          *unmet = json_array();
    uint64_t wanted = arguments->label ? 1 : 0;

    /* An unset variable in a workflow must not turn into a check that always passes. */
    if ((arguments->require && json_array_size(names) == 0) ||
        (arguments->label && json_array_size(labels) == 0))
        return complain(EXIT_USAGE, "--require and --label must not be empty");
    if (arguments->count && parse_u64(arguments->count, 10, &wanted) < 0)
        return complain(EXIT_USAGE, "--count needs a number, not \"%s\"", arguments->count);

    int status = fetch(arguments, &rows);
    if (status != 0)
        return status;
    FOR_EACH_LABEL(name, names)
        require_name(rows, name, labels, unmet);
    keep_labelled(rows, labels);

    _cleanup_json_ json_t *counts = count_states(rows);
    uint64_t available = json_get_u64(counts, "online") + json_get_u64(counts, "busy");
    if (available < wanted)
        json_array_append_new(unmet, json_textf("%" PRIu64 " of the %" PRIu64
                                                " runners that are needed%s%s are online",
                                                available, wanted, arguments->label ? " with " : "",
                                                arguments->label ?: ""));

    _cleanup_json_ json_t *result =
        json_pack("{sO sO sO}", "runners", rows, "counts", counts, "unmet", unmet);
    if (arguments->json)
        print_json(result);
    else
        show(rows, counts);
    FOR_EACH_LABEL(reason, arguments->json ? NULL : unmet) {
        if (getenv("GITHUB_ACTIONS"))
            workflow_annotate("error", "Runners not available", reason);
        else
            complain(0, "%s", reason);
    }
    return json_array_size(unmet) > 0 ? EXIT_UNHEALTHY : EXIT_HEALTHY;
}
