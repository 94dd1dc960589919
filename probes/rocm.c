/* The ROCm release installed on the host, if any. */
#include "probes/probe.h"
#include "probes/sysfs.h"

#define LINKS_MAX 8

/* Follows links by hand, since an absolute one must stay below the sysroot. */
static void resolve(char path[static READING_SIZE]) {
    for (int i = 0; i < LINKS_MAX; i++) {
        _cleanup_close_ int link = sysfs_open(O_PATH | O_NOFOLLOW, "%s", path);
        _cleanup_free_ char *folder = path_dirname(path);
        char target[READING_SIZE];

        if (link < 0 || file_read_link(link, "", target, sizeof(target)) < 0)
            return;
        if (*target == '/')
            copy_string(path, READING_SIZE, target);
        else
            print_string(path, READING_SIZE, "%s/%s", folder, target);
    }
}

static bool read_version(const char *prefix, struct rocm_facts *rocm) {
    static const char *const files[] = {"version", "version-utils", "version-libs"};

    FOR_EACH(file, files, ELEMENTSOF(files))
        if (sysfs_read(rocm->version, sizeof(rocm->version), "%s/.info/%s", prefix, *file) > 0)
            return true;
    *rocm->version = '\0';
    return false;
}

static int observe(const struct subject *subject, void *facts) {
    char prefix[READING_SIZE] = "/opt/rocm", core[READING_SIZE];
    struct rocm_facts *rocm = facts;

    resolve(prefix);
    /* TheRock's packages keep .info below "core". */
    PRINT_STRING(core, "%s/core", prefix);
    resolve(core);
    if (!read_version(prefix, rocm) && !read_version(core, rocm) &&
        sysfs_access(F_OK, "%s", prefix) >= 0)
        COPY_STRING(rocm->version, after_prefix(path_basename(prefix), "rocm-") ?: "");
    /* Up to 6.4 a build number follows: 6.2.0-66. */
    rocm->version[strspn(rocm->version, "0123456789.")] = '\0';
    return 0;
}

const struct probe probe_rocm = {
    .name = "rocm",
    .per = PER_NODE,
    .rounds = 3,
    .observe = observe,
};
