#include "probes/docker/image-use.h"

#include <fnmatch.h>

#include "config/list.h"

#define SHORT_ID_LENGTH 12
/* Before a name, in the keys for these kinds of use. */
#define PULLED "pulled "
#define NAMED_HERE "named here "
#define BROUGHT "brought "

static const char *const name_lists[] = {"RepoTags", "RepoDigests"};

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

static void note_time(json_t *uses, const char *kind, const char *name, uint64_t wall_usec) {
    _cleanup_free_ char *key = xasprintf("%s%s", kind, name);

    json_object_set_new(uses, key, json_u64(MAX(wall_usec, json_get_u64(uses, key))));
}

void image_uses_note(json_t *uses, const char *name, uint64_t wall_usec) {
    _cleanup_free_ char *shortened = short_name(name);

    note_time(uses, "", shortened, wall_usec);
}

static void take_event(const json_t *event, json_t *uses) {
    const json_t *actor = json_object_get(event, "Actor");
    const char *action = json_get_string(event, "Action"), *type = json_get_string(event, "Type");
    bool of_container = streq(type, "container");
    uint64_t wall_usec = docker_event_wall_usec(event);

    if (of_container ? !streq(action, "create") && !streq(action, "start") && !streq(action, "die")
                     : !streq(type, "image") || streq(action, "delete") || streq(action, "untag"))
        return;

    _cleanup_free_ char *name =
        short_name(of_container ? json_get_string(json_object_get(actor, "Attributes"), "image")
                                : json_get_string(actor, "ID"));

    note_time(uses, "", name, wall_usec);
    if (streq(action, "pull") || streq(action, "push"))
        note_time(uses, PULLED, name, wall_usec);
    else if (streq(action, "tag") || streq(action, "load") || streq(action, "import"))
        note_time(uses, NAMED_HERE, name, wall_usec);
    if (streq(action, "load") || streq(action, "import"))
        note_time(uses, BROUGHT, name, wall_usec);
}

json_t *image_uses_from_events(const json_t *events) {
    json_t *uses = events ? must(json_object()) : NULL;
    const json_t *event;
    size_t i;

    json_array_foreach(events, i, event)
        take_event(event, uses);
    return uses;
}

static uint64_t time_of(const json_t *uses, const char *kind, const char *name) {
    _cleanup_free_ char *shortened = short_name(name ?: ""),
                        *key = xasprintf("%s%s", kind, shortened);

    return json_get_u64(uses, key);
}

static uint64_t last_time_of(const json_t *uses, const char *kind, const json_t *image) {
    uint64_t wall_usec = time_of(uses, kind, json_get_string(image, "Id"));
    const json_t *name;
    size_t i;

    FOR_EACH(list, name_lists, ELEMENTSOF(name_lists))
        json_array_foreach(json_object_get(image, *list), i, name)
            wall_usec = MAX(wall_usec, time_of(uses, kind, json_string_value(name)));
    return wall_usec;
}

uint64_t image_last_use(const json_t *uses, const json_t *image) {
    return last_time_of(uses, "", image);
}

uint64_t image_last_pull(const json_t *uses, const json_t *image) {
    return last_time_of(uses, PULLED, image);
}

uint64_t image_last_nameless_pull(const json_t *uses, const json_t *images) {
    _cleanup_json_ json_t *present = must(json_object());
    const json_t *image, *name, *time;
    uint64_t wall_usec = 0;
    const char *key;
    size_t i, j;

    json_array_foreach(images, i, image) {
        image_uses_note(present, json_get_string(image, "Id"), 1);
        FOR_EACH(list, name_lists, ELEMENTSOF(name_lists))
            json_array_foreach(json_object_get(image, *list), j, name)
                image_uses_note(present, json_string_value(name) ?: "", 1);
    }
    json_object_foreach((json_t *)uses, key, time)
        if (after_prefix(key, PULLED) && !json_object_get(present, after_prefix(key, PULLED)))
            wall_usec = MAX(wall_usec, (uint64_t)json_integer_value(time));
    return wall_usec;
}

uint64_t image_last_tagging(const json_t *uses, const json_t *image) {
    return time_of(uses, NAMED_HERE, json_get_string(image, "Id"));
}

const char *image_tag(const json_t *image, size_t index) {
    const char *tag = json_string_value(json_array_get(json_object_get(image, "RepoTags"), index));

    return streq_ptr(tag, "<none>:<none>") ? NULL : tag;
}

/* Docker's events of a pull give the name, and podman's the id. */
bool image_was_seen_pulled(const json_t *uses, const json_t *image) {
    const char *id = json_get_string(image, "Id"), *tag;

    for (size_t i = 0; (tag = image_tag(image, i)); i++)
        if (MAX(time_of(uses, PULLED, tag), time_of(uses, PULLED, id)) <=
            time_of(uses, NAMED_HERE, id))
            return false;
    return true;
}

bool image_was_seen_brought(const json_t *uses, const json_t *image) {
    return time_of(uses, BROUGHT, json_get_string(image, "Id")) > 0;
}

static char *repository_of(const char *name) {
    name = without_default_registry(name);
    char *repository = xstrndup(name, strcspn(name, "@"));
    char *tag = strchr(strrchr(repository, '/') ?: repository, ':');

    if (tag)
        *tag = '\0';
    return repository;
}

bool image_tags_are_within(const json_t *image, const json_t *repositories) {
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

static bool matches(const char *pattern, void *image) {
    const char *id = json_get_string(image, "Id");
    const json_t *item;
    size_t i;

    if (strlen(pattern) >= SHORT_ID_LENGTH &&
        (after_prefix(id, pattern) || after_prefix(after_prefix(id, "sha256:") ?: id, pattern)))
        return true;
    pattern = without_default_registry(pattern);
    FOR_EACH(key, name_lists, ELEMENTSOF(name_lists))
        json_array_foreach(json_object_get(image, *key), i, item) {
            const char *name = without_default_registry(json_string_value(item) ?: "");
            _cleanup_free_ char *repository = repository_of(name);

            if (fnmatch(pattern, name, 0) == 0 || fnmatch(pattern, repository, 0) == 0)
                return true;
        }
    return false;
}

bool image_is_listed(const char *list, const json_t *image) {
    return list_any(list, matches, (void *)image);
}
