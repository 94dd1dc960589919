#pragma once

#include "common/json.h"

/* What the daemon at that socket last published, or NULL. */
json_t *public_read(const char *socket_path);
