/* Reaching a runner's engine as its `docker` command would. For children that run as its user. */
#pragma once

#include "common/http.h"
#include "common/json.h"
#include "probes/facts.h"

struct docker_client {
    struct docker_outcome outcome; /* of the last step */
    char socket[256];              /* empty for TCP */
    char base_url[300];            /* empty for a Unix socket */
    char certificates[PATH_SIZE];  /* a folder; empty without TLS */
    bool skip_verification;
    bool has_own_view; /* see struct home */
    bool is_in_docker; /* the runner is, so its socket is taken for the host's */
    int n_spares;      /* connections to make whenever it must make one */
    bool needs_new_connection;
    const struct fd_pool *connections;
    uint64_t socket_id;
    bool shares_replies;
    unsigned api_minor; /* the engine's newest */
    uint64_t timeout_usec;
    bool is_roots;     /* root answered the last request */
    char refusal[160]; /* the engine's own words */
};

/* The client's configuration folder, usually ~/.docker. */
char *docker_config_folder(const struct subject *subject);
/* Reads config.json as leniently as the client does. -EBADMSG fills `detail`. */
int docker_config_read(const char *folder, json_t **ret, char *detail, size_t detail_size);

/* Finds the endpoint and pings it, unless that would wake a stopped engine. Later requests use the
 * API version agreed here. These return whether the engine answered; see client->outcome. */
bool docker_connect(const struct subject *subject, struct docker_client *client);
/* The same on a new connection, as a job's would be. An engine that has run out of descriptors
 * still answers on old ones. */
bool docker_connect_anew(const struct subject *subject, struct docker_client *client);
/* For a probe that is `of_engine`. All in one child get the same reply to the same question. */
bool docker_connect_shared(const struct subject *subject, struct docker_client *client);
/* Whether the error may come of one runner's rights or mounts, and not of the engine. */
bool docker_is_denial(int error);
/* The error, if it was a neighbour that met a denial, which says nothing of this runner. Else 0. */
int docker_sharing_error(const struct subject *subject, const struct docker_client *client);
/* Not for a runner: the engine at the default socket, if that is root's. */
bool docker_connect_as_root(uint64_t timeout_usec, struct docker_client *client);
bool docker_get(struct docker_client *client, const char *path, json_t **ret);
/* ret_body may be NULL. A path may begin with a version of its own. */
bool docker_call(struct docker_client *client, const char *method, const char *path,
                 struct text *ret_body);
/* An array of the engine's events since then, of which it keeps a few hundred; or NULL. */
json_t *docker_get_events(struct docker_client *client, uint64_t since_wall_usec);
/* Why the last request failed. */
const char *docker_failure(const struct docker_client *client);

/* "10.1.0.0/16". Returns false for anything but IPv4. */
bool docker_parse_subnet(const char *subnet, uint32_t *ret_address, uint32_t *ret_prefix);
/* Whether a name from the engine may stand in a request's path as it is. */
bool docker_name_is_plain(const char *name);
