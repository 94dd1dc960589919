/* When images were last used, and whether they were pulled. An engine keeps no such record, so this
 * is worked out from its few hundred latest events. Each time is 0 if no event tells it. */
#pragma once

#include "probes/docker/client.h"
#include "probes/docker/replies.h"

/* With the containerd store or podman, listing the images can take many seconds. */
#define IMAGE_REQUEST_TIMEOUT_USEC (2 * USEC_PER_MINUTE)

/* The latest events under each name or id. Starts as {0}. */
struct image_uses {
    size_t count;
    struct image_use {
        char *name;
        uint64_t used_wall_usec;   /* in any way */
        uint64_t pulled_wall_usec; /* or pushed, so a registry has it */
        uint64_t tagged_wall_usec; /* or loaded or imported */
        bool is_brought;           /* by `docker load` or `import`, from a file that may be gone */
    } * items;
};

/* `events` comes from docker_get_events(), and may be NULL. */
struct image_uses image_uses_from_events(const json_t *events);
/* Notes that a container was made from the image with this name or id. */
void image_uses_note(struct image_uses *uses, const char *name, uint64_t wall_usec);
void image_uses_done(struct image_uses *uses);

/* What the events say of one image. Uses and pulls count under its id and under each name that it
 * still has. The rest counts only under its id. */
struct image_use image_uses_find(const struct image_uses *uses, const struct docker_image *image);
/* Whether the last that the events say of each of its tags is that it was pulled or pushed. */
bool image_was_seen_pulled(const struct image_uses *uses, const struct docker_image *image);
/* When a name was last pulled that no image in the engine's listing has any more. */
uint64_t image_last_nameless_pull(const struct image_uses *uses, const json_t *images);

/* Whether one of the patterns in `list` covers the image's id or one of its names. */
bool image_is_listed(const char *list, const struct docker_image *image);
/* Whether each of its tags is in one of these repositories. A name's tag or digest is ignored. */
bool image_tags_are_within(const struct docker_image *image, const json_t *repositories);
/* NULL past the last tag, and for "<none>:<none>". */
const char *image_tag(const struct docker_image *image, size_t index);
