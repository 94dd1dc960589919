#include "daemon/state/recorder.h"

#include <inttypes.h>

#include "common/file.h"
#include "common/log.h"

#define QUEUE_MAX 1000
/* With the longest records, still under half of the smallest [history] max_size. */
#define RECORDS_PER_WRITE 4
#define WRITE_TIMEOUT_USEC (10 * USEC_PER_SEC)
#define RETRY_USEC (2 * USEC_PER_SEC)
#define READ_TIMEOUT_USEC (30 * USEC_PER_SEC)
#define ANSWER_MAX_BYTES (16 * MIB)
/* For an answer whose caller has been turned away meanwhile. */
#define ANSWER_KEPT_USEC USEC_PER_SEC

void recorder_add(struct recorder *recorder, json_t *record) {
    json_t *dated = must(json_pack("{si so}", "version", HISTORY_VERSION, "time",
                                   json_date(clock_usec(CLOCK_REALTIME))));

    json_object_update_new(dated, must(record));
    recorder->queue = recorder->queue ?: must(json_array());
    if (json_array_size(recorder->queue) >= QUEUE_MAX) {
        json_array_remove(recorder->queue, recorder->n_writing);
        recorder->n_dropped++;
    }
    json_array_append_new(recorder->queue, dated);
    node_wake(recorder->node);
}

static int write_records(void *shared, void *userdata) {
    const struct recorder *recorder = userdata;
    _cleanup_json_ json_t *records = json_array();

    for (size_t i = 0; i < recorder->n_writing; i++)
        json_array_append(records, json_array_get(recorder->queue, i));
    return history_append(recorder->folder, records,
                          recorder->node->world.settings->history.max_bytes);
}

static void note_result(struct recorder *recorder, int result) {
    if (result < 0 && recorder->error == 0)
        log_error("cannot write the history in %s: %s", recorder->folder, error_text(result));
    recorder->error = result;
    recorder->retry_usec = result < 0 ? now_usec() + RETRY_USEC : 0;
    node_wake(recorder->node);
}

static void on_writer_late(struct task *task, void *userdata) {
    note_result(userdata, -ETIMEDOUT);
}

static void on_writer_exited(struct task *task, int result, void *userdata) {
    struct recorder *recorder = userdata;

    for (size_t i = 0; result == 0 && i < recorder->n_writing; i++)
        json_array_remove(recorder->queue, 0);
    recorder->writer = NULL;
    recorder->n_writing = 0;
    note_result(recorder, result);
}

void recorder_update(struct recorder *recorder) {
    struct task_spec spec = {.timeout_usec = WRITE_TIMEOUT_USEC,
                             .run = write_records,
                             .on_late = on_writer_late,
                             .on_exit = on_writer_exited,
                             .userdata = recorder};

    if (recorder->writer || json_array_size(recorder->queue) == 0)
        return;
    if (recorder->node->now.usec < recorder->retry_usec) {
        node_wake_at(recorder->node, recorder->retry_usec);
        return;
    }
    recorder->n_writing = MIN(json_array_size(recorder->queue), RECORDS_PER_WRITE);

    int r = task_start(recorder->node->event, &spec, &recorder->writer);
    if (r < 0)
        on_writer_exited(NULL, r, recorder);
}

bool recorder_is_idle(const struct recorder *recorder) {
    return json_array_size(recorder->queue) == 0 || recorder->error < 0;
}

void recorder_add_problems(const struct recorder *recorder, json_t *problems) {
    if (recorder->error < 0)
        json_array_append_new(
            problems,
            json_textf("the history cannot be written in %s: %s; %zu records wait, and %" PRIu64
                       " are lost",
                       recorder->folder, error_text(recorder->error),
                       json_array_size(recorder->queue), recorder->n_dropped));
}

void recorder_done(struct recorder *recorder) {
    task_abandon(recorder->writer);
    task_abandon(recorder->reader);
    json_decref(recorder->queue);
    free(recorder->answer);
}

static int read_records(void *shared, void *userdata) {
    const struct recorder *recorder = userdata;
    _cleanup_json_ json_t *answer = NULL;
    int r = history_read(recorder->folder, &recorder->filter, recorder->ongoing, &answer);

    if (r < 0)
        return r;
    return json_dumpb(answer, shared, ANSWER_MAX_BYTES - 1, JSON_COMPACT) < ANSWER_MAX_BYTES
               ? 0
               : -EFBIG;
}

static void conclude(struct recorder *recorder, int result) {
    recorder->answer_error = result;
    recorder->answered_usec = now_usec();
    node_wake(recorder->node);
}

static void on_reader_late(struct task *task, void *userdata) {
    conclude(userdata, -ETIMEDOUT);
}

static void on_reader_exited(struct task *task, int result, void *userdata) {
    struct recorder *recorder = userdata;

    recorder->reader = NULL;
    if (recorder->answered_usec)
        return;
    recorder->answer = result == 0 ? xasprintf("%s\n", (const char *)task_shared(task)) : NULL;
    conclude(recorder, result);
}

uint64_t recorder_ask(struct recorder *recorder, const struct history_filter *filter,
                      const json_t *ongoing) {
    struct task_spec spec = {.shared_size = ANSWER_MAX_BYTES,
                             .timeout_usec = READ_TIMEOUT_USEC,
                             .run = read_records,
                             .on_late = on_reader_late,
                             .on_exit = on_reader_exited,
                             .userdata = recorder};

    if (recorder->reader ||
        (recorder->query_id && now_usec() < recorder->answered_usec + ANSWER_KEPT_USEC))
        return 0;
    free(TAKE_PTR(recorder->answer));
    recorder->filter = *filter;
    recorder->ongoing = ongoing;
    recorder->answered_usec = 0;

    int r = task_start(recorder->node->event, &spec, &recorder->reader);
    if (r < 0)
        conclude(recorder, r);
    return recorder->query_id = ++recorder->last_query_id;
}

int recorder_take_answer(struct recorder *recorder, uint64_t query_id, char **ret) {
    if (query_id != recorder->query_id)
        return -ECANCELED;
    if (!recorder->answered_usec)
        return -EINPROGRESS;
    recorder->query_id = 0;
    node_wake(recorder->node);
    *ret = TAKE_PTR(recorder->answer);
    return *ret ? 0 : recorder->answer_error ?: -EBADMSG;
}
