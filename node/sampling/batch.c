#include "node/sampling/batch.h"

#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

#include "common/task.h"
#include "common/timer.h"
#include "probes/recording.h"
#include "probes/sysfs.h"

/* A child that takes this long has stalled. That is far above a healthy batch, and short enough
 * that eight stuck GPUs cost under half a second. */
#define STALL_USEC (50 * USEC_PER_MSEC)
/* A pass costs as much as a child does, so results that come within this time share one pass. */
#define GATHER_USEC (5 * USEC_PER_MSEC)
/* A probe that takes this long has waited for a GPU's firmware. */
#define FIRMWARE_WAIT_USEC USEC_PER_MSEC
#define THREADS_MAX 16

/* The memory that is shared with the child. Each probe's facts follow the entries. */
struct board {
    /* The child claims an entry by raising this index. The parent revokes the unclaimed entries by
     * moving it to the end. */
    atomic_size_t next;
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
    struct slot **slots; /* NULL where a slot has been given back */
    size_t *offsets;     /* of each slot's facts in the board */
    size_t count;
    size_t n_claimed; /* known once the rest is revoked */
    bool is_slow, revoked, late;
};

/* Runs the next unclaimed probe, in the child. Returns false if there was none left. */
static bool run_next(const struct batch *batch) {
    size_t i = atomic_fetch_add(&batch->board->next, 1);

    if (i >= batch->count)
        return false;
    const struct slot *slot = batch->slots[i];
    struct entry *entry = &batch->board->entries[i];
    struct subject subject = slot->subject;

    subject.needs_new_connection = slot->is_renewing;
    sysfs_set_notepad(entry->reading);
    file_take_shortage();
    int r = probe_get(slot->probe)->observe(&subject, (char *)batch->board + batch->offsets[i]);
    entry->result = file_take_shortage() ?: r;
    atomic_store(&entry->done, true);
    return true;
}

static void *run_rest(void *batch) {
    while (run_next(batch))
        continue;
    return NULL;
}

/* Each GPU has firmware of its own, so with a thread for each they all answer at once. */
static void run_side_by_side(struct batch *batch) {
    size_t n_wanted = MIN(batch->slots[0]->subject.world->n_gpus, THREADS_MAX), count = 0;
    pthread_t threads[THREADS_MAX];

    while (count + 1 < n_wanted && atomic_load(&batch->board->next) < batch->count &&
           pthread_create(&threads[count], NULL, run_rest, batch) == 0)
        count++;
    run_rest(batch);
    FOR_EACH(thread, threads, count)
        pthread_join(*thread, NULL);
}

static int prepare_child(void *userdata) {
    const struct sampler *sampler = ((const struct batch *)userdata)->sampler;
    int r = sysfs_set_root(sampler->sysroot);

    if (r < 0 || !sampler->recording_path)
        return r;
    return recording_open(sampler->recording_path);
}

static int run_child(void *shared, void *userdata) {
    struct batch *batch = userdata;
    size_t first_of_gpus = batch->count;

    batch->board = shared;
    /* Only the GPUs' own probes are safe in threads, and a recording must keep its sequence. */
    while (first_of_gpus > 0 && !recording_is_on() &&
           probe_asks_firmware(probe_get(batch->slots[first_of_gpus - 1]->probe)))
        first_of_gpus--;
    for (uint64_t began_usec = now_usec(); run_next(batch); began_usec = now_usec())
        if (atomic_load(&batch->board->next) > first_of_gpus &&
            now_usec() - began_usec >= FIRMWARE_WAIT_USEC)
            run_side_by_side(batch);
    eventfd_write(batch->sampler->bell_fd, 1);
    return 0;
}

static int on_gathered(sd_event_source *source, uint64_t usec, void *userdata) {
    struct sampler *sampler = userdata;

    sampler->on_samples(sampler->userdata);
    return 0;
}

