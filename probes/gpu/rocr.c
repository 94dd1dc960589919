/* Finds the helper of the built-in test, and the ROCr that it is to load. Neither is opened. */
#include <glob.h>

#include "common/alloc.h"
#include "common/file.h"
#include "probes/probe.h"
#include "probes/sysfs.h"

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

static int observe(const struct subject *subject, void *facts) {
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
    .observe = observe,
};
