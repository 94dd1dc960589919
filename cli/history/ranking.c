#include "cli/history/ranking.h"

#include <inttypes.h>
#include <stdio.h>

#include "cli/table.h"
#include "common/decode.h"
#include "common/file.h"
#include "common/quantity.h"
#include "node/storage/history.h"

#define SUMMARY_FILE_MAX_BYTES (64 * MIB)
/* Each node is ranked as if it had also run this many jobs without trouble, so that one bad job of
 * two does not outweigh thirty of a hundred. */
#define JOBS_GRANTED 20

/* A node's row in the ranking. */
struct node_rank {
    char *node;
    char *main_cause;    /* the check that kept its runners out for longest, or NULL */
    double availability; /* NAN if it is not known */
    uint64_t n_jobs, n_jobs_lost, n_faults_caught;
    uint64_t n_succeeded, n_failed;
    bool fails_more; /* than the other nodes */
    double harm;     /* the share of its jobs that the node is taken to cost */
    struct versions versions;
};

/* A version in which the worst node differs from most of the others. */
struct difference {
    char *what, *own, *usual;
    uint64_t n_usual, n_others; /* the others are those whose version is known */
};

struct ranking {
    struct node_rank *nodes;
    size_t count;
    struct difference *differences;
    size_t n_differences;
    bool has_compared; /* the worst node and another have told their versions */
};

static const struct field node_rank_fields[] = {
    FIELD(struct node_rank, "node", node),
    FIELD(struct node_rank, "availability", availability),
    FIELD(struct node_rank, "jobs", n_jobs),
    FIELD(struct node_rank, "jobs_lost", n_jobs_lost),
    FIELD(struct node_rank, "jobs_succeeded", n_succeeded),
    FIELD(struct node_rank, "jobs_failed", n_failed),
    FIELD(struct node_rank, "fails_more", fails_more),
    FIELD(struct node_rank, "faults_caught", n_faults_caught),
    FIELD(struct node_rank, "main_cause", main_cause, .flags = FIELD_NULL_IF_EMPTY),
    FIELD_STRUCT(struct node_rank, "versions", versions, versions_fields),
    {0},
};

static const struct field difference_fields[] = {
    FIELD(struct difference, "what", what),
    FIELD(struct difference, "version", own),
    FIELD(struct difference, "usual", usual),
    FIELD(struct difference, "nodes_with_usual", n_usual),
    FIELD(struct difference, "other_nodes", n_others),
    {0},
};

