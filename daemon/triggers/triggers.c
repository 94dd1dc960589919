#include "daemon/triggers/triggers.h"

#include <fcntl.h>
#include <linux/netlink.h>
#include <sys/inotify.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/bus.h"
#include "common/file.h"
#include "common/task.h"
#include "common/timer.h"
#include "node/world/samples.h"
#include "probes/facts.h"

/* A trigger ties a kind of event to the probes that it brings forward. */

struct trigger {
    struct node *node;
    uint64_t probes;
    /* Reads what the watched descriptor has, without blocking, and calls trigger_pull(). */
    void (*drain)(struct trigger *trigger, int fd);

    sd_event_source *source, *rest_timer, *pace_timer;
    struct bitset runners, echo_runners;
    bool is_pulled, has_echo;
};

/* A job can cause most of these events as fast as it likes. So a trigger runs its probes at most
 * once in PACE_USEC, and reads its descriptor at most once in REST_USEC. */
#define PACE_USEC (250 * USEC_PER_MSEC)
#define REST_USEC (50 * USEC_PER_MSEC)

/* The probes run again one pace later, as an echo, since an event can arrive before its change is
 * complete. */
static int on_pace(sd_event_source *source, uint64_t usec, void *userdata) {
    struct trigger *trigger = userdata;
    struct bitset runners = trigger->runners;

    if (!trigger->is_pulled && !trigger->has_echo)
        return 0;
    FOR_EACH_BIT(index, &trigger->echo_runners)
        bitset_add(&runners, index);
    node_renew(trigger->node, trigger->probes, &runners);
    trigger->has_echo = trigger->is_pulled;
    trigger->echo_runners = trigger->runners;
    trigger->is_pulled = false;
    trigger->runners = (struct bitset){0};
    return timer_set(node_event(trigger->node), &trigger->pace_timer, now_usec() + PACE_USEC,
                     on_pace, trigger);
}

/* Has the probes run for one runner or, with NULL, for all. */
static void trigger_pull(struct trigger *trigger, const struct runner *runner) {
    for (size_t i = 0; i < node_world(trigger->node)->n_runners; i++)
        if (!runner || runner == node_world(trigger->node)->runners[i])
            bitset_add(&trigger->runners, i);
    trigger->is_pulled = true;
    if (!trigger->pace_timer || sd_event_source_get_enabled(trigger->pace_timer, NULL) <= 0)
        timer_set(node_event(trigger->node), &trigger->pace_timer, now_usec(), on_pace, trigger);
}

static int on_rested(sd_event_source *source, uint64_t usec, void *userdata) {
    const struct trigger *trigger = userdata;

    return trigger->source ? sd_event_source_set_enabled(trigger->source, SD_EVENT_ON) : 0;
}

static int on_ready(sd_event_source *source, int fd, uint32_t events, void *userdata) {
    struct trigger *trigger = userdata;

    if (timer_set(node_event(trigger->node), &trigger->rest_timer, now_usec() + REST_USEC,
                  on_rested, trigger) >= 0)
        sd_event_source_set_enabled(source, SD_EVENT_OFF);
    trigger->drain(trigger, fd);
    return 0;
}

/* Takes over `fd`, and does nothing if that is negative. */
static void trigger_watch(struct trigger *trigger, int fd, uint32_t events) {
    if (fd < 0)
        return;
    if (sd_event_add_io(node_event(trigger->node), &trigger->source, fd, events, on_ready,
                        trigger) < 0)
        close(fd);
    else
        sd_event_source_set_io_fd_own(trigger->source, true);
}

static void trigger_unwatch(struct trigger *trigger) {
    trigger->source = sd_event_source_disable_unref(trigger->source);
}

static void trigger_done(struct trigger *trigger) {
    trigger_unwatch(trigger);
    sd_event_source_disable_unref(trigger->rest_timer);
    sd_event_source_disable_unref(trigger->pace_timer);
}

/* The kernel tells of devices that come and go, and of changes to the mount table. */

#define DEVICE_PROBES                                                                  \
    (PROBE_BIT(pci) | PROBE_BIT(topology) | PROBE_BIT(gpu_bus) | PROBE_BIT(gpu_vram) | \
     PROBE_BIT(gpu_access))

