#include "probes/docker/image-use.h"

#include <fnmatch.h>
#include <inttypes.h>

#define SHORT_ID_LENGTH 12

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

static void take_event(const json_t *event, json_t *uses) {
    const json_t *actor = json_object_get(event, "Actor");
    const char *action = json_get_string(event, "Action"), *type = json_get_string(event, "Type");
    bool of_container = streq(type, "container");

    if (of_container ? !streq(action, "create") && !streq(action, "start") && !streq(action, "die")
                     : !streq(type, "image") || streq(action, "delete") || streq(action, "untag"))
        return;

    _cleanup_free_ char *name =
        short_name(of_container ? json_get_string(json_object_get(actor, "Attributes"), "image")
                                : json_get_string(actor, "ID"));
    uint64_t wall_usec =
        json_get_u64(event, "timeNano") / 1000 ?: json_get_u64(event, "time") * USEC_PER_SEC;
    json_object_set_new(uses, name, json_u64(MAX(wall_usec, json_get_u64(uses, name))));
}

json_t *image_uses_read(struct docker_client *client, uint64_t since_wall_usec) {
    uint64_t until_usec = clock_usec(CLOCK_REALTIME);
    _cleanup_text_ struct text body = {0};
    /* With an end that has passed, the engine sends what it has and closes the stream. */
    _cleanup_free_ char *path =
        xasprintf("/events?since=%" PRIu64 "&until=%" PRIu64 ".%06" PRIu64 "000",
                  MAX(since_wall_usec / USEC_PER_SEC, 1), until_usec / USEC_PER_SEC,
                  until_usec % USEC_PER_SEC);

    if (!docker_call(client, "GET", path, &body))
        return NULL;

    json_t *uses = must(json_object());
    for (char *rest = body.data, *line; (line = strsep(&rest, "\n"));) {
        _cleanup_json_ json_t *event = json_loads(line, JSON_ALLOW_NUL, NULL);

        take_event(event, uses);
    }
    return uses;
}

static uint64_t use_of(const json_t *uses, const char *name) {
    _cleanup_free_ char *key = short_name(name ?: "");

    return json_get_u64(uses, key);
}

uint64_t image_last_use(const json_t *uses, const json_t *image) {
    uint64_t wall_usec = use_of(uses, json_get_string(image, "Id"));
    const json_t *name;
    size_t i;

    FOR_EACH(list, name_lists, ELEMENTSOF(name_lists))
        json_array_foreach(json_object_get(image, *list), i, name)
            wall_usec = MAX(wall_usec, use_of(uses, json_string_value(name)));
    return wall_usec;
}

static bool name_matches(const char *pattern, const char *name) {
    _cleanup_free_ char *repository = xstrndup(name, strcspn(name, "@"));
    char *tag = strchr(strrchr(repository, '/') ?: repository, ':');

    if (tag)
        *tag = '\0';
    return fnmatch(pattern, name, 0) == 0 || fnmatch(pattern, repository, 0) == 0;
}

bool image_is_listed(const char *list, const json_t *image) {
    _cleanup_free_ char *copy = xstrdup(list);
    const json_t *name;
    size_t i;

    for (char *rest = copy, *pattern; (pattern = strsep(&rest, ", "));)
        FOR_EACH(key, name_lists, *pattern ? ELEMENTSOF(name_lists) : 0)
            json_array_foreach(json_object_get(image, *key), i, name)
                if (name_matches(without_default_registry(pattern),
                                 without_default_registry(json_string_value(name) ?: "")))
                    return true;
    return false;
}
