#include "hook/published.h"

#include <inttypes.h>

#include "common/cgroup.h"
#include "common/file.h"
#include "common/product.h"
#include "common/quantity.h"
#include "config/variables.h"
#include "model/actions.h"
#include "node/storage/state.h"

#define RENDER_PREFIX "renderD"

/* An item of "runners" in the published file. */
struct entry {
    const char *name, *workspace, *unit;
    const char *agent; /* its name at GitHub; NULL unless it is in a container */
    json_t *masks, *env, *container_env;
};

json_t *published_read(const char *socket_path) {
    _cleanup_free_ char *path = xasprintf("%s" PUBLIC_SUFFIX, socket_path);
    json_t *public = NULL;

    if (state_read(path, &public) < 0 && streq(socket_path, DEFAULT_SOCKET_PATH))
        state_read(DEFAULT_STATE_DIR "/" PUBLIC_FILE, &public);
    return public;
}

static struct entry read_entry(json_t *item) {
    struct entry entry = {.name = "", .workspace = "", .unit = ""};

    json_unpack(item, "{s?s s?s s?s s?s s?o s?o s?o}", "name", &entry.name, "workspace",
                &entry.workspace, "unit", &entry.unit, "agent", &entry.agent, "masks", &entry.masks,
                "env", &entry.env, "container_env", &entry.container_env);
    return entry;
}

static struct last_obstacle read_obstacle(const json_t *item) {
    if (!item)
        return (struct last_obstacle){0};
    return (struct last_obstacle){.cause = json_get_string(item, "cause"),
                                  .is_hold = streq(json_get_string(item, "kind"), "hold")};
}

/* The node's own obstacles have an empty name. */
static struct last_obstacle find_obstacle(const json_t *published, const char *name) {
    return read_obstacle(json_array_find(json_object_get(published, "obstacles"), "runner", name));
}

static bool is_in_pod(void) {
    return getenv("KUBERNETES_SERVICE_HOST");
}

/* Returns words among which are the pod's render nodes. A privileged runner sees every GPU, so the
 * file that its workflows go by comes first. */
static char *list_own_render_nodes(void) {
    _cleanup_closedir_ DIR *folder = directory_open("/dev/dri");
    _cleanup_text_ struct text words = {0};

    if (file_read(POD_DEVICES_PATH, 64 * KIB, &words, NULL) >= 0 &&
        strstr(text_string(&words), RENDER_PREFIX))
        return text_take(&words);
    text_done(&words);
    for (const char *name; folder && (name = directory_next(folder));)
        text_addf(&words, "%s ", name);
    return xstrdup(text_string(&words));
}

static bool names_render_node(const char *words, const json_t *minors) {
    const json_t *minor;
    size_t i;

    for (const char *at = words; (at = strstr(at, RENDER_PREFIX));) {
        at += strlen(RENDER_PREFIX);
        json_array_foreach(minors, i, minor)
            if (json_integer_value(minor) == strtol(at, NULL, 10))
                return true;
    }
    return false;
}

/* A container that has no GPU cannot tell which ones its pod or its job's pod will have. At the
 * gate it then waits for any, since that costs no job. */
static struct last_obstacle find_pod_obstacle(const json_t *published, bool can_wait) {
    _cleanup_free_ char *own = list_own_render_nodes();
    bool may_have_any = can_wait && !strstr(own, RENDER_PREFIX);
    const json_t *item;
    size_t i;

    json_array_foreach(json_object_get(published, "obstacles"), i, item) {
        const json_t *minors = json_object_get(item, "render_minors");

        if (streq(json_get_string(item, "runner"), PUBLIC_ANY_POD) &&
            (!minors || names_render_node(own, minors) ||
             (may_have_any && json_array_size(minors) > 0)))
            return read_obstacle(item);
    }
    return (struct last_obstacle){0};
}

static bool has_same_masks(json_t *masks) {
    const json_t *value;
    const char *name;

    json_object_foreach(masks, name, value)
        if (!streq_ptr(json_string_value(value), getenv(name) ?: ""))
            return false;
    return true;
}

/* The next daemon recognises the job's containers by this label. */
static void add_job_label(json_t *variables) {
    const char *flag = json_get_string(variables, "GPU_FLAG");
    struct process worker;

    if (strstr(flag, RUNNER_LABEL) &&
        process_find_ancestor(getppid(), WORKER_NAME, &worker, NULL) >= 0)
        json_object_set_new(variables, "GPU_FLAG",
                            json_textf("%s --label=" JOB_LABEL "=%" PRId64 "-%" PRIu64, flag,
                                       worker.id.pid, worker.id.start_ticks));
}

struct last_known_runner published_find_own_runner(json_t *published) {
    _cleanup_free_ char *workspace = path_dirname(getenv("RUNNER_TEMP") ?: "");
    json_t *item;
    size_t i;

    json_array_foreach(json_object_get(published, "runners"), i, item) {
        struct entry entry = read_entry(item);

        /* Containers of one image have the same paths, and only their runners' names differ. */
        if (!path_equal(entry.workspace, workspace) ||
            (entry.agent && !streq_ptr(entry.agent, getenv("RUNNER_NAME"))))
            continue;

        struct last_known_runner runner = {.name = entry.name,
                                           .obstacle = find_obstacle(published, entry.name)};
        if (!has_same_masks(entry.masks))
            return runner;
        /* In a container, the worker's pid is not the one that the daemon sees. */
        if (!entry.agent)
            add_job_label(entry.env);
        runner.env = entry.env;
        runner.container_env = entry.container_env;
        return runner;
    }
    if (!is_in_pod())
        return (struct last_known_runner){0};
    return (struct last_known_runner){.name = getenv("RUNNER_NAME") ?: "in this pod",
                                      .obstacle = find_pod_obstacle(published, false)};
}

/* The name of the only runner in this process's unit, or NULL. */
static const char *find_name_by_unit(const json_t *runners) {
    const char *found = NULL;
    char cgroup[PATH_MAX] = "";
    json_t *item;
    size_t i;

    process_read_cgroup(getpid(), cgroup, sizeof(cgroup));
    json_array_foreach(runners, i, item) {
        struct entry entry = read_entry(item);
        _cleanup_free_ char *part = xasprintf("/%s", entry.unit);

        if (!*entry.unit || !strstr(cgroup, part))
            continue;
        if (found)
            return NULL;
        found = entry.name;
    }
    return found;
}

struct last_obstacle published_find_obstacle(json_t *published, const char *name, bool is_gate) {
    const json_t *runners = json_object_get(published, "runners");
    const char *meant = is_gate ? find_name_by_unit(runners) : NULL;

    if (!is_gate && !name && is_in_pod()) {
        struct last_obstacle obstacle = find_pod_obstacle(published, true);

        if (obstacle.cause)
            return obstacle;
    }
    if (!meant && name && json_array_find(runners, "name", name))
        meant = name;
    if (!meant && !name && json_array_size(runners) == 1)
        meant = read_entry(json_array_get(runners, 0)).name;
    return find_obstacle(published, meant ?: "");
}
