#include "daemon/state/recorder.h"

#include <inttypes.h>

#include "common/backoff.h"
#include "common/file.h"
#include "common/log.h"
#include "common/task.h"
#include "daemon/state/backlog.h"

/* With the longest records, still under half of the smallest [history] max_size. */
#define RECORDS_PER_WRITE 4
#define WRITE_TIMEOUT_USEC (10 * USEC_PER_SEC)
#define RETRY_USEC (2 * USEC_PER_SEC)
/* Long enough for a weekly look at the node. */
#define LOSS_SHOWN_USEC (7 * USEC_PER_DAY)

struct recorder {
    struct node *node;
    const struct store *store;
    char *folder;

    struct backlog backlog;
    uint64_t mark; /* of the backlog's last change */
    struct task *writer;
    size_t n_writing; /* so many are being written, or will be once they are saved */
    uint64_t writing_mark;
    uint64_t n_lost_records, n_lost_events, lost_wall_usec; /* for lack of room */
    struct backoff backoff;
    int error;
};

struct recorder *recorder_new(struct node *node, const struct store *store, const char *folder) {
    return xmemdup(&(struct recorder){node, store, xstrdup(folder)}, sizeof(struct recorder));
}

void recorder_free(struct recorder *recorder) {
    if (!recorder)
        return;
    task_abandon(recorder->writer);
    backlog_clear(&recorder->backlog);
    free(recorder->folder);
    free(recorder);
}

const char *recorder_folder(const struct recorder *recorder) {
    return recorder->folder;
}

void recorder_queue(struct recorder *recorder, const struct history_record *record) {
    struct history_record dated = *record;

    dated.version = HISTORY_VERSION;
    dated.wall_usec = record->wall_usec ?: clock_usec(CLOCK_REALTIME);
    while (backlog_is_full(&recorder->backlog) &&
           backlog_get(&recorder->backlog, recorder->n_writing)) {
        backlog_remove(&recorder->backlog, recorder->n_writing);
        recorder->n_lost_records++;
        recorder->lost_wall_usec = clock_usec(CLOCK_REALTIME);
    }
    backlog_add(&recorder->backlog, history_record_to_json(&dated));
    recorder->mark = store_mark(recorder->store);
    node_wake(recorder->node);
}

void recorder_add(struct recorder *recorder, json_t *object) {
    _cleanup_record_ struct history_record record = {0};

    history_record_from_json(object, &record);
    recorder_queue(recorder, &record);
    json_decref(object);
}

static int write_records(void *shared, void *userdata) {
    const struct recorder *recorder = userdata;
    _cleanup_json_ json_t *records = json_array();

    for (size_t i = 0; i < recorder->n_writing; i++)
        json_array_append(records, backlog_get(&recorder->backlog, i));
    return history_append(recorder->folder, records,
                          recorder->node->world.settings->history.max_bytes);
}

static void on_written(void *shared, int result, void *userdata) {
    struct recorder *recorder = userdata;

    if (result < 0 && recorder->error == 0)
        log_error("cannot write the history in %s: %s", recorder->folder, error_text(result));
    recorder->error = result;
    if (result < 0)
        backoff_note_failure(&recorder->backoff, now_usec(), RETRY_USEC, RETRY_USEC);
    for (; result == 0 && recorder->n_writing > 0; recorder->n_writing--)
        backlog_remove(&recorder->backlog, 0);
    recorder->mark = store_mark(recorder->store);
    node_wake(recorder->node);
}

void recorder_update(struct recorder *recorder) {
    if (recorder->node->now.wall_usec > recorder->lost_wall_usec + LOSS_SHOWN_USEC)
        recorder->n_lost_records = recorder->n_lost_events = recorder->lost_wall_usec = 0;
    if (recorder->n_writing == 0) {
        recorder->n_writing = MIN(backlog_count(&recorder->backlog), RECORDS_PER_WRITE);
        recorder->writing_mark = recorder->mark;
    }
    if (!recorder->writer && recorder->n_writing > 0 &&
        store_has_saved_everywhere(recorder->store, recorder->writing_mark) &&
        node_has_reached(recorder->node, recorder->backoff.due_usec))
        task_start(recorder->node->event,
                   &(struct task_spec){.timeout_usec = WRITE_TIMEOUT_USEC,
                                       .run = write_records,
                                       .on_done = on_written,
                                       .userdata = recorder},
                   &recorder->writer);
}

void recorder_save(const struct recorder *recorder, json_t *state) {
    json_object_set_new(state, STORE_RECORDS_KEY, backlog_save(&recorder->backlog));
    if (recorder->lost_wall_usec)
        json_object_update_new(state,
                               json_pack("{so so so}", STORE_LOST_RECORDS_KEY,
                                         json_u64(recorder->n_lost_records), STORE_LOST_EVENTS_KEY,
                                         json_u64(recorder->n_lost_events), STORE_LOST_TIME_KEY,
                                         json_u64(recorder->lost_wall_usec)));
}

static char *describe_losses(const struct recorder *recorder) {
    struct text text = {0};

    text_addf(&text, "%" PRIu64 " of the history's records", recorder->n_lost_records);
    if (recorder->n_lost_events > 0)
        text_addf(&text, " and %" PRIu64 " of the webhook's events", recorder->n_lost_events);
    text_addf(&text, " were lost for lack of room in %s, the last at %s", recorder->folder,
              DATE(recorder->lost_wall_usec));
    return text_take(&text);
}

void recorder_load(struct recorder *recorder, const json_t *state) {
    backlog_load(&recorder->backlog, json_object_get(state, STORE_RECORDS_KEY));
    recorder->n_lost_records = json_get_u64(state, STORE_LOST_RECORDS_KEY);
    recorder->n_lost_events = json_get_u64(state, STORE_LOST_EVENTS_KEY);
    recorder->lost_wall_usec = json_get_u64(state, STORE_LOST_TIME_KEY);
    if (!recorder->lost_wall_usec)
        return;
    _cleanup_free_ char *losses = describe_losses(recorder);

    log_warning("%s", losses);
}

bool recorder_is_idle(const struct recorder *recorder) {
    return backlog_count(&recorder->backlog) == 0 || recorder->error < 0;
}

void recorder_add_problems(const struct recorder *recorder, json_t *problems) {
    _cleanup_free_ char *losses = recorder->lost_wall_usec ? describe_losses(recorder) : NULL;

    if (recorder->error < 0)
        json_array_append_new(
            problems, json_textf("the history cannot be written in %s: %s; %zu records wait",
                                 recorder->folder, error_text(recorder->error),
                                 backlog_count(&recorder->backlog)));
    if (losses)
        json_array_append_new(problems, json_text(losses));
}
