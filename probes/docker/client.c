#include "probes/docker/client.h"

#include <arpa/inet.h>

#include "probes/docker/endpoint.h"
#include "probes/sysfs.h"

/* No one version suits every engine: 20.10 ends at 1.41, and 29.0 starts at 1.44. */
#define NEWEST_API_MINOR 44
#define REPLY_MAX_BYTES (16 * MIB)

static bool listens_on(sd_bus *bus, const char *unit, const char *socket) {
    _cleanup_message_ sd_bus_message *reply = NULL;
    struct stat wanted, listed;
    const char *kind, *path;

    if (stat(socket, &wanted) < 0 ||
        bus_get(bus, unit, SYSTEMD_SOCKET, "Listen", "a(ss)", &reply) < 0 ||
        sd_bus_message_enter_container(reply, 'a', "(ss)") < 0)
        return false;
    while (sd_bus_message_read(reply, "(ss)", &kind, &path) > 0)
        if (stat(path, &listed) >= 0 && listed.st_dev == wanted.st_dev &&
            listed.st_ino == wanted.st_ino)
            return true;
    return false;
}

/* One connection to docker.socket starts the engine again, and would undo an operator's stop.
 * podman's service is meant to exit when idle, so it is not spared. */
static bool would_wake_engine(struct docker_client *client) {
    const struct unit_id manager = {.of_user = after_prefix(client->socket, "/run/user/"),
                                    .uid = geteuid()};
    _cleanup_bus_ sd_bus *bus = NULL;
    char state[32], socket_state[32], file_state[32] = "";
    uint64_t started_usec = 1;

    if (client->in_pod)
        return false;
    probe_note("systemd's record of docker.service");
    if (!streq(path_basename(client->socket), "docker.sock") || bus_open(&manager, &bus) < 0 ||
        bus_get_string(bus, "docker.service", SYSTEMD_UNIT, "ActiveState", state, sizeof(state)) <
            0 ||
        streq(state, "active") || streq(state, "activating") || streq(state, "reloading") ||
        bus_get_string(bus, "docker.socket", SYSTEMD_UNIT, "ActiveState", socket_state,
                       sizeof(socket_state)) < 0 ||
        !streq(socket_state, "active") || !listens_on(bus, "docker.socket", client->socket))
        return false;

    bus_get_u64(bus, "docker.service", SYSTEMD_UNIT, "InactiveExitTimestampMonotonic",
                &started_usec);
    bus_get_string(bus, "docker.service", SYSTEMD_UNIT, "UnitFileState", file_state,
                   sizeof(file_state));
    client->outcome.error = 0;
    client->outcome.http_status = 0;
    client->outcome.kind =
        started_usec == 0 && !streq(file_state, "masked") ? DOCKER_ON_DEMAND : DOCKER_STOPPED;
    return true;
}

static char *certificate_file(const struct docker_client *client, const char *name) {
    _cleanup_free_ char *path = xasprintf("%s/%s", client->certificates, name);

    return *client->certificates && access(path, F_OK) == 0 ? TAKE_PTR(path) : NULL;
}

static bool request(struct docker_client *client, const char *method, const char *path,
                    struct http_reply *reply) {
    _cleanup_free_ char *url = xasprintf("%s%s", client->base_url, path);
    _cleanup_free_ char *ca = certificate_file(client, "ca.pem");
    _cleanup_free_ char *certificate = certificate_file(client, "cert.pem");
    _cleanup_free_ char *key = certificate_file(client, "key.pem");
    struct docker_outcome *outcome = &client->outcome;

    probe_note("%s", outcome->endpoint);
    outcome->error = http_perform(
        &(struct http_request){
            .url = url,
            .method = method,
            .json_body = streq(method, "POST") ? "" : NULL,
            .unix_socket = *client->socket ? client->socket : NULL,
            .ca_file = ca,
            .cert_file = certificate,
            .key_file = key,
            .skip_verification = client->skip_verification,
            .timeout_usec = client->timeout_usec,
            .max_size = REPLY_MAX_BYTES,
        },
        reply);
    /* That says nothing of the engine. */
    must(outcome->error == -ENOMEM ? NULL : client);
    client->is_roots = reply->from_root;
    outcome->http_status = reply->status;
    outcome->kind = outcome->error < 0         ? DOCKER_UNREACHABLE
                    : reply->status / 100 == 2 ? DOCKER_ANSWERED
                                               : DOCKER_REFUSED;
    return outcome->kind == DOCKER_ANSWERED;
}

/* To look up a name or set up TLS, libraries may be loaded, and in a pod those are its jobs'. */
static bool is_safe_in_pod(struct docker_client *client) {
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

bool docker_connect(const struct subject *subject, struct docker_client *client) {
    _cleanup_(http_reply_done) struct http_reply reply = {0};
    char version[16];
    uint64_t minor;

    *client = (struct docker_client){.timeout_usec = subject->settings->docker.timeout_usec,
                                     .in_pod = *subject->runner->pod};
    if (!docker_find_endpoint(subject, client) || (client->in_pod && !is_safe_in_pod(client)) ||
        would_wake_engine(client))
        return false;
    /* Not every libcurl passes on why a connection failed. */
    if (*client->socket && access(client->socket, W_OK) < 0) {
        client->outcome.error = negative_errno();
        client->outcome.kind = DOCKER_UNREACHABLE;
        return false;
    }
    if (!request(client, "GET", "/_ping", &reply))
        return false;

    if (http_reply_header(&reply, "Api-Version", version, sizeof(version)) &&
        after_prefix(version, "1.") && parse_u64(version + 2, 10, &minor) >= 0) {
        size_t length = strlen(client->base_url);
        print_string(client->base_url + length, sizeof(client->base_url) - length, "/v1.%u",
                     (unsigned)MIN(minor, NEWEST_API_MINOR));
    }
    return true;
}

bool docker_call(struct docker_client *client, const char *method, const char *path,
                 struct text *ret_body) {
    _cleanup_(http_reply_done) struct http_reply reply = {0};

    /* Each request is a connection of its own, and a stop may have begun since the last. */
    if (would_wake_engine(client))
        return false;
    if (!request(client, method, path, &reply)) {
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

bool docker_get(struct docker_client *client, const char *path, json_t **ret) {
    _cleanup_text_ struct text body = {0};

    if (!docker_call(client, "GET", path, &body))
        return false;
    /* Anyone can put a NUL into a label. */
    *ret = json_loads(text_string(&body), JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL);
    if (*ret)
        return true;
    client->outcome.kind = DOCKER_UNREACHABLE;
    client->outcome.error = -EBADMSG;
    return false;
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
