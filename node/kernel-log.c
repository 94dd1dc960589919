#include "node/kernel-log.h"

#include <sys/inotify.h>

#include "common/file.h"
#include "probes/gpu/kernel-lines.h"

/* The kernel refuses a smaller buffer than its longest record. */
#define RECORD_SIZE 8192
/* So that a flood of lines cannot keep a hook waiting. */
#define READS_PER_TURN 512
/* Lines of one kind that lie further apart than this are separate matters. */
#define RUN_USEC (2 * USEC_PER_MINUTE)
#define HANG_RUN_USEC (10 * USEC_PER_SEC)

/* In the saved state. */
static const char *const kind_names[KERNEL_KIND_COUNT] = {
    [KERNEL_NOTHING] = "",
    [KERNEL_HANG] = "hang",
    [KERNEL_CONTAINED] = "contained",
    [KERNEL_RESET_BEGUN] = "reset-begun",
    [KERNEL_RESET_ASKED] = "reset-asked",
    [KERNEL_RESET_DONE] = "reset-done",
    [KERNEL_JOB_BUG] = "job-bug",
    [KERNEL_WARNING] = "warning",
    [KERNEL_FIRMWARE_SILENT] = "firmware-silent",
    [KERNEL_INIT_FAILED] = "init-failed",
    [KERNEL_WORN_OUT] = "worn-out",
    [KERNEL_FATAL] = "fatal",
    [KERNEL_LOADED] = "",
};

static bool is_part_of_story(enum kernel_kind kind) {
    return kind <= KERNEL_RESET_DONE;
}

static void remove_event(struct kernel_history *history, size_t index) {
    memmove(history->events + index, history->events + index + 1,
            (--history->count - index) * sizeof(history->events[0]));
}

/* A fresh start of the driver ends all that was said of that GPU, and all that named none
 * and was said before this load. */
static void forget_gpu(struct kernel_history *history, const struct kernel_event *start) {
    for (size_t i = history->count; i-- > 0;) {
        const struct kernel_event *event = &history->events[i];

        if (event->kind != KERNEL_WORN_OUT &&
            (*event->address ? streq(event->address, start->address)
                             : usec_between(event->last_usec, start->first_usec) > RUN_USEC))
            remove_event(history, i);
    }
}

/* The earlier event that this one only repeats, or NULL. */
static struct kernel_event *find_repeated(struct kernel_history *history,
                                          const struct kernel_event *event) {
    for (size_t i = history->count; i-- > 0;) {
        struct kernel_event *earlier = &history->events[i];
        bool same = earlier->kind == event->kind && streq(earlier->address, event->address);

        if (same && !is_part_of_story(event->kind))
            return earlier;
        if (is_part_of_story(event->kind) && is_part_of_story(earlier->kind))
            return same && event->kind <= KERNEL_CONTAINED &&
                           usec_between(earlier->last_usec, event->first_usec) < HANG_RUN_USEC
                       ? earlier
                       : NULL;
    }
    return NULL;
}

/* Returns whether it is news. */
static bool add_event(struct kernel_history *history, const struct kernel_event *event) {
    struct kernel_event *earlier = find_repeated(history, event);

    if (event->kind == KERNEL_LOADED) {
        forget_gpu(history, event);
        return true;
    }
    /* Of a fatal error, the first line says the most. */
    if (earlier && event->kind < KERNEL_INIT_FAILED &&
        usec_between(earlier->last_usec, event->first_usec) > RUN_USEC) {
        *earlier = *event;
        return true;
    }
    if (earlier) {
        earlier->last_usec = MAX(earlier->last_usec, event->last_usec);
        earlier->count++;
        return event->kind == KERNEL_FIRMWARE_SILENT;
    }

    for (size_t i = 0; history->count == KERNEL_EVENTS_MAX; i++)
        if (history->events[i].kind < KERNEL_INIT_FAILED || i + 1 == history->count)
            remove_event(history, i);
    *ARRAY_APPEND(history->events, history->count) = *event;
    return true;
}

static uint64_t log_clock_usec(const struct kernel_log *log) {
    return (uint64_t)((int64_t)now_usec() + log->clock_offset_usec);
}

static bool take_record(struct kernel_log *log, const char *record) {
    struct kernel_event event;
    uint64_t sequence;

    if (kernel_record_parse(record, &sequence, &event) < 0)
        return false;
    /* The kernel stamps its log by a clock of its own, which may drift from ours. */
    if (event.last_usec > log_clock_usec(log) || (!log->history->reading && !log->is_plain))
        log->clock_offset_usec = (int64_t)event.last_usec - (int64_t)now_usec();
    if (event.kind == KERNEL_NOTHING || (log->history->reading && sequence < log->next_sequence))
        return false;
    if (!log->history->reading)
        event.first_usec = event.last_usec = log_clock_usec(log);

    bool is_news = add_event(log->history, &event);
    log->next_sequence = sequence + 1;
    log->changed |= is_news;
    return is_news;
}

