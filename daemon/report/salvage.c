#include "daemon/report/salvage.h"

#include "common/file.h"
#include "common/product.h"
#include "node/storage/state.h"

static void add_obstacle(json_t *obstacles, const char *runner, const char *kind, const char *of,
                         const json_t *outage) {
    json_array_append_new(obstacles,
                          json_pack("{ss ss ss ss}", "runner", runner, "kind", kind, "of", of,
                                    "cause", json_get_string(outage, "cause")));
}

/* An outage that was enforced already reflects the mode and `ignore`. */
static void add_obstacles(json_t *obstacles, const json_t *state, const char *runner) {
    const json_t *outage = json_object_get(json_object_get(state, "outages"), runner),
                 *policy = json_object_get(state, "policy"), *item;
    size_t i;

    if (!json_get_bool(outage, "enforced"))
        return;
    json_array_foreach(json_object_get(policy, "holds"), i, item)
        if (!*json_get_string(item, "runner") || streq(json_get_string(item, "runner"), runner))
            add_obstacle(obstacles, runner, "hold", json_get_string(item, "runner"), outage);
    json_array_foreach(json_object_get(policy, "latches"), i, item)
        if (streq(json_get_string(item, "check"), json_get_string(outage, "check")) &&
            !streq(json_get_string(item, "latch"), "ended"))
            add_obstacle(obstacles, runner, "latch", json_get_string(item, "check"), outage);
}

void salvage_obstacles(const char *state_folder, const char *socket_path) {
    _cleanup_free_ char *state_path = xasprintf("%s/" STATE_FILE, state_folder),
                        *lasting = xasprintf("%s/" PUBLIC_FILE, state_folder),
                        *beside_socket = xasprintf("%s" PUBLIC_SUFFIX, socket_path);
    _cleanup_json_ json_t *state = NULL, *runners = json_array(), *obstacles = json_array();
    const json_t *runner;
    size_t i;

    if (access(lasting, F_OK) == 0 || state_read(state_path, &state) < 0)
        return;
    json_array_foreach(json_object_get(state, "runners"), i, runner) {
        const char *name = json_get_string(runner, "name");

        json_array_append_new(
            runners, json_pack("{ss so}", "name", name, "workspace",
                               json_textf("%s/_work", json_get_string(runner, "directory"))));
        add_obstacles(obstacles, state, name);
    }
    if (json_array_size(obstacles) == 0)
        return;

    _cleanup_json_ json_t *published = json_pack("{si sO sO}", "version", STATE_VERSION, "runners",
                                                 runners, "obstacles", obstacles);
    state_write(lasting, published, 0644);
    state_write(beside_socket, published, 0644);
}
