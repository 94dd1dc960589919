/* When each image was last used, which Docker does not record. An image counts as used when it is
 * first seen, while a container has it, and whenever an event names it. The book also keeps where
 * an image came from, since the signs of that do not last. */
#pragma once

#include "node/node.h"

/* Each has a page for each engine, by its endpoint, with a value for each image's id. */
struct image_book {
    json_t *uses; /* the time */
    /* The digest of its tags when it was pulled; or for an image that was built or tagged here, an
     * object that has "by_job" if one job did that and ran it, and "tags", their digest then. */
    json_t *origins;
};

/* Of the runners that share an engine, one lists its images for all. */
bool image_book_is_kept_by(const struct world *world, const struct runner *runner);
/* Takes in a new listing. */
void image_book_update(struct image_book *book, const struct subject *subject, uint64_t wall_usec);
/* The page for the runner's engine. May be NULL. */
const json_t *image_book_page(const json_t *pages, const struct subject *subject);