/* We join the kernel's group and udev's. udev speaks once it has set a device's owner and mode. */
#define UEVENT_GROUPS 3
#define UEVENTS_PER_TURN 256

/* The kernel's messages and udev's both have their properties as KEY=value, each ending in a NUL.
 */
static bool may_be_of_gpu(const char *message, size_t size) {
    static const char *const properties[] = {"SUBSYSTEM=pci", "SUBSYSTEM=drm", "SUBSYSTEM=kfd",
                                             "DEVPATH=/module/amdgpu"};

    FOR_EACH(property, properties, ELEMENTSOF(properties))
        if (memmem(message, size, *property, strlen(*property) + 1))
            return true;
    return false;
}

static void drain_uevents(struct trigger *trigger, int fd) {
    for (int i = 0; i < UEVENTS_PER_TURN; i++) {
        char message[8192];
        ssize_t size = recv(fd, message, sizeof(message), 0);

        if (size < 0 && errno != ENOBUFS)
            return;
        if (size < 0 || may_be_of_gpu(message, (size_t)size))
            trigger_pull(trigger, NULL);
    }
}

static void device_trigger_init(struct trigger *trigger, struct node *node) {
    _cleanup_close_ int fd =
        socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_KOBJECT_UEVENT);
    struct sockaddr_nl address = {.nl_family = AF_NETLINK, .nl_groups = UEVENT_GROUPS};

    *trigger = (struct trigger){.node = node, .probes = DEVICE_PROBES, .drain = drain_uevents};
    if (fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof(address)) >= 0)
        trigger_watch(trigger, TAKE_FD(fd), EPOLLIN);
}

/* The kernel takes the poll itself as the acknowledgement, so there is nothing to read. */
static void drain_mounts(struct trigger *trigger, int fd) {
    trigger_pull(trigger, NULL);
}

static void mount_trigger_init(struct trigger *trigger, struct node *node) {
    *trigger = (struct trigger){.node = node, .probes = PROBE_BIT(disk), .drain = drain_mounts};
    trigger_watch(trigger, open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC), EPOLLPRI);
}

/* inotify tells of changes to a runner's .env, and to the render nodes. It also tells of a new
 * worker's log, since a job that fails in its set-up calls no hook and may be over before the next
 * round. A child places the watches, since the path of a runner's folder may lead to a disk that
 * hangs. */

struct file_triggers {
    struct trigger of_runners; /* owns `fd`; must come first, for drain_inotify() */
    struct trigger of_devices, of_workers;
    int fd;
    struct task *task;
    uint64_t watched, being_watched; /* see digest_folders() */
    uint64_t retry_usec;
    struct file_watches {
        int of_devices, of_runners[RUNNERS_MAX], of_logs[RUNNERS_MAX]; /* 0 or less for none */
    } watches;
};

#define CHANGES (IN_CLOSE_WRITE | IN_CREATE | IN_DELETE | IN_MOVE | IN_ATTRIB | IN_ONLYDIR)
/* Closing a device is no change: every job closes one, and so does our own probe. */
#define DEVICE_CHANGES (CHANGES & ~(uint32_t)IN_CLOSE_WRITE)
/* A job can link _diag to a folder that is watched already, whose mask must not be replaced. */
#define NEW_FILES (IN_CREATE | IN_ONLYDIR | IN_MASK_ADD)
#define WATCH_TIMEOUT_USEC (10 * USEC_PER_SEC)

static void take_event(struct file_triggers *files, const struct inotify_event *event) {
    const struct world *world = node_world(files->of_runners.node);
    const char *name = event->len > 0 ? event->name : "";
    bool has_lost_some = event->mask & IN_Q_OVERFLOW;

    if (has_lost_some || event->wd == files->watches.of_devices)
        trigger_pull(&files->of_devices, NULL);
    for (size_t i = 0; i < world->n_runners; i++) {
        bool is_in_folder = event->wd == files->watches.of_runners[i];
        bool has_new_logs = is_in_folder && streq(name, "_diag");

        if (has_lost_some || (is_in_folder && streq(name, ".env")))
            trigger_pull(&files->of_runners, world->runners[i]);
        if (has_lost_some || has_new_logs ||
            (event->wd == files->watches.of_logs[i] && after_prefix(name, "Worker_")))
            trigger_pull(&files->of_workers, world->runners[i]);
        if (has_new_logs)
            files->watched = files->being_watched = 0;
    }
    /* The folder is gone, and may come back, as /dev/dri does with its driver. */
    if ((event->mask & IN_IGNORED) && event->wd == files->watches.of_devices)
        files->watched = 0;
}

