/* The ROCm release installed on the host, if any, and where its headers are. */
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

static int observe(const struct subject *subject, void *facts) {
    char prefix[READING_SIZE], core[READING_SIZE], include[READING_SIZE];
    struct rocm_facts *rocm = facts;

    COPY_STRING(prefix, subject->settings->rocm.path);
    sysfs_follow_links(prefix);
    rocm->present = sysfs_access(F_OK, "%s", prefix) >= 0;
    if (!rocm->present)
        return 0;

    /* TheRock's packages keep .info below "core", and link the rest from there. */
    PRINT_STRING(core, "%s/core", prefix);
    PRINT_STRING(include, "%s/include", prefix);
    sysfs_follow_links(core);
    sysfs_follow_links(include);
    if (!read_version(prefix, rocm) && !read_version(core, rocm))
        COPY_STRING(rocm->version, after_prefix(path_basename(prefix), "rocm-") ?: after_prefix(path_basename(core), "core-") ?: "");
    /* Up to 6.4 a build number follows: 6.2.0-66. */
    rocm->version[strspn(rocm->version, "0123456789.")] = '\0';
    find_headers(prefix, include, rocm);
    return 0;
}

const struct probe probe_rocm = {
    .name = "rocm",
    .per = PER_NODE,
    .rounds = 3,
    .observe = observe,
};
