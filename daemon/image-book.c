#include "daemon/image-book.h"

/* A job can name one engine after another. Past this many, the book starts over. */
#define ENGINES_MAX 256

static bool can_keep(const struct runner *runner) {
    return runner_is_swept(runner) && runner->settings.cleanup.images &&
           *watched_of(runner)->engine.root_directory;
}

bool image_book_is_kept_by(const struct world *world, const struct runner *runner) {
    FOR_EACH(other, world->runners, world->n_runners)
        if (can_keep(*other) && streq(watched_of(*other)->engine.outcome.endpoint,
                                      watched_of(runner)->engine.outcome.endpoint))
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

void image_book_update(struct daemon *daemon) {
    struct node *node = daemon->node;

    FOR_EACH(runner, node->world.runners, node->world.n_runners) {
        const struct sample *sample = (*runner)->samples[PROBE_images];
        const struct image_facts *found = sample ? sample->facts : NULL;

        if (!found || found->outcome.kind != DOCKER_ANSWERED ||
            sample->started_usec == watched_of(*runner)->booked_usec)
            continue;
        watched_of(*runner)->booked_usec = sample->started_usec;

        /* A new object, or the store would not see the change. */
        _cleanup_json_ json_t *old = daemon->image_book;
        daemon->image_book =
            must(json_object_size(old) < ENGINES_MAX ? json_copy(old) : json_object());
        json_object_set_new(
            daemon->image_book, found->outcome.endpoint,
            make_page(json_object_get(old, found->outcome.endpoint), found, node->now.wall_usec));
    }
}

const json_t *image_book_uses(const struct daemon *daemon, const struct subject *subject) {
    const struct image_facts *found = facts_images(subject);

    return found ? json_object_get(daemon->image_book, found->outcome.endpoint) : NULL;
}
