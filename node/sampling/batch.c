#include "node/sampling/batch.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

#include "common/task.h"
#include "common/timer.h"

#include "probes/recording.h"
#include "probes/sysfs.h"

/* Far above a healthy batch, and short enough that eight stuck GPUs cost under half a second. */
#define STALL_USEC (50 * USEC_PER_MSEC)
/* Judging costs as much as a child does, so one pass serves the results that come together. */
#define GATHER_USEC (5 * USEC_PER_MSEC)

/* Shared with the child. Each probe's facts follow. */
struct board {
    atomic_size_t next; /* the child claims entries by raising it; the parent revokes the rest */
    struct entry {
        atomic_bool done;
        int result;
        char reading[READING_SIZE];
    } entries[];
};

struct batch {
    struct sampler *sampler;
    struct task *task;
    struct board *board;

    sd_event_source *stall_timer;
    uint64_t started_usec;
    struct slot **slots; /* NULL where one has been given back */
    size_t *offsets;
    size_t count;
    size_t n_claimed; /* known once the rest is revoked */
    bool revoked, late;
};

/* When it began, if it has results to come and is not known to be slow; else USEC_NEVER. */
static uint64_t batch_expected_since_usec(const struct batch *batch) {
    return batch->revoked || probe_get(batch->slots[0]->probe)->background ? USEC_NEVER
                                                                           : batch->started_usec;
}

static int on_gathered(sd_event_source *source, uint64_t usec, void *userdata) {
    struct sampler *sampler = userdata;

    sampler->on_samples(sampler->userdata);
    return 0;
}

/* Tells the node, once the children that began about now have all answered. */
static void announce(struct sampler *sampler, bool reshapes) {
    uint64_t until_usec = 0;
    int is_armed = 0;

    sampler->news = MAX(sampler->news, reshapes ? NEWS_SHAPE : NEWS_FACTS);
    FOR_EACH(batch, sampler->batches, sampler->n_batches) {
        uint64_t since_usec = batch_expected_since_usec(*batch);

        until_usec =
            since_usec == USEC_NEVER ? until_usec : MAX(until_usec, since_usec + GATHER_USEC);
    }
    if (sampler->news_timer)
        sd_event_source_get_enabled(sampler->news_timer, &is_armed);
    if (until_usec > now_usec() && (is_armed || timer_set(sampler->event, &sampler->news_timer,
                                                          until_usec, on_gathered, sampler) >= 0))
        return;
    if (is_armed)
        sd_event_source_set_enabled(sampler->news_timer, SD_EVENT_OFF);
    sampler->on_samples(sampler->userdata);
}

static int prepare_child(void *userdata) {
    const struct sampler *sampler = ((struct batch *)userdata)->sampler;

    return sysfs_set_root(sampler->sysroot)
               ?: sampler->recording_path ? recording_open(sampler->recording_path)
                                          : 0;
}

static int run_child(void *shared, void *userdata) {
    const struct batch *batch = userdata;
    struct board *board = shared;

    for (size_t i; (i = atomic_fetch_add(&board->next, 1)) < batch->count;) {
        const struct slot *slot = batch->slots[i];
        struct entry *entry = &board->entries[i];

        sysfs_set_notepad(entry->reading);
        file_take_shortage();
        int r = probe_get(slot->probe)->observe(&slot->subject, (char *)shared + batch->offsets[i]);
        entry->result = file_take_shortage() ?: r;
        atomic_store(&entry->done, true);
    }
    eventfd_write(batch->sampler->bell_fd, 1);
    return 0;
}

static void give_back(struct batch *batch, size_t index) {
    struct slot *slot = TAKE_PTR(batch->slots[index]);

    slot->batch = NULL;
    slot->stalled = false;
    slot->sample.stuck_since_usec = 0;
}

static bool store_error(struct batch *batch, size_t index, int error) {
    struct board *board = batch->board;
    char reading[READING_SIZE];

    COPY_STRING(reading, board->entries[index].reading);
    return slot_store_error(batch->slots[index], batch->started_usec, error, reading);
}

/* Stores what is done, and gives back what the child has not begun, so that another child may.
 * At most one slot stays with the batch. */
static bool harvest(struct batch *batch, bool exited) {
    struct board *board = batch->board;
    bool reshapes = false;

    if (!batch->revoked)
        batch->n_claimed = atomic_exchange(&board->next, batch->count);
    batch->revoked = true;

    for (size_t i = 0; i < batch->count; i++) {
        struct slot *slot = batch->slots[i];
        struct entry *entry = &board->entries[i];

        if (!slot)
            continue;
        if (i < batch->n_claimed) {
            slot->stalled = true;
            if (batch->late || !atomic_load(&entry->done) ||
                (probe_get(slot->probe)->alone && !exited))
                continue;
            reshapes |= entry->result < 0 ? store_error(batch, i, entry->result)
                                          : slot_store_facts(slot, batch->started_usec,
                                                             (char *)board + batch->offsets[i]);
        }
        give_back(batch, i);
    }
    return reshapes;
}

