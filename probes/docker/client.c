#include "probes/docker/client.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "common/bus.h"
#include "common/http-local.h"
#include "common/procfs.h"
#include "probes/sysfs.h"

/* No one version suits every engine: 20.10 ends at 1.41, and 29.0 starts at 1.44. */
#define NEWEST_API_MINOR 44
#define REPLY_MAX_BYTES (16 * MIB)
/* How many connections to keep in reserve, beside the ping's. Each runner lists images and runs
 * remedies. Of the runners that share an engine, one also lists containers, asks for the version
 * and lends the event stream. */
#define OWN_RESERVE 2
#define SHARED_RESERVE 3
#define RESERVE_TIMEOUT_USEC USEC_PER_SEC /* for all together */

#define SERVICE "docker.service"
#define SOCKET "docker.socket"

/* Each of the following questions to systemd returns 1 for yes, 0 for no, or an error. */

static int has_stop_job(sd_bus *bus) {
    _cleanup_free_ char *job_path = NULL, *type = NULL;
    int r = bus_get_job(bus, SERVICE, &job_path);

    if (r > 0)
        r = sd_bus_get_property_string(bus, SYSTEMD_NAME, job_path, SYSTEMD_NAME ".Job", "JobType",
                                       NULL, &type);
    return r < 0 ? r : streq_ptr(type, "stop");
}

static int is_dying(sd_bus *bus) {
    _cleanup_message_ sd_bus_message *reply = NULL;
    struct process process;
    uint32_t pid = 0;
    int r = bus_get(bus, SERVICE, SYSTEMD_SERVICE, "MainPID", "u", &reply);

    if (r >= 0)
        r = sd_bus_message_read(reply, "u", &pid);
    return r < 0 ? r : process_read((pid_t)pid, &process) >= 0 && process.is_exiting;
}

/* The unit still counts as active while a stop job waits its turn, and when a killed engine has
 * hung up on us but systemd has yet to hear of its death. */
static int is_down(sd_bus *bus) {
    char state[32];
    int r = has_stop_job(bus);

    if (r <= 0 && r != -ETIMEDOUT)
        r = is_dying(bus);
    if (r > 0 || r == -ETIMEDOUT)
        return r;
    r = bus_get_string(bus, SERVICE, SYSTEMD_UNIT, "ActiveState", state, sizeof(state));
    if (r < 0)
        return r;
    return !streq(state, "active") && !streq(state, "activating") && !streq(state, "reloading");
}

static int is_socket_active(sd_bus *bus) {
    char state[32];
    int r = bus_get_string(bus, SOCKET, SYSTEMD_UNIT, "ActiveState", state, sizeof(state));

    return r < 0 ? r : streq(state, "active");
}

static int listens_on(sd_bus *bus, const char *socket) {
    _cleanup_message_ sd_bus_message *reply = NULL;
    struct stat wanted, listed;
    const char *kind, *path;

    if (stat(socket, &wanted) < 0)
        return 0;
    int r = bus_get(bus, SOCKET, SYSTEMD_SOCKET, "Listen", "a(ss)", &reply);
    if (r >= 0)
        r = sd_bus_message_enter_container(reply, 'a', "(ss)");
    if (r < 0)
        return r;
    while (sd_bus_message_read(reply, "(ss)", &kind, &path) > 0)
        if (stat(path, &listed) >= 0 && listed.st_dev == wanted.st_dev &&
            listed.st_ino == wanted.st_ino)
            return 1;
    return 0;
}

static bool has_yet_to_run(sd_bus *bus) {
    uint64_t started_usec = 1;

    bus_get_u64(bus, SERVICE, SYSTEMD_UNIT, "InactiveExitTimestampMonotonic", &started_usec);
    return started_usec == 0 && bus_get_unit_choice(bus, SERVICE) != UNIT_MASKED;
}

/* Returns DOCKER_ANSWERED unless a connection to this socket could make systemd start the engine.
 * With `is_default`, the socket is taken for that of docker.socket, wherever it is mounted. */
static enum docker_outcome_kind ask_systemd(const char *socket, bool is_default) {
    const struct unit_id manager = {.of_user = after_prefix(socket, "/run/user/"),
                                    .uid = geteuid()};
    _cleanup_bus_ sd_bus *bus = NULL;
    int r = bus_open(&manager, &bus) < 0 ? 0 : is_down(bus);

