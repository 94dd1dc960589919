#include "common/file.h"
#include "probes/docker/client.h"
#include "probes/probe.h"
#include "probes/sysfs.h"
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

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

/* An old connection must not end a failure, nor hide one that a neighbour has met. */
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

static int observe(const struct subject *subject, void *facts) {
    struct docker_ping_facts *ping = facts;
    struct docker_client client;
    struct stat status;

    if (subject->needs_new_connection || is_in_doubt(subject))
        docker_connect_anew(subject, &client);
    else
        docker_connect(subject, &client);
    ping->outcome = client.outcome;
    ping->socket_id = client.outcome.kind == DOCKER_ANSWERED ? client.socket_id : 0;
    COPY_STRING(ping->asked_from, subject->runner->container.id);
    if (client.outcome.error == -EACCES && stat(client.socket, &status) >= 0) {
        ping->socket_gid = status.st_gid;
        find_rootless_engine(subject->runner, ping);
        group_name_from_file(status.st_gid, ping->socket_group, sizeof(ping->socket_group));
    }
    return 0;
}

/* The request's own limit comes first, so that a hung engine is a finding and not a late probe. */
static uint64_t timeout_usec(const struct settings *settings) {
    return settings->docker.timeout_usec + settings->daemon.probe_timeout_usec;
}

const struct probe probe_docker_ping = {
    .name = "docker-ping",
    .per = PER_RUNNER,
    .as_runner = true,
    .shapes = true,
    .after = PROBE_BIT(runner_files),
    .observe = observe,
    .timeout_usec = timeout_usec,
};
