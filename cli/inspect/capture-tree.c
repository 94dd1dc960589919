#include "cli/inspect/capture-tree.h"

#include "common/file.h"
#include "common/json.h"
#include "probes/recording.h"

#define LINKS_MAX 16

/* Resolves a path through the recorded links, by spelling alone and never above the root. So
 * nothing is written through a link, and none can lead out of the tree. */
static char *resolve(const char *path, const json_t *links) {
    _cleanup_free_ char *pending = xstrdup(path);
    struct text resolved = {0};
    int n_links = 0;

    text_add(&resolved, "", 0);
    for (char *rest = pending, *name; (name = strsep(&rest, "/"));) {
        if (!*name || streq(name, "."))
            continue;
        if (!streq(name, ".."))
            text_addf(&resolved, "/%s", name);

        const char *target =
            streq(name, "..") ? NULL : json_string_value(json_object_get(links, resolved.data));
        if (!streq(name, "..") && (!target || ++n_links > LINKS_MAX))
            continue;
        resolved.length = target || !strrchr(resolved.data, '/')
                              ? 0
                              : (size_t)(strrchr(resolved.data, '/') - resolved.data);
        resolved.data[resolved.length] = '\0';
        if (target) {
            replace_string(&pending, xasprintf("%s/%s", target, rest ? rest : ""));
            rest = pending;
        }
    }
    return text_take(&resolved);
}

/* Returns false at the end. */
static bool next_record(const struct text *records, size_t *at, struct record *ret,
                        const char **ret_path, const char **ret_content) {
    if (records->length - *at < sizeof(*ret))
        return false;
    memcpy(ret, records->data + *at, sizeof(*ret));
    if (records->length - *at - sizeof(*ret) < (size_t)ret->path_size + ret->size)
        return false;
    *ret_path = records->data + *at + sizeof(*ret);
    *ret_content = *ret_path + ret->path_size;
    *at += sizeof(*ret) + ret->path_size + ret->size;
    return true;
}

/* A link's own folder may be reached through another link, so the shortest go first. */
static json_t *collect_links(const struct text *records) {
    json_t *links = must(json_object());
    const char *path, *content;
    struct record record;

    for (size_t depth = 1, deepest = 1; depth <= deepest; depth++)
        for (size_t at = 0; next_record(records, &at, &record, &path, &content);) {
            size_t own_depth = 0;

            for (const char *slash = path;
                 record.type == RECORD_LINK && (slash = strchr(slash, '/')); slash++)
                own_depth++;
            deepest = MAX(deepest, own_depth);
            if (own_depth != depth)
                continue;

            _cleanup_free_ char *named_folder = path_dirname(path),
                                *folder = resolve(named_folder, links);
            _cleanup_free_ char *place = xasprintf("%s/%s", folder, path_basename(path));
            json_object_set_new(
                links, place,
                json_textf("%s/%.*s", *content == '/' ? "" : folder, (int)record.size, content));
        }
    return links;
}

static int write_entry(const struct record *record, const char *path, const char *content) {
    _cleanup_free_ char *folder = path_dirname(path);
    int r = make_directories(record->type == RECORD_FOLDER ? path : folder, 0755);

    if (r < 0 || record->type == RECORD_FOLDER)
        return r;

    /* A file that was only looked at must not empty one that was read. */
    _cleanup_close_ int fd =
        open(path, O_WRONLY | O_CREAT | O_CLOEXEC | (record->mode ? 0 : O_TRUNC), 0644);
    if (fd < 0 || (record->mode && fchmod(fd, record->mode | 0600) < 0))
        return negative_errno();
    return file_write_all(fd, content, record->size);
}

/* Relative, so that the tree can be unpacked anywhere. */
static int write_link(const char *folder, const char *place, const char *target) {
    _cleanup_free_ char *path = xasprintf("%s%s", folder, place), *parent = path_dirname(path);
    _cleanup_text_ struct text relative = {0};
    int r = make_directories(parent, 0755);

    for (const char *slash = place; (slash = strchr(slash + 1, '/'));)
        text_addf(&relative, "../");
    text_addf(&relative, "%s", *target ? target + 1 : ".");
    return r < 0 ? r : symlink(relative.data, path) < 0 && errno != EEXIST ? negative_errno() : 0;
}

int capture_tree_build(const struct text *records, const char *folder) {
    _cleanup_json_ json_t *links = collect_links(records);
    const char *path, *content;
    struct record record;
    const json_t *target;
    size_t at = 0;
    int r = 0;

    while (r >= 0 && next_record(records, &at, &record, &path, &content)) {
        _cleanup_free_ char *resolved = resolve(path, links),
                            *full = xasprintf("%s%s", folder, resolved);

        r = record.type == RECORD_LINK ? 0 : write_entry(&record, full, content);
    }
    json_object_foreach(links, path, target) {
        _cleanup_free_ char *resolved = resolve(json_string_value(target), links);

        r = r < 0 ? r : write_link(folder, path, resolved);
    }
    return r < 0 || at == records->length ? r : -EBADMSG;
}
