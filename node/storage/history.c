#include "node/storage/history.h"

#include <stdio.h>

#include "common/file.h"
#include "common/quantity.h"

#define CURRENT_FILE "history.jsonl"
#define EARLIER_FILE "history.1.jsonl"
/* A record that is dated before an earlier one in its file gives that one's date under this key. */
#define LATEST_KEY "latest_time"
#define DEFAULT_LIMIT 50
/* This is more than one call of history_append() ever writes. */
#define TAIL_BYTES (256 * KIB)
/* Reading this much costs no more than searching it. */
#define SEARCH_BYTES_MIN (16 * KIB)

DEFINE_CLEANUP(FILE *, fclose)

const struct field history_query_fields[] = {
    FIELD_TEXT(struct history_query, "runner", runner, .flags = FIELD_OMIT_EMPTY),
    FIELD_TEXT(struct history_query, "since", since, .flags = FIELD_OMIT_EMPTY),
    FIELD_TEXT(struct history_query, "until", until, .flags = FIELD_OMIT_EMPTY),
    FIELD_TEXT(struct history_query, "run", run, .flags = FIELD_OMIT_EMPTY),
    FIELD_TEXT(struct history_query, "workflow", workflow, .flags = FIELD_OMIT_EMPTY),
    FIELD_TEXT(struct history_query, "repository", repository, .flags = FIELD_OMIT_EMPTY),
    FIELD_TEXT(struct history_query, "type", type, .flags = FIELD_OMIT_EMPTY),
    FIELD_TEXT(struct history_query, "outcome", outcome, .flags = FIELD_OMIT_EMPTY),
    FIELD_TEXT(struct history_query, "result", result, .flags = FIELD_OMIT_EMPTY),
    FIELD_TEXT(struct history_query, "gpu", gpu, .flags = FIELD_OMIT_EMPTY),
    FIELD_TEXT(struct history_query, "limit", limit, .flags = FIELD_OMIT_EMPTY),
    {0},
};

const struct field history_answer_fields[] = {
    FIELD(struct history_answer, "version", version),
    FIELD(struct history_answer, "matched", n_matched),
    FIELD(struct history_answer, "damaged", n_damaged),
    FIELD(struct history_answer, "later_version", n_later, .flags = FIELD_OMIT_EMPTY),
    FIELD_STRUCT(struct history_answer, "summary", summary, history_summary_fields),
    FIELD_LIST(struct history_answer, "gpu_stays", part.items, part.count, gpu_stay_fields,
               .flags = FIELD_OMIT_EMPTY),
    {0},
};

void history_answer_done(struct history_answer *answer) {
    fields_release(history_answer_fields, answer);
}

/* Takes a date, or an age such as "7d". No text leaves *ret as it is. */
static bool parse_time(const char *text, uint64_t wall_usec, uint64_t *ret) {
    uint64_t ago_usec;

    if (is_empty(text) || parse_date(text, ret) >= 0)
        return true;
    if (parse_duration(text, &ago_usec) < 0)
        return false;
    *ret = usec_between(ago_usec, wall_usec);
    return true;
}

