#include "daemon/triggers/engines.h"

#include <sys/socket.h>

#include "probes/facts.h"

/* Only the engine's own events, such as a reload: {"type":["daemon"]}. */
static const char request[] =
    "GET /events?filters=%7B%22type%22%3A%5B%22daemon%22%5D%7D HTTP/1.1\r\nHost: localhost\r\n\r\n";

struct engine_stream {
    struct trigger trigger; /* first */
    uint64_t socket_id, opened_usec;
};

static uint64_t socket_id_of(struct world *world, struct runner *runner) {
    struct subject subject = subject_of_runner(world, runner);
    const struct docker_ping_facts *ping = facts_docker_ping(&subject);

    return ping ? ping->socket_id : 0;
}

/* What it says is not read: whatever it is, the probes will tell. */
static void drain(struct trigger *trigger, int fd) {
    struct world *world = &trigger->node->world;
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
               xmemdup(&(struct engine_stream){{engines->node, ENGINE_PROBES, drain}, socket_id},
                       sizeof(struct engine_stream));
}

/* At most once in a round, since a proxy may close each stream at once. */
static void open_stream(struct engine_stream *stream, const struct runner *runner) {
    const struct node *node = stream->trigger.node;

    if (stream->trigger.source ||
        (stream->opened_usec &&
         node->now.usec < stream->opened_usec + node->world.settings->daemon.interval_usec))
        return;
    int fd = fd_pool_take(&runner->engine_connections, stream->socket_id);

    if (fd < 0)
        return;
    send(fd, request, strlen(request), MSG_NOSIGNAL | MSG_DONTWAIT);
    stream->opened_usec = node->now.usec;
    trigger_watch(&stream->trigger, fd, EPOLLIN);
}

static void drop_stream(struct engine_triggers *engines, size_t index) {
    trigger_done(&engines->streams[index]->trigger);
    free(engines->streams[index]);
    ARRAY_REMOVE(engines->streams, engines->count, index);
}

void engine_triggers_update(struct engine_triggers *engines) {
    struct world *world = &engines->node->world;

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

void engine_triggers_done(struct engine_triggers *engines) {
    while (engines->count > 0)
        drop_stream(engines, 0);
    free(engines->streams);
}
