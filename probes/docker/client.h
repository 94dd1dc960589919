/* Reaching a runner's engine as its `docker` command would. For children that run as its user. */
#pragma once

#include "common/http.h"
#include "common/json.h"
#include "probes/facts.h"

struct docker_client {
    struct docker_outcome outcome; /* of the last step */
    char socket[256];              /* empty for TCP */
    char base_url[300];
    char certificates[PATH_SIZE]; /* a folder; empty without TLS */
    bool skip_verification;
    uint64_t timeout_usec;
};

/* The client's configuration folder, usually ~/.docker. */
char *docker_config_folder(const struct subject *subject);
/* Reads config.json as leniently as the client does. -EBADMSG fills `detail`. */
int docker_config_read(const char *folder, json_t **ret, char *detail, size_t detail_size);

/* Finds the endpoint and pings it, unless that would wake a stopped engine. Later requests use the
 * API version agreed here. These two return whether the engine answered; see client->outcome. */
bool docker_connect(const struct subject *subject, struct docker_client *client);
bool docker_get(struct docker_client *client, const char *path, json_t **ret);
