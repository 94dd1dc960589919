#include "daemon/api/health-socket.h"

#include <gpu-health.pb-c.h>

#include "common/alloc.h"
#include "common/file.h"
#include "common/log.h"
#include "daemon/api/socket.h"

/* AMD's operator has the plugin ask every 30 s. */
#define SILENCE_USEC (2 * USEC_PER_MINUTE)
/* After so many rounds without a first call, `status` reports a problem. */
#define FIRST_POLL_ROUNDS 6

static void add_device(Health__Devices *list, const char *id) {
    FOR_EACH(known, list->devices, list->n_devices)
        if (streq((*known)->id, id))
            return;
    if (*id)
        *ARRAY_APPEND(list->devices, list->n_devices) =
            xmemdup(&(Health__Device){PROTOBUF_C_MESSAGE_INIT(&health__device__descriptor),
                                      (char *)"unhealthy", (char *)id},
                    sizeof(Health__Device));
}

/* Only the GPUs to withhold are listed, so that the plugin's own verdict stands for the rest. The
 * remembered partitions are listed too, because the plugin may still offer those that KFD has lost.
 */
static void write_reply(const struct world *world, struct text *ret) {
    const struct topology *topologies[] = {&world->live, &world->remembered};
    Health__Devices list = HEALTH__DEVICES__INIT;

    FOR_EACH(gpu, world->gpus, world->n_gpus) {
        if (!gpu->is_kept_from_pods)
            continue;
        add_device(&list, gpu->address);
        FOR_EACH(topology, topologies, ELEMENTSOF(topologies))
            FOR_EACH(partition, (*topology)->nodes, (*topology)->count)
                if (streq(partition->address, gpu->address))
                    add_device(&list, partition->device);
    }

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

static void open_socket(struct health_socket *health, struct node *node) {
    uint64_t pause_usec = node_world(node)->settings->daemon.interval_usec;
    int fd = socket_listen_unix(health->path, 0600), earlier = health->error;

    health->inode = inode_of(health->path);
    health->opened_usec = node_now(node).usec;
    health->error = fd < 0 ? fd
                           : grpc_server_new(node_event(node), fd, HEALTH_METHOD, &health->reply,
                                             &health->server);
    backoff_note_failure(&health->backoff, node_now(node).usec, pause_usec, pause_usec);
    if (health->error < 0 && health->error != earlier)
        log_error("cannot serve %s: %s", health->path, error_text(health->error));
}

void health_socket_update(struct health_socket *health, struct node *node) {
    const char *path = node_world(node)->settings->kubernetes.health_socket;

    if (!streq_ptr(health->path, path)) {
        health_socket_done(health);
        *health = (struct health_socket){.path = xstrdup(path)};
    }
    /* Before the node is ready, our reply would make a sick GPU seem well. */
    if (*path && node_is_ready(node)) {
        write_reply(node_world(node), &health->reply);
        if (health->server && inode_of(path) != health->inode)
            grpc_server_free(TAKE_PTR(health->server));
        if (!health->server && node_now(node).usec >= health->backoff.due_usec)
            open_socket(health, node);
    }

    uint64_t called_usec = health->server ? grpc_server_called_usec(health->server) : 0;
    bool is_polled = called_usec && node_now(node).usec < called_usec + SILENCE_USEC;

    /* The taint depends on this, so the next pass must decide it again. */
    if (is_polled != node_world(node)->cluster.is_polled)
        node_wake(node);
    node_world(node)->cluster.is_polled = is_polled;
}

void health_socket_add_problems(const struct health_socket *health, struct node *node,
                                json_t *problems) {
    uint64_t first_usec =
        health->opened_usec + FIRST_POLL_ROUNDS * node_world(node)->settings->daemon.interval_usec;

    if (health->error == -EADDRINUSE)
        json_array_append_new(problems,
                              json_textf("we withhold no GPU, since another program serves %s. If "
                                         "that is AMD's exporter, switch off its health service",
                                         health->path));
    else if (health->error < 0)
        json_array_append_new(problems,
                              json_textf("we withhold no GPU, since %s cannot be served: %s",
                                         health->path, error_text(health->error)));
    else if (health->server && !node_world(node)->cluster.is_polled &&
             node_now(node).usec >= first_usec)
        json_array_append_new(problems,
                              json_textf("we withhold no GPU, since nobody polls %s. The device "
                                         "plugin needs that folder mounted, and -pulse=10",
                                         health->path));
}

void health_socket_done(struct health_socket *health) {
    if (health->server && inode_of(health->path) == health->inode)
        unlink(health->path);
    grpc_server_free(TAKE_PTR(health->server));
    free(TAKE_PTR(health->path));
    text_done(&health->reply);
}
