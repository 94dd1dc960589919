#include "probes/docker/client.h"
#include "probes/probe.h"
#include "probes/sysfs.h"

static int observe(const struct subject *subject, void *facts) {
    struct docker_ping_facts *ping = facts;
    struct docker_client client;
    struct stat status;

    docker_connect(subject, &client);
    ping->outcome = client.outcome;
    if (client.outcome.error == -EACCES && stat(client.socket, &status) >= 0) {
        ping->socket_gid = status.st_gid;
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