/* Tells the node of new samples, once the other children that began just now have answered too. */
static void announce(struct sampler *sampler) {
    bool is_armed =
        sampler->news_timer && sd_event_source_get_enabled(sampler->news_timer, NULL) > 0;
    uint64_t until_usec = 0;

    FOR_EACH(batch, sampler->batches, sampler->n_batches)
        if (!(*batch)->is_slow && !(*batch)->revoked)
            until_usec = MAX(until_usec, (*batch)->started_usec + GATHER_USEC);
    if (until_usec > now_usec() && (is_armed || timer_set(sampler->event, &sampler->news_timer,
                                                          until_usec, on_gathered, sampler) >= 0))
        return;
    if (is_armed)
        sd_event_source_set_enabled(sampler->news_timer, SD_EVENT_OFF);
    sampler->on_samples(sampler->userdata);
}

/* Frees a slot to be probed by another child. */
static void give_back(struct batch *batch, size_t index) {
    struct slot *slot = TAKE_PTR(batch->slots[index]);

    slot->batch = NULL;
    slot->stalled = false;
    slot->sample.stuck_since_usec = 0;
}

static void store_error(struct batch *batch, size_t index, int error) {
    char reading[READING_SIZE];

    COPY_STRING(reading, batch->board->entries[index].reading);
    batch->sampler->must_reshape |=
        slot_store_error(batch->slots[index], batch->started_usec, error, reading);
}

/* Returns whether there was any result to store. */
static bool store_finished(struct batch *batch, bool exited) {
    bool has_stored = false;

    for (size_t i = 0; i < batch->count; i++) {
        struct slot *slot = batch->slots[i];
        struct entry *entry = &batch->board->entries[i];

        if (!slot || batch->late || !atomic_load(&entry->done) ||
            (probe_get(slot->probe)->alone && !exited))
            continue;
        if (entry->result < 0)
            store_error(batch, i, entry->result);
        else
            batch->sampler->must_reshape |= slot_store_facts(
                slot, batch->started_usec, (char *)batch->board + batch->offsets[i]);
        give_back(batch, i);
        has_stored = true;
    }
    return has_stored;
}

/* Stores what is done, and gives back what the child has not begun, so that another child may. */
static void harvest(struct batch *batch, bool exited) {
    if (!batch->revoked)
        batch->n_claimed = atomic_exchange(&batch->board->next, batch->count);
    batch->revoked = true;
    store_finished(batch, exited);
    for (size_t i = 0; i < batch->count; i++)
        if (batch->slots[i] && i < batch->n_claimed)
            batch->slots[i]->stalled = true;
        else if (batch->slots[i])
            give_back(batch, i);
}

