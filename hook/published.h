#pragma once

#include "common/json.h"

/* What the daemon at that socket last published, or NULL. */
json_t *published_read(const char *socket_path);