static void drain_inotify(struct trigger *trigger, int fd) {
    _Alignas(struct inotify_event) char events[16384];
    ssize_t size = read(fd, events, sizeof(events));

    for (const char *at = events; at < events + MAX(size, 0);) {
        const struct inotify_event *event = (const void *)at;

        take_event((struct file_triggers *)trigger, event);
        at += sizeof(*event) + event->len;
    }
}

static void file_triggers_init(struct file_triggers *files, struct node *node) {
    *files = (struct file_triggers){
        .of_runners = {.node = node, .probes = PROBE_BIT(runner_files), .drain = drain_inotify},
        .of_devices = {.node = node, .probes = DEVICE_PROBES},
        .of_workers = {.node = node, .probes = PROBE_BIT(runner_process)},
    };
    files->fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    trigger_watch(&files->of_runners, files->fd, EPOLLIN);
}

static int place_watches(void *shared, void *userdata) {
    const struct file_triggers *files = userdata;
    const struct world *world = node_world(files->of_runners.node);
    _cleanup_free_ char *devices = xasprintf("%s/dev/dri", world->sysroot ?: "");
    struct file_watches *watches = shared;

    watches->of_devices = inotify_add_watch(files->fd, devices, DEVICE_CHANGES);
    for (size_t i = 0; i < world->n_runners; i++) {
        const struct runner *runner = world->runners[i];
        _cleanup_free_ char *folder =
            runner_has_host_folder(runner)
                ? xstrdup(runner->directory)
                : xasprintf("/proc/%d/root%s", (int)runner->stand_in.pid, runner->directory);
        _cleanup_free_ char *logs = xasprintf("%s/_diag", folder);

        if (!*runner->directory)
            continue;
        if (!runner_is_short_lived(runner))
            watches->of_runners[i] = inotify_add_watch(files->fd, folder, CHANGES);
        watches->of_logs[i] = inotify_add_watch(files->fd, logs, NEW_FILES);
    }
    return 0;
}

static bool has_watch(const struct file_watches *watches, int watch) {
    for (size_t i = 0; i < RUNNERS_MAX; i++)
        if (watches->of_runners[i] == watch || watches->of_logs[i] == watch)
            return true;
    return watches->of_devices == watch;
}

static void drop_watches(int fd, const int old[static RUNNERS_MAX],
                         const struct file_watches *placed) {
    FOR_EACH(watch, old, RUNNERS_MAX)
        if (*watch > 0 && !has_watch(placed, *watch))
            inotify_rm_watch(fd, *watch);
}

static void on_placed(void *shared, int result, void *userdata) {
    struct file_triggers *files = userdata;
    const struct file_watches *placed = shared;

    if (result < 0) {
        files->retry_usec =
            now_usec() + node_world(files->of_runners.node)->settings->daemon.interval_usec;
        return;
    }
    drop_watches(files->fd, files->watches.of_runners, placed);
    drop_watches(files->fd, files->watches.of_logs, placed);
    files->watches = *placed;
    files->watched = files->being_watched;
}

/* The digest changes when the watches must be placed again. A folder that is made anew has the same
 * path, but it gets a new listener. */
static uint64_t digest_folders(const struct world *world) {
    uint64_t digest = DIGEST_START + world->live.count;

    FOR_EACH(runner, world->runners, world->n_runners)
        digest = digest_string(
            digest + (uint64_t)(runner_is_short_lived(*runner) ? 0 : (*runner)->stand_in.pid),
            (*runner)->directory);
    return digest;
}

static void file_triggers_update(struct file_triggers *files) {
    struct node *node = files->of_runners.node;

    if (!files->of_runners.source || files->task ||
        digest_folders(node_world(node)) == files->watched ||
        node_now(node).usec < files->retry_usec)
        return;
    files->being_watched = digest_folders(node_world(node));
    task_start(node_event(node),
               &(struct task_spec){.shared_size = sizeof(struct file_watches),
                                   .timeout_usec = WATCH_TIMEOUT_USEC,
                                   .kept_fds = {files->fd},
                                   .run = place_watches,
                                   .on_done = on_placed,
                                   .userdata = files},
               &files->task);
}

