#include "node/sampling/batch.h"

#include <stdalign.h>
#include <stdatomic.h>

#include "common/task.h"
#include "common/timer.h"
#include "node/sampling/board.h"

/* Far above a healthy batch, and short enough that eight stuck GPUs cost under half a second. */
#define STALL_USEC (50 * USEC_PER_MSEC)
/* Judging costs as much as a child does, so one pass serves the results that come together. */
#define GATHER_USEC (5 * USEC_PER_MSEC)

/* Enough for a hook's probes. Only the pages that are touched take memory. */
#define SPARE_BOARD_BYTES (8 * MIB)
#define SPARE_LIMIT_USEC (365 * USEC_PER_DAY)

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
    bool is_slow, revoked, late;
};

/* When it began, if it has results to come and is not known to be slow; else USEC_NEVER. */
static uint64_t batch_expected_since_usec(const struct batch *batch) {
    return batch->is_slow || batch->revoked ? USEC_NEVER : batch->started_usec;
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

static void fill_board(const struct batch *batch, struct board *board) {
    for (size_t i = 0; i < batch->count; i++) {
        board->entries[i].slot = batch->slots[i];
        board->entries[i].offset = batch->offsets[i];
        board->entries[i].is_thorough = batch->slots[i]->is_thorough;
    }
    board_post(board, batch->count);
}

static int run_child(void *shared, void *userdata) {
    const struct batch *batch = userdata;

    if (batch->count > 0)
        fill_board(batch, shared);
    return board_serve(shared, batch->sampler);
}

static void give_back(struct batch *batch, size_t index) {
    struct slot *slot = TAKE_PTR(batch->slots[index]);

    slot->batch = NULL;
    slot->stalled = false;
    slot->sample.stuck_since_usec = 0;
}

/* A job's worker comes and goes in these facts, and no probe needs to be told of it. */
static bool note_change(struct batch *batch, enum probe_id probe, bool reshapes) {
    if (reshapes && probe != PROBE_runner_process)
        batch_drop_spares(batch->sampler);
    return reshapes;
}

static bool store_error(struct batch *batch, size_t index, int error) {
    struct board *board = batch->board;
    char reading[READING_SIZE];

    COPY_STRING(reading, board->entries[index].reading);
    return note_change(batch, batch->slots[index]->probe,
                       slot_store_error(batch->slots[index], batch->started_usec, error, reading));
}

static enum news store_finished(struct batch *batch, bool exited) {
    struct board *board = batch->board;
    enum news news = NEWS_NONE;

    for (size_t i = 0; i < batch->count; i++) {
        struct slot *slot = batch->slots[i];
        struct entry *entry = &board->entries[i];

        if (!slot || batch->late || !atomic_load(&entry->done) ||
            (probe_get(slot->probe)->alone && !exited))
            continue;
        bool reshapes = entry->result < 0
                            ? store_error(batch, i, entry->result)
                            : note_change(batch, slot->probe,
                                          slot_store_facts(slot, batch->started_usec,
                                                           (char *)board + batch->offsets[i]));

        news = MAX(news, reshapes ? NEWS_SHAPE : NEWS_FACTS);
        give_back(batch, i);
    }
    return news;
}

/* Stores what is done, and gives back what the child has not begun, so that another child may. */
static bool harvest(struct batch *batch, bool exited) {
    if (!batch->revoked)
        batch->n_claimed = atomic_exchange(&batch->board->next, batch->count);
    batch->revoked = true;
    enum news news = store_finished(batch, exited);

    for (size_t i = 0; i < batch->count; i++)
        if (batch->slots[i] && i < batch->n_claimed)
            batch->slots[i]->stalled = true;
        else if (batch->slots[i])
            give_back(batch, i);
    return news == NEWS_SHAPE;
}

/* A child that failed before its first probe has failed them all. */
static void claim_all_if_none(struct batch *batch) {
    struct board *board = batch->board;

    atomic_compare_exchange_strong(&board->next, &(size_t){0}, batch->count);
}

static void batch_free(struct batch *batch) {
    struct sampler *sampler = batch->sampler;

    FOR_EACH(spare, sampler->spares, SPARES_COUNT)
        *spare = *spare == batch ? NULL : *spare;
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

/* In another child they would only wait for the same engine, and ask it again. */
static bool awaits_engine_alone(const struct batch *batch) {
    FOR_EACH(slot, batch->slots, batch->count)
        if (*slot && !((*slot)->kept && probe_get((*slot)->probe)->of_engine &&
                       (*slot)->subject.runner->engine_user))
            return false;
    return true;
}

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

    /* Until it has had the CPU, more children would not help. */
    if (count_slots(batch) > 0 && atomic_load(&batch->board->next) > 0) {
        enum news news = store_finished(batch, false);

        if (!batch->revoked && !awaits_engine_alone(batch)) {
            news = MAX(news, harvest(batch, false) ? NEWS_SHAPE : NEWS_FACTS);
            shorten_deadline(batch);
        }
        batch->is_slow = true;
        if (news != NEWS_NONE)
            announce(sampler, news == NEWS_SHAPE);
    }
    /* What one thread has finished must not wait for another that is stuck. */
    if (batch->late || count_slots(batch) <= (size_t)batch->revoked)
        return 0;
    return timer_set(sampler->event, &batch->stall_timer, now_usec() + STALL_USEC, on_stall, batch);
}

void batch_collect(struct batch *batch, bool even_some) {
    bool is_whole = true;

    for (size_t i = 0; i < batch->count; i++)
        is_whole &= !batch->slots[i] || atomic_load(&batch->board->entries[i].done);
    enum news news = is_whole || even_some ? store_finished(batch, false) : NEWS_NONE;

    if (news == NEWS_NONE)
        return;
    batch->revoked |= count_slots(batch) == 0;
    announce(batch->sampler, news == NEWS_SHAPE);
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

    if (count_slots(batch) == 0) {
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

    if (batch->task && batch->count > 0)
        note_lateness(batch);
    else if (batch->task)
        batch_abandon(batch);
    else if (shared)
        note_exit(batch, result);
}

static void on_gone(void *batch) {
    note_exit(batch, -ECANCELED);
}

static int fork_child(struct batch *batch, struct task_spec spec) {
    struct sampler *sampler = batch->sampler;
    _cleanup_free_ int *fds = NULL;

    /* It keeps those of one runner at most, once it knows which. */
    FOR_EACH(slot, batch->count > 0 ? batch->slots : sampler->slots,
             batch->count > 0 ? 1 : sampler->n_slots)
        if ((*slot)->kept && slot_user(*slot) &&
            (batch->count > 0 || (*slot)->probe == PROBE_docker_ping))
            FOR_EACH(fd, slot_user(*slot)->engine_connections.fds, 2)
                *ARRAY_APPEND(fds, spec.n_spare_fds) = *fd;
    spec.spare_fds = fds;
    spec.kept_fds[0] = sampler->bell_fd;
    spec.run = run_child;
    spec.on_done = on_done;
    spec.on_gone = on_gone;
    spec.userdata = batch;
    int r = task_start(sampler->event, &spec, &batch->task);

    if (r >= 0)
        batch->board = task_shared(batch->task);
    return r;
}

static struct batch *take_spare(struct sampler *sampler) {
    FOR_EACH(spare, sampler->spares, SPARES_COUNT)
        if (*spare)
            return TAKE_PTR(*spare);
    return NULL;
}

int batch_start(struct sampler *sampler, struct slot **slots, size_t count, bool takes_spare) {
    struct task_spec spec = {.shared_size = sizeof(struct board) + count * sizeof(struct entry)};
    const struct probe *first = probe_get(slots[0]->probe);
    size_t *offsets = xcalloc(count, sizeof(size_t));

    for (size_t i = 0; i < count; i++) {
        offsets[i] = roundup(spec.shared_size, alignof(max_align_t));
        spec.shared_size = offsets[i] + probe_facts_size(slots[i]->probe);
        spec.timeout_usec = MAX(spec.timeout_usec, probe_timeout_usec(probe_get(slots[i]->probe),
                                                                      slots[i]->subject.settings));
        /* Only the quick ones are known to do with a world that is older than the job. */
        takes_spare &= probe_get(slots[i]->probe)->rounds == 0;
    }
    struct batch *batch =
        (takes_spare && spec.shared_size <= SPARE_BOARD_BYTES ? take_spare(sampler) : NULL)
            ?: xcalloc(1, sizeof(*batch));

    *batch =
        (struct batch){sampler,        batch->task,
                       batch->board,   .started_usec = now_usec(),
                       .slots = slots, .offsets = offsets,
                       .count = count, .is_slow = first->background || probe_asks_firmware(first)};
    *ARRAY_APPEND(sampler->batches, sampler->n_batches) = batch;
    FOR_EACH(slot, slots, count)
        (*slot)->batch = batch;

    int r = timer_set(sampler->event, &batch->stall_timer, batch->started_usec + STALL_USEC,
                      on_stall, batch);
    if (r >= 0 && batch->task) {
        task_set_deadline(batch->task, batch->started_usec + spec.timeout_usec);
        fill_board(batch, batch->board);
        return 0;
    }
    r = r < 0 ? r : fork_child(batch, spec);
    if (r >= 0)
        return 0;

    FOR_EACH(slot, slots, count)
        slot_store_error(*slot, batch->started_usec, r, "");
    batch_drop_spares(sampler);
    batch_abandon(batch);
    announce(sampler, true);
    return r;
}

void batch_fork_spares(struct sampler *sampler) {
    FOR_EACH(spare, sampler->spares, SPARES_COUNT) {
        if (*spare)
            continue;
        *spare = xmemdup(&(struct batch){sampler}, sizeof(struct batch));
        if (fork_child(*spare, (struct task_spec){.shared_size = SPARE_BOARD_BYTES,
                                                  .timeout_usec = SPARE_LIMIT_USEC}) < 0)
            batch_free(*spare);
    }
}

void batch_drop_spares(struct sampler *sampler) {
    FOR_EACH(spare, sampler->spares, SPARES_COUNT)
        if (*spare)
            batch_abandon(*spare);
}

void batch_abandon(struct batch *batch) {
    task_abandon(batch->task);
    batch_free(batch);
}

pid_t batch_pid(const struct batch *batch) {
    return task_pid(batch->task);
}
