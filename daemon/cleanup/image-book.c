#include "daemon/cleanup/image-book.h"

/* A job can name one engine after another. Past this many, the book starts over. */
#define ENGINES_MAX 256

static bool can_keep(const struct runner *runner) {
    return runner_is_swept(runner) && runner->settings.cleanup.images &&
           *runner->engine->root_directory;
}

bool image_book_is_kept_by(const struct world *world, const struct runner *runner) {
    FOR_EACH(other, world->runners, world->n_runners)
        if (can_keep(*other) &&
            streq((*other)->engine->outcome.endpoint, runner->engine->outcome.endpoint))
            return *other == runner;
    return false;
}

static json_t *make_page(const json_t *old, const struct image_facts *found, uint64_t wall_usec) {
    json_t *page = must(json_object());

    FOR_EACH(image, found->images, found->count) {
        uint64_t known_usec = image->in_use ? wall_usec : json_get_u64(old, image->id) ?: wall_usec;

        json_object_set_new(page, image->id, json_u64(MAX(known_usec, image->used_wall_usec)));
    }
    return page;
}

/* An image's date is cut to the second. */
static bool was_made_during_job(const struct world *world, const struct image_facts *found,
                                const struct image *image) {
    FOR_EACH(runner, world->runners, world->n_runners) {
        if (!runner_is_swept(*runner) ||
            !streq((*runner)->engine->outcome.endpoint, found->outcome.endpoint))
            continue;
        FOR_EACH(job, (*runner)->jobs, (*runner)->n_jobs)
            if (image->created_wall_usec + USEC_PER_SEC > job->start_wall_usec &&
                image->created_wall_usec < job->end_wall_usec)
                return true;
    }
    return false;
}

static json_t *make_origins(const struct world *world, const json_t *old, const json_t *old_uses,
                            const struct image_facts *found) {
    json_t *page = must(json_object());

    FOR_EACH(image, found->images, found->count) {
        bool is_new = old_uses && !json_object_get(old_uses, image->id);

        if (image->is_pulled)
            json_object_set_new(page, image->id, json_u64(image->tags_digest));
        else if (is_new && !image->is_brought && was_made_during_job(world, found, image))
            json_object_set_new(page, image->id, json_true());
        else
            json_object_set(page, image->id, json_object_get(old, image->id));
    }
    return page;
}

/* A new object, or the store would not see the change. */
static void replace_page(json_t **book, const char *endpoint, json_t *page) {
    _cleanup_json_ json_t *old = *book;

    *book = must(json_object_size(old) < ENGINES_MAX ? json_copy(old) : json_object());
    json_object_set_new(*book, endpoint, page);
}

void image_book_update(struct image_book *book, const struct subject *subject, uint64_t wall_usec) {
    const struct image_facts *found = facts_images(subject);

    if (!found || found->outcome.kind != DOCKER_ANSWERED)
        return;
    const json_t *uses = image_book_page(book->uses, subject);

    replace_page(
        &book->origins, found->outcome.endpoint,
        make_origins(subject->world, image_book_page(book->origins, subject), uses, found));
    replace_page(&book->uses, found->outcome.endpoint, make_page(uses, found, wall_usec));
}

const json_t *image_book_page(const json_t *pages, const struct subject *subject) {
    const struct image_facts *found = facts_images(subject);

    return found ? json_object_get(pages, found->outcome.endpoint) : NULL;
}
