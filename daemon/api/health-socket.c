#include "daemon/api/health-socket.h"

#include <gpu-health.pb-c.h>

#include "common/alloc.h"
#include "common/file.h"
#include "common/log.h"
#include "daemon/api/socket.h"

/* AMD's operator has the plugin ask every 30 s. */
#define SILENCE_USEC (2 * USEC_PER_MINUTE)
/* After so many rounds without a first call, `status` says that nobody polls. */
#define FIRST_POLL_ROUNDS 6
/* An exporter that starts removes the path and then binds it. We must not get in between. */
#define EXPORTER_BIND_USEC (250 * USEC_PER_MSEC)

static void add_device(struct string_list *devices, const char *id) {
    if (*id && !string_list_has(devices, id))
        string_list_addf(devices, "%s", id);
}

static void clear_devices(struct string_list *devices) {
    string_list_done(devices);
    *devices = (struct string_list){0};
}

/* The remembered partitions are listed too, because the plugin may still offer those that KFD has
 * lost. */
static void list_withheld(struct health_socket *health, struct node *node) {
    const struct world *world = node_world(node);
    const struct topology *topologies[] = {&world->live, &world->remembered};

    /* After a restart, a fault that is still there takes two samples to show again. */
    if (node_is_ready(node) && !node_standing(node, NULL)->in_doubt)
        clear_devices(&health->inherited);
    clear_devices(&health->withheld);
    FOR_EACH(id, health->inherited.items, health->inherited.count)
        add_device(&health->withheld, *id);
    FOR_EACH(gpu, world->gpus, world->n_gpus) {
        if (!gpu->is_kept_from_pods)
            continue;
        add_device(&health->withheld, gpu->address);
        FOR_EACH(topology, topologies, ELEMENTSOF(topologies))
            FOR_EACH(partition, (*topology)->nodes, (*topology)->count)
                if (streq(partition->address, gpu->address))
                    add_device(&health->withheld, partition->device);
    }
}

/* Only the GPUs to withhold are listed, so that the plugin's own verdict stands for the rest. */
static void write_reply(const struct string_list *withheld, struct text *ret) {
    Health__Devices list = HEALTH__DEVICES__INIT;

    FOR_EACH(id, withheld->items, withheld->count)
        *ARRAY_APPEND(list.devices, list.n_devices) =
            xmemdup(&(Health__Device){PROTOBUF_C_MESSAGE_INIT(&health__device__descriptor),
                                      (char *)"unhealthy", *id},
                    sizeof(Health__Device));

    _cleanup_free_ uint8_t *packed = xcalloc(health__devices__get_packed_size(&list) + 1, 1);
    text_done(ret);
    text_add(ret, (const char *)packed, health__devices__pack(&list, packed));
    FOR_EACH(device, list.devices, list.n_devices)
        free(*device);
    free(list.devices);
}

static ino_t inode_of(const char *path) {
    struct stat status;

    return lstat(path, &status) < 0 ? 0 : status.st_ino;
}

static void open_socket(struct health_socket *health, sd_event *event) {
    int fd = socket_listen_unix(health->path, 0600), earlier = health->error;

    health->inode = inode_of(health->path);
    health->opened_usec = now_usec();
    health->error =
        fd < 0 ? fd : grpc_server_new(event, fd, HEALTH_METHOD, &health->reply, &health->server);
    if (health->error == earlier)
        return;
    if (health->error == -EADDRINUSE)
        log_info("another program serves %s, so we leave it alone", health->path);
    else if (health->error < 0)
        log_error("cannot serve %s: %s", health->path, error_text(health->error));
}

static void close_socket(struct health_socket *health) {
    if (health->server && inode_of(health->path) == health->inode)
        unlink(health->path);
    grpc_server_free(TAKE_PTR(health->server));
    health->watch = sd_event_source_disable_unref(health->watch);
    free(TAKE_PTR(health->path));
}

/* The new socket listens before it gets the path, so that no call finds the path unserved. */
void health_socket_take_over(struct health_socket *health, sd_event *event, const char *path) {
    health->path = xasprintf("%s.new", path);
    open_socket(health, event);
    if (health->server && rename(health->path, path) < 0)
        log_error("cannot take over %s: %s", path, error_text(negative_errno()));
    replace_string(&health->path, xstrdup(path));
}

static int on_removal(sd_event_source *source, const struct inotify_event *event, void *node) {
    node_wake(node);
    return 0;
}