    if (r > 0)
        r = is_socket_active(bus);
    if (r > 0 && !is_default)
        r = listens_on(bus, socket);
    /* A busy systemd, as in a long daemon-reload, would still start the engine afterwards. */
    if (r == -ETIMEDOUT)
        return DOCKER_UNASKED;
    if (r <= 0)
        return DOCKER_ANSWERED;
    return has_yet_to_run(bus) ? DOCKER_ON_DEMAND : DOCKER_STOPPED;
}

/* True for Docker's socket. podman's service is meant to exit when idle and start on demand, so we
 * keep no connection to it, and do not mind waking it. */
static bool may_be_woken(const struct docker_client *client) {
    return (!client->has_own_view || client->is_in_docker) &&
           streq(path_basename(client->socket), "docker.sock");
}

/* A single connection to docker.socket starts the engine again, and would undo an operator's stop.
 */
static bool would_wake_engine(struct docker_client *client) {
    probe_note("systemd's record of docker.service");
    enum docker_outcome_kind kind = ask_systemd(client->socket, client->is_in_docker);

    if (kind == DOCKER_ANSWERED)
        return false;
    client->outcome.kind = kind;
    client->outcome.error = kind == DOCKER_UNASKED ? -ETIMEDOUT : 0;
    client->outcome.http_status = 0;
    return true;
}

static char *certificate_file(const struct docker_client *client, const char *name) {
    _cleanup_free_ char *path = xasprintf("%s/%s", client->certificates, name);

    return *client->certificates && access(path, F_OK) == 0 ? TAKE_PTR(path) : NULL;
}

static int send_over_network(struct docker_client *client, const struct http_local_request *request,
                             struct http_reply *reply) {
    _cleanup_free_ char *url = xasprintf("%s%s", client->base_url, request->path);
    _cleanup_free_ char *ca = certificate_file(client, "ca.pem");
    _cleanup_free_ char *certificate = certificate_file(client, "cert.pem");
    _cleanup_free_ char *key = certificate_file(client, "key.pem");
    const struct text *tar = request->tar_body;

    return http_perform(
        &(struct http_request){
            .url = url,
            .method = request->method,
            .json_body = tar ? tar->data : request->json_body,
            .body_size = tar ? tar->length : 0,
            .content_type = tar ? HTTP_TAR_TYPE : NULL,
            .ca_file = ca,
            .cert_file = certificate,
            .key_file = key,
            .skip_verification = client->skip_verification,
            .timeout_usec = request->timeout_usec,
            .max_size = request->max_size,
        },
        reply);
}

/* Sends a request, and takes over `fd`. Returns 1 if the connection is kept for later. */
static int send_on(struct docker_client *client, int fd, bool may_keep,
                   const struct http_local_request *request, struct http_reply *reply) {
    struct ucred peer;

    probe_note("%s", client->outcome.endpoint);
    int r = http_local_perform(fd, request, reply);
    /* The peer is read from this connection, since a socket's path can be swapped between two. */
    client->is_roots =
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) >= 0 &&
        peer.uid == 0;
    if (r > 0 && may_keep && may_be_woken(client))
        return fd_pool_put(client->connections, fd, client->socket_id);
    close(fd);
    return MIN(r, 0);
}

/* Opens every connection that later children will need, so that none has to connect while the
 * engine stops. Each sends a ping, since an engine that shuts down waits for a connection that has
 * never spoken. */
static void open_reserve(struct docker_client client) {
    int r = !would_wake_engine(&client);
    uint64_t end_usec = clock_usec(CLOCK_MONOTONIC) + RESERVE_TIMEOUT_USEC;

    for (int i = 0; i < client.n_reserve && r > 0; i++) {
        const struct http_local_request ping = {"GET", "/_ping", NULL,
                                                usec_between(clock_usec(CLOCK_MONOTONIC), end_usec),
                                                REPLY_MAX_BYTES};
        _cleanup_(http_reply_done) struct http_reply reply = {0};

        if (ping.timeout_usec == 0)
            break;
        int fd = http_local_connect(client.socket, ping.timeout_usec);

        r = fd < 0 ? fd : send_on(&client, fd, true, &ping, &reply);
    }
}