/* Returns what is wrong with the query, or NULL. */
static char *make_filter(const struct history_query *query, uint64_t wall_usec,
                         struct history_filter *ret) {
    *ret = (struct history_filter){.until_wall_usec = UINT64_MAX, .limit = DEFAULT_LIMIT};
    COPY_STRING(ret->runner, query->runner ?: "");
    COPY_STRING(ret->repository, query->repository ?: "");
    COPY_STRING(ret->workflow, query->workflow ?: "");
    COPY_STRING(ret->run_id, query->run ?: "");
    for (enum record_type type = RECORD_JOB; type < RECORD_TYPE_COUNT; type++)
        if (streq_ptr(query->type, record_type_name(type)))
            ret->type = type;
    for (enum job_outcome outcome = JOB_OUTCOME_CLEAN; outcome < JOB_OUTCOME_COUNT; outcome++)
        if (streq_ptr(query->outcome, job_outcome_name(outcome)))
            ret->outcome = outcome;
    for (enum job_result result = 0; result < JOB_RESULT_COUNT; result++)
        if (streq_ptr(query->result, job_result_name(result))) {
            ret->has_result = true;
            ret->result = result;
        }

    if (!parse_time(query->since, wall_usec, &ret->since_wall_usec) ||
        !parse_time(query->until, wall_usec, &ret->until_wall_usec))
        return xstrdup("since or until takes an age such as 7d, or a date such as 2025-06-01");
    if (!is_empty(query->limit) &&
        (parse_u64(query->limit, 10, &ret->limit) < 0 || ret->limit > HISTORY_LIMIT_MAX))
        return xasprintf("limit takes a number from 0 to %d", HISTORY_LIMIT_MAX);
    if (!is_empty(query->type) && ret->type == RECORD_UNKNOWN)
        return xstrdup("type is job, cleanup, outage, recovery or gpu");
    if (!is_empty(query->result) && !ret->has_result)
        return xstrdup("result is succeeded, failed, cancelled or unknown");
    if (!is_empty(query->gpu) && pci_address_parse(query->gpu, ret->gpu) < 0)
        return xstrdup("gpu takes a PCI address, such as 0000:05:00.0");
    if (!is_empty(query->outcome) && ret->outcome == JOB_OUTCOME_UNKNOWN)
        return xstrdup("outcome is clean, leaked, fault, refused or would_refuse");
    return NULL;
}

int history_filter_parse(const json_t *object, uint64_t wall_usec, struct history_filter *ret,
                         char **ret_error) {
    struct history_query query = {0};

    fields_read(history_query_fields, &query, object);
    *ret_error = make_filter(&query, wall_usec, ret);
    fields_release(history_query_fields, &query);
    return *ret_error ? -EINVAL : 0;
}

/* Opens the current file for appending. If `wanted_bytes` would take that past its half of
 * `max_bytes`, it first replaces the earlier file. */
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

/* Returns the end of the current file, or an empty string if there is no file. */
static char *read_tail(const char *folder) {
    _cleanup_free_ char *path = xasprintf("%s/" CURRENT_FILE, folder);
    _cleanup_close_ int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
    char *tail = xcalloc(1, TAIL_BYTES + 1);
    ssize_t length =
        fd < 0 ? 0
               : pread(fd, tail, TAIL_BYTES, MAX(lseek(fd, 0, SEEK_END) - (off_t)TAIL_BYTES, 0));

    /* A power cut can leave NULs, which would hide the rest from strstr(). */
    for (ssize_t i = 0; i < length; i++)
        if (!tail[i])
            tail[i] = ' ';
    return tail;
}

/* The latest date in the file up to this record. It never falls, even if the clock is set back. */
static uint64_t latest_of(const json_t *record) {
    return MAX(json_get_date(record, "time"), json_get_date(record, LATEST_KEY));
}

static uint64_t latest_in_tail(const char *tail) {
    uint64_t latest = 0;

    for (const char *end = tail + strlen(tail), *start; end > tail && !latest; end = start) {
        start = memrchr(tail, '\n', (size_t)(end - tail)) ?: tail;

        _cleanup_json_ json_t *record = json_loadb(start, (size_t)(end - start), 0, NULL);
        latest = latest_of(record);
    }
    return latest;
}

/* Leaves out the records that the tail has already. */
static struct text make_lines(const json_t *records, const char *tail, uint64_t latest) {
    struct text lines = {0};
    const json_t *record;
    size_t i;

    json_array_foreach(records, i, record) {
        _cleanup_free_ char *line = must(json_dumps(record, JSON_COMPACT));
        const char *after_brace = line + 1;

        if (strstr(tail, after_brace))
            continue;
        if (latest_of(record) < latest)
            text_addf(&lines, "{\"" LATEST_KEY "\":\"%s\",%s\n", DATE(latest), after_brace);
        else
            text_addf(&lines, "%s\n", line);
        latest = MAX(latest, latest_of(record));
    }
    return lines;
}

