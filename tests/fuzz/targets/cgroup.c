/* A cgroup's path. */
#include <assert.h>

#include "common/bus.h"
#include "common/cgroup.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    _cleanup_free_ char *path = xstrndup((const char *)data, size);
    char container[CONTAINER_ID_SIZE], pod[POD_UID_SIZE];
    struct unit_id unit;

    assert(!cgroup_container_id(path, container) || strstr(path, container));
    assert(!cgroup_pod_uid(path, pod) || strlen(pod) == POD_UID_SIZE - 1);
    assert(!unit_from_cgroup(path, &unit) || strstr(path, unit.name));
    return 0;
}
