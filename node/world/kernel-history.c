#include "node/world/kernel-history.h"

#include <ctype.h>
#include <string.h>

#include "common/alloc.h"
#include "common/clock.h"
#include "common/fields.h"
#include "common/macro.h"
#include "common/text.h"
#include "probes/gpu/kernel-lines.h"

/* Lines of one kind that lie further apart than this are separate matters. The kernel looks for
 * blocked tasks only every two minutes. */
#define RUN_USEC (2 * USEC_PER_MINUTE)
#define SLOW_RUN_USEC (10 * USEC_PER_MINUTE)
#define HANG_RUN_USEC (10 * USEC_PER_SEC)
/* The driver takes several timeouts of 9 s to get from a hang to its reset. */
#define LEAD_USEC USEC_PER_MINUTE
/* Errors get only part of the room, so that many different ones cannot push out what matters. */
#define ERRORS_MAX (KERNEL_EVENTS_MAX / 4)

/* The names of the kinds in the saved state. */
static const char *const kind_names[KERNEL_LOADED] = {
    [KERNEL_NOTHING] = "",
    [KERNEL_HANG] = "hang",
    [KERNEL_CONTAINED] = "contained",
    [KERNEL_DOWN] = "down",
    [KERNEL_RESET_BEGUN] = "reset-begun",
    [KERNEL_RESET_ASKED] = "reset-asked",
    [KERNEL_RESET_DONE] = "reset-done",
    [KERNEL_JOB_BUG] = "job-bug",
    [KERNEL_ERROR] = "error",
    [KERNEL_WARNING] = "warning",
    [KERNEL_BLOCKED] = "blocked",
    [KERNEL_FIRMWARE_SILENT] = "firmware-silent",
    [KERNEL_INIT_FAILED] = "init-failed",
    [KERNEL_WORN_OUT] = "worn-out",
    [KERNEL_CRASH] = "crash",
    [KERNEL_RESET_WITHHELD] = "reset-withheld",
    [KERNEL_RESET_UNCONFIRMED] = "reset-unconfirmed",
    [KERNEL_FATAL_INTERRUPT] = "fatal-interrupt",
    [KERNEL_FATAL] = "fatal",
};

static bool is_part_of_story(enum kernel_kind kind) {
    return kind <= KERNEL_RESET_DONE;
}

static void remove_event(struct kernel_history *history, size_t index) {
    memmove(history->events + index, history->events + index + 1,
            (--history->count - index) * sizeof(history->events[0]));
}

/* Older drivers name no GPU in most lines of a start. They start one GPU after another, so such
 * lines belong to the GPU whose start ends next, whether that went well or badly. */
static void attribute_start(struct kernel_history *history, const struct kernel_event *end) {
    FOR_EACH(event, history->events, history->count)
        if (!*event->address &&
            (event->kind == KERNEL_INIT_FAILED ||
             (event->kind == KERNEL_ERROR && end->kind == KERNEL_INIT_FAILED)) &&
            usec_between(event->first_usec, end->first_usec) <= KERNEL_START_USEC)
            COPY_STRING(event->address, end->address);
}

/* When the driver starts a GPU afresh, we forget the events of that GPU and those that name none.
 * What the start itself has logged is kept, and so are the faults that no start cures. */
static void forget_gpu(struct kernel_history *history, const struct kernel_event *start) {
    for (size_t i = history->count; i-- > 0;) {
        const struct kernel_event *event = &history->events[i];
        bool is_of_start = usec_between(event->last_usec, start->first_usec) <= RUN_USEC &&
                           (event->kind == KERNEL_WARNING ||
                            (!*event->address && event->kind >= KERNEL_INIT_FAILED));

        if (!is_of_start && event->kind != KERNEL_WORN_OUT && event->kind != KERNEL_CRASH &&
            (!*event->address || streq(event->address, start->address)))
            remove_event(history, i);
    }
}

/* Some lines of a hang name no GPU. They belong to the GPU that logs a hang just before or after
 * them, or that then begins a reset. */