/* A child that failed before its first probe has failed them all. */
static void claim_all_if_none(struct batch *batch) {
    atomic_compare_exchange_strong(&batch->board->next, &(size_t){0}, batch->count);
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

static size_t count_slots(const struct batch *batch) {
    size_t count = 0;

    FOR_EACH(slot, batch->slots, batch->count)
        count += *slot != NULL;
    return count;
}

/* True if all remaining probes ask a shared engine. Moving them to another child would only make
 * them wait for the same engine, and ask it again. */
static bool awaits_engine_alone(const struct batch *batch) {
    FOR_EACH(slot, batch->slots, batch->count)
        if (*slot && !((*slot)->kept && probe_get((*slot)->probe)->of_engine &&
                       (*slot)->subject.runner->engine_user))
            return false;
    return true;
}

/* Cuts the child's deadline to the longest timeout among the probes that it still has. */
static void shorten_deadline(struct batch *batch) {
    uint64_t timeout_usec = 0;

    FOR_EACH(slot, batch->slots, batch->count)
        if (*slot && (*slot)->kept)
            timeout_usec = MAX(timeout_usec, probe_timeout_usec(probe_get((*slot)->probe),
                                                                (*slot)->subject.settings));
    if (timeout_usec)
        task_set_deadline(batch->task, batch->started_usec + timeout_usec);
}

static int on_stall(sd_event_source *source, uint64_t usec, void *userdata) {
    struct batch *batch = userdata;
    struct sampler *sampler = batch->sampler;

    /* A child that has claimed nothing lacks the CPU, and more children would not help. */
    if (count_slots(batch) > 0 && atomic_load(&batch->board->next) > 0) {
        bool has_news = store_finished(batch, false);

        if (!batch->revoked && !awaits_engine_alone(batch)) {
            harvest(batch, false);
            shorten_deadline(batch);
            has_news = true;
        }
        batch->is_slow = true;
        if (has_news)
            announce(sampler);
    }
    /* The timer goes on, so that what one thread finishes does not wait for a stuck one. */
    if (batch->late || count_slots(batch) <= (size_t)batch->revoked)
        return 0;
    return timer_set(sampler->event, &batch->stall_timer, now_usec() + STALL_USEC, on_stall, batch);
}

static void collect(struct batch *batch) {
    if (!store_finished(batch, false))
        return;
    batch->revoked |= count_slots(batch) == 0;
    announce(batch->sampler);
}

void batch_collect_if_done(struct batch *batch) {
    for (size_t i = 0; i < batch->count; i++)
        if (batch->slots[i] && !atomic_load(&batch->board->entries[i].done))
            return;
    collect(batch);
}

void batch_collect_if_awaited(struct batch *batch) {
    for (size_t i = 0; i < batch->count; i++)
        if (batch->slots[i] && batch->slots[i]->wanted_usec > batch->started_usec &&
            atomic_load(&batch->board->entries[i].done)) {
            collect(batch);
            return;
        }
}

/* The deadline has passed. The child keeps its slots until it is gone, which may be never. */
static void note_lateness(struct batch *batch) {
    claim_all_if_none(batch);
    harvest(batch, false);
    batch->late = true;
    for (size_t i = 0; i < batch->count; i++)
        if (batch->slots[i]) {
            store_error(batch, i, -ETIME);
            batch->slots[i]->sample.stuck_since_usec = now_usec();
        }
    announce(batch->sampler);
}

static void note_exit(struct batch *batch, int result) {
    struct sampler *sampler = batch->sampler;

    if (count_slots(batch) == 0) {
        batch_free(batch);
        return;
    }
    claim_all_if_none(batch);
    harvest(batch, true);
    for (size_t i = 0; i < batch->count; i++)
        if (batch->slots[i] && !batch->late)
            store_error(batch, i, result < 0 ? result : -ECANCELED);
    batch_free(batch);
    announce(sampler);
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

static int fork_child(struct batch *batch) {
    const struct runner *user = slot_user(batch->slots[0]);
    struct task_spec spec = {
        .shared_size = sizeof(struct board) + batch->count * sizeof(struct entry),
        .kept_fds = {batch->sampler->bell_fd},
        .prepare = prepare_child,
        .run = run_child,
        .on_done = on_done,
        .on_gone = on_gone,
        .userdata = batch,
    };

    for (size_t i = 0; i < batch->count; i++) {
        const struct slot *slot = batch->slots[i];

        batch->offsets[i] = roundup(spec.shared_size, alignof(max_align_t));
        spec.shared_size = batch->offsets[i] + probe_facts_size(slot->probe);
        spec.timeout_usec = MAX(spec.timeout_usec,
                                probe_timeout_usec(probe_get(slot->probe), slot->subject.settings));
    }
    if (user)
        runner_lend_identity(user, &spec);
    int r = task_start(batch->sampler->event, &spec, &batch->task);

    if (r >= 0)
        batch->board = task_shared(batch->task);
    return r;
}

void batch_start(struct sampler *sampler, struct slot **slots, size_t count) {
    const struct probe *first = probe_get(slots[0]->probe);
    struct batch *batch = xcalloc(1, sizeof(*batch));

    *batch = (struct batch){
        .sampler = sampler,
        .started_usec = now_usec(),
        .slots = slots,
        .offsets = xcalloc(count, sizeof(size_t)),
        .count = count,
        .is_slow = first->background || probe_asks_firmware(first),
    };
    *ARRAY_APPEND(sampler->batches, sampler->n_batches) = batch;
    FOR_EACH(slot, slots, count)
        (*slot)->batch = batch;

    int r = timer_set(sampler->event, &batch->stall_timer, batch->started_usec + STALL_USEC,
                      on_stall, batch);
    if (r >= 0)
        r = fork_child(batch);
    if (r >= 0)
        return;

    FOR_EACH(slot, slots, count)
        sampler->must_reshape |= slot_store_error(*slot, batch->started_usec, r, "");
    batch_free(batch);
    announce(sampler);
}

void batch_abandon(struct batch *batch) {
    task_abandon(batch->task);
    batch_free(batch);
}

pid_t batch_pid(const struct batch *batch) {
    return task_pid(batch->task);
}