/* Returns -ECANCELED, with the outcome set, if connecting could wake the engine. */
static int connect_gently(struct docker_client *client, uint64_t timeout_usec) {
    if (may_be_woken(client) && would_wake_engine(client))
        return -ECANCELED;
    probe_note("%s", client->outcome.endpoint);
    return http_local_connect(client->socket, timeout_usec);
}

/* A new connection can cross a stop of the engine, however shortly before it we ask systemd. So
 * connections are kept open, from one child to the next, and a stop only closes them. */
static int send_locally(struct docker_client *client, const struct http_local_request *request,
                        struct http_reply *reply) {
    struct stat status = {0};
    /* A kept connection does not show that the runner's user could still make one. */
    bool is_open = access(client->socket, W_OK) >= 0 && stat(client->socket, &status) >= 0;

    client->socket_id = digest_bytes(status.st_dev, &status.st_ino, sizeof(status.st_ino));
    int fd = is_open ? fd_pool_take(client->connections, client->socket_id) : -ENOENT;

    if (fd >= 0 && client->needs_new_connection) {
        fd_pool_put(client->connections, fd, client->socket_id);
        fd = connect_gently(client, request->timeout_usec);
        return fd < 0 ? fd : send_on(client, fd, false, request, reply);
    }
    int r = fd < 0 ? -ECONNRESET : send_on(client, fd, true, request, reply);

    if (r != -ECONNRESET)
        return MIN(r, 0);
    fd = connect_gently(client, request->timeout_usec);
    r = fd < 0 ? fd : send_on(client, fd, true, request, reply);
    if (r > 0 && client->n_reserve > 0)
        open_reserve(*client);
    return MIN(r, 0);
}

static bool request(struct docker_client *client, struct http_local_request message,
                    struct http_reply *reply) {
    struct docker_outcome *outcome = &client->outcome;

    message.timeout_usec = client->timeout_usec;
    message.max_size = REPLY_MAX_BYTES;
    probe_note("%s", outcome->endpoint);
    int r = (*client->socket ? send_locally : send_over_network)(client, &message, reply);
    /* Running out of memory says nothing about the engine, so the child aborts. */
    must(r == -ENOMEM ? NULL : client);
    if (r == -ECANCELED)
        return false;

    outcome->error = r;
    outcome->http_status = reply->status;
    /* A child in a runner's mounts has libcurl only once the engine is known to be remote. */
    if (r == -ELIBACC)
        outcome->kind = DOCKER_UNSUPPORTED;
    else if (r < 0)
        outcome->kind = DOCKER_UNREACHABLE;
    else
        outcome->kind = reply->status / 100 == 2 ? DOCKER_ANSWERED : DOCKER_REFUSED;
    return outcome->kind == DOCKER_ANSWERED;
}

/* In a container, only a socket or plain HTTP on the loopback is used. A name lookup or TLS may
 * load libraries, and jobs control the container's. */
static bool is_safe_in_container(struct docker_client *client) {
    _cleanup_free_ char *url = xstrdup(client->base_url);
    const char *port =
        after_prefix(url, "http://localhost:") ?: after_prefix(url, "http://127.0.0.1:");
    uint64_t number;

    if (*client->socket)
        return true;
    if (port && parse_u64(port, 10, &number) >= 0)
        return PRINT_STRING(client->base_url, "http://127.0.0.1:%s", port);
    client->outcome.kind = DOCKER_UNSUPPORTED;
    return false;
}

static bool ping(struct docker_client *client) {
    _cleanup_(http_reply_done) struct http_reply reply = {0};
    char version[16];
    uint64_t minor;

    if (!request(client, (struct http_local_request){.method = "GET", .path = "/_ping"}, &reply))
        return false;
    if (http_reply_header(&reply, "Api-Version", version, sizeof(version)) &&
        after_prefix(version, "1.") && parse_u64(version + 2, 10, &minor) >= 0)
        client->api_minor = (unsigned)MIN(minor, UINT16_MAX);
    return true;
}

/* The reserve is kept small: the kernel counts kept connections against the descriptors that their
 * user may pass, as a job's data loaders do. The first runner of each user gets the shared part
 * too, since we learn who shares an engine only after it has answered. */
