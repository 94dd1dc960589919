#include "node/world/kernel-log.h"

#include <inttypes.h>
#include <sys/inotify.h>

#include "common/fields.h"
#include "common/file.h"
#include "common/procfs.h"
#include "node/world/kernel-history.h"
#include "node/world/kernel-host.h"
#include "probes/gpu/kernel-lines.h"

/* The kernel refuses a read into a buffer that is smaller than its longest record. */
#define RECORD_SIZE 8192
/* A turn of the event loop reads no more than this, so that a flood of lines cannot keep a hook
 * waiting. */
#define READS_PER_TURN 512

static uint64_t log_clock_usec(const struct kernel_log *log) {
    return (uint64_t)((int64_t)now_usec() + log->clock_offset_usec);
}

static struct moment moment_of(const struct kernel_log *log, const struct kernel_event *event) {
    uint64_t age_usec = usec_between(event->last_usec, log_clock_usec(log));
    struct moment now = moment_now();

    return (struct moment){.usec = usec_between(age_usec, now.usec),
                           .wall_usec = usec_between(age_usec, now.wall_usec)};
}

/* Copies the driver's records for `capture`. The heading of a stack trace is known to concern the
 * driver only at the first frame in it, so the heading is written then. */
static void transcribe(struct kernel_log *log, const char *text,
                       const struct kernel_record *record) {
    if (record->event.kind != KERNEL_NOTHING && record->event.kind == log->report.heading.kind &&
        streq(record->event.line, log->report.heading.line))
        text_addf(log->transcript, "3,%" PRIu64 ",%" PRIu64 ",-;%s\n", record->sequence,
                  record->event.first_usec, record->event.line);
    if (record->is_drivers)
        text_add(log->transcript, text, strcspn(text, "\n") + 1);
}

static bool take_record(struct kernel_log *log, const char *text) {
    struct kernel_record record;
    struct kernel_event *event = &record.event;

    if (kernel_record_parse(text, &log->report, &record) < 0)
        return false;
    if (log->transcript)
        transcribe(log, text, &record);

    /* The kernel stamps its log by a clock of its own, which may drift from ours. */
    if (event->last_usec > log_clock_usec(log) || (!log->history->reading && !log->is_plain))
        log->clock_offset_usec = (int64_t)event->last_usec - (int64_t)now_usec();
    if (log->history->reading && record.sequence < log->next_sequence)
        return false;
    if (!log->history->reading)
        event->first_usec = event->last_usec = log_clock_usec(log);
    if (event->kind == KERNEL_NOTHING && !host_events_take(&log->history->host, &log->oom_report,
                                                           record.message, moment_of(log, event)))
        return false;

    bool is_news = event->kind == KERNEL_NOTHING || kernel_history_add(log->history, *event);
    log->next_sequence = record.sequence + 1;
    log->changed |= is_news;
    return is_news;
}

/* Each read of the device gives one whole record, but a plain file may give any part of several. */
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
        } else if (errno != EPIPE) { /* EPIPE only says that records were overwritten. */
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

    /* If the watch cannot be added, each pass still reads what has arrived. */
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

static bool is_blocked(int pid, uint64_t reported_ticks) {
    struct process task;

    return pid > 0 && process_read(pid, &task) >= 0 && task.state == 'D' &&
           task.id.start_ticks <= reported_ticks;
}

/* The kernel reports only ten blocked tasks in a boot, so its silence proves nothing. */
static bool does_task_still_wait(const struct kernel_history *history) {
    FOR_EACH(event, history->events, history->count) {
        if (event->kind != KERNEL_BLOCKED)
            continue;

        uint64_t ticks = kernel_ticks_at(history, event->last_usec);
        FOR_EACH(pid, event->earlier_pids, BLOCKED_PIDS_MAX)
            if (is_blocked(*pid, ticks))
                return true;
        if (is_blocked(kernel_blocked_pid(event), ticks))
            return true;
    }
    return false;
}

void kernel_log_update(struct kernel_log *log) {
    if (log->fd >= 0 && was_replaced(log))
        close_log(log, 0);
    if (log->fd < 0)
        open_log(log);
    if (log->fd >= 0 && drain(log) && log->fd >= 0)
        log->on_news(log->userdata);
    log->history->now_usec = log_clock_usec(log);
    log->history->now_ticks = ticks_now();
    log->history->task_still_waits = does_task_still_wait(log->history);
}

void kernel_log_init(struct kernel_log *log, struct world *world, sd_event *event, bool follows,
                     void (*on_news)(void *userdata), void *userdata) {
    *log = (struct kernel_log){
        .history = &world->kernel,
        .event = event,
        .on_news = on_news,
        .userdata = userdata,
        .path = xasprintf("%s/dev/kmsg", world->sysroot ?: ""),
        .follows = follows,
        .fd = -1,
    };
}

void kernel_log_done(struct kernel_log *log) {
    close_log(log, 0);
    free(log->history->events);
    free(log->path);
}

void kernel_log_forget(struct kernel_log *log, const char *gpu) {
    size_t count = 0;

    FOR_EACH(event, log->history->events, log->history->count)
        if (*gpu && !streq(event->address, gpu))
            log->history->events[count++] = *event;
    log->history->count = count;
    log->changed = true;
}

static const struct field saved_fields[] = {
    FIELD(struct kernel_log, "next_sequence", next_sequence),
    {0},
};

json_t *kernel_log_save(const struct kernel_log *log) {
    json_t *saved = fields_write(saved_fields, log);

    json_object_set_new(saved, "events", kernel_history_save(log->history));
    return saved;
}

void kernel_log_load(struct kernel_log *log, const json_t *saved) {
    fields_read(saved_fields, log, saved);
    kernel_history_load(log->history, json_object_get(saved, "events"));
}