static void share_address(struct kernel_history *history, struct kernel_event *event) {
    for (size_t i = history->count; i-- > 0;) {
        struct kernel_event *earlier = &history->events[i];
        uint64_t gap_usec = usec_between(earlier->last_usec, event->first_usec);

        if (!is_part_of_story(earlier->kind))
            continue;
        if (!*event->address && earlier->kind != KERNEL_RESET_DONE && gap_usec < HANG_RUN_USEC)
            COPY_STRING(event->address, earlier->address);
        if (*earlier->address || !*event->address || earlier->kind > KERNEL_DOWN ||
            gap_usec > (event->kind == KERNEL_HANG ? HANG_RUN_USEC : LEAD_USEC))
            return;
        COPY_STRING(earlier->address, event->address);
    }
}

/* Most resets lose the VRAM. The reset is reported anyway, so that warning adds nothing. */
static bool is_detail_of_reset(const struct kernel_history *history,
                               const struct kernel_event *event) {
    if (event->kind != KERNEL_WARNING || !after_prefix(event->line, "VRAM is lost"))
        return false;
    FOR_EACH(earlier, history->events, history->count)
        if ((earlier->kind == KERNEL_RESET_BEGUN || earlier->kind == KERNEL_RESET_ASKED) &&
            usec_between(earlier->last_usec, event->first_usec) <= RUN_USEC)
            return true;
    return false;
}

/* Compares two lines but for their numbers, in any base, which change from one repeat to the next.
 */
static bool have_same_words(const char *a, const char *b) {
    for (;; a++, b++) {
        while (isxdigit((unsigned char)*a))
            a++;
        while (isxdigit((unsigned char)*b))
            b++;
        if (*a != *b || !*a)
            return *a == *b;
    }
}

/* Returns the earlier event that `event` only repeats, or NULL. */
static struct kernel_event *find_repeated(struct kernel_history *history,
                                          const struct kernel_event *event) {
    for (size_t i = history->count; i-- > 0;) {
        struct kernel_event *earlier = &history->events[i];

        if (!streq(earlier->address, event->address)) {
            /* A hang of another GPU does not separate two repeats. Its reset does, since that may
             * have reset this GPU too. */
            if (is_part_of_story(event->kind) && is_part_of_story(earlier->kind) &&
                earlier->kind > KERNEL_DOWN)
                return NULL;
        } else if (is_part_of_story(earlier->kind) && is_part_of_story(event->kind)) {
            return earlier->kind == event->kind && event->kind <= KERNEL_DOWN &&
                           usec_between(earlier->last_usec, event->first_usec) < LEAD_USEC
                       ? earlier
                       : NULL;
        } else if (is_part_of_story(earlier->kind) && event->kind == KERNEL_INIT_FAILED) {
            return NULL; /* its place in the story says whether it was a step of a reset */
        } else if (earlier->kind == event->kind &&
                   (event->kind != KERNEL_ERROR || have_same_words(earlier->line, event->line))) {
            return earlier;
        }
    }
    return NULL;
}

static void make_room(struct kernel_history *history, enum kernel_kind kind) {
    size_t n_errors = 0, stalest = 0;

    for (size_t i = 0; kind == KERNEL_ERROR && i < history->count; i++)
        if (history->events[i].kind == KERNEL_ERROR &&
            (n_errors++ == 0 || history->events[i].last_usec < history->events[stalest].last_usec))
            stalest = i;
    if (n_errors >= ERRORS_MAX)
        remove_event(history, stalest);
    for (size_t i = 0; history->count == KERNEL_EVENTS_MAX; i++)
        if (history->events[i].kind < KERNEL_INIT_FAILED || i + 1 == history->count)
            remove_event(history, i);
}