static int count_reserve(const struct world *world, const struct runner *runner) {
    if (!world->is_periodic)
        return 0;
    if (runner->engine_user == runner)
        return OWN_RESERVE + SHARED_RESERVE;
    FOR_EACH(other, world->runners, world->n_runners)
        if ((*other)->credentials.uid == runner->credentials.uid)
            return OWN_RESERVE + (*other == runner ? SHARED_RESERVE : 0);
    return OWN_RESERVE;
}

static struct docker_client client_of(const struct world *world, const struct runner *runner) {
    return (struct docker_client){.timeout_usec = runner->settings.docker.timeout_usec,
                                  .has_own_view = runner_has_own_view(runner),
                                  .is_in_docker = *runner->container.name,
                                  .n_reserve = count_reserve(world, runner),
                                  .connections = &runner->engine_connections};
}

static bool connect_client(const struct subject *subject, struct docker_client *client) {
    return docker_find_endpoint(subject, client) &&
           (!client->has_own_view || is_safe_in_container(client)) && ping(client);
}

bool docker_connect(const struct subject *subject, struct docker_client *client) {
    *client = client_of(subject->world, subject->runner);
    return connect_client(subject, client);
}

bool docker_connect_anew(const struct subject *subject, struct docker_client *client) {
    *client = client_of(subject->world, subject->runner);
    client->needs_new_connection = true;
    return connect_client(subject, client);
}

bool docker_connect_shared(const struct subject *subject, struct docker_client *client) {
    static struct docker_client first;
    const struct docker_ping_facts *known = facts_docker_ping(subject);

    if (!subject->runner->engine_user || !known)
        return docker_connect(subject, client);
    if (!first.shares_replies) {
        first = client_of(subject->world, subject->runner->engine_user);
        first.shares_replies = true;
        COPY_STRING(first.outcome.endpoint, known->outcome.endpoint);
        COPY_STRING(first.socket, after_prefix(known->outcome.endpoint, "unix://") ?: "");
        ping(&first);
    }
    *client = first;
    return first.outcome.kind == DOCKER_ANSWERED;
}

bool docker_is_denial(int error) {
    return error == -EACCES || error == -EPERM || error == -ENOENT;
}

int docker_sharing_error(const struct subject *subject, const struct docker_client *client) {
    const struct runner *user = subject->runner->engine_user;
    int error = client->outcome.error;

    return user && user != subject->runner && docker_is_denial(error) ? error : 0;
}

bool docker_connect_as_root(uint64_t timeout_usec, struct docker_client *client) {
    static const struct fd_pool none;

    *client = (struct docker_client){.outcome.endpoint = "unix://" DOCKER_DEFAULT_SOCKET,
                                     .socket = DOCKER_DEFAULT_SOCKET,
                                     .timeout_usec = timeout_usec,
                                     .connections = &none};
    if (access(client->socket, F_OK) < 0)
        client->outcome.error = negative_errno();
    return client->outcome.error == 0 && ping(client) && client->is_roots;
}

static bool call(struct docker_client *client, struct http_local_request message,
                 struct text *ret_body) {
    _cleanup_(http_reply_done) struct http_reply reply = {0};
    _cleanup_free_ char *versioned =
        client->api_minor && !after_prefix(message.path, "/v1.")
            ? xasprintf("/v1.%u%s", MIN(client->api_minor, NEWEST_API_MINOR), message.path)
            : NULL;

    message.path = versioned ?: message.path;
    if (!message.json_body && streq(message.method, "POST"))
        message.json_body = "";
    if (!request(client, message, &reply)) {
        _cleanup_json_ json_t *error = json_loads(text_string(&reply.body), 0, NULL);

        COPY_STRING(client->refusal, json_get_string(error, "message"));
        return false;
    }
    if (ret_body) {
        *ret_body = reply.body;
        reply.body = (struct text){0};
    }
    return true;
}

bool docker_call(struct docker_client *client, const char *method, const char *path,
                 struct text *ret_body) {
    return call(client, (struct http_local_request){.method = method, .path = path}, ret_body);
}

