/* runner-health history: one node's records and their summary, or with --gpu, those of one GPU. It
 * reads the history's files itself if no daemon answers. */
#include "node/storage/history.h"

#include <inttypes.h>
#include <stdio.h>

#include "cli/cli.h"
#include "cli/history/gpu-records.h"
#include "cli/history/ranking.h"
#include "cli/table.h"
#include "common/file.h"
#include "common/http.h"
#include "common/quantity.h"
#include "common/unicode.h"

static json_t *make_query(const struct arguments *arguments) {
    const struct history_query query = {
        .runner = arguments->operand,
        .since = arguments->since,
        .until = arguments->until,
        .run = arguments->run,
        .workflow = arguments->workflow,
        .repository = arguments->repository,
        .type = arguments->type,
        .outcome = arguments->outcome,
        .result = arguments->result,
        .gpu = arguments->gpu,
        .limit = arguments->limit,
    };

    return fields_write(history_query_fields, &query);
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
    int code = arguments->state_dir ? 0 : try_daemon(arguments, route, NULL, ret);
    if (code == 200)
        return 0;
    if (arguments->gpu && code == 404)
        return complain(EXIT_USAGE, "%s", json_get_string(*ret, "error"));
    json_decref(TAKE_PTR(*ret));

    /* The files lack only the versions, and the outages that are still going on. */
    const char *folder = arguments->state_dir ?: DEFAULT_STATE_DIR;
    _cleanup_(config_freep) struct config *config = NULL;
    if (config_load(arguments->config_path, &config, &error) >= 0)
        COPY_STRING(filter.node, node_name(&config->settings));

    filter.stays = stays_read_saved(folder);
    int r = access(folder, F_OK) < 0 ? negative_errno() : history_read(folder, &filter, NULL, ret);
    free(filter.stays.items);
    if (r < 0)
        return complain(EXIT_UNKNOWN, "%s%scannot read the history in %s: %s",
                        arguments->state_dir ? "" : "the daemon does not answer",
                        arguments->state_dir ? "" : ", and we ", folder, error_text(r));
    return 0;
}

static void show_record(const json_t *object) {
    _cleanup_record_ struct history_record record = {0};
    const json_t *line;
    size_t i;

    if (history_record_from_json(object, &record) < 0)
        return;

    _cleanup_json_ json_t *lines = history_record_describe(&record);
    json_array_foreach(lines, i, line)
        printf("%-20s  %s\n", i == 0 && record.wall_usec ? DATE(record.wall_usec) : "",
               json_string_value(line));
}

static void show_records(const struct history_answer *answer, const json_t *records) {
    size_t count = json_array_size(records);

    for (size_t i = 0; i < count; i++)
        show_record(json_array_get(records, i));
    if (answer->n_matched > count && count > 0)
        printf("These are the last %zu of %" PRIu64 " records; --limit shows more.\n", count,
               answer->n_matched);
    if (answer->n_damaged > 0)
        printf("%" PRIu64 " damaged record%s skipped.\n", answer->n_damaged,
               answer->n_damaged == 1 ? " was" : "s were");
    if (answer->n_later > 0)
        printf("%" PRIu64 " record%s of a later version %s skipped.\n", answer->n_later,
               plural(answer->n_later), answer->n_later == 1 ? "was" : "were");
    if (count > 0)
        putchar('\n');
}

static void show_counts(const struct history_summary *summary) {
    const uint64_t *jobs = summary->n_jobs_by_outcome, *results = summary->results.of;
    _cleanup_free_ char *versions = versions_describe(&summary->versions);
    _cleanup_json_ json_t *printable_node = json_text(summary->node);

    if (*summary->node)
        printf("Node %s\n", json_string_value(printable_node));
    if (*unicode_clean(versions))
        printf("Versions: %s\n", versions);
    printf("%" PRIu64 " job%s", summary->n_jobs, plural(summary->n_jobs));
    if (summary->since_wall_usec)
        printf(" since %s", DATE(summary->since_wall_usec));
    printf(": %" PRIu64 " clean, %" PRIu64 " left something, %" PRIu64 " hit by a fault, %" PRIu64
           " refused",
           jobs[JOB_OUTCOME_CLEAN], jobs[JOB_OUTCOME_LEAKED], jobs[JOB_OUTCOME_FAULT],
           jobs[JOB_OUTCOME_REFUSED]);
    if (jobs[JOB_OUTCOME_WOULD_REFUSE] > 0)
        printf(", %" PRIu64 " would have been refused", jobs[JOB_OUTCOME_WOULD_REFUSE]);
    puts(".");
    if (summary->n_jobs > 0)
        printf("Results: %" PRIu64 " succeeded, %" PRIu64 " failed, %" PRIu64 " cancelled, %" PRIu64
               " unknown.\n",
               results[JOB_RESULT_SUCCEEDED], results[JOB_RESULT_FAILED],
               results[JOB_RESULT_CANCELLED], results[JOB_RESULT_UNKNOWN]);
    printf("%" PRIu64 " fault%s caught with no job lost.\n", summary->n_faults_caught,
           summary->n_faults_caught == 1 ? " was" : "s were");
}