static const struct field ranking_fields[] = {
    FIELD_LIST(struct ranking, "nodes", nodes, count, node_rank_fields),
    FIELD_LIST(struct ranking, "differences", differences, n_differences, difference_fields),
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

/* An earlier release's summary has no node's name, so the path of its file stands in. */
static void ranking_add(struct ranking *ranking, const struct history_summary *summary,
                        const char *path) {
    struct node_rank *rank = ARRAY_APPEND(ranking->nodes, ranking->count);

    *rank = (struct node_rank){.node = xstrdup(*summary->node ? summary->node : path),
                               .availability = summary->availability,
                               .n_jobs = summary->n_jobs,
                               .n_jobs_lost = summary->n_jobs_by_outcome[JOB_OUTCOME_REFUSED] +
                                              summary->n_jobs_by_outcome[JOB_OUTCOME_FAULT],
                               .n_faults_caught = summary->n_faults_caught,
                               .n_succeeded = summary->results.of[JOB_RESULT_SUCCEEDED],
                               .n_failed = summary->results.of[JOB_RESULT_FAILED],
                               .versions = summary->versions};
    if (summary->n_outages > 0 && !is_empty(summary->outages[0].check))
        rank->main_cause = xstrdup(summary->outages[0].check);
}

/* A cancelled job, and one whose result is unknown, say nothing either way. */
static double count_decided(const struct node_rank *rank) {
    return (double)rank->n_succeeded + (double)rank->n_failed;
}

/* Returns how many more of the node's jobs failed than would have on the other nodes, or 0 if that
 * is a single job or within two standard deviations. */
static double count_excess_failures(const struct ranking *ranking, const struct node_rank *rank) {
    double n_own = count_decided(rank), n_others = 0, n_others_failed = 0;

    FOR_EACH(other, ranking->nodes, ranking->count)
        if (other != rank) {
            n_others += count_decided(other);
            n_others_failed += (double)other->n_failed;
        }
    if (n_others < 1)
        return 0;

    /* Adding one job of each result keeps a few jobs from giving a share of exactly 0 or 1. */
    double usual = (n_others_failed + 1) / (n_others + 2),
           excess = (double)rank->n_failed - usual * n_own,
           variance = n_own * usual * (1 - usual) * (1 + n_own / n_others);
    return excess > 1 && excess * excess > 4 * variance ? excess : 0;
}

static bool is_worse(const struct node_rank *a, const struct node_rank *b) {
    if (a->harm > b->harm || a->harm < b->harm)
        return a->harm > b->harm;
    return !isnan(a->availability) && (isnan(b->availability) || a->availability < b->availability);
}

/* A lost job has mostly failed too, so the larger share counts, and not their sum. Equal nodes stay
 * in the sequence of their files. */
static void ranking_sort(struct ranking *ranking) {
    FOR_EACH(rank, ranking->nodes, ranking->count) {
        double excess = count_excess_failures(ranking, rank);

        rank->fails_more = excess > 0;
        rank->harm = MAX((double)rank->n_jobs_lost / ((double)rank->n_jobs + JOBS_GRANTED),
                         excess / (count_decided(rank) + JOBS_GRANTED));
    }
    FOR_EACH(next, ranking->nodes, ranking->count) {
        struct node_rank rank = *next, *place = next;

        for (; place > ranking->nodes && is_worse(&rank, place - 1); place--)
            *place = place[-1];
        *place = rank;
    }
}

static size_t count_others_with(const struct ranking *ranking, enum version_kind kind,
                                const char *version) {
    size_t count = 0;

    FOR_EACH(other, ranking->nodes + 1, ranking->count - 1)
        count += streq(other->versions.of[kind], version);
    return count;
}

static void compare_version(struct ranking *ranking, enum version_kind kind) {
    const char *own = ranking->nodes[0].versions.of[kind], *usual = own;
    size_t n_usual = count_others_with(ranking, kind, own),
           n_others = ranking->count - 1 - count_others_with(ranking, kind, "");

    if (!*own || n_others == 0)
        return;
    ranking->has_compared = true;
    FOR_EACH(other, ranking->nodes + 1, ranking->count - 1) {
        const char *version = other->versions.of[kind];
        size_t count =
            *version && !streq(version, usual) ? count_others_with(ranking, kind, version) : 0;

        if (count > n_usual) {
            usual = version;
            n_usual = count;
        }
    }
    if (usual != own)
        *ARRAY_APPEND(ranking->differences, ranking->n_differences) =
            (struct difference){.what = xstrdup(version_kind_name(kind)),
                                .own = xstrdup(own),
                                .usual = xstrdup(usual),
                                .n_usual = n_usual,
                                .n_others = n_others};
}

static void show_nodes(const struct ranking *ranking) {
    struct table table = TABLE("NODE", "JOBS LOST", "AVAILABLE", "JOBS", "FAILED", "FAULTS CAUGHT",
                               "MOSTLY OUT FOR");

    printf("%zu node%s, the worst first.\n", ranking->count, plural(ranking->count));
    FOR_EACH(rank, ranking->nodes, ranking->count) {
        table_add(&table, "%s", rank->node);
        table_add(&table, "%" PRIu64, rank->n_jobs_lost);
        table_add(&table, isnan(rank->availability) ? "-" : "%.2f%%", 100 * rank->availability);
        table_add(&table, "%" PRIu64, rank->n_jobs);
        if (count_decided(rank) > 0)
            table_add(&table, "%.0f%%%s", 100 * (double)rank->n_failed / count_decided(rank),
                      rank->fails_more ? " (high)" : "");
        else
            table_add(&table, "-");
        table_add(&table, "%" PRIu64, rank->n_faults_caught);
        table_add(&table, "%s", rank->main_cause ?: "-");
    }
    table_finish(&table);
}

static void show_differences(const struct ranking *ranking) {
    struct table table = TABLE("DIFFERS IN", "THE WORST NODE", "THE OTHERS");

    FOR_EACH(difference, ranking->differences, ranking->n_differences) {
        table_add(&table, "%s", difference->what);
        table_add(&table, "%s", difference->own);
        table_add(&table, "%s (%" PRIu64 " of %" PRIu64 ")", difference->usual, difference->n_usual,
                  difference->n_others);
    }
    table_finish(&table);
    if (ranking->has_compared && ranking->n_differences == 0)
        puts("\nThe worst node has the usual versions.");
}

int rank_nodes(const struct arguments *arguments) {
    _cleanup_(ranking_done) struct ranking ranking = {0};

    if (!arguments->operand)
        return complain(EXIT_USAGE,
                        "--nodes needs the files that `runner-health history --json` wrote");
    for (char **path = arguments->operands; *path; path++) {
        _cleanup_(history_answer_done) struct history_answer answer = {.summary =
                                                                           HISTORY_SUMMARY_EMPTY};
        int status = read_answer(*path, &answer);

        if (status != 0)
            return status;
        ranking_add(&ranking, &answer.summary, *path);
    }
    ranking_sort(&ranking);
    for (enum version_kind kind = 0; ranking.count > 1 && kind < VERSION_KIND_COUNT; kind++)
        compare_version(&ranking, kind);

    _cleanup_json_ json_t *result = fields_write(ranking_fields, &ranking);
    if (arguments->json) {
        print_json(result);
    } else {
        show_nodes(&ranking);
        show_differences(&ranking);
    }
    return EXIT_HEALTHY;
}