bool docker_post(struct docker_client *client, const char *path, const json_t *body, json_t **ret) {
    _cleanup_free_ char *encoded = body ? must(json_dumps(body, JSON_COMPACT)) : NULL;
    _cleanup_text_ struct text reply = {0};
    const struct http_local_request message = {
        .method = "POST", .path = path, .json_body = encoded};

    if (!call(client, message, &reply))
        return false;
    if (ret)
        *ret = json_loads(text_string(&reply), 0, NULL);
    return true;
}

bool docker_post_tar(struct docker_client *client, const char *path, const struct text *tar) {
    _cleanup_text_ struct text reply = {0};
    const struct http_local_request message = {.method = "POST", .path = path, .tar_body = tar};

    if (!call(client, message, &reply))
        return false;
    /* An engine that has begun to report its progress can give an error only in a later line. */
    for (char *rest = reply.data, *line; (line = strsep(&rest, "\n"));) {
        _cleanup_json_ json_t *progress = json_loads(line, 0, NULL);
        const json_t *error = json_object_get(progress, "errorDetail");

        if (error) {
            client->outcome.kind = DOCKER_REFUSED;
            COPY_STRING(client->refusal, json_get_string(error, "message"));
            return false;
        }
    }
    return true;
}

static bool get(struct docker_client *client, const char *path, json_t **ret) {
    _cleanup_text_ struct text body = {0};

    if (!docker_call(client, "GET", path, &body))
        return false;
    /* Anyone can put a NUL into a label, and that must not spoil the listing. */
    *ret = json_loads(text_string(&body), JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL);
    if (*ret)
        return true;
    client->outcome.kind = DOCKER_UNREACHABLE;
    client->outcome.error = -EBADMSG;
    return false;
}

bool docker_get(struct docker_client *client, const char *path, json_t **ret) {
    static struct reply {
        char *path;
        json_t *content;
        struct docker_outcome outcome;
    } * replies;
    static size_t n_replies;
    struct reply *reply = NULL;

    if (!client->shares_replies)
        return get(client, path, ret);
    FOR_EACH(known, replies, n_replies)
        reply = streq(known->path, path) ? known : reply;
    if (!reply) {
        reply = ARRAY_APPEND(replies, n_replies);
        reply->path = xstrdup(path);
        get(client, path, &reply->content);
        reply->outcome = client->outcome;
    }
    client->outcome = reply->outcome;
    *ret = json_incref(reply->content);
    return *ret;
}

json_t *docker_get_events(struct docker_client *client, uint64_t since_wall_usec) {
    uint64_t until_usec = clock_usec(CLOCK_REALTIME);
    _cleanup_text_ struct text body = {0};
    /* With an end that has passed, the engine sends what it has and closes the stream. */
    _cleanup_free_ char *path =
        xasprintf("/events?since=%" PRIu64 "&until=%" PRIu64 ".%06" PRIu64 "000",
                  MAX(since_wall_usec / USEC_PER_SEC, 1), until_usec / USEC_PER_SEC,
                  until_usec % USEC_PER_SEC);

    if (!docker_call(client, "GET", path, &body))
        return NULL;
    json_t *events = must(json_array());
    for (char *rest = body.data, *line; (line = strsep(&rest, "\n"));)
        json_array_append_new(events, json_loads(line, JSON_ALLOW_NUL, NULL));
    return events;
}

const char *docker_failure(const struct docker_client *client) {
    if (client->outcome.kind == DOCKER_REFUSED)
        return *client->refusal ? client->refusal : "the engine refused";
    return client->outcome.error < 0 ? error_text(client->outcome.error)
                                     : "the engine is not there";
}

bool docker_parse_subnet(const char *subnet, uint32_t *ret_address, uint32_t *ret_prefix) {
    _cleanup_free_ char *copy = xstrdup(subnet);
    char *rest = copy;
    struct in_addr address;
    uint64_t prefix;

    if (inet_pton(AF_INET, strsep(&rest, "/"), &address) != 1 || !rest ||
        parse_u64(rest, 10, &prefix) < 0 || prefix == 0 || prefix > 32)
        return false;
    *ret_address = ntohl(address.s_addr);
    *ret_prefix = (uint32_t)prefix;
    return true;
}

bool docker_name_is_plain(const char *name) {
    return is_made_of(name, ":/@._-") && *name && !strstr(name, "..");
}
