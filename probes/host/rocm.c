/* Probes of the ROCm release on the host, if there is one: its version and headers, and the runtime
 * that the built-in test loads. No library is opened. */
#include <ctype.h>
#include <glob.h>

#include "common/alloc.h"
#include "common/file.h"
#include "probes/probe.h"
#include "probes/sysfs.h"

static bool read_version(const char *prefix, struct rocm_facts *rocm) {
    static const char *const files[] = {"version", "version-utils", "version-libs"};

    FOR_EACH(file, files, ELEMENTSOF(files))
        if (sysfs_read(rocm->version, sizeof(rocm->version), "%s/.info/%s", prefix, *file) > 0)
            return true;
    *rocm->version = '\0';
    return false;
}

static void find_headers(const char *prefix, const char *include, struct rocm_facts *rocm) {
    static const struct {
        const char *name, *header;
    } components[ROCM_COMPONENTS] = {
        {"hip", "hip_runtime.h"}, {"hipblas", "hipblas.h"}, {"rocblas", "rocblas.h"}};

    for (size_t i = 0; i < ROCM_COMPONENTS; i++) {
        struct rocm_component *component = &rocm->components[i];
        const char *name = components[i].name, *header = components[i].header;

        COPY_STRING(component->name, name);
        PRINT_STRING(component->header, "include/%s/%s", name, header);
        component->has_header = sysfs_access(F_OK, "%s/%s/%s", include, name, header) >= 0;
        if (sysfs_access(F_OK, "%s/%s", include, header) >= 0)
            PRINT_STRING(component->old_place, "include/%s", header);
        else if (sysfs_access(F_OK, "%s/%s/include", prefix, name) >= 0)
            PRINT_STRING(component->old_place, "%s/include", name);
    }
}

/* Replaces the path with its newest sibling that is named PATH-VERSION, if it has one. */
static bool find_newest_release(char path[static READING_SIZE]) {
    _cleanup_free_ char *folder = path_dirname(path), *stem = xasprintf("%s-", path_basename(path));
    _cleanup_closedir_ DIR *entries = NULL;
    char newest[NAME_SIZE] = "";

    if (sysfs_open_directory(&entries, "%s", folder) < 0)
        return false;
    for (const char *name; (name = directory_next(entries));) {
        const char *version = after_prefix(name, stem);

        if (version && isdigit((unsigned char)*version) && strverscmp(name, newest) > 0 &&
            sysfs_access(F_OK, "%s/%s/.", folder, name) >= 0)
            COPY_STRING(newest, name);
    }
    return *newest && print_string(path, READING_SIZE, "%s/%s", folder, newest);
}

/* Follows the path's links, and returns whether it exists. Notes a link that leads nowhere. */
static bool resolve(char path[static READING_SIZE], struct rocm_facts *rocm) {
    _cleanup_free_ char *named = xstrdup(path);

    sysfs_follow_links(path);
    if (sysfs_access(F_OK, "%s", path) >= 0)
        return true;
    if (!streq(named, path) && !*rocm->broken_link)
        COPY_STRING(rocm->broken_link, named);
    copy_string(path, READING_SIZE, named);
    return false;
}

static void find_runtime(const char *prefix, struct rocm_facts *rocm) {
    _cleanup_closedir_ DIR *entries = NULL;
    char folder[READING_SIZE], path[READING_SIZE];

    PRINT_STRING(folder, "%s/lib", prefix);
    if (!resolve(folder, rocm) || sysfs_open_directory(&entries, "%s", folder) < 0)
        return;
    for (const char *name; (name = directory_next(entries));)
        if ((after_prefix(name, "libamdhip64.so") || after_prefix(name, "libhsa-runtime64.so")) &&
            PRINT_STRING(path, "%s/%s", folder, name))
            rocm->has_runtime |= resolve(path, rocm);
}

