#include "probes/docker/runner-container.h"

#include "probes/docker/client.h"
#include "probes/docker/replies.h"

#define HTTP_NOT_MODIFIED 304
#define HTTP_NOT_FOUND 404
/* Every hook of a new listener waits for the answer. */
#define DESCRIBE_LIMIT_USEC USEC_PER_SEC

void runner_container_describe(const struct settings *settings,
                               struct runner_container *container) {
    _cleanup_free_ char *path = xasprintf("/containers/%s/json", container->id);
    _cleanup_json_ json_t *reply = NULL;
    struct docker_client client;

    if (!docker_connect_as_root(MIN(settings->docker.timeout_usec, DESCRIBE_LIMIT_USEC), &client) ||
        !docker_get(&client, path, &reply))
        return;
    struct docker_details details = docker_details_read(reply);
    const char *name = after_prefix(details.name, "/") ?: "";

    if (strlen(name) < sizeof(container->name))
        COPY_STRING(container->name, name);
    container->is_removed_at_exit = details.is_removed_at_exit;
}

int runner_container_start(const struct settings *settings, const char *id, bool even_if_running) {
    _cleanup_free_ char *path =
        xasprintf("/containers/%s/%s", id, even_if_running ? "restart?t=0" : "start");
    struct docker_client client;

    if (docker_connect_as_root(settings->docker.timeout_usec, &client) &&
        docker_call(&client, "POST", path, NULL))
        return 1;
    if (client.outcome.http_status == HTTP_NOT_MODIFIED)
        return 0;
    if (client.outcome.http_status == HTTP_NOT_FOUND || client.outcome.error == -ENOENT)
        return -ENOLINK;
    return client.outcome.error ?: -EIO;
}
