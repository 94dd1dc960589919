#include "node/storage/history.h"

#include <stdio.h>

#include "common/file.h"
#include "common/quantity.h"
#include "node/storage/history-summary.h"

#define CURRENT_FILE "history.jsonl"
#define EARLIER_FILE "history.1.jsonl"
#define DEFAULT_LIMIT 50
/* More than one call of history_append() writes. */
#define TAIL_BYTES (256 * KIB)

DEFINE_CLEANUP(FILE *, fclose)

static bool parse_time(const char *text, uint64_t wall_usec, uint64_t *ret) {
    uint64_t ago_usec;

    if (!*text || parse_date(text, ret) >= 0)
        return true;
    if (parse_duration(text, &ago_usec) < 0)
        return false;
    *ret = usec_between(ago_usec, wall_usec);
    return true;
}

static bool is_one_of(const char *word, const char *words) {
    _cleanup_free_ char *padded = xasprintf(" %s,", word);

    return !*word || (!strchr(word, ',') && strstr(words, padded));
}

int history_filter_parse(const json_t *query, uint64_t wall_usec, struct history_filter *ret,
                         char **ret_error) {
    const char *limit = json_get_string(query, "limit");

    *ret = (struct history_filter){.until_wall_usec = UINT64_MAX, .limit = DEFAULT_LIMIT};
    COPY_STRING(ret->runner, json_get_string(query, "runner"));
    COPY_STRING(ret->repository, json_get_string(query, "repository"));
    COPY_STRING(ret->workflow, json_get_string(query, "workflow"));
    COPY_STRING(ret->run_id, json_get_string(query, "run"));
    COPY_STRING(ret->type, json_get_string(query, "type"));
    COPY_STRING(ret->outcome, json_get_string(query, "outcome"));

    if (!parse_time(json_get_string(query, "since"), wall_usec, &ret->since_wall_usec) ||
        !parse_time(json_get_string(query, "until"), wall_usec, &ret->until_wall_usec))
        *ret_error =
            xstrdup("since or until takes an age such as 7d, or a date such as 2025-06-01");
    else if (*limit && (parse_u64(limit, 10, &ret->limit) < 0 || ret->limit > HISTORY_LIMIT_MAX))
        *ret_error = xasprintf("limit takes a number from 0 to %d", HISTORY_LIMIT_MAX);
    else if (!is_one_of(ret->type, " job, cleanup, outage, recovery,"))
        *ret_error = xstrdup("type is job, cleanup, outage or recovery");
    else if (!is_one_of(ret->outcome, " clean, leaked, fault, refused, would_refuse,"))
        *ret_error = xstrdup("outcome is clean, leaked, fault, refused or would_refuse");
    else
        return 0;
    return -EINVAL;
}