static void file_triggers_done(struct file_triggers *files) {
    task_abandon(files->task);
    trigger_done(&files->of_runners);
    trigger_done(&files->of_devices);
    trigger_done(&files->of_workers);
}

/* Docker's event stream ends the moment that its engine stops or dies. We use a connection that a
 * probe has already made as the runner's user, and so cannot wake an engine that is stopped. */

#define ENGINE_PROBES (PROBE_BIT(docker_ping) | PROBE_BIT(docker_info))

struct engine_triggers {
    struct node *node;
    struct engine_stream **streams;
    size_t count;
};

/* The filter asks only for the engine's own events, such as a reload: {"type":["daemon"]}. */
static const char events_request[] =
    "GET /events?filters=%7B%22type%22%3A%5B%22daemon%22%5D%7D HTTP/1.1\r\nHost: localhost\r\n\r\n";

struct engine_stream {
    struct trigger trigger; /* must come first, for drain_stream() */
    uint64_t socket_id, opened_usec;
};

static uint64_t socket_id_of(struct world *world, struct runner *runner) {
    struct subject subject = subject_of_runner(world, runner);
    const struct docker_ping_facts *ping = facts_docker_ping(&subject);

    return ping ? ping->socket_id : 0;
}

/* The events are not parsed, since the probes will show whatever has changed. */
static void drain_stream(struct trigger *trigger, int fd) {
    struct world *world = node_world(trigger->node);
    char ignored[4096];
    ssize_t size = recv(fd, ignored, sizeof(ignored), MSG_DONTWAIT);

    if (size < 0 && errno == EAGAIN)
        return;
    if (size <= 0)
        trigger_unwatch(trigger);
    FOR_EACH(runner, world->runners, world->n_runners)
        if (socket_id_of(world, *runner) == ((struct engine_stream *)trigger)->socket_id)
            trigger_pull(trigger, *runner);
}

static struct engine_stream *expect_stream(struct engine_triggers *engines, uint64_t socket_id) {
    FOR_EACH(stream, engines->streams, engines->count)
        if ((*stream)->socket_id == socket_id)
            return *stream;
    return *ARRAY_APPEND(engines->streams, engines->count) =
               xmemdup(&(struct engine_stream){.trigger = {.node = engines->node,
                                                           .probes = ENGINE_PROBES,
                                                           .drain = drain_stream},
                                               .socket_id = socket_id},
                       sizeof(struct engine_stream));
}

/* A stream is opened at most once in a round, since a proxy may close each stream at once. */
static void open_stream(struct engine_stream *stream, const struct runner *runner) {
    struct node *node = stream->trigger.node;

    if (stream->trigger.source ||
        (stream->opened_usec &&
         node_now(node).usec <
             stream->opened_usec + node_world(node)->settings->daemon.interval_usec))
        return;
    int fd = fd_pool_take(&runner->engine_connections, stream->socket_id);

    if (fd < 0)
        return;
    send(fd, events_request, strlen(events_request), MSG_NOSIGNAL | MSG_DONTWAIT);
    stream->opened_usec = node_now(node).usec;
    trigger_watch(&stream->trigger, fd, EPOLLIN);
}

static void drop_stream(struct engine_triggers *engines, size_t index) {
    trigger_done(&engines->streams[index]->trigger);
    free(engines->streams[index]);
    ARRAY_REMOVE(engines->streams, engines->count, index);
}

static void engine_triggers_update(struct engine_triggers *engines) {
    struct world *world = node_world(engines->node);

    for (size_t i = engines->count; i-- > 0;) {
        bool is_used = false;

        FOR_EACH(runner, world->runners, world->n_runners)
            is_used |= socket_id_of(world, *runner) == engines->streams[i]->socket_id;
        if (!is_used)
            drop_stream(engines, i);
    }
    FOR_EACH(runner, world->runners, world->n_runners)
        if (socket_id_of(world, *runner))
            open_stream(expect_stream(engines, socket_id_of(world, *runner)), *runner);
}