static void keep_serving(struct health_socket *health, struct node *node) {
    if (health->server)
        health->polled_usec = MAX(health->polled_usec, grpc_server_called_usec(health->server));
    if (health->inode && inode_of(health->path) != health->inode) {
        grpc_server_free(TAKE_PTR(health->server));
        health->inode = 0;
        health->retry_usec = node_now(node).usec + EXPORTER_BIND_USEC;
    }
    if (!health->server && node_has_reached(node, health->retry_usec)) {
        open_socket(health, node_event(node));
        health->retry_usec = node_now(node).usec + node_world(node)->settings->daemon.interval_usec;
    }
    /* Without the watch, the next round notices a removal. */
    if (!health->watch) {
        _cleanup_free_ char *folder = path_dirname(health->path);

        sd_event_add_inotify(node_event(node), &health->watch, folder, IN_DELETE, on_removal, node);
    }
}

void health_socket_update(struct health_socket *health, struct node *node) {
    struct world *world = node_world(node);
    const char *path = world->settings->kubernetes.health_socket;

    if (!streq_ptr(health->path, path)) {
        close_socket(health);
        health->path = xstrdup(path);
        health->inode = 0;
        health->retry_usec = 0;
        health->error = 0;
    }
    if (*path) {
        list_withheld(health, node);
        write_reply(&health->withheld, &health->reply);
        keep_serving(health, node);
    }
    if (!*path || health->error < 0 || node_now(node).usec >= health->polled_usec + SILENCE_USEC)
        health->polled_usec = 0;
    /* The plugin cannot run without the driver, so its silence then means nothing. */
    if (health->polled_usec && world->live.count == 0)
        health->polled_usec = node_now(node).usec;

    /* The taint depends on this, so the next pass must decide it again. */
    if (world->cluster.is_polled != (health->polled_usec != 0))
        node_wake(node);
    world->cluster.is_polled = health->polled_usec != 0;
}

/* To be unasked is no problem, since the taint then protects the node. */
void health_socket_describe(const struct health_socket *health, struct node *node, json_t *notices,
                            json_t *problems) {
    const struct settings *settings = node_world(node)->settings;
    uint64_t first_usec = health->opened_usec + FIRST_POLL_ROUNDS * settings->daemon.interval_usec;
    const char *effect = settings->kubernetes.enabled && settings->kubernetes.taint
                             ? "only our taint of the whole node can keep pods off a sick GPU"
                             : "nothing keeps pods off a sick GPU";

    if (health->error == -EADDRINUSE)
        json_array_append_new(
            notices, json_textf("another program serves %s, so %s. To withhold single GPUs, set "
                                "CommonConfig.HealthService.Enable to false in AMD's exporter",
                                health->path, effect));
    else if (health->error < 0)
        json_array_append_new(problems,
                              json_textf("we withhold no GPU, since %s cannot be served: %s",
                                         health->path, error_text(health->error)));
    else if (health->server && !health->polled_usec && node_now(node).usec >= first_usec)
        json_array_append_new(notices,
                              json_textf("nobody polls %s, so %s. To withhold single GPUs, give "
                                         "AMD's device plugin that folder and -pulse=10",
                                         health->path, effect));
}

struct saved {
    bool is_polled;
    struct string_list withheld;
};

static const struct field saved_fields[] = {
    FIELD(struct saved, "polled", is_polled),
    FIELD_STRING_LIST(struct saved, "withheld", withheld),
    {0},
};

json_t *health_socket_save(const struct health_socket *health) {
    return fields_write(saved_fields, &(struct saved){.is_polled = health->polled_usec != 0,
                                                      .withheld = health->withheld});
}

/* A plugin that polled the last daemon is given the usual time to call, or every restart would
 * taint a node that has one GPU withheld. */
void health_socket_load(struct health_socket *health, struct node *node, const json_t *object) {
    struct saved saved = {0};

    fields_read(saved_fields, &saved, object);
    health->inherited = saved.withheld;
    health->polled_usec = saved.is_polled ? now_usec() : 0;
    node_world(node)->cluster.is_polled = saved.is_polled;
    /* The device plugin's call may be served before the first pass. */
    write_reply(&health->inherited, &health->reply);
}

void health_socket_done(struct health_socket *health) {
    close_socket(health);
    string_list_done(&health->withheld);
    string_list_done(&health->inherited);
    text_done(&health->reply);
}
