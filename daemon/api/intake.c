/* Who is calling, whether there is room for them, and whose turn it is. */
#include <poll.h>

#include "common/cgroup.h"
#include "common/clock.h"
#include "common/file.h"
#include "daemon/api/server-private.h"

/* Longer than a hook takes on a healthy node. */
#define YIELD_USEC (50 * USEC_PER_MSEC)

bool intake_take_request(struct quota *quota, const struct ucred *peer) {
    return quota_is_exempt(quota) || quota_take_request(quota, peer->pid, now_usec());
}

static struct quota *find_quota(struct server *server, const struct ucred *peer) {
    struct quota *refusing = quota_find_refusing(&server->quotas, peer->pid, now_usec());
    const struct server_owner *owner = &server->owner;

    return refusing
               ?: quota_get(&server->quotas, peer->uid,
                            owner->find_job ? owner->find_job(owner->userdata, peer->pid)
                                            : (struct process_id){0},
                            now_usec());
}

/* The library does not see a caller hang up while its request waits. */
static bool is_waiting_hook(const struct client *client) {
    return client_is_suspended(client) && after_prefix(client->request.path, "/v1/jobs/") &&
           poll(&(struct pollfd){.fd = client->fd}, 1, 0) == 0;
}

/* A caller at its limit loses its oldest connection that is no hook's, and not its newest. */
static bool make_room(struct server *server, const struct quota *quota) {
    size_t n_own = 0, n_all = 0;

    FOR_EACH(client, server->clients, server->n_clients) {
        n_all += !(*client)->evicted;
        n_own += !(*client)->evicted && (*client)->quota == quota;
    }
    bool is_over = n_own >= quota_connections_max(quota);
    if (!is_over && (n_all < CONNECTIONS_MAX || quota_is_exempt(quota)))
        return true;

    FOR_EACH(each, server->clients, server->n_clients) {
        struct client *victim = *each;

        if (victim->evicted || (is_over && victim->quota != quota) || is_waiting_hook(victim))
            continue;
        victim->evicted = true;
        if (client_is_suspended(victim))
            request_refuse(&victim->request, HTTP_UNAVAILABLE, "too many connections");
        shutdown(victim->fd, SHUT_RDWR);
        return true;
    }
    return false;
}

static void turn_away(int fd, const char *reason) {
    char reply[256];

    PRINT_STRING(reply,
                 "HTTP/1.1 429 Too Many Requests\r\nConnection: close\r\nContent-Length: "
                 "%zu\r\n\r\n{\"error\":\"%s\"}\n",
                 strlen(reason) + strlen("{\"error\":\"\"}\n"), reason);
    send(fd, reply, strlen(reply), MSG_NOSIGNAL);
    close(fd);
}

void intake_admit(struct server *server, int fd) {
    struct ucred peer = {.uid = (uid_t)-1};

    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)});
    struct quota *quota = find_quota(server, &peer);
    const char *refusal = !intake_take_request(quota, &peer) ? TOO_MANY_REQUESTS
                          : !make_room(server, quota)        ? "too many connections"
                                                             : NULL;
    if (refusal) {
        turn_away(fd, refusal);
        return;
    }

    struct client *client = *ARRAY_APPEND(server->clients, server->n_clients) =
        xcalloc(1, sizeof(*client));
    *client = (struct client){server, fd, peer, quota};
    quota->n_connections++;

    /* The library closes the descriptor even when this fails, and may have told us so. */
    size_t count = server->n_clients;
    if (MHD_add_connection(server->http, fd, &(struct sockaddr){.sa_family = AF_UNIX},
                           sizeof(struct sockaddr)) != MHD_YES &&
        server->n_clients == count)
        client_remove(client);
}

static bool has_hurried_caller(const struct server *server, uint64_t time_usec) {
    FOR_EACH(client, server->clients, server->n_clients)
        if (client_is_suspended(*client) && !quota_is_heavy((*client)->quota, time_usec) &&
            time_usec < (*client)->request.arrived_usec + YIELD_USEC)
            return true;
    return false;
}

uint64_t intake_give_turns(struct server *server) {
    uint64_t time_usec = now_usec(), next_usec = USEC_NEVER;
    bool heavy_yield = has_hurried_caller(server, time_usec);

    server->turn++;
    FOR_EACH(each, server->clients, server->n_clients) {
        struct client *client = *each;
        struct quota *quota = client->quota;

        if (client->state != CLIENT_QUEUED)
            continue;
        if (heavy_yield && quota_is_heavy(quota, time_usec) &&
            time_usec < quota->served_usec + YIELD_USEC) {
            next_usec = MIN(next_usec, quota->served_usec + YIELD_USEC);
        } else if (quota->turn == server->turn) {
            next_usec = 0;
        } else {
            quota->turn = server->turn;
            quota->served_usec = time_usec;
            client->state = CLIENT_WAITING;
        }
    }
    return next_usec;
}