static int open_current(const char *folder, uint64_t wanted_bytes, uint64_t max_bytes) {
    _cleanup_free_ char *current = xasprintf("%s/" CURRENT_FILE, folder),
                        *earlier = xasprintf("%s/" EARLIER_FILE, folder);
    struct stat status;

    if (stat(current, &status) >= 0 && (uint64_t)status.st_size + wanted_bytes > max_bytes / 2 &&
        rename(current, earlier) < 0)
        return negative_errno();

    int fd = open(current, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    return fd < 0 ? negative_errno() : fd;
}

/* Empty if there is no file. */
static char *read_tail(const char *folder) {
    _cleanup_free_ char *path = xasprintf("%s/" CURRENT_FILE, folder);
    _cleanup_close_ int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
    char *tail = xcalloc(1, TAIL_BYTES + 1);
    ssize_t length =
        fd < 0 ? 0
               : pread(fd, tail, TAIL_BYTES, MAX(lseek(fd, 0, SEEK_END) - (off_t)TAIL_BYTES, 0));

    /* A power cut can leave NULs. */
    for (ssize_t i = 0; i < length; i++)
        if (!tail[i])
            tail[i] = ' ';
    return tail;
}

int history_append(const char *folder, const json_t *records, uint64_t max_bytes) {
    _cleanup_free_ char *tail = read_tail(folder);
    _cleanup_text_ struct text lines = {0};
    const json_t *record;
    size_t i;

    json_array_foreach(records, i, record) {
        _cleanup_free_ char *line = must(json_dumps(record, JSON_COMPACT));

        if (!strstr(tail, line))
            text_addf(&lines, "%s\n", line);
    }

    _cleanup_close_ int fd = open_current(folder, lines.length + 1, max_bytes);
    if (fd < 0)
        return fd;

    /* A torn record must not take the next one with it. */
    off_t size = lseek(fd, 0, SEEK_END);
    char last = '\n';
    int r = size > 0 && pread(fd, &last, 1, size - 1) == 1 && last != '\n'
                ? file_write_all(fd, "\n", 1)
                : 0;
    r = r ?: file_write_all(fd, text_string(&lines), lines.length);
    /* They will all be sent again. */
    if (r < 0)
        return ftruncate(fd, size) < 0 ? negative_errno() : r;
    fdatasync(fd);
    return 0;
}

struct reading {
    const struct history_filter *filter;
    struct history_summary summary;
    json_t **newest; /* a ring */
    uint64_t n_matched, n_damaged;
};

static bool has_text(const json_t *record, const char *key, const char *wanted) {
    return !*wanted || strcasecmp(json_get_string(record, key), wanted) == 0;
}

static void hide_names(json_t *record) {
    static const char *const names[] = {"repository", "workflow", "job",
                                        "run_id",     "attempt",  "url"};

    if (streq(json_get_string(record, "type"), "job"))
        FOR_EACH(name, names, ELEMENTSOF(names))
            json_object_set_new(record, *name, json_null());
    json_array_clear(json_object_get(record, "leftovers"));
}

static void take_record(struct reading *reading, json_t *record) {
    const struct history_filter *filter = reading->filter;
    uint64_t time_usec = json_get_date(record, "time");

    if (filter->may_see && !filter->may_see(record, filter->userdata))
        hide_names(record);
    history_summary_note(&reading->summary, record, has_text(record, "runner", filter->runner));
    if (time_usec + USEC_PER_SEC <= filter->since_wall_usec ||
        (json_get_date(record, "started") ?: time_usec) > filter->until_wall_usec ||
        !has_text(record, "runner", filter->runner) || !has_text(record, "type", filter->type) ||
        !has_text(record, "repository", filter->repository) ||
        !has_text(record, "workflow", filter->workflow) ||
        !has_text(record, "run_id", filter->run_id) ||
        !has_text(record, "outcome", filter->outcome))
        return;
    history_summary_add(&reading->summary, record);
    if (filter->limit > 0) {
        json_t **slot = &reading->newest[reading->n_matched % filter->limit];

        json_decref(*slot);
        *slot = json_incref(record);
    }
    reading->n_matched++;
}

static void read_file(struct reading *reading, FILE *file) {
    _cleanup_free_ char *line = NULL;
    size_t size = 0;

    for (ssize_t length; file && (length = getline(&line, &size, file)) > 0;) {
        _cleanup_json_ json_t *record = json_loadb(line, (size_t)length, 0, NULL);

        if (*json_get_string(record, "type"))
            take_record(reading, record);
        else
            reading->n_damaged++;
    }
}

static int open_for_reading(const char *folder, const char *name, FILE **ret) {
    _cleanup_free_ char *path = xasprintf("%s/%s", folder, name);

    *ret = fopen(path, "re");
    return *ret || errno == ENOENT ? 0 : negative_errno();
}

int history_read(const char *folder, const struct history_filter *filter, const json_t *ongoing,
                 json_t **ret) {
    _cleanup_(fclosep) FILE *earlier = NULL, *current = NULL;
    _cleanup_free_ json_t **newest = xcalloc(filter->limit + 1, sizeof(json_t *));
    int r = open_for_reading(folder, EARLIER_FILE, &earlier)
                ?: open_for_reading(folder, CURRENT_FILE, &current);
    json_t *record;
    size_t i;

    if (r < 0)
        return r;

    struct reading reading = {
        filter, history_summary_new(filter->since_wall_usec, filter->until_wall_usec), newest};
    json_array_foreach(*filter->runner ? NULL : filter->runners, i, record)
        history_summary_add_runner(&reading.summary, json_string_value(record));
    read_file(&reading, earlier);
    read_file(&reading, current);
    json_array_foreach(ongoing, i, record)
        take_record(&reading, record);

    json_t *records = json_array();
    for (uint64_t n = reading.n_matched - MIN(reading.n_matched, filter->limit);
         n < reading.n_matched; n++)
        json_array_append_new(records, newest[n % filter->limit]);
    *ret = must(json_pack("{si sI sI so so}", "version", HISTORY_VERSION, "matched",
                          (json_int_t)reading.n_matched, "damaged", (json_int_t)reading.n_damaged,
                          "summary", history_summary_finish(&reading.summary, filter->node),
                          "records", records));
    return 0;
}
