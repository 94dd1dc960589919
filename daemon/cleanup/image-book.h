/* When each image was last used, which Docker does not record. An image counts as used when it is
 * first seen, while a container has it, and whenever an event names it. The book also keeps where
 * an image came from, since the signs of that do not last. */
#pragma once

#include "daemon/daemon.h"

/* Of the runners that share an engine, one lists its images for all. */
bool image_book_is_kept_by(const struct world *world, const struct runner *runner);
void image_book_update(struct daemon *daemon);
/* Times by image id, for the runner's engine. May be NULL. */
const json_t *image_book_uses(const struct daemon *daemon, const struct subject *subject);
/* Likewise: for an image that was pulled, the digest of the tags that it then had; and true for one
 * that a job has built. */
const json_t *image_book_origins(const struct daemon *daemon, const struct subject *subject);
