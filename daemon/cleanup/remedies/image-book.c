#include "daemon/cleanup/remedies/image-book.h"

#include "common/fields.h"
#include "node/node.h"

/* A job can name one engine after another. Past this many, the book starts over. */
#define ENGINES_MAX 256

/* Both are objects by endpoint, of objects by image id. A use is a time. The origin of a pulled
 * image is its tags' digest, and that of a made one is an object. */
#define USES_KEY "image_uses"
#define ORIGINS_KEY "image_origins"

static const struct field made_fields[] = {
    FIELD(struct image_origin, "tags", tags_digest),
    FIELD(struct image_origin, "n_tags", n_tags),
    FIELD(struct image_origin, "begun_usec", begun_wall_usec),
    FIELD(struct image_origin, "ended_usec", ended_wall_usec),
    FIELD(struct image_origin, "by_job", is_by_job),
    {0},
};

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

static int compare_ids(const void *a, const void *b) {
    const struct image_entry *first = a, *second = b;

    return strcmp(first->id, second->id);
}

struct image_entry image_page_find(const struct image_page *page, const char *id) {
    const struct image_entry wanted = {.id = (char *)id}, *found = NULL;

    if (page && page->entries)
        found = bsearch(&wanted, page->entries, page->count, sizeof(wanted), compare_ids);
    return found ? *found : (struct image_entry){0};
}

static struct image_page *find_page(const struct image_book *book, const char *endpoint) {
    FOR_EACH(page, book->pages, book->count)
        if (streq(page->endpoint, endpoint))
            return page;
    return NULL;
}

const struct image_page *image_book_page(const struct image_book *book,
                                         const struct subject *subject) {
    const struct image_facts *found = facts_images(subject);

    return found ? find_page(book, found->outcome.endpoint) : NULL;
}

static void page_done(struct image_page *page) {
    FOR_EACH(entry, page->entries, page->count)
        free(entry->id);
    free(page->entries);
    free(page->endpoint);
}

void image_book_done(struct image_book *book) {
    FOR_EACH(page, book->pages, book->count)
        page_done(page);
    free(book->pages);
    json_decref(book->saved);
    *book = (struct image_book){0};
}

/* Takes over `page`, which replaces any earlier one of its engine. */
static void put_page(struct image_book *book, struct image_page page) {
    struct image_page *slot = find_page(book, page.endpoint);

    if (slot)
        page_done(slot);
    else
        slot = ARRAY_APPEND(book->pages, book->count);
    if (page.entries)
        qsort(page.entries, page.count, sizeof(*page.entries), compare_ids);
    *slot = page;
}

static void build_saved_form(struct image_book *book) {
    json_t *all_uses = json_object(), *all_origins = json_object();

    FOR_EACH(page, book->pages, book->count) {
        _cleanup_json_ json_t *uses = json_object(), *origins = json_object();

        FOR_EACH(entry, page->entries, page->count) {
            json_object_set_new(uses, entry->id, json_u64(entry->used_wall_usec));
            if (entry->origin.kind == ORIGIN_PULLED)
                json_object_set_new(origins, entry->id, json_u64(entry->origin.tags_digest));
            else if (entry->origin.kind == ORIGIN_MADE)
                json_object_set_new(origins, entry->id, fields_write(made_fields, &entry->origin));
        }
        if (page->is_complete)
            json_object_set(all_uses, page->endpoint, uses);
        json_object_set(all_origins, page->endpoint, origins);
    }
    json_decref(book->saved);
    book->saved = must(json_pack("{so so}", USES_KEY, all_uses, ORIGINS_KEY, all_origins));
}

void image_book_save(const struct image_book *book, json_t *state) {
    json_object_update(state, book->saved);
}

static struct image_entry load_entry(const char *id, const json_t *use, const json_t *origin) {
    struct image_entry entry = {.id = xstrdup(id),
                                .used_wall_usec = (uint64_t)MAX(json_integer_value(use), 0)};

    if (json_is_integer(origin)) {
        entry.origin.kind = ORIGIN_PULLED;
        entry.origin.tags_digest = (uint64_t)json_integer_value(origin);
    } else if (json_is_object(origin)) {
        entry.origin.kind = ORIGIN_MADE;
        fields_read(made_fields, &entry.origin, origin);
    }
    return entry;
}

/* Either object may be NULL. */
static void load_page(struct image_book *book, const char *endpoint, json_t *uses,
                      json_t *origins) {
    struct image_page page = {.endpoint = xstrdup(endpoint), .is_complete = uses != NULL};
    const json_t *value;
    const char *id;

    json_object_foreach(uses, id, value)
        *ARRAY_APPEND(page.entries, page.count) =
            load_entry(id, value, json_object_get(origins, id));
    json_object_foreach(origins, id, value)
        if (!json_object_get(uses, id))
            *ARRAY_APPEND(page.entries, page.count) = load_entry(id, NULL, value);
    put_page(book, page);
}