static int observe_rocm(const struct subject *subject, void *facts) {
    char prefix[READING_SIZE], core[READING_SIZE], include[READING_SIZE];
    struct rocm_facts *rocm = facts;

    COPY_STRING(prefix, subject->settings->rocm.path);
    rocm->is_unlinked = !resolve(prefix, rocm) && find_newest_release(prefix);
    rocm->present = sysfs_access(F_OK, "%s", prefix) >= 0;
    if (!rocm->present)
        return 0;

    /* TheRock's packages keep all below "core-VERSION". Only some of them make the links to it. */
    PRINT_STRING(core, "%s/core", prefix);
    bool has_core = resolve(core, rocm) || find_newest_release(core);
    bool has_version_file = read_version(prefix, rocm) || read_version(core, rocm);
    if (!has_version_file)
        COPY_STRING(rocm->version, after_prefix(path_basename(prefix), "rocm-") ?: after_prefix(path_basename(core), "core-") ?: "");
    /* Up to 6.4 a build number follows: 6.2.0-66. */
    rocm->version[strspn(rocm->version, "0123456789.")] = '\0';

    COPY_STRING(rocm->prefix, has_core && sysfs_access(F_OK, "%s/lib", prefix) < 0 ? core : prefix);
    find_runtime(rocm->prefix, rocm);
    rocm->is_hollow = !has_version_file && !rocm->has_runtime &&
                      (*rocm->version || sysfs_access(F_OK, "%s/bin/hipcc", prefix) >= 0);
    PRINT_STRING(include, "%s/include", rocm->prefix);
    resolve(include, rocm);
    find_headers(rocm->prefix, include, rocm);
    return 0;
}

const struct probe probe_rocm = {
    .name = "rocm",
    .per = PER_NODE,
    .rounds = 3,
    .observe = observe_rocm,
};

static bool take_file(struct rocr_facts *rocr, char target[static PATH_SIZE], const char *path) {
    struct stat status;

    probe_note("%s", path);
    if (stat(path, &status) < 0 || !copy_string(target, PATH_SIZE, path))
        return false;
    rocr->identity = digest_bytes(
        rocr->identity, (int64_t[]){status.st_size, status.st_mtim.tv_sec}, 2 * sizeof(int64_t));
    return true;
}

static void find_library(const struct subject *subject, struct rocr_facts *rocr) {
    const struct rocm_facts *rocm = facts_rocm(subject);
    _cleanup_free_ char *of_rocm = xasprintf("%s/lib", rocm ? rocm->prefix : "");
    const char *const folders[] = {of_rocm, "/usr/lib/*-linux-gnu", "/usr/lib64", "/usr/lib"};
    size_t first = rocm && rocm->present ? 0 : 1;

    FOR_EACH(folder, folders + first, ELEMENTSOF(folders) - first) {
        _cleanup_free_ char *pattern =
            xasprintf("%s%s/" ROCR_LIBRARY, subject->world->sysroot ?: "", *folder);
        _cleanup_(globfree) glob_t found = {0};

        probe_note("%s", pattern);
        if (glob(pattern, 0, NULL, &found) == 0 && take_file(rocr, rocr->library, *found.gl_pathv))
            return;
    }
}

/* Finds the helper of the built-in test, and the ROCr library that it is to load. */
static int observe_rocr(const struct subject *subject, void *facts) {
    _cleanup_free_ char *helper = path_find_helper(GPU_TEST_PROGRAM);
    struct rocr_facts *rocr = facts;

    rocr->identity = DIGEST_START;
    if (helper)
        take_file(rocr, rocr->helper, helper);
    if (*subject->settings->compute.library)
        take_file(rocr, rocr->library, subject->settings->compute.library);
    else
        find_library(subject, rocr);
    return 0;
}

const struct probe probe_rocr = {
    .name = "rocr",
    .per = PER_NODE,
    .rounds = 6,
    .background = true,
    .after = PROBE_BIT(rocm),
    .observe = observe_rocr,
};