static void engine_triggers_done(struct engine_triggers *engines) {
    while (engines->count > 0)
        drop_stream(engines, 0);
    free(engines->streams);
}

/* systemd signals when Docker, containerd or a runner's unit has changed its state. */

struct unit_triggers {
    struct trigger of_engine, of_runners;
    sd_bus *bus;
    uint64_t retry_usec;
};

#define RECONNECT_USEC USEC_PER_MINUTE

static bool may_be_runners(const struct world *world, const char *unit) {
    FOR_EACH(runner, world->runners, world->n_runners)
        if (streq((*runner)->unit.name, unit))
            return true;
    return strstr(unit, "runner") && ends_with(unit, ".service") &&
           !after_prefix(unit, "runner-health");
}

static int on_change(sd_bus_message *message, void *userdata, sd_bus_error *error) {
    struct unit_triggers *units = userdata;
    _cleanup_free_ char *unit = NULL;

    if (sd_bus_path_decode(sd_bus_message_get_path(message), SYSTEMD_PATH "/unit", &unit) <= 0)
        return 0;
    if (streq(unit, "docker.service") || streq(unit, "docker.socket") ||
        streq(unit, "containerd.service"))
        trigger_pull(&units->of_engine, NULL);
    else if (may_be_runners(node_world(units->of_runners.node), unit))
        trigger_pull(&units->of_runners, NULL);
    return 0;
}

static void unit_triggers_init(struct unit_triggers *units, struct node *node) {
    *units = (struct unit_triggers){
        .of_engine = {.node = node, .probes = ENGINE_PROBES},
        .of_runners = {.node = node, .probes = PROBE_BIT(listeners) | PROBE_BIT(units)},
    };
}

/* Connects to the bus if need be. No call here waits for an answer, so the daemon cannot block. */
static void unit_triggers_update(struct unit_triggers *units) {
    struct node *node = units->of_engine.node;

    if ((units->bus && sd_bus_is_open(units->bus) > 0) || node_now(node).usec < units->retry_usec)
        return;
    units->retry_usec = node_now(node).usec + RECONNECT_USEC;
    units->bus = sd_bus_close_unref(units->bus);
    if (bus_open(&(struct unit_id){0}, &units->bus) < 0 ||
        sd_bus_attach_event(units->bus, node_event(node), SD_EVENT_PRIORITY_NORMAL) < 0 ||
        sd_bus_add_match_async(units->bus, NULL,
                               "type='signal',sender='" SYSTEMD_NAME
                               "',member='PropertiesChanged',arg0='" SYSTEMD_UNIT "'",
                               on_change, NULL, units) < 0 ||
        sd_bus_call_method_async(units->bus, NULL, SYSTEMD_NAME, SYSTEMD_PATH, SYSTEMD_MANAGER,
                                 "Subscribe", NULL, NULL, "") < 0)
        units->bus = sd_bus_close_unref(units->bus);
}

static void unit_triggers_done(struct unit_triggers *units) {
    sd_bus_close_unref(units->bus);
    trigger_done(&units->of_engine);
    trigger_done(&units->of_runners);
}

struct triggers {
    struct trigger devices, mounts;
    struct file_triggers files;
    struct engine_triggers engines;
    struct unit_triggers units;
};

struct triggers *triggers_new(struct node *node) {
    struct triggers *triggers = xcalloc(1, sizeof(*triggers));

    device_trigger_init(&triggers->devices, node);
    mount_trigger_init(&triggers->mounts, node);
    file_triggers_init(&triggers->files, node);
    triggers->engines.node = node;
    unit_triggers_init(&triggers->units, node);
    return triggers;
}

void triggers_update(struct triggers *triggers) {
    file_triggers_update(&triggers->files);
    engine_triggers_update(&triggers->engines);
    unit_triggers_update(&triggers->units);
}

void triggers_free(struct triggers *triggers) {
    if (!triggers)
        return;
    trigger_done(&triggers->devices);
    trigger_done(&triggers->mounts);
    file_triggers_done(&triggers->files);
    engine_triggers_done(&triggers->engines);
    unit_triggers_done(&triggers->units);
    free(triggers);
}
