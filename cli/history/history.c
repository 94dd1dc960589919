/* runner-health history: one node's records and their summary, or with --nodes, the summaries of
 * many nodes side by side. It reads the history's files itself if no daemon answers. */
#include "node/storage/history.h"

#include <inttypes.h>
#include <stdio.h>

#include "cli/cli.h"
#include "cli/table.h"
#include "common/decode.h"
#include "common/file.h"
#include "common/http.h"
#include "common/quantity.h"

#define SUMMARY_FILE_MAX_BYTES (64 * MIB)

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
    if (!arguments->state_dir && try_daemon(arguments, route, NULL, ret) == 200)
        return 0;
    json_decref(TAKE_PTR(*ret));

    /* The files lack only the outages that are still going on. */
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
    const uint64_t *jobs = summary->n_jobs_by_outcome;
    _cleanup_json_ json_t *printable_node = json_text(summary->node);

    if (*summary->node)
        printf("Node %s\n", json_string_value(printable_node));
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
    printf("%" PRIu64 " fault%s caught with no job lost.\n", summary->n_faults_caught,
           summary->n_faults_caught == 1 ? " was" : "s were");
}

static void show_tables(const struct history_summary *summary) {
    struct table outages = TABLE("OUT OF SERVICE FOR", "MINUTES", "TIMES"),
                 leaks = TABLE("LEAKS MOST", "WORKFLOW", "JOBS", "LEFTOVERS"),
                 runners = TABLE("RUNNER", "AVAILABLE", "MINUTES OUT");

    FOR_EACH(runner, summary->runners, summary->n_runners) {
        table_add(&runners, "%s", runner->name ?: "");
        table_add(&runners, "%.2f%%", 100 * runner->availability);
        table_add(&runners, "%.1f", (double)runner->seconds_out / 60);
    }
    table_finish(&runners);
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

static void show_history(const json_t *history) {
    struct history_answer answer = {.summary = HISTORY_SUMMARY_EMPTY};

    fields_read(history_answer_fields, &answer, history);
    show_records(&answer, json_object_get(history, "records"));
    show_counts(&answer.summary);
    show_tables(&answer.summary);
    history_summary_done(&answer.summary);
}

/* A node's row in the ranking. */
struct node_rank {
    char *node;
    char *main_cause;    /* the check that kept its runners out for longest, or NULL */
    double availability; /* NAN if it is not known */
    uint64_t n_jobs, n_jobs_lost, n_faults_caught;
};

static const struct field node_rank_fields[] = {
    FIELD(struct node_rank, "node", node),
    FIELD(struct node_rank, "availability", availability),
    FIELD(struct node_rank, "jobs", n_jobs),
    FIELD(struct node_rank, "jobs_lost", n_jobs_lost),
    FIELD(struct node_rank, "faults_caught", n_faults_caught),
    FIELD(struct node_rank, "main_cause", main_cause, .flags = FIELD_NULL_IF_EMPTY),
    {0},
};

struct ranking {
    struct node_rank *nodes; /* the worst first */
    size_t count;
};

static const struct field ranking_fields[] = {
    FIELD_LIST(struct ranking, "nodes", nodes, count, node_rank_fields),
    {0},
};

static void ranking_done(struct ranking *ranking) {
    fields_release(ranking_fields, ranking);
}

/* Reads what `history --json` has written on some node. Returns an exit status. */
static int read_answer(const char *path, struct history_answer *ret) {
    _cleanup_text_ struct text bytes = {0}, content = {0};
    json_error_t error;
    int r = file_read(path, SUMMARY_FILE_MAX_BYTES, &bytes, NULL);

    if (r == -EFBIG)
        return complain(EXIT_USAGE, "%s is larger than %s; make it with --limit 0", path,
                        BYTES(SUMMARY_FILE_MAX_BYTES));
    if (r < 0)
        return complain(EXIT_USAGE, "cannot read %s: %s", path, error_text(r));
    decode_text(text_string(&bytes), bytes.length, &content);

    _cleanup_json_ json_t *history = json_loadb(text_string(&content), content.length, 0, &error);
    if (!history)
        return complain(EXIT_USAGE, "%s:%d: it is not JSON: %s", path, error.line, error.text);
    if (json_unpack_ex(history, NULL, JSON_VALIDATE_ONLY, "{s{s{si}}}", "summary", "jobs",
                       "total") < 0)
        return complain(EXIT_USAGE, "%s is not what `runner-health history --json` prints", path);
    fields_read(history_answer_fields, ret, history);
    return 0;
}

static bool is_worse(const struct node_rank *a, const struct node_rank *b) {
    if (a->n_jobs_lost != b->n_jobs_lost)
        return a->n_jobs_lost > b->n_jobs_lost;
    return !isnan(a->availability) && (isnan(b->availability) || a->availability < b->availability);
}

/* An earlier release's summary has no node's name, so the path of its file stands in. */
static void ranking_add(struct ranking *ranking, const struct history_summary *summary,
                        const char *path) {
    struct node_rank rank = {.node = xstrdup(*summary->node ? summary->node : path),
                             .availability = summary->availability,
                             .n_jobs = summary->n_jobs,
                             .n_jobs_lost = summary->n_jobs_by_outcome[JOB_OUTCOME_REFUSED] +
                                            summary->n_jobs_by_outcome[JOB_OUTCOME_FAULT],
                             .n_faults_caught = summary->n_faults_caught};
    struct node_rank *place = ARRAY_APPEND(ranking->nodes, ranking->count);

    if (summary->n_outages > 0 && !is_empty(summary->outages[0].check))
        rank.main_cause = xstrdup(summary->outages[0].check);
    for (; place > ranking->nodes && is_worse(&rank, place - 1); place--)
        *place = place[-1];
    *place = rank;
}

static void show_ranking(const struct ranking *ranking) {
    struct table table =
        TABLE("NODE", "JOBS LOST", "AVAILABLE", "JOBS", "FAULTS CAUGHT", "MOSTLY OUT FOR");

    printf("%zu node%s, the worst first.\n", ranking->count, plural(ranking->count));
    FOR_EACH(rank, ranking->nodes, ranking->count) {
        table_add(&table, "%s", rank->node);
        table_add(&table, "%" PRIu64, rank->n_jobs_lost);
        table_add(&table, isnan(rank->availability) ? "-" : "%.2f%%", 100 * rank->availability);
        table_add(&table, "%" PRIu64, rank->n_jobs);
        table_add(&table, "%" PRIu64, rank->n_faults_caught);
        table_add(&table, "%s", rank->main_cause ?: "-");
    }
    table_finish(&table);
}

static int rank_nodes(const struct arguments *arguments) {
    _cleanup_(ranking_done) struct ranking ranking = {0};

    if (!arguments->operand)
        return complain(EXIT_USAGE,
                        "--nodes needs the files that `runner-health history --json` wrote");
    for (char **path = arguments->operands; *path; path++) {
        struct history_answer answer = {.summary = HISTORY_SUMMARY_EMPTY};
        int status = read_answer(*path, &answer);

        if (status != 0)
            return status;
        ranking_add(&ranking, &answer.summary, *path);
        history_summary_done(&answer.summary);
    }

    _cleanup_json_ json_t *result = fields_write(ranking_fields, &ranking);
    if (arguments->json)
        print_json(result);
    else
        show_ranking(&ranking);
    return EXIT_HEALTHY;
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
        show_history(history);
    return EXIT_HEALTHY;
}
