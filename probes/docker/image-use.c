#include "probes/docker/image-use.h"

#include <fnmatch.h>

#include "config/list.h"

#define SHORT_ID_LENGTH 12

static const char *without_default_registry(const char *name) {
    name = after_prefix(name, "docker.io/") ?: name;
    return after_prefix(name, "library/") ?: name;
}

/* Events give a name as it was typed, and listings in its short form. */
static char *short_name(const char *name) {
    name = without_default_registry(name);

    const char *id = after_prefix(name, "sha256:") ?: name, *digest = strchr(name, '@');
    if (strlen(id) >= SHORT_ID_LENGTH && !id[strspn(id, "0123456789abcdef")])
        return xstrndup(id, SHORT_ID_LENGTH);
    if (digest)
        return xstrdup(digest);
    return xasprintf("%s%s", name, strchr(strrchr(name, '/') ?: name, ':') ? "" : ":latest");
}

/* Counts through the image's tags and then its digests. NULL past the last. */
static const char *image_name(const struct docker_image *image, size_t index) {
    size_t n_tags = json_array_size(image->tags);
    const json_t *name = index < n_tags ? json_array_get(image->tags, index)
                                        : json_array_get(image->digests, index - n_tags);

    if (!name)
        return NULL;
    return json_string_value(name) ?: "";
}

const char *image_tag(const struct docker_image *image, size_t index) {
    const char *tag = json_string_value(json_array_get(image->tags, index));

    return streq_ptr(tag, "<none>:<none>") ? NULL : tag;
}

static struct image_use *find_use(const struct image_uses *uses, const char *name) {
    _cleanup_free_ char *shortened = short_name(name);

    FOR_EACH(use, uses->items, uses->count)
        if (streq(use->name, shortened))
            return use;
    return NULL;
}

static struct image_use use_of(const struct image_uses *uses, const char *name) {
    const struct image_use *use = find_use(uses, name);

    return use ? *use : (struct image_use){0};
}

void image_uses_note(struct image_uses *uses, const char *name, uint64_t wall_usec) {
    struct image_use *use = find_use(uses, name);

    if (!use) {
        use = ARRAY_APPEND(uses->items, uses->count);
        use->name = short_name(name);
    }
    use->used_wall_usec = MAX(use->used_wall_usec, wall_usec);
}

static bool is_use(const struct docker_event *event) {
    if (event->type == DOCKER_OF_CONTAINER)
        return event->action == DOCKER_DID_CREATE || event->action == DOCKER_DID_START ||
               event->action == DOCKER_DID_DIE;
    return event->type == DOCKER_OF_IMAGE && event->action != DOCKER_DID_DELETE &&
           event->action != DOCKER_DID_UNTAG;
}

static void take_use(struct image_uses *uses, const struct docker_event *event) {
    const char *name = event->type == DOCKER_OF_CONTAINER ? event->image : event->id;
    bool is_brought = event->action == DOCKER_DID_LOAD || event->action == DOCKER_DID_IMPORT;

    image_uses_note(uses, name, event->wall_usec);
    struct image_use *use = find_use(uses, name);

    use->is_brought |= is_brought;
    if (event->action == DOCKER_DID_PULL || event->action == DOCKER_DID_PUSH)
        use->pulled_wall_usec = MAX(use->pulled_wall_usec, event->wall_usec);
    else if (event->action == DOCKER_DID_TAG || is_brought)
        use->tagged_wall_usec = MAX(use->tagged_wall_usec, event->wall_usec);
}

struct image_uses image_uses_from_events(const json_t *events) {
    struct image_uses uses = {0};
    const json_t *object;
    size_t i;

    json_array_foreach(events, i, object) {
        struct docker_event event = docker_event_read(object);

        if (is_use(&event))
            take_use(&uses, &event);
    }
    return uses;
}

void image_uses_done(struct image_uses *uses) {
    FOR_EACH(use, uses->items, uses->count)
        free(use->name);
    free(uses->items);
}

struct image_use image_uses_find(const struct image_uses *uses, const struct docker_image *image) {
    struct image_use total = use_of(uses, image->id);
    const char *name;

    for (size_t i = 0; (name = image_name(image, i)); i++) {
        struct image_use use = use_of(uses, name);

        total.used_wall_usec = MAX(total.used_wall_usec, use.used_wall_usec);
        total.pulled_wall_usec = MAX(total.pulled_wall_usec, use.pulled_wall_usec);
    }
    return total;
}

uint64_t image_last_nameless_pull(const struct image_uses *uses, const json_t *images) {
    _cleanup_free_ bool *is_present = xcalloc(uses->count + 1, sizeof(bool));
    uint64_t wall_usec = 0;
    const json_t *object;
    size_t i;

    json_array_foreach(images, i, object) {
        struct docker_image image = docker_image_read(object);
        size_t next = 0;

        for (const char *name = image.id; name; name = image_name(&image, next++)) {
            const struct image_use *use = find_use(uses, name);

            if (use)
                is_present[use - uses->items] = true;
        }
    }
    for (i = 0; i < uses->count; i++)
        if (!is_present[i])
            wall_usec = MAX(wall_usec, uses->items[i].pulled_wall_usec);
    return wall_usec;
}

/* Docker's event of a pull gives the name, and podman's gives the id. */
bool image_was_seen_pulled(const struct image_uses *uses, const struct docker_image *image) {
    struct image_use by_id = use_of(uses, image->id);
    const char *tag;

    for (size_t i = 0; (tag = image_tag(image, i)); i++)
        if (MAX(use_of(uses, tag).pulled_wall_usec, by_id.pulled_wall_usec) <=
            by_id.tagged_wall_usec)
            return false;
    return true;
}

static char *repository_of(const char *name) {
    name = without_default_registry(name);
    char *repository = xstrndup(name, strcspn(name, "@"));
    char *tag = strchr(strrchr(repository, '/') ?: repository, ':');

    if (tag)
        *tag = '\0';
    return repository;
}

bool image_tags_are_within(const struct docker_image *image, const json_t *repositories) {
    const json_t *name;
    const char *tag;

    for (size_t i = 0, j; (tag = image_tag(image, i)); i++) {
        _cleanup_free_ char *own = repository_of(tag);
        bool is_within = false;

        json_array_foreach(repositories, j, name) {
            _cleanup_free_ char *other = repository_of(json_string_value(name) ?: "");

            is_within |= streq(own, other);
        }
        if (!is_within)
            return false;
    }
    return true;
}

static bool matches(const char *pattern, void *userdata) {
    const struct docker_image *image = userdata;
    const char *id = image->id, *name;

    if (strlen(pattern) >= SHORT_ID_LENGTH &&
        (after_prefix(id, pattern) || after_prefix(after_prefix(id, "sha256:") ?: id, pattern)))
        return true;
    pattern = without_default_registry(pattern);
    for (size_t i = 0; (name = image_name(image, i)); i++) {
        name = without_default_registry(name);
        _cleanup_free_ char *repository = repository_of(name);

        if (fnmatch(pattern, name, 0) == 0 || fnmatch(pattern, repository, 0) == 0)
            return true;
    }
    return false;
}

bool image_is_listed(const char *list, const struct docker_image *image) {
    return list_any(list, matches, (void *)image);
}
