#include "cli/history/ranking.h"

#include <inttypes.h>
#include <stdio.h>

#include "cli/table.h"
#include "common/decode.h"
#include "common/file.h"
#include "common/quantity.h"

#define FILE_MAX_BYTES (64 * MIB)

static bool is_known(const json_t *row) {
    return json_is_number(json_object_get(row, "availability"));
}

static double availability_of(const json_t *row) {
    return json_number_value(json_object_get(row, "availability"));
}

/* An earlier release wrote neither the node's name nor its availability. */
static json_t *make_row(const json_t *summary, const char *path) {
    const json_t *jobs = json_object_get(summary, "jobs");
    const char *node = json_get_string(summary, "node");

    return must(
        json_pack("{so so so so so so}", "node", json_text(*node ? node : path), "availability",
                  is_known(summary) ? json_real(availability_of(summary)) : json_null(), "jobs",
                  json_u64(json_get_u64(jobs, "total")), "jobs_lost",
                  json_u64(json_get_u64(jobs, "refused") + json_get_u64(jobs, "fault")),
                  "faults_caught", json_u64(json_get_u64(summary, "faults_caught")), "main_cause",
                  json_text_or_null(json_get_string(
                      json_array_get(json_object_get(summary, "out_of_service"), 0), "check"))));
}

static int read_row(const char *path, json_t **ret) {
    _cleanup_text_ struct text bytes = {0}, content = {0};
    json_error_t error;
    int r = file_read(path, FILE_MAX_BYTES, &bytes, NULL);

    if (r == -EFBIG)
        return complain(EXIT_USAGE, "%s is larger than %s; make it with --limit 0", path,
                        BYTES(FILE_MAX_BYTES));
    if (r < 0)
        return complain(EXIT_USAGE, "cannot read %s: %s", path, error_text(r));
    decode_text(text_string(&bytes), bytes.length, &content);

    _cleanup_json_ json_t *history = json_loadb(text_string(&content), content.length, 0, &error);
    if (!history)
        return complain(EXIT_USAGE, "%s:%d: it is not JSON: %s", path, error.line, error.text);
    if (json_unpack_ex(history, NULL, JSON_VALIDATE_ONLY, "{s{s{si}}}", "summary", "jobs",
                       "total") < 0)
        return complain(EXIT_USAGE, "%s is not what `runner-health history --json` prints", path);
    *ret = make_row(json_object_get(history, "summary"), path);
    return 0;
}

static bool is_worse(const json_t *a, const json_t *b) {
    if (json_get_u64(a, "jobs_lost") != json_get_u64(b, "jobs_lost"))
        return json_get_u64(a, "jobs_lost") > json_get_u64(b, "jobs_lost");
    return is_known(a) && (!is_known(b) || availability_of(a) < availability_of(b));
}

static void print_rows(const json_t *rows) {
    struct table table =
        TABLE("NODE", "JOBS LOST", "AVAILABLE", "JOBS", "FAULTS CAUGHT", "MOSTLY OUT FOR");
    const json_t *row;
    size_t i;

    printf("%zu node%s, the worst first.\n", json_array_size(rows), plural(json_array_size(rows)));
    json_array_foreach(rows, i, row) {
        table_add(&table, "%s", json_get_string(row, "node"));
        table_add(&table, "%" PRIu64, json_get_u64(row, "jobs_lost"));
        table_add(&table, is_known(row) ? "%.2f%%" : "-", 100 * availability_of(row));
        table_add(&table, "%" PRIu64, json_get_u64(row, "jobs"));
        table_add(&table, "%" PRIu64, json_get_u64(row, "faults_caught"));
        table_add(&table, "%s", json_string_value(json_object_get(row, "main_cause")) ?: "-");
    }
    table_finish(&table);
}

int rank_nodes(const struct arguments *arguments) {
    _cleanup_json_ json_t *rows = json_array(), *result = json_pack("{sO}", "nodes", rows);

    if (!arguments->operand)
        return complain(EXIT_USAGE,
                        "--nodes needs the files that `runner-health history --json` wrote");
    for (char **path = arguments->operands; *path; path++) {
        json_t *row = NULL;
        size_t place = 0;
        int status = read_row(*path, &row);

        if (status != 0)
            return status;
        while (place < json_array_size(rows) && !is_worse(row, json_array_get(rows, place)))
            place++;
        json_array_insert_new(rows, place, row);
    }
    if (arguments->json)
        print_json(result);
    else
        print_rows(rows);
    return EXIT_HEALTHY;
}