void image_book_load(struct image_book *book, const json_t *state) {
    json_t *uses = json_object_get(state, USES_KEY), *origins = json_object_get(state, ORIGINS_KEY),
           *page;
    const char *endpoint;

    json_object_foreach(uses, endpoint, page)
        load_page(book, endpoint, page, json_object_get(origins, endpoint));
    json_object_foreach(origins, endpoint, page)
        if (!find_page(book, endpoint))
            load_page(book, endpoint, NULL, page);
    build_saved_form(book);
}

/* Returns when the image was built or pulled, if that was since the last listing, and else 0. */
static uint64_t find_beginning(const struct image *image, bool was_pulled, bool is_new) {
    /* An image's date is rounded down to the second, and its tag follows a build at once. */
    uint64_t built_wall_usec = MIN(image->created_wall_usec + USEC_PER_SEC,
                                   MAX(image->tagged_wall_usec, image->created_wall_usec));

    /* No build would bring back a loaded image, and a pull that finds the image already tagged has
     * made nothing. */
    if (image->is_brought || image->tagged_wall_usec < image->pulled_wall_usec)
        return 0;
    if (is_new)
        return MAX(image->pulled_wall_usec, built_wall_usec);
    return was_pulled ? image->pulled_wall_usec : 0;
}

/* Brings the times of a made image up to date. They begin at 0 if we did not see it being made. */
static struct image_origin follow_making(const struct image *image, struct image_origin origin,
                                         bool is_new) {
    if (!origin.begun_wall_usec) {
        origin.begun_wall_usec = find_beginning(image, origin.kind == ORIGIN_PULLED, is_new);
        origin.ended_wall_usec = MAX(origin.begun_wall_usec, image->tagged_wall_usec);
        return origin;
    }
    bool has_same_tags = origin.tags_digest == image->tags_digest,
         has_newer_tag = image->tagged_wall_usec > origin.ended_wall_usec;

    if (has_same_tags || (!has_newer_tag && image->n_tags < origin.n_tags))
        return origin;
    /* A tag that no event explains may be the operator's. */
    if (!has_newer_tag)
        return (struct image_origin){0};
    /* A new tag may be the operator's too, so the image is a job's again only if that job tagged
     * and ran it, as happens when its build was cached. */
    return (struct image_origin){.begun_wall_usec = origin.is_by_job ? image->tagged_wall_usec
                                                                     : origin.begun_wall_usec,
                                 .ended_wall_usec = image->tagged_wall_usec};
}

/* The engine does not say who built an image. A job counts as its maker only if the image was made
 * within that job's time, and the job then ran it. */
static bool was_run_by_maker(const struct world *world, const struct image_facts *found,
                             const struct image *image, const struct image_origin *origin) {
    FOR_EACH(run, found->runs, MIN(found->n_runs, IMAGE_RUNS_MAX)) {
        /* Before the image was made, the name that was run belonged to another image. */
        if (run->image != (size_t)(image - found->images) ||
            run->wall_usec < origin->begun_wall_usec)
            continue;
        FOR_EACH(runner, world->runners, world->n_runners) {
            const struct job *job =
                runner_is_swept(*runner) ? runner_find_job(*runner, run->job) : NULL;

            if (job && job->start_wall_usec <= origin->begun_wall_usec &&
                origin->ended_wall_usec < job->end_wall_usec)
                return true;
        }
    }
    return false;
}

static struct image_origin find_origin(const struct world *world, const struct image_facts *found,
                                       const struct image *image, struct image_origin old,
                                       bool is_new) {
    if (image->is_pulled || (old.kind == ORIGIN_PULLED && old.tags_digest == image->tags_digest))
        return (struct image_origin){.kind = ORIGIN_PULLED, .tags_digest = image->tags_digest};
    struct image_origin origin = follow_making(image, old, is_new);

    if (!origin.begun_wall_usec)
        return (struct image_origin){.kind = ORIGIN_UNKNOWN};
    origin.kind = ORIGIN_MADE;
    origin.tags_digest = image->tags_digest;
    origin.n_tags = image->n_tags;
    origin.is_by_job = origin.is_by_job || was_run_by_maker(world, found, image, &origin);
    return origin;
}

void image_book_update(struct image_book *book, const struct subject *subject, uint64_t wall_usec) {
    const struct image_facts *found = facts_images(subject);

    if (!found || found->outcome.kind != DOCKER_ANSWERED)
        return;
    const struct image_page *old_page = image_book_page(book, subject);
    struct image_page page = {.endpoint = xstrdup(found->outcome.endpoint), .is_complete = true};

    FOR_EACH(image, found->images, found->count) {
        struct image_entry old = image_page_find(old_page, image->id);
        /* Only a complete earlier listing proves that an image has appeared since. */
        bool is_new = old_page && old_page->is_complete && !old.id;
        uint64_t used_wall_usec =
            image->in_use || !old.used_wall_usec ? wall_usec : old.used_wall_usec;

        *ARRAY_APPEND(page.entries, page.count) = (struct image_entry){
            .id = xstrdup(image->id),
            .used_wall_usec = MAX(used_wall_usec, image->used_wall_usec),
            .origin = find_origin(subject->world, found, image, old.origin, is_new),
        };
    }
    if (book->count >= ENGINES_MAX)
        image_book_done(book);
    put_page(book, page);
    build_saved_form(book);
}
