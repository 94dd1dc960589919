/* When images were last used, as far as the engine's few hundred latest events tell. */
#pragma once

#include "probes/docker/client.h"

/* An object of times, by the name or id that each event gave. NULL if there is no answer. */
json_t *image_uses_read(struct docker_client *client, uint64_t since_wall_usec);
/* The latest of them for an image, as the engine lists or inspects it; 0 for none. */
uint64_t image_last_use(const json_t *uses, const json_t *image);
/* Whether one of the patterns in `list` covers one of its names. */
bool image_is_listed(const char *list, const json_t *image);
