#include "daemon/cleanup/remedies/kept-paths.h"

#include <glob.h>
#include <sys/sysmacros.h>

#include "config/list.h"

struct loader {
    struct kept_paths *kept;
    const char *sysroot;
};

void kept_paths_add(struct kept_paths *kept, const char *path) {
    struct stat status;

    if (lstat(path, &status) < 0)
        return;
    *ARRAY_APPEND(kept->inodes, kept->count) =
        (struct kept_inode){.device = status.st_dev, .number = status.st_ino};
    if (S_ISLNK(status.st_mode) && stat(path, &status) >= 0)
        *ARRAY_APPEND(kept->inodes, kept->count) =
            (struct kept_inode){.device = status.st_dev, .number = status.st_ino};
}

static bool add_matches(const char *pattern, void *userdata) {
    const struct loader *loader = userdata;
    _cleanup_free_ char *rooted = xasprintf(
        "%s%s", loader->sysroot && path_is_within(pattern, "/dev") ? loader->sysroot : "", pattern);
    glob_t matches = {0};

    if (*pattern != '/')
        return false;
    /* The pattern is also tried as a plain path, since a name may have brackets of its own. */
    kept_paths_add(loader->kept, rooted);
    if (strpbrk(pattern, "*?[") && glob(rooted, GLOB_NOSORT | GLOB_PERIOD, NULL, &matches) == 0)
        FOR_EACH(path, matches.gl_pathv, matches.gl_pathc)
            if (!ends_with(*path, "/.") && !ends_with(*path, "/.."))
                kept_paths_add(loader->kept, *path);
    globfree(&matches);
    return false;
}

void kept_paths_load(struct kept_paths *kept, const struct world *world) {
    const char *common = world->settings->cleanup.keep_paths;
    struct loader loader = {.kept = kept, .sysroot = world->sysroot};

    list_any(common, add_matches, &loader);
    FOR_EACH(runner, world->runners, world->n_runners)
        if (!streq((*runner)->settings.cleanup.keep_paths, common))
            list_any((*runner)->settings.cleanup.keep_paths, add_matches, &loader);
}

void kept_paths_done(struct kept_paths *kept) {
    free(kept->inodes);
}

bool kept_paths_have(const struct kept_paths *kept, const struct statx *status) {
    FOR_EACH(inode, kept->inodes, kept->count)
        if (inode->number == status->stx_ino &&
            inode->device == makedev(status->stx_dev_major, status->stx_dev_minor))
            return true;
    return false;
}

bool kept_paths_cover(const struct kept_paths *kept, int folder_fd) {
    _cleanup_text_ struct text path = {0};
    struct statx status, below = {0};

    for (text_addf(&path, "."); kept->count > 0 && file_look(folder_fd, path.data, &status) >= 0;
         text_addf(&path, "/..")) {
        if (kept_paths_have(kept, &status))
            return true;
        /* The root folder is its own parent. */
        if (status.stx_ino == below.stx_ino && status.stx_dev_major == below.stx_dev_major &&
            status.stx_dev_minor == below.stx_dev_minor)
            break;
        below = status;
    }
    return false;
}