/* The device gives one record a read, and a file any part of several. */
static bool take_bytes(struct kernel_log *log, const char *data, size_t size) {
    bool is_news = false;
    size_t used = 0;

    text_add(&log->partial, data, size);
    for (const char *end;
         (end = memchr(log->partial.data + used, '\n', log->partial.length - used));
         used = (size_t)(end - log->partial.data) + 1)
        is_news |= take_record(log, log->partial.data + used);
    log->partial.length = log->partial.length - used < RECORD_SIZE ? log->partial.length - used : 0;
    memmove(log->partial.data, log->partial.data + used, log->partial.length);
    return is_news;
}

static void close_log(struct kernel_log *log, int error) {
    log->source = sd_event_source_disable_unref(log->source);
    closep(&log->fd);
    log->fd = -1;
    log->history->error = error;
    text_done(&log->partial);
}

/* Returns whether a pass should follow. */
static bool drain(struct kernel_log *log) {
    bool is_news = false;

    for (int i = 0; i < READS_PER_TURN; i++) {
        char record[RECORD_SIZE];
        ssize_t length = read(log->fd, record, sizeof(record));

        if (length > 0) {
            is_news |= take_bytes(log, record, (size_t)length);
        } else if (length == 0 || errno == EAGAIN) {
            is_news |= log->history->reading;
            log->history->reading = false;
            return is_news;
        } else if (errno != EPIPE) { /* That one only says that records were overwritten. */
            close_log(log, negative_errno());
            return true;
        }
    }
    return is_news || log->is_plain || log->history->reading;
}

static int on_readable(sd_event_source *source, int fd, uint32_t events, void *userdata) {
    struct kernel_log *log = userdata;

    if (drain(log))
        log->on_news(log->userdata);
    return 0;
}

static int on_file_changed(sd_event_source *source, const struct inotify_event *event,
                           void *userdata) {
    return on_readable(source, -1, 0, userdata);
}

static void open_log(struct kernel_log *log) {
    struct stat status;

    log->fd = open(log->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC | O_NOCTTY);
    if (log->fd < 0 || fstat(log->fd, &status) < 0) {
        close_log(log, negative_errno());
        return;
    }
    log->history->error = 0;
    log->history->reading = true;
    log->is_plain = !S_ISCHR(status.st_mode);
    log->clock_offset_usec = log->is_plain ? -(int64_t)now_usec() : 0;

    /* If either fails, each pass still reads what there is. */
    if (!log->is_plain)
        sd_event_add_io(log->event, &log->source, log->fd, EPOLLIN, on_readable, log);
    else if (log->follows)
        sd_event_add_inotify(log->event, &log->source, log->path, IN_MODIFY, on_file_changed, log);
}

static bool was_replaced(const struct kernel_log *log) {
    struct stat ours, named;

    return log->is_plain && fstat(log->fd, &ours) >= 0 && stat(log->path, &named) >= 0 &&
           (ours.st_ino != named.st_ino || named.st_size < lseek(log->fd, 0, SEEK_CUR));
}

void kernel_log_update(struct kernel_log *log) {
    if (log->fd >= 0 && was_replaced(log))
        close_log(log, 0);
    if (log->fd < 0)
        open_log(log);
    if (log->fd >= 0 && drain(log) && log->fd >= 0)
        log->on_news(log->userdata);
    log->history->now_usec = log_clock_usec(log);
}

void kernel_log_init(struct kernel_log *log, struct world *world, sd_event *event, bool follows,
                     void (*on_news)(void *userdata), void *userdata) {
    *log = (struct kernel_log){&world->kernel,
                               event,
                               on_news,
                               userdata,
                               xasprintf("%s/dev/kmsg", world->sysroot ? world->sysroot : ""),
                               .follows = follows,
                               .fd = -1};
}

void kernel_log_done(struct kernel_log *log) {
    close_log(log, 0);
    free(log->history->events);
    free(log->path);
}

void kernel_log_forget(struct kernel_log *log) {
    log->history->count = 0;
    log->changed = true;
}

json_t *kernel_log_save(const struct kernel_log *log) {
    json_t *events = json_array();

    FOR_EACH(event, log->history->events, log->history->count)
        json_array_append_new(
            events, json_pack("{ss ss sI sI sI so}", "kind", kind_names[event->kind], "address",
                              event->address, "first_usec", (json_int_t)event->first_usec,
                              "last_usec", (json_int_t)event->last_usec, "count",
                              (json_int_t)event->count, "line", json_text(event->line)));
    return must(json_pack("{sI so}", "next_sequence", (json_int_t)(log->next_sequence & INT64_MAX),
                          "events", events));
}

void kernel_log_load(struct kernel_log *log, const json_t *saved) {
    const json_t *item;
    size_t i;

    log->next_sequence = json_get_u64(saved, "next_sequence");
    json_array_foreach(json_object_get(saved, "events"), i, item) {
        struct kernel_event event = {KERNEL_FATAL, "", json_get_u64(item, "first_usec"),
                                     json_get_u64(item, "last_usec"), json_get_u64(item, "count")};

        while (event.kind != KERNEL_NOTHING &&
               !streq(kind_names[event.kind], json_get_string(item, "kind")))
            event.kind--;
        COPY_STRING(event.address, json_get_string(item, "address"));
        COPY_STRING(event.line, json_get_string(item, "line"));
        if (event.kind != KERNEL_NOTHING && log->history->count < KERNEL_EVENTS_MAX)
            *ARRAY_APPEND(log->history->events, log->history->count) = event;
    }
}
