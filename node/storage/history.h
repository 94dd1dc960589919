/* The history's files: one JSON record a line, in a current file and an earlier one.
 *
 * A query filters and counts records as structs, but returns the lines as they were stored, so that
 * it loses no key that this release does not know. history-record.h says when the format needs a
 * new version. The functions that take a folder block, so the daemon calls them in children. */
#pragma once

#include "node/storage/history-summary.h"

#define HISTORY_LIMIT_MAX 10000

/* A query as the user typed it. NULL stands for an option that was not given. */
struct history_query {
    const char *runner, *since, *until, *run, *workflow, *repository, *type, *outcome, *limit;
    const char *result, *gpu;
};

extern const struct field history_query_fields[];

/* An empty string, RECORD_UNKNOWN and JOB_OUTCOME_UNKNOWN match every record. */
struct history_filter {
    uint64_t since_wall_usec, until_wall_usec;
    char runner[RUNNER_NAME_SIZE], repository[256], workflow[256], run_id[24];
    enum record_type type;
    enum job_outcome outcome;
    bool has_result;
    enum job_result result;
    /* The filter takes the part that was last at this address or, if `part` is set, that one. */
    char gpu[PCI_ADDRESS_SIZE];
    const struct gpu_stay *part;
    uint64_t limit; /* on the records returned, which are the newest; the summary counts all */

    char node[256];           /* the node's name, for the summary */
    struct versions versions; /* for the summary */
    struct gpu_stays stays;   /* borrowed; without them, each address is taken for one part */
    const json_t *runners;    /* optional: the names of runners that count even with no record */
    /* Optional: whether the reader may see the names in a record. If not, the names are removed
     * before the record is matched, so that a filter cannot reveal them. */
    bool (*may_see)(const struct history_record *record, const void *userdata);
    const void *userdata;
};

/* The answer to a query, but for its "records". */
struct history_answer {
    uint64_t version, n_matched;
    uint64_t n_damaged, n_later; /* lines that were skipped: no records, or of a later version */
    struct history_summary summary;
    struct gpu_stays part; /* where the GPU that the query names has been */
};

extern const struct field history_answer_fields[];

void history_answer_done(struct history_answer *answer);

/* `object` has the keys of history_query_fields. On -EINVAL, *ret_error names the cause. */
int history_filter_parse(const json_t *object, uint64_t wall_usec, struct history_filter *ret,
                         char **ret_error);

/* Skips the records that the file already ends with, so a call can be repeated after a crash. Each
 * record has an id, so two that are otherwise equal are both written. */
int history_append(const char *folder, const json_t *records, uint64_t max_bytes);
/* Returns a history_answer with its "records". `ongoing`, which may be NULL, holds records that are
 * not in the files yet. */
int history_read(const char *folder, const struct history_filter *filter, const json_t *ongoing,
                 json_t **ret);
