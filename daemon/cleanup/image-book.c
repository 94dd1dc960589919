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

/* How an image came to be as it is, if that happened while we watched. */
struct making {
    uint64_t begun_wall_usec, ended_wall_usec; /* from its build or pull, to its last tag */
    bool is_by_job;
};

/* 0 if it was neither pulled nor built since the last listing. */
static uint64_t find_beginning(const struct image *image, const json_t *origin, bool is_new) {
    /* An image's date is cut to the second, and its tag follows a build at once. */
    uint64_t built_wall_usec = MIN(image->created_wall_usec + USEC_PER_SEC,
                                   MAX(image->tagged_wall_usec, image->created_wall_usec));

    /* A pull that finds the image tagged already has made nothing. */
    if (image->is_brought || image->tagged_wall_usec < image->pulled_wall_usec)
        return 0;
    if (is_new)
        return MAX(image->pulled_wall_usec, built_wall_usec);
    return json_is_integer(origin) ? image->pulled_wall_usec : 0;
}

static struct making follow_making(const struct image *image, const json_t *origin, bool is_new) {
    struct making making = {json_get_u64(origin, "begun_usec"), json_get_u64(origin, "ended_usec"),
                            json_get_bool(origin, "by_job")};

    if (!making.begun_wall_usec) {
        making.begun_wall_usec = find_beginning(image, origin, is_new);
        making.ended_wall_usec = MAX(making.begun_wall_usec, image->tagged_wall_usec);
        return making;
    }
    bool has_same_tags = json_get_u64(origin, "tags") == image->tags_digest,
         has_newer_tag = image->tagged_wall_usec > making.ended_wall_usec;

    if (has_same_tags || (!has_newer_tag && image->n_tags < json_get_u64(origin, "n_tags")))
        return making;
    if (!has_newer_tag)
        return (struct making){0};
    /* Whoever gave it the new tag must earn it anew, as a job does whose build was cached. */
    return (struct making){making.is_by_job ? image->tagged_wall_usec : making.begun_wall_usec,
                           image->tagged_wall_usec};
}

static bool was_run_by_maker(const struct world *world, const struct image_facts *found,
                             const struct image *image, struct making making) {
    FOR_EACH(run, found->runs, MIN(found->n_runs, IMAGE_RUNS_MAX)) {
        /* Before that, the name that was run was another image's. */
        if (run->image != (size_t)(image - found->images) ||
            run->wall_usec < making.begun_wall_usec)
            continue;
        FOR_EACH(runner, world->runners, world->n_runners) {
            const struct job *job =
                runner_is_swept(*runner) ? runner_find_job(*runner, run->job) : NULL;

            if (job && job->start_wall_usec <= making.begun_wall_usec &&
                making.ended_wall_usec < job->end_wall_usec)
                return true;
        }
    }
    return false;
}

/* May return NULL. */
static json_t *make_origin(const struct world *world, const struct image_facts *found,
                           const struct image *image, json_t *old, bool is_new) {
    if (image->is_pulled ||
        (json_is_integer(old) && (uint64_t)json_integer_value(old) == image->tags_digest))
        return json_u64(image->tags_digest);
    struct making making = follow_making(image, old, is_new);

    if (!making.begun_wall_usec)
        return NULL;
    return json_pack("{so so so so sb}", "tags", json_u64(image->tags_digest), "n_tags",
                     json_u64(image->n_tags), "begun_usec", json_u64(making.begun_wall_usec),
                     "ended_usec", json_u64(making.ended_wall_usec), "by_job",
                     making.is_by_job || was_run_by_maker(world, found, image, making));
}

static json_t *make_origins(const struct world *world, const json_t *old, const json_t *old_uses,
                            const struct image_facts *found) {
    json_t *page = must(json_object());

    FOR_EACH(image, found->images, found->count)
        json_object_set_new(page, image->id,
                            make_origin(world, found, image, json_object_get(old, image->id),
                                        old_uses && !json_object_get(old_uses, image->id)));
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