int history_append(const char *folder, const json_t *records, uint64_t max_bytes) {
    _cleanup_free_ char *tail = read_tail(folder);
    _cleanup_text_ struct text lines = make_lines(records, tail, latest_in_tail(tail));
    _cleanup_close_ int fd = open_current(folder, lines.length + 1, max_bytes);

    if (fd < 0)
        return fd;

    /* A new file starts afresh, or one date far ahead would slow every search for good. */
    off_t size = lseek(fd, 0, SEEK_END);
    if (size == 0) {
        text_done(&lines);
        lines = make_lines(records, tail, 0);
    }

    /* A crash may have left half a line, which must not spoil the next record too. */
    char last = '\n';
    int r = size > 0 && pread(fd, &last, 1, size - 1) == 1 && last != '\n'
                ? file_write_all(fd, "\n", 1)
                : 0;
    r = r ?: file_write_all(fd, text_string(&lines), lines.length);
    /* The caller will try all the records again, so no part of them may stay. */
    if (r < 0)
        return ftruncate(fd, size) < 0 ? negative_errno() : r;
    fdatasync(fd);
    return 0;
}

struct reading {
    const struct history_filter *filter;
    struct tally *tally;
    json_t **newest; /* a ring of the last `limit` records that matched */
    struct history_answer answer;
};

static bool text_matches(const char *wanted, const char *text) {
    return !*wanted || (text && strcasecmp(text, wanted) == 0);
}

/* An outage has its GPU's fault in it, so that fault's own record is shown only on request. */
static bool filter_matches(const struct history_filter *filter,
                           const struct history_record *record) {
    if (record->type == RECORD_GPU && filter->type != RECORD_GPU && !*filter->gpu)
        return false;
    if (filter->has_result && (record->type != RECORD_JOB || record->job.result != filter->result))
        return false;
    return record_is_within(record, filter->since_wall_usec, filter->until_wall_usec) &&
           (filter->type == RECORD_UNKNOWN || filter->type == record->type) &&
           (filter->outcome == JOB_OUTCOME_UNKNOWN || filter->outcome == record->job.outcome) &&
           text_matches(filter->runner, record->runner) &&
           text_matches(filter->repository, record->job.repository) &&
           text_matches(filter->workflow, record->job.workflow) &&
           text_matches(filter->run_id, record->job.run_id);
}

/* Lists the stays of the part that the filter asks for. */
static struct gpu_stays find_part(const struct history_filter *filter) {
    const struct gpu_stay *wanted = filter->part ?: stays_last_at(&filter->stays, filter->gpu);
    struct gpu_stays part = {0};

    FOR_EACH(stay, filter->stays.items, filter->stays.count)
        if (wanted && identity_equal(&stay->identity, &wanted->identity))
            *ARRAY_APPEND(part.items, part.count) = *stay;
    if (*filter->gpu && part.count == 0) {
        struct gpu_stay *nameless = ARRAY_APPEND(part.items, part.count);

        COPY_STRING(nameless->address, filter->gpu);
    }
    return part;
}

enum bearing {
    BEARING_NONE,
    BEARING_COUNTED, /* the record counts in the summary, and is not listed */
    BEARING_LISTED,
};

static enum bearing bearing_on_address(const struct history_record *record, const char *address) {
    if (record->type == RECORD_GPU && streq(record->gpu.address, address))
        return BEARING_LISTED;
    if (record->type == RECORD_RECOVERY && strstr(record->recovery.gpus ?: "", address))
        return BEARING_LISTED;
    if (record->type != RECORD_JOB)
        return BEARING_NONE;
    if (job_is_lost_to_gpu(&record->job, address))
        return BEARING_LISTED;
    FOR_EACH(gpu, record->job.gpus, record->job.n_gpus)
        if (streq(gpu->address, address))
            return BEARING_COUNTED;
    return BEARING_NONE;
}

/* Of a GPU's many jobs only those that it cost are listed, unless the filter asks for jobs. */
static enum bearing find_bearing(const struct reading *reading,
                                 const struct history_record *record) {
    const struct history_filter *filter = reading->filter;

    if (!filter_matches(filter, record))
        return BEARING_NONE;
    if (!*filter->gpu)
        return BEARING_LISTED;
    FOR_EACH(stay, reading->answer.part.items, reading->answer.part.count) {
        if (!stay_covers(stay, record_start_usec(record)))
            continue;

        enum bearing bearing = bearing_on_address(record, stay->address);
        if (bearing == BEARING_COUNTED && (filter->type == RECORD_JOB || filter->has_result))
            return BEARING_LISTED;
        return bearing;
    }
    return BEARING_NONE;
}

