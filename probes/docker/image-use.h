/* When images were last used and whether they were pulled, as far as the engine's few hundred
 * latest events tell. */
#pragma once

#include "probes/docker/client.h"

/* With the containerd store or podman, listing the images can take many seconds. */
#define IMAGE_REQUEST_TIMEOUT_USEC (2 * USEC_PER_MINUTE)
/* An object of times, by the name or id that each event gave. NULL without events. */
json_t *image_uses_from_events(const json_t *events);
/* Notes that a container was made from the image with this name or id. */
void image_uses_note(json_t *uses, const char *name, uint64_t wall_usec);
/* The latest of them for an image, as the engine lists or inspects it; 0 for none. */
uint64_t image_last_use(const json_t *uses, const json_t *image);
/* Whether one of the patterns in `list` covers one of its names. */
bool image_is_listed(const char *list, const json_t *image);

/* Whether the last that the events say of each of its tags is that it was pulled or pushed. */
bool image_was_seen_pulled(const json_t *uses, const json_t *image);
/* When it was last pulled under a name that it still has, and last given a tag; 0 if unseen. */
uint64_t image_last_pull(const json_t *uses, const json_t *image);
uint64_t image_last_tagging(const json_t *uses, const json_t *image);
/* When a name was last pulled that none of these images has any more; 0 if never. */
uint64_t image_last_nameless_pull(const json_t *uses, const json_t *images);
/* By `docker load` or `docker import`, from a file that may be gone. */
bool image_was_seen_brought(const json_t *uses, const json_t *image);
/* Whether each of its tags is in one of these repositories. A name's tag or digest is ignored. */
bool image_tags_are_within(const json_t *image, const json_t *repositories);
/* The name, without "<none>:<none>"; or NULL past the last. */
const char *image_tag(const json_t *image, size_t index);
