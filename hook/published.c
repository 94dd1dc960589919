#include "hook/published.h"

#include "common/cgroup.h"
#include "common/file.h"
#include "common/product.h"
#include "node/storage/state.h"

json_t *published_read(const char *socket_path) {
    _cleanup_free_ char *path = xasprintf("%s" PUBLIC_SUFFIX, socket_path);
    json_t *public = NULL;

    if (state_read(path, &public) < 0 && streq(socket_path, DEFAULT_SOCKET_PATH))
        state_read(DEFAULT_STATE_DIR "/" PUBLIC_FILE, &public);
    return public;
}

json_t *published_find_own_runner(const json_t *published) {
    _cleanup_free_ char *workspace = path_dirname(getenv("RUNNER_TEMP") ?: "");

    json_t *runner;
    size_t i;

    json_array_foreach(json_object_get(published, "runners"), i, runner)
        if (path_equal(json_get_string(runner, "workspace"), workspace) &&
            (!json_object_get(runner, "agent") ||
             streq_ptr(json_get_string(runner, "agent"), getenv("RUNNER_NAME"))))
            return runner;
    return NULL;
}

const char *published_resolve_name(const json_t *published, const char *name, bool is_gate) {
    const json_t *runners = json_object_get(published, "runners"), *runner, *own = NULL;
    char cgroup[PATH_MAX] = "";
    size_t i, n_in_unit = 0;

    if (is_gate)
        process_read_cgroup(getpid(), cgroup, sizeof(cgroup));
    json_array_foreach(runners, i, runner) {
        _cleanup_free_ char *part = xasprintf("/%s", json_get_string(runner, "unit"));

        if (part[1] && strstr(cgroup, part) && n_in_unit++ == 0)
            own = runner;
    }
    if (n_in_unit == 1)
        return json_get_string(own, "name");
    if (name)
        return json_array_find(runners, "name", name) ? name : "";
    return json_array_size(runners) == 1 ? json_get_string(json_array_get(runners, 0), "name") : "";
}

const char *published_find_obstacle(const json_t *published, const char *name) {
    const json_t *obstacle =
        json_array_find(json_object_get(published, "obstacles"), "runner", name);

    return obstacle ? json_get_string(obstacle, "cause") : NULL;
}