/* A child that failed before its first probe has failed them all. */
static void claim_all_if_none(struct batch *batch) {
    struct board *board = batch->board;

    atomic_compare_exchange_strong(&board->next, &(size_t){0}, batch->count);
}

static void batch_free(struct batch *batch) {
    struct sampler *sampler = batch->sampler;

    for (size_t i = sampler->n_batches; i-- > 0;)
        if (sampler->batches[i] == batch)
            ARRAY_REMOVE(sampler->batches, sampler->n_batches, i);
    for (size_t i = 0; i < batch->count; i++)
        if (batch->slots[i])
            give_back(batch, i);
    sd_event_source_disable_unref(batch->stall_timer);
    free(batch->slots);
    free(batch->offsets);
    free(batch);
}

static bool has_slots(const struct batch *batch) {
    FOR_EACH(slot, batch->slots, batch->count)
        if (*slot)
            return true;
    return false;
}

static int on_stall(sd_event_source *source, uint64_t usec, void *userdata) {
    struct batch *batch = userdata;
    struct board *board = batch->board;
    struct sampler *sampler = batch->sampler;

    if (!has_slots(batch))
        return 0;
    /* It has not had the CPU yet, and more children would not help. */
    if (atomic_load(&board->next) == 0)
        return timer_set(sampler->event, &batch->stall_timer, now_usec() + STALL_USEC, on_stall,
                         batch);

    bool reshapes = harvest(batch, false);
    FOR_EACH(slot, batch->slots, batch->count)
        if (*slot && (*slot)->kept)
            task_set_deadline(batch->task,
                              batch->started_usec + probe_timeout_usec(probe_get((*slot)->probe),
                                                                       (*slot)->subject.settings));
    announce(sampler, reshapes);
    return 0;
}

void batch_collect(struct batch *batch) {
    struct board *board = batch->board;

    if (!batch->revoked && atomic_load(&board->entries[batch->count - 1].done) &&
        !probe_get(batch->slots[0]->probe)->alone)
        announce(batch->sampler, harvest(batch, false));
}

static void note_lateness(struct batch *batch) {

    claim_all_if_none(batch);
    bool reshapes = harvest(batch, false);
    batch->late = true;
    for (size_t i = 0; i < batch->count; i++)
        if (batch->slots[i]) {
            reshapes |= store_error(batch, i, -ETIME);
            batch->slots[i]->sample.stuck_since_usec = now_usec();
        }
    announce(batch->sampler, reshapes);
}

static void note_exit(struct batch *batch, int result) {

    struct sampler *sampler = batch->sampler;

    if (!has_slots(batch)) {
        batch_free(batch);
        return;
    }
    claim_all_if_none(batch);
    bool reshapes = harvest(batch, true);
    for (size_t i = 0; i < batch->count; i++)
        if (batch->slots[i] && !batch->late)
            reshapes |= store_error(batch, i, result < 0 ? result : -ECANCELED);
    batch_free(batch);
    announce(sampler, reshapes);
}

static void on_done(void *shared, int result, void *userdata) {
    struct batch *batch = userdata;

    if (batch->task)
        note_lateness(batch);
    else if (shared)
        note_exit(batch, result);
}

static void on_gone(void *batch) {
    note_exit(batch, -ECANCELED);
}

int batch_start(struct sampler *sampler, struct slot **slots, size_t count) {
    struct batch *batch = xcalloc(1, sizeof(*batch));
    struct task_spec spec = {
        .shared_size = sizeof(struct board) + count * sizeof(struct entry),
        .kept_fds = {sampler->bell_fd},
        .prepare = prepare_child,
        .run = run_child,
        .on_done = on_done,
        .on_gone = on_gone,
        .userdata = batch,
    };

    *batch = (struct batch){sampler, .started_usec = now_usec(), .slots = slots,
                            .offsets = xcalloc(count, sizeof(size_t)), .count = count};
    *ARRAY_APPEND(sampler->batches, sampler->n_batches) = batch;
    for (size_t i = 0; i < count; i++) {
        const struct probe *probe = probe_get(slots[i]->probe);

        batch->offsets[i] = roundup(spec.shared_size, alignof(max_align_t));
        spec.shared_size = batch->offsets[i] + probe_facts_size(slots[i]->probe);
        spec.timeout_usec =
            MAX(spec.timeout_usec, probe_timeout_usec(probe, slots[i]->subject.settings));
        slots[i]->batch = batch;
    }
    if (slot_user(slots[0]))
        runner_lend_identity(slot_user(slots[0]), &spec);

    int r = timer_set(sampler->event, &batch->stall_timer, batch->started_usec + STALL_USEC,
                      on_stall, batch);
    if (r >= 0)
        r = task_start(sampler->event, &spec, &batch->task);
    if (r >= 0) {
        batch->board = task_shared(batch->task);
        return 0;
    }

    FOR_EACH(slot, slots, count)
        slot_store_error(*slot, batch->started_usec, r, "");
    batch_free(batch);
    announce(sampler, true);
    return r;
}

void batch_abandon(struct batch *batch) {
    task_abandon(batch->task);
    batch_free(batch);
}

pid_t batch_pid(const struct batch *batch) {
    return task_pid(batch->task);
}