static void add_results(struct table *table, const struct result_counts *results) {
    table_add(table, "%" PRIu64, results->of[JOB_RESULT_SUCCEEDED]);
    table_add(table, "%" PRIu64, results->of[JOB_RESULT_FAILED]);
}

static void show_gpus(const struct history_summary *summary) {
    struct table table = TABLE("GPU", "SUCCEEDED", "FAILED", "LOST TO IT");

    FOR_EACH(gpu, summary->gpus, summary->n_gpus) {
        table_add(&table, "%s%s", gpu->address, gpu->has_left ? " (removed)" : "");
        add_results(&table, &gpu->results);
        table_add(&table, "%" PRIu64, gpu->n_jobs_lost);
    }
    table_finish(&table);
}

static void show_tables(const struct history_summary *summary) {
    struct table outages = TABLE("OUT OF SERVICE FOR", "MINUTES", "TIMES"),
                 leaks = TABLE("LEAKS MOST", "WORKFLOW", "JOBS", "LEFTOVERS"),
                 runners = TABLE("RUNNER", "AVAILABLE", "MINUTES OUT", "SUCCEEDED", "FAILED");

    FOR_EACH(runner, summary->runners, summary->n_runners) {
        table_add(&runners, "%s", runner->name ?: "");
        table_add(&runners, "%.2f%%", 100 * runner->availability);
        table_add(&runners, "%.1f", (double)runner->seconds_out / 60);
        add_results(&runners, &runner->results);
    }
    table_finish(&runners);
    show_gpus(summary);
    FOR_EACH(outage, summary->outages, summary->n_outages) {
        table_add(&outages, "%s%s", outage->check ?: "",
                  outage->is_enforced ? "" : " (observed only)");
        table_add(&outages, "%.1f", (double)outage->seconds / 60);
        table_add(&outages, "%" PRIu64, outage->times);
    }
    table_finish(&outages);
    FOR_EACH(leak, summary->leaks, summary->n_leaks) {
        table_add(&leaks, "%s", is_empty(leak->repository) ? "-" : leak->repository);
        table_add(&leaks, "%s", is_empty(leak->workflow) ? "-" : leak->workflow);
        table_add(&leaks, "%" PRIu64, leak->n_jobs);
        table_add(&leaks, "%" PRIu64, leak->n_leftovers);
    }
    table_finish(&leaks);
}

/* The GPUs that shared a job with this one are in its summary too, and are left out here. */
static void show_gpu(const struct history_answer *answer, const json_t *records) {
    const struct gpu_stay *last = &answer->part.items[answer->part.count - 1];
    const struct history_summary *summary = &answer->summary;
    _cleanup_free_ char *heading = stays_describe(&answer->part);
    uint64_t n_lost = 0;

    FOR_EACH(gpu, summary->gpus, summary->n_gpus)
        if (streq(gpu->address, last->address))
            n_lost += gpu->n_jobs_lost;
    printf("%s\n", heading);
    show_records(answer, records);
    printf("It was given %" PRIu64 " job%s: %" PRIu64 " succeeded and %" PRIu64
           " failed. Its faults cost %" PRIu64 ".\n",
           summary->n_jobs, plural(summary->n_jobs), summary->results.of[JOB_RESULT_SUCCEEDED],
           summary->results.of[JOB_RESULT_FAILED], n_lost);
}

static void show_history(const json_t *history, const char *run) {
    _cleanup_(history_answer_done) struct history_answer answer = {.summary =
                                                                       HISTORY_SUMMARY_EMPTY};
    const json_t *records = json_object_get(history, "records");

    fields_read(history_answer_fields, &answer, history);
    if (answer.part.count > 0) {
        show_gpu(&answer, records);
        return;
    }
    show_records(&answer, records);
    /* The summary is mostly of the whole node, and would bury the answer about one run. */
    if (run && answer.n_matched == 0)
        printf("This node has no such record of run %s.\n", run);
    if (run && (answer.n_matched == 0 || json_array_size(records) > 0))
        return;
    show_counts(&answer.summary);
    show_tables(&answer.summary);
}

int command_history(const struct arguments *arguments) {
    _cleanup_json_ json_t *query = make_query(arguments), *history = NULL;

    /* With --nodes the operand is a file, though the query has it as its runner. */
    if (arguments->nodes && json_object_size(query) > (arguments->operand != NULL))
        return complain(EXIT_USAGE,
                        "--nodes takes no filter; give that to `history --json` on each node");
    if (arguments->nodes)
        return rank_nodes(arguments);

    int status = fetch(arguments, query, &history);
    if (status != 0)
        return status;
    if (arguments->json)
        print_json(history);
    else
        show_history(history, arguments->run);
    return EXIT_HEALTHY;
}
