/* Whether a connection to an engine's socket would make systemd start the engine. */
#pragma once

#include "probes/facts.h"

/* DOCKER_ANSWERED if it would not. Else DOCKER_STOPPED, DOCKER_ON_DEMAND or DOCKER_UNASKED.
 * With `is_default`, the socket is taken for that of docker.socket, wherever it is mounted. */
enum docker_outcome_kind docker_ask_systemd(const char *socket, bool is_default);