/* Returns whether the repeat may change a finding. A flood must not cause a pass for each line. */
static bool count_repeat(struct kernel_event *earlier, const struct kernel_event *event) {
    bool is_new_second = event->last_usec / USEC_PER_SEC > earlier->last_usec / USEC_PER_SEC;

    earlier->last_usec = MAX(earlier->last_usec, event->last_usec);
    earlier->count++;
    earlier->is_ring_timeout &= event->is_ring_timeout;
    if (event->kind == KERNEL_BLOCKED) {
        earlier->earlier_pids[earlier->count % BLOCKED_PIDS_MAX] = kernel_blocked_pid(earlier);
        COPY_STRING(earlier->line, event->line);
    }
    return earlier->count <= KERNEL_REPEATS_MIN ||
           (is_new_second &&
            (event->kind == KERNEL_FIRMWARE_SILENT || event->kind == KERNEL_BLOCKED));
}

bool kernel_history_add(struct kernel_history *history, struct kernel_event event) {
    if (event.kind == KERNEL_LOADED) {
        forget_gpu(history, &event);
        attribute_start(history, &event);
        return true;
    }
    if (is_detail_of_reset(history, &event))
        return false;
    if (event.kind == KERNEL_INIT_FAILED)
        attribute_start(history, &event);
    if (event.kind < KERNEL_RESET_DONE)
        share_address(history, &event);

    struct kernel_event *earlier = find_repeated(history, &event);
    uint64_t run_usec =
        event.kind == KERNEL_ERROR || event.kind == KERNEL_BLOCKED ? SLOW_RUN_USEC : RUN_USEC;

    /* The first line of a fatal error says the most, so later lines are only counted. */
    if (earlier && (event.kind >= KERNEL_INIT_FAILED ||
                    usec_between(earlier->last_usec, event.first_usec) <= run_usec))
        return count_repeat(earlier, &event);
    if (!earlier) {
        make_room(history, event.kind);
        earlier = ARRAY_APPEND(history->events, history->count);
    }
    *earlier = event;
    return event.kind != KERNEL_ERROR;
}

/* Only the report of a blocked task has pids. */
static json_t *write_pids(const struct field *field, const void *member) {
    const struct kernel_event *event = member;
    json_t *pids = json_array();

    for (size_t i = 0; event->kind == KERNEL_BLOCKED && i < BLOCKED_PIDS_MAX; i++)
        json_array_append_new(pids, json_integer(event->earlier_pids[i]));
    return pids;
}

static void read_pids(const struct field *field, void *member, const json_t *value,
                      bool same_boot) {
    struct kernel_event *event = member;

    for (size_t i = 0; i < BLOCKED_PIDS_MAX; i++)
        event->earlier_pids[i] = (int)(json_integer_value(json_array_get(value, i)) & INT32_MAX);
}

static const struct field_type field_pids = {.write = write_pids, .read = read_pids};

static const struct field event_fields[] = {
    FIELD_ENUM(struct kernel_event, "kind", kind, kind_names),
    FIELD(struct kernel_event, "address", address),
    FIELD(struct kernel_event, "first_usec", first_usec),
    FIELD(struct kernel_event, "last_usec", last_usec),
    FIELD(struct kernel_event, "count", count),
    FIELD(struct kernel_event, "line", line),
    {.key = "pids", .type = &field_pids, .flags = FIELD_OMIT_EMPTY},
    FIELD(struct kernel_event, "ring_timeout", is_ring_timeout, .flags = FIELD_OMIT_EMPTY),
    FIELD(struct kernel_event, "under_job", is_under_job, .flags = FIELD_OMIT_EMPTY),
    {0},
};

json_t *kernel_history_save(const struct kernel_history *history) {
    json_t *events = must(json_array());

    FOR_EACH(event, history->events, history->count)
        json_array_append_new(events, fields_write(event_fields, event));
    return events;
}

void kernel_history_load(struct kernel_history *history, const json_t *saved) {
    const json_t *item;
    size_t i;

    json_array_foreach(saved, i, item) {
        struct kernel_event event = {.kind = KERNEL_NOTHING};

        fields_read(event_fields, &event, item);
        if (event.kind != KERNEL_NOTHING && history->count < KERNEL_EVENTS_MAX)
            *ARRAY_APPEND(history->events, history->count) = event;
    }
}
