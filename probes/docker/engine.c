/* Two probes of whether an engine works. The ping is quick enough for every hook. /version and
 * /info describe the engine. They go through containerd, so they also hang when that does. */
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/file.h"
#include "probes/docker/client.h"
#include "probes/docker/replies.h"
#include "probes/probe.h"
#include "probes/sysfs.h"

static bool is_listening(const char *path) {
    _cleanup_close_ int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct sockaddr_un address = {AF_UNIX};

    return COPY_STRING(address.sun_path, path) &&
           connect(fd, (struct sockaddr *)&address, sizeof(address)) >= 0;
}

static void find_rootless_engine(const struct runner *runner, struct docker_ping_facts *ping) {
    const char *folder = variables_get(&runner->variables, "XDG_RUNTIME_DIR");
    _cleanup_free_ char *path = is_empty(folder) ? xasprintf("/run/user/%u/docker.sock", geteuid())
                                                 : xasprintf("%s/docker.sock", folder);

    if (is_listening(path))
        COPY_STRING(ping->rootless_socket, path);
}

/* True if the ping needs a new connection. A kept one must not end a failure, nor hide a timeout
 * that a neighbour has met on the same engine. */
static bool is_in_doubt(const struct subject *subject) {
    const struct docker_ping_facts *own = facts_docker_ping(subject);

    if (!own || own->outcome.kind != DOCKER_ANSWERED)
        return true;
    FOR_EACH(runner, subject->world->runners, subject->world->n_runners) {
        struct subject neighbour = subject_of_runner(subject->world, *runner);
        const struct docker_ping_facts *theirs = facts_docker_ping(&neighbour);

        if (theirs && theirs->outcome.kind == DOCKER_UNREACHABLE &&
            theirs->outcome.error == -ETIMEDOUT &&
            streq(theirs->outcome.endpoint, own->outcome.endpoint))
            return true;
    }
    return false;
}

/* An engine makes its socket anew when it starts, unless systemd holds the socket for it. Docker
 * then still writes its pid beside the socket. Its API does not tell when it started. */
static uint64_t find_start_wall_usec(const char *socket) {
    _cleanup_free_ char *folder = path_dirname(socket);
    _cleanup_free_ char *pid_file = xasprintf("%s/docker.pid", folder);
    struct stat status;

    if (streq(path_basename(socket), "docker.sock") && stat(pid_file, &status) >= 0)
        return timespec_usec(status.st_mtim);
    return stat(socket, &status) >= 0 ? timespec_usec(status.st_mtim) : 0;
}

static int observe_ping(const struct subject *subject, void *facts) {
    struct docker_ping_facts *ping = facts;
    struct docker_client client;
    struct stat status;

    if (subject->needs_new_connection || is_in_doubt(subject))
        docker_connect_anew(subject, &client);
    else
        docker_connect(subject, &client);
    ping->outcome = client.outcome;
    ping->socket_id = client.outcome.kind == DOCKER_ANSWERED ? client.socket_id : 0;
    if (ping->socket_id)
        ping->started_wall_usec = find_start_wall_usec(client.socket);
    COPY_STRING(ping->asked_from, subject->runner->container.id);
    if (client.outcome.error == -EACCES && stat(client.socket, &status) >= 0) {
        ping->socket_gid = status.st_gid;
        find_rootless_engine(subject->runner, ping);
        group_name_from_file(status.st_gid, ping->socket_group, sizeof(ping->socket_group));
    }
    return 0;
}

/* The request's own limit comes first, so that a hung engine is a finding and not a late probe. */
static uint64_t ping_timeout_usec(const struct settings *settings) {
    return settings->docker.timeout_usec + settings->daemon.probe_timeout_usec;
}

const struct probe probe_docker_ping = {
    .name = "docker-ping",
    .per = PER_RUNNER,
    .as_runner = true,
    .shapes = true,
    .after = PROBE_BIT(runner_files),
    .observe = observe_ping,
    .timeout_usec = ping_timeout_usec,
};

/* The parts of both replies that we use. */
struct description {
    char version[NAME_SIZE], root_directory[PATH_SIZE], containerd_socket[PATH_SIZE];
    bool is_rootless;
    const json_t *components, *security_options, *driver_status;
    size_t n_pools;
    struct named_pool {
        char base[NAME_SIZE];
        uint32_t network_prefix;
    } * pools;
};

static const struct field version_fields[] = {
    FIELD(struct description, "Version", version),
    FIELD_BORROWED(struct description, "Components", components),
    {0},
};

static const struct field pool_fields[] = {
    FIELD(struct named_pool, "Base", base),
    FIELD(struct named_pool, "Size", network_prefix),
    {0},
};

static const struct field info_fields[] = {
    FIELD(struct description, "DockerRootDir", root_directory),
    FIELDS_WITHIN("Containerd", FIELD(struct description, "Address", containerd_socket)),
    FIELD(struct description, "Rootless", is_rootless),
    FIELD_BORROWED(struct description, "SecurityOptions", security_options),
    FIELD_BORROWED(struct description, "DriverStatus", driver_status),
    FIELD_LIST(struct description, "DefaultAddressPools", pools, n_pools, pool_fields),
    {0},
};

