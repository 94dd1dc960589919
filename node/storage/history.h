/* The history: a JSON record a line, in two files that take turns. All of this blocks. */
#pragma once

#include "common/json.h"

/* Each record has it. Raise it only with a migration in the reader. */
#define HISTORY_VERSION 1
#define HISTORY_LIMIT_MAX 10000

/* Empty strings match everything. */
struct history_filter {
    uint64_t since_wall_usec, until_wall_usec;
    char runner[64], repository[256], workflow[256], run_id[24], type[16], outcome[16];
    char node[256];        /* its name, for the summary */
    const json_t *runners; /* optional: the names of those that count even with no record */
    uint64_t limit;        /* on the records returned, which are the newest; not on the summary */
    /* Optional: whether the reader may see the names in a record. They are taken out of the others
     * before the filter sees them. */
    bool (*may_see)(const json_t *record, const void *userdata);
    const void *userdata;
};

/* From an object of strings, named as the members are. On -EINVAL, *ret_error names the cause. */
int history_filter_parse(const json_t *query, uint64_t wall_usec, struct history_filter *ret,
                         char **ret_error);

/* Leaves out those that the file ends with already, so a call can be repeated. Their ids keep
 * equal records apart. */
int history_append(const char *folder, const json_t *records, uint64_t max_bytes);
/* `ongoing`, which may be NULL, holds records that are not in the files yet. */
int history_read(const char *folder, const struct history_filter *filter, const json_t *ongoing,
                 json_t **ret);
