/* A client for a runner's engine, which finds it as the runner's `docker` command would. The calls
 * block, so they are for children, which run as the runner's user.
 *
 * Connections are kept open from one child to the next, because a new one can make systemd restart
 * an engine that an operator has stopped. */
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
    bool is_in_docker; /* the runner runs in Docker, and has the host's socket */
    int n_reserve;     /* connections to open whenever one must be opened */
    bool needs_new_connection;
    const struct fd_pool *connections;
    uint64_t socket_id;
    bool shares_replies;
    unsigned api_minor; /* the engine's newest */
    uint64_t timeout_usec;
    bool is_roots;     /* root answered the last request */
    char refusal[512]; /* the engine's own words */
};

/* The client's configuration folder, usually ~/.docker. */
char *docker_config_folder(const struct subject *subject);
/* Reads config.json as leniently as the client does. -EBADMSG fills `detail`. */
int docker_config_read(const char *folder, json_t **ret, char *detail, size_t detail_size);
/* Fills in the client's address. Returns false, with the outcome set, if there is none to call. */
bool docker_find_endpoint(const struct subject *subject, struct docker_client *client);

/* Finds the endpoint and pings it, unless that would wake a stopped engine. Later requests use the
 * API version agreed here. These return whether the engine answered; see client->outcome. */
bool docker_connect(const struct subject *subject, struct docker_client *client);
/* Like docker_connect(), on a new connection, as a job's would be. An engine that has run out of
 * descriptors still answers on old ones. */
bool docker_connect_anew(const struct subject *subject, struct docker_client *client);
/* Like docker_connect(), for a probe that is `of_engine`. All such probes in one child get the same
 * reply to the same request. */
bool docker_connect_shared(const struct subject *subject, struct docker_client *client);
/* Whether the error may come of one runner's rights or mounts, and not of the engine. */
bool docker_is_denial(int error);
/* Returns the error if the request was made as a neighbour and was denied, which says nothing of
 * this runner. Otherwise returns 0. */
int docker_sharing_error(const struct subject *subject, const struct docker_client *client);
/* Connects to the default socket, and returns true only if root answers there. */
bool docker_connect_as_root(uint64_t timeout_usec, struct docker_client *client);
bool docker_get(struct docker_client *client, const char *path, json_t **ret);
/* ret_body may be NULL. A path may begin with a version of its own. */
bool docker_call(struct docker_client *client, const char *method, const char *path,
                 struct text *ret_body);
/* `body` and `ret` may be NULL. *ret is NULL if the reply is not JSON. */
bool docker_post(struct docker_client *client, const char *path, const json_t *body, json_t **ret);
bool docker_post_tar(struct docker_client *client, const char *path, const struct text *tar);
/* An array of the engine's events since then, of which it keeps a few hundred; or NULL. */
json_t *docker_get_events(struct docker_client *client, uint64_t since_wall_usec);
/* Why the last request failed. */
const char *docker_failure(const struct docker_client *client);

/* Parses a subnet such as "10.1.0.0/16". Returns false for anything but IPv4. */
bool docker_parse_subnet(const char *subnet, uint32_t *ret_address, uint32_t *ret_prefix);
/* Whether a name from the engine may stand in a request's path as it is. */
bool docker_name_is_plain(const char *name);