/* `object` is NULL for a line that is not JSON. */
static void take_record(struct reading *reading, json_t *object) {
    const struct history_filter *filter = reading->filter;
    _cleanup_record_ struct history_record record = {0};
    int r = history_record_from_json(object, &record);

    reading->answer.n_damaged += r == -EBADMSG;
    reading->answer.n_later += r == -EPROTONOSUPPORT;
    if (r < 0)
        return;
    json_object_del(object, LATEST_KEY);
    if (filter->may_see && !filter->may_see(&record, filter->userdata))
        history_record_hide_names(&record, object);
    tally_add_time(reading->tally, &record, text_matches(filter->runner, record.runner));

    enum bearing bearing = find_bearing(reading, &record);
    if (bearing != BEARING_NONE)
        tally_add_match(reading->tally, &record);
    if (bearing != BEARING_LISTED)
        return;
    if (filter->limit > 0) {
        json_t **slot = &reading->newest[reading->answer.n_matched % filter->limit];

        json_decref(*slot);
        *slot = json_incref(object);
    }
    reading->answer.n_matched++;
}

/* Returns false at the end of the file. *ret is NULL for a line that is not JSON. */
static bool read_line(FILE *file, json_t **ret) {
    _cleanup_free_ char *line = NULL;
    ssize_t length = getline(&line, &(size_t){0}, file);

    *ret = length > 0 ? json_loadb(line, (size_t)length, 0, NULL) : NULL;
    return length > 0;
}

/* Reads on to the next record, and returns latest_of() it, or UINT64_MAX if there is none. */
static uint64_t read_time(FILE *file, off_t *ret_offset) {
    for (;;) {
        _cleanup_json_ json_t *object = NULL;
        _cleanup_record_ struct history_record record = {0};

        *ret_offset = ftello(file);
        if (!read_line(file, &object))
            return UINT64_MAX;
        if (history_record_from_json(object, &record) >= 0)
            return latest_of(object);
    }
}

/* Skips records that are older than the period, by halving the way to the end of the file. A file
 * from release 0.1.0 has no LATEST_KEY, and may be out of order. Where that shows, the search stops
 * and the rest is read. */
static void skip_older(FILE *file, uint64_t since_wall_usec) {
    off_t start = 0, offset = 0, size = fseeko(file, 0, SEEK_END) < 0 ? 0 : ftello(file);
    uint64_t start_wall_usec = 0;

    for (off_t rest = size; rest > (off_t)SEARCH_BYTES_MIN; rest /= 2) {
        uint64_t wall_usec =
            fseeko(file, size - rest, SEEK_SET) < 0 ? UINT64_MAX : read_time(file, &offset);

        if (wall_usec < start_wall_usec || usec_between(wall_usec, since_wall_usec) < USEC_PER_SEC)
            break;
        start = offset;
        start_wall_usec = wall_usec;
    }
    fseeko(file, start, SEEK_SET);
}

static void read_file(struct reading *reading, FILE *file) {
    if (!file)
        return;
    skip_older(file, reading->filter->since_wall_usec);
    for (json_t *object; read_line(file, &object); json_decref(object))
        take_record(reading, object);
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
    json_t *item;
    size_t i;

    if (r < 0)
        return r;

    struct reading reading = {
        .filter = filter,
        .tally = tally_new(filter->since_wall_usec, filter->until_wall_usec, &filter->stays),
        .answer.part = find_part(filter),
        .newest = newest,
        .answer.version = HISTORY_VERSION};
    json_array_foreach(*filter->runner ? NULL : filter->runners, i, item)
        tally_add_runner(reading.tally, json_string_value(item));
    read_file(&reading, earlier);
    read_file(&reading, current);
    json_array_foreach(ongoing, i, item)
        take_record(&reading, item);

    struct history_answer *answer = &reading.answer;
    json_t *records = json_array();
    for (uint64_t n = answer->n_matched - MIN(answer->n_matched, filter->limit);
         n < answer->n_matched; n++)
        json_array_append_new(records, newest[n % filter->limit]);
    answer->summary = tally_finish(reading.tally);
    COPY_STRING(answer->summary.node, filter->node);
    answer->summary.versions = filter->versions;
    *ret = fields_write(history_answer_fields, answer);
    json_object_set_new(*ret, "records", records);
    history_answer_done(answer);
    return 0;
}
