#include "daemon/state/recorder.h"

#include <inttypes.h>

#include "common/backoff.h"
#include "common/file.h"
#include "common/log.h"
#include "common/task.h"
#include "daemon/state/backlog.h"

/* Even four of the longest records fit in one file at the smallest [history] max_size. */
#define RECORDS_PER_WRITE 4
#define WRITE_TIMEOUT_USEC (10 * USEC_PER_SEC)
#define RETRY_USEC (2 * USEC_PER_SEC)
/* A loss is shown for long enough that a weekly look at the node finds it. */
#define LOSS_SHOWN_USEC (7 * USEC_PER_DAY)

/* What was dropped for lack of room, here or by the store. */
struct losses {
    uint64_t n_records, n_events;
    uint64_t last_wall_usec; /* 0 if nothing was lost */
};

static const struct field loss_fields[] = {
    FIELD(struct losses, STORE_LOST_RECORDS_KEY, n_records),
    FIELD(struct losses, STORE_LOST_EVENTS_KEY, n_events),
    FIELD(struct losses, STORE_LOST_TIME_KEY, last_wall_usec),
    {0},
};

struct recorder {
    struct node *node;
    const struct store *store;
    char *folder;

    struct backlog backlog;
    uint64_t mark; /* of the backlog's last change */
    struct task *writer;
    size_t n_writing; /* the oldest records, which are being written or wait to be saved first */
    uint64_t writing_mark;
    struct losses losses;
    struct backoff backoff;
    int error;
};

struct recorder *recorder_new(struct node *node, const struct store *store, const char *folder) {
    return xmemdup(&(struct recorder){.node = node, .store = store, .folder = xstrdup(folder)},
                   sizeof(struct recorder));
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
    /* A full backlog drops its oldest record that is not being written. */
    while (backlog_is_full(&recorder->backlog) &&
           backlog_get(&recorder->backlog, recorder->n_writing)) {
        backlog_remove(&recorder->backlog, recorder->n_writing);
        recorder->losses.n_records++;
        recorder->losses.last_wall_usec = clock_usec(CLOCK_REALTIME);
    }
    backlog_add(&recorder->backlog, history_record_to_json(&dated));
    recorder->mark = store_mark(recorder->store);
    node_wake(recorder->node);
}

static int write_records(void *shared, void *userdata) {
    const struct recorder *recorder = userdata;
    _cleanup_json_ json_t *records = json_array();

    for (size_t i = 0; i < recorder->n_writing; i++)
        json_array_append(records, backlog_get(&recorder->backlog, i));
    return history_append(recorder->folder, records,
                          node_world(recorder->node)->settings->history.max_bytes);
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
    if (node_now(recorder->node).wall_usec > recorder->losses.last_wall_usec + LOSS_SHOWN_USEC)
        recorder->losses = (struct losses){0};
    if (recorder->n_writing == 0) {
        recorder->n_writing = MIN(backlog_count(&recorder->backlog), RECORDS_PER_WRITE);
        recorder->writing_mark = recorder->mark;
    }
    if (!recorder->writer && recorder->n_writing > 0 &&
        store_has_saved_everywhere(recorder->store, recorder->writing_mark) &&
        node_has_reached(recorder->node, recorder->backoff.due_usec))
        task_start(node_event(recorder->node),
                   &(struct task_spec){.timeout_usec = WRITE_TIMEOUT_USEC,
                                       .run = write_records,
                                       .on_done = on_written,
                                       .userdata = recorder},
                   &recorder->writer);
}

void recorder_save(const struct recorder *recorder, json_t *state) {
    json_object_set_new(state, STORE_RECORDS_KEY, backlog_save(&recorder->backlog));
    if (recorder->losses.last_wall_usec)
        fields_write_into(state, loss_fields, &recorder->losses);
}

static char *describe_losses(const struct recorder *recorder) {
    struct text text = {0};

    text_addf(&text, "%" PRIu64 " of the history's records", recorder->losses.n_records);
    if (recorder->losses.n_events > 0)
        text_addf(&text, " and %" PRIu64 " of the webhook's events", recorder->losses.n_events);
    text_addf(&text, " were lost for lack of room in %s, the last at %s", recorder->folder,
              DATE(recorder->losses.last_wall_usec));
    return text_take(&text);
}

void recorder_load(struct recorder *recorder, const json_t *state) {
    backlog_load(&recorder->backlog, json_object_get(state, STORE_RECORDS_KEY));
    fields_read(loss_fields, &recorder->losses, state);
    if (!recorder->losses.last_wall_usec)
        return;
    _cleanup_free_ char *losses = describe_losses(recorder);

    log_warning("%s", losses);
}

bool recorder_is_idle(const struct recorder *recorder) {
    return backlog_count(&recorder->backlog) == 0 || recorder->error < 0;
}

void recorder_add_problems(const struct recorder *recorder, json_t *problems) {
    _cleanup_free_ char *losses =
        recorder->losses.last_wall_usec ? describe_losses(recorder) : NULL;

    if (recorder->error < 0)
        json_array_append_new(
            problems, json_textf("the history cannot be written in %s: %s; %zu records wait",
                                 recorder->folder, error_text(recorder->error),
                                 backlog_count(&recorder->backlog)));
    if (losses)
        json_array_append_new(problems, json_text(losses));
}
