/* runner-health history. */
#include "node/storage/history.h"

#include <inttypes.h>
#include <stdio.h>

#include "cli/cli.h"
#include "cli/history/ranking.h"
#include "cli/table.h"
#include "common/file.h"
#include "common/http.h"
#include "node/storage/history-text.h"

static json_t *make_query(const struct arguments *arguments) {
    const char *const given[][2] = {
        {"runner", arguments->operand},    {"since", arguments->since},
        {"until", arguments->until},       {"run", arguments->run},
        {"workflow", arguments->workflow}, {"repository", arguments->repository},
        {"type", arguments->type},         {"outcome", arguments->outcome},
        {"limit", arguments->limit},
    };
    json_t *query = must(json_object());

    for (size_t i = 0; i < ELEMENTSOF(given); i++)
        if (given[i][1])
            json_object_set_new(query, given[i][0], json_text(given[i][1]));
    return query;
}

static int fetch(const struct arguments *arguments, const json_t *query, json_t **ret) {
    _cleanup_text_ struct text parameters = {0};
    _cleanup_free_ char *error = NULL;
    struct history_filter filter;
    const json_t *value;
    const char *name;

    if (history_filter_parse(query, clock_usec(CLOCK_REALTIME), &filter, &error) < 0)
        return complain(EXIT_USAGE, "%s", error);
    json_object_foreach((json_t *)query, name, value) {
        _cleanup_free_ char *escaped = http_escape(json_string_value(value));

        text_join(&parameters, "&", "%s=%s", name, escaped);
    }

    _cleanup_free_ char *route = xasprintf("/v1/history?%s", text_string(&parameters));
    if (!arguments->state_dir && try_daemon(arguments, route, NULL, ret) == 200)
        return 0;
    json_decref(TAKE_PTR(*ret));

    /* The files say all but what is going on now. */
    const char *folder = arguments->state_dir ?: DEFAULT_STATE_DIR;
    _cleanup_(config_freep) struct config *config = NULL;
    if (config_load(arguments->config_path, &config, &error) >= 0)
        COPY_STRING(filter.node, node_name(&config->settings));

    int r = access(folder, F_OK) < 0 ? negative_errno() : history_read(folder, &filter, NULL, ret);
    if (r < 0)
        return complain(EXIT_UNKNOWN, "%s%scannot read the history in %s: %s",
                        arguments->state_dir ? "" : "the daemon does not answer",
                        arguments->state_dir ? "" : ", and we ", folder, error_text(r));
    return 0;
}

static void show_records(const json_t *history) {
    const json_t *records = json_object_get(history, "records"), *record, *line;
    size_t i, j;

    json_array_foreach(records, i, record) {
        _cleanup_json_ json_t *lines = record_describe(record),
                              *time = json_text(json_get_string(record, "time"));

        json_array_foreach(lines, j, line)
            printf("%-20s  %s\n", j == 0 ? json_string_value(time) : "", json_string_value(line));
    }
    if (json_get_u64(history, "matched") > json_array_size(records) && json_array_size(records) > 0)
        printf("These are the last %zu of %" PRIu64 " records; --limit shows more.\n",
               json_array_size(records), json_get_u64(history, "matched"));
    if (json_get_u64(history, "damaged"))
        printf("%" PRIu64 " damaged record%s skipped.\n", json_get_u64(history, "damaged"),
               json_get_u64(history, "damaged") == 1 ? " was" : "s were");
    if (json_array_size(records) > 0)
        putchar('\n');
}

static void show_summary(const json_t *summary) {
    const json_t *jobs = json_object_get(summary, "jobs"), *item;
    struct table outages = TABLE("OUT OF SERVICE FOR", "MINUTES", "TIMES"),
                 leaks = TABLE("LEAKS MOST", "WORKFLOW", "JOBS", "LEFTOVERS"),
                 runners = TABLE("RUNNER", "AVAILABLE", "MINUTES OUT");
    _cleanup_json_ json_t *node = json_text(json_get_string(summary, "node"));
    uint64_t n_caught = json_get_u64(summary, "faults_caught");
    size_t i;

    if (json_string_length(node) > 0)
        printf("Node %s\n", json_string_value(node));
    printf("%" PRIu64 " job%s%s%s: %" PRIu64 " clean, %" PRIu64 " left something, %" PRIu64
           " hit by a fault, %" PRIu64 " refused",
           json_get_u64(jobs, "total"), plural(json_get_u64(jobs, "total")),
           *json_get_string(summary, "since") ? " since " : "", json_get_string(summary, "since"),
           json_get_u64(jobs, "clean"), json_get_u64(jobs, "leaked"), json_get_u64(jobs, "fault"),
           json_get_u64(jobs, "refused"));
    if (json_get_u64(jobs, "would_refuse"))
        printf(", %" PRIu64 " would have been refused", json_get_u64(jobs, "would_refuse"));
    puts(".");
    printf("%" PRIu64 " fault%s caught with no job lost.\n", n_caught,
           n_caught == 1 ? " was" : "s were");

    json_array_foreach(json_object_get(summary, "runners"), i, item) {
        table_add(&runners, "%s", json_get_string(item, "name"));
        table_add(&runners, "%.2f%%",
                  100 * json_number_value(json_object_get(item, "availability")));
        table_add(&runners, "%.1f", (double)json_get_u64(item, "seconds_out") / 60);
    }
    table_finish(&runners);

    json_array_foreach(json_object_get(summary, "out_of_service"), i, item) {
        table_add(&outages, "%s%s", json_get_string(item, "check"),
                  json_get_bool(item, "enforced") ? "" : " (observed only)");
        table_add(&outages, "%.1f", (double)json_get_u64(item, "seconds") / 60);
        table_add(&outages, "%" PRIu64, json_get_u64(item, "times"));
    }
    table_finish(&outages);
    json_array_foreach(json_object_get(summary, "leaks"), i, item) {
        table_add(&leaks, "%s",
                  *json_get_string(item, "repository") ? json_get_string(item, "repository") : "-");
        table_add(&leaks, "%s",
                  *json_get_string(item, "workflow") ? json_get_string(item, "workflow") : "-");
        table_add(&leaks, "%" PRIu64, json_get_u64(item, "jobs"));
        table_add(&leaks, "%" PRIu64, json_get_u64(item, "leftovers"));
    }
    table_finish(&leaks);
}

int command_history(const struct arguments *arguments) {
    _cleanup_json_ json_t *query = make_query(arguments), *history = NULL;

    if (arguments->nodes)
        return json_object_size(query) > (arguments->operand != NULL)
                   ? complain(EXIT_USAGE,
                              "--nodes takes no filter; give that to `history --json` on each node")
                   : rank_nodes(arguments);

    int status = fetch(arguments, query, &history);
    if (status != 0)
        return status;
    if (arguments->json) {
        print_json(history);
        return EXIT_HEALTHY;
    }
    show_records(history);
    show_summary(json_object_get(history, "summary"));
    return EXIT_HEALTHY;
}
