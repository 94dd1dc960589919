#include "daemon/triggers/files.h"

#include <sys/inotify.h>
#include <unistd.h>

#include "common/task.h"
#include "daemon/triggers/kernel.h"

#define CHANGES (IN_CLOSE_WRITE | IN_CREATE | IN_DELETE | IN_MOVE | IN_ATTRIB | IN_ONLYDIR)
/* Not a close: each job's is one, and so is our own probe's. */
#define DEVICE_CHANGES (CHANGES & ~(uint32_t)IN_CLOSE_WRITE)
#define WATCH_TIMEOUT_USEC (10 * USEC_PER_SEC)

static void take_event(struct file_triggers *files, const struct inotify_event *event) {
    const struct world *world = &files->of_runners.node->world;
    bool has_lost_some = event->mask & IN_Q_OVERFLOW;

    if (has_lost_some || event->wd == files->watches.of_devices)
        trigger_pull(&files->of_devices, NULL);
    for (size_t i = 0; i < world->n_runners; i++)
        if (has_lost_some || (event->wd == files->watches.of_runners[i] && event->len > 0 &&
                              streq(event->name, ".env")))
            trigger_pull(&files->of_runners, world->runners[i]);
    /* The folder is gone, and may come back, as /dev/dri does with its driver. */
    if ((event->mask & IN_IGNORED) && event->wd == files->watches.of_devices)
        files->watched = 0;
}

static void drain(struct trigger *trigger, int fd) {
    _Alignas(struct inotify_event) char events[16384];
    ssize_t size = read(fd, events, sizeof(events));

    for (const char *at = events; at < events + MAX(size, 0);) {
        const struct inotify_event *event = (const void *)at;

        take_event((struct file_triggers *)trigger, event);
        at += sizeof(*event) + event->len;
    }
}

void file_triggers_init(struct file_triggers *files, struct node *node) {
    *files = (struct file_triggers){{node, PROBE_BIT(runner_files), drain}, {node, DEVICE_PROBES}};
    files->fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    trigger_watch(&files->of_runners, files->fd, EPOLLIN);
}

static int place_watches(void *shared, void *userdata) {
    const struct file_triggers *files = userdata;
    const struct world *world = &files->of_runners.node->world;
    _cleanup_free_ char *devices = xasprintf("%s/dev/dri", world->sysroot ?: "");
    struct file_watches *watches = shared;

    watches->of_devices = inotify_add_watch(files->fd, devices, DEVICE_CHANGES);
    for (size_t i = 0; i < world->n_runners; i++) {
        const struct runner *runner = world->runners[i];
        _cleanup_free_ char *folder =
            runner_has_host_folder(runner)
                ? xstrdup(runner->directory)
                : xasprintf("/proc/%d/root%s", (int)runner->stand_in.pid, runner->directory);

        if (*runner->directory && !runner_is_short_lived(runner))
            watches->of_runners[i] = inotify_add_watch(files->fd, folder, CHANGES);
    }
    return 0;
}

static bool has_watch(const struct file_watches *watches, int watch) {
    FOR_EACH(each, watches->of_runners, RUNNERS_MAX)
        if (*each == watch)
            return true;
    return watches->of_devices == watch;
}

static void on_placed(void *shared, int result, void *userdata) {
    struct file_triggers *files = userdata;
    const struct file_watches *placed = shared;

    if (result < 0) {
        files->retry_usec =
            now_usec() + files->of_runners.node->world.settings->daemon.interval_usec;
        return;
    }
    FOR_EACH(old, files->watches.of_runners, RUNNERS_MAX)
        if (*old > 0 && !has_watch(placed, *old))
            inotify_rm_watch(files->fd, *old);
    files->watches = *placed;
    files->watched = files->being_watched;
}

/* A folder that is made anew gets a new listener too. */
static uint64_t digest_folders(const struct world *world) {
    uint64_t digest = DIGEST_START + world->live.count;

    FOR_EACH(runner, world->runners, world->n_runners)
        digest = digest_string(
            digest + (uint64_t)(runner_is_short_lived(*runner) ? 0 : (*runner)->stand_in.pid),
            (*runner)->directory);
    return digest;
}

void file_triggers_update(struct file_triggers *files) {
    struct node *node = files->of_runners.node;

    if (!files->of_runners.source || files->task ||
        digest_folders(&node->world) == files->watched || node->now.usec < files->retry_usec)
        return;
    files->being_watched = digest_folders(&node->world);
    task_start(node->event,
               &(struct task_spec){.shared_size = sizeof(struct file_watches),
                                   .timeout_usec = WATCH_TIMEOUT_USEC,
                                   .kept_fds = {files->fd},
                                   .run = place_watches,
                                   .on_done = on_placed,
                                   .userdata = files},
               &files->task);
}

void file_triggers_done(struct file_triggers *files) {
    task_abandon(files->task);
    trigger_done(&files->of_runners);
    trigger_done(&files->of_devices);
}
