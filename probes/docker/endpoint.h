#pragma once

#include "probes/docker/client.h"

/* Fills in the client's address. Returns false, with the outcome set, if there is none to call. */
bool docker_find_endpoint(const struct subject *subject, struct docker_client *client);
