/* Remembers when each image was last used and where it came from, so that images.c can tell which
 * may go. Docker records neither, and the events that hint at them are soon forgotten, so the book
 * is kept from listing to listing and saved with the state.
 *
 * An image counts as used when it is first seen, while a container has it, and whenever an event
 * names it. */
#pragma once

#include "common/json.h"
#include "probes/facts.h"

struct image_origin {
    enum {
        ORIGIN_UNKNOWN,
        ORIGIN_PULLED,
        ORIGIN_MADE, /* built here, or pulled and given another tag, while we watched */
    } kind;
    uint64_t tags_digest; /* the origin holds only for the tags that the image had then */

    /* The remaining members are set only with ORIGIN_MADE. */
    uint64_t n_tags;
    uint64_t begun_wall_usec, ended_wall_usec; /* from the build or pull, to the last tag */
    bool is_by_job;                            /* a single job both made the image and ran it */
};

struct image_entry {
    char *id;
    uint64_t used_wall_usec; /* 0 if unknown */
    struct image_origin origin;
};

/* The images of one engine. */
struct image_page {
    char *endpoint;
    struct image_entry *entries; /* sorted by id */
    size_t count;
    bool is_complete; /* false if a state that lacked room was saved without the uses */
};

/* A zeroed book is empty. */
struct image_book {
    struct image_page *pages;
    size_t count;
    /* The state is compared on every pass, and an engine may have thousands of images. So the saved
     * form is built only when the pages change, and is never read. */
    json_t *saved;
};

/* Of the runners that share an engine, one lists its images for all. */
bool image_book_is_kept_by(const struct world *world, const struct runner *runner);
/* Takes in the runner's latest listing of images. */
void image_book_update(struct image_book *book, const struct subject *subject, uint64_t wall_usec);
/* Returns the page of the runner's engine, or NULL. It is valid until the next update. */
const struct image_page *image_book_page(const struct image_book *book,
                                         const struct subject *subject);
/* Returns a zeroed entry if the page is NULL or lacks the image. */
struct image_entry image_page_find(const struct image_page *page, const char *id);

void image_book_save(const struct image_book *book, json_t *state);
void image_book_load(struct image_book *book, const json_t *state);
void image_book_done(struct image_book *book);