static void add_range(struct docker_info_facts *engine, unsigned long inside, unsigned long outside,
                      unsigned long count) {
    if (engine->n_gid_ranges < GID_RANGES_MAX && count > 0)
        engine->gid_ranges[engine->n_gid_ranges++] =
            (struct gid_range){(uint32_t)inside, (uint32_t)outside, (uint32_t)count};
}

/* Reads the gid map of the process that listens on the socket. Under socket activation that is
 * systemd, which has none. */
static void read_live_map(const char *path, struct docker_info_facts *engine) {
    _cleanup_close_ int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    _cleanup_text_ struct text map = {0};
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct ucred peer;

    if (fd < 0)
        file_note_shortage(negative_errno());
    if (fd < 0 || !COPY_STRING(address.sun_path, path) ||
        connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) < 0 ||
        process_read_file(peer.pid, "gid_map", &map) < 0)
        return;
    for (char *rest = map.data, *line; (line = strsep(&rest, "\n"));) {
        unsigned long inside = strtoul(line, &line, 10), outside = strtoul(line, &line, 10),
                      count = strtoul(line, NULL, 10);

        if (count < UINT32_MAX)
            add_range(engine, inside, outside, count);
    }
}

/* Works the gid map out from /etc/subgid: the user's own group becomes 0, and the subordinate
 * ranges follow it. */
static void read_configured_map(const char *user, struct docker_info_facts *engine) {
    _cleanup_free_ char *uid = xasprintf("%u", geteuid());
    _cleanup_text_ struct text content = {0};
    unsigned long next = 1;

    add_range(engine, 0, getegid(), 1);
    if (file_read("/etc/subgid", 16 * MIB, &content, NULL) < 0)
        return;
    for (char *rest = content.data, *line; (line = strsep(&rest, "\n"));) {
        const char *owner = strsep(&line, ":"), *first = strsep(&line, ":");

        if (!line || (!streq(owner, user) && !streq(owner, uid)))
            continue;
        add_range(engine, next, strtoul(first, NULL, 10), strtoul(line, NULL, 10));
        next += strtoul(line, NULL, 10);
    }
}

static void take_version(const json_t *reply, struct docker_info_facts *engine) {
    struct description said = {0};

    fields_read(version_fields, &said, reply);
    COPY_STRING(engine->version, said.version);
    engine->podman = json_array_find(said.components, "Name", "Podman Engine");
}

static void take_info(const json_t *reply, bool is_local, struct docker_info_facts *engine) {
    struct description said = {0};
    const json_t *pair;
    size_t i;

    fields_read(info_fields, &said, reply);
    engine->described = true;
    /* podman 4.3 says so only in a field of its own. */
    engine->rootless =
        said.is_rootless || json_array_has_string(said.security_options, "name=rootless");
    json_array_foreach(said.driver_status, i, pair)
        engine->containerd_store |= json_array_has_string(pair, "io.containerd.snapshotter.v1");
    FOR_EACH(named, said.pools, said.n_pools) {
        struct address_pool pool = {.network_prefix = named->network_prefix};

        if (engine->n_pools < ADDRESS_POOLS_MAX &&
            docker_parse_subnet(named->base, &pool.base, &pool.prefix) &&
            pool.network_prefix >= pool.prefix && pool.network_prefix <= 32)
            engine->pools[engine->n_pools++] = pool;
    }
    COPY_STRING(engine->containerd_socket, said.containerd_socket);
    if (is_local && *said.root_directory == '/')
        COPY_STRING(engine->root_directory, said.root_directory);
    fields_release(info_fields, &said);
}

static int observe_info(const struct subject *subject, void *facts) {
    const struct account_facts *account = facts_account(subject);
    _cleanup_json_ json_t *version = NULL, *info = NULL;
    struct docker_info_facts *engine = facts;
    struct docker_client client;

    engine->pinged = docker_connect_shared(subject, &client);
    bool answered = engine->pinged && docker_get(&client, "/version", &version);
    engine->outcome = client.outcome;
    if (!answered)
        return docker_sharing_error(subject, &client);
    take_version(version, engine);

    /* /info counts every container and image, so a slow one is no fault. */
    if (docker_get(&client, "/info", &info))
        take_info(info, *client.socket, engine);
    if (engine->rootless)
        read_live_map(client.socket, engine);
    if (engine->rootless && engine->n_gid_ranges == 0)
        read_configured_map(account ? account->user : "", engine);
    return 0;
}

static uint64_t info_timeout_usec(const struct settings *settings) {
    return 3 * settings->docker.timeout_usec + settings->daemon.probe_timeout_usec;
}

const struct probe probe_docker_info = {
    .name = "docker-info",
    .per = PER_RUNNER,
    .rounds = 3,
    .as_runner = true,
    .of_engine = true,
    .shapes = true,
    .after = PROBE_BIT(runner_files),
    .observe = observe_info,
    .timeout_usec = info_timeout_usec,
};
