#include "cli/control/lift.h"

#include <stdio.h>

#include "common/file.h"
#include "config/gpu-list.h"
#include "hook/published.h"
#include "node/storage/state.h"

static const char *const kind_names[] = {[LIFT_HOLD] = "hold", [LIFT_LATCH] = "latch"};

struct obstacle {
    char *runner; /* whom it keeps out */
    enum lift_kind kind;
    char *of; /* the runner or GPU that is held, or the check that is latched */
};

static const struct field obstacle_fields[] = {
    FIELD(struct obstacle, "runner", runner),
    FIELD_ENUM(struct obstacle, "kind", kind, kind_names),
    FIELD(struct obstacle, "of", of),
    {0},
};

/* An empty name means the hold of the whole node, or the latches of every check. */
static bool is_meant(const struct obstacle *obstacle, enum lift_kind kind, const char *name) {
    if (kind == LIFT_RUNNER)
        return streq(obstacle->runner, name);
    return obstacle->kind == kind && (streq(obstacle->of, name) || (!*name && kind == LIFT_LATCH));
}

/* The array is edited in place, so that the file keeps whatever else the daemon wrote there. */
static size_t remove_obstacles(json_t *obstacles, enum lift_kind kind, const char *name) {
    size_t count = json_array_size(obstacles);

    for (size_t i = count; i-- > 0;) {
        /* An obstacle of a kind that this release does not know goes only with its runner. */
        struct obstacle obstacle = {.kind = LIFT_RUNNER};

        reply_read(obstacle_fields, &obstacle, json_array_get(obstacles, i));
        if (is_meant(&obstacle, kind, name))
            json_array_remove(obstacles, i);
        fields_release(obstacle_fields, &obstacle);
    }
    return count - json_array_size(obstacles);
}

/* The socket's folder is made first, since a reboot has removed it if no daemon ran since. */
static int publish(const char *socket_path, const json_t *published) {
    _cleanup_free_ char *path = xasprintf("%s" PUBLIC_SUFFIX, socket_path),
                        *folder = path_dirname(path);
    int r = make_directories(folder, 0755) ?: state_write(path, published, 0644);

    if (r >= 0 && streq(socket_path, DEFAULT_SOCKET_PATH))
        r = state_write(DEFAULT_STATE_DIR "/" PUBLIC_FILE, published, 0644);
    return r;
}

/* Returns 0 if there is a daemon or nothing to lift, 1 if it is lifted, or a negative errno. */
static int lift(const struct arguments *arguments, enum lift_kind kind, const char *name) {
    _cleanup_json_ json_t *report = NULL, *published = published_read(arguments->socket_path);

    if (remove_obstacles(json_object_get(published, "obstacles"), kind, name) == 0 ||
        try_daemon(arguments, "/healthz", NULL, &report) >= 0)
        return 0;
    if (!json_is_array(json_object_get(published, "lifted")))
        json_object_set_new(published, "lifted", json_array());
    json_array_append_new(json_object_get(published, "lifted"),
                          json_pack("{ss so so}", "kind",
                                    kind_names[kind == LIFT_RUNNER ? LIFT_HOLD : kind], "of",
                                    json_text(name), "usec", json_u64(clock_usec(CLOCK_REALTIME))));
    json_add_u64(published, "serial", 1);

    umask(022);
    return publish(arguments->socket_path, published) ?: 1;
}

int lift_runner_without_daemon(const struct arguments *arguments, const char *name) {
    int r = lift(arguments, LIFT_RUNNER, name);

    return r >= 0 ? 0
                  : complain(EXIT_UNKNOWN,
                             "there is no daemon, and the hooks still refuse the jobs of %s: %s",
                             name, error_text(r));
}

int lift_without_daemon(const struct arguments *arguments, enum lift_kind kind) {
    const char *what = kind_names[kind == LIFT_LATCH ? LIFT_LATCH : LIFT_HOLD];
    char gpu[PCI_ADDRESS_SIZE] = "";

    /* What is published does not say which latch is which GPU's. */
    if (arguments->gpu && (kind == LIFT_LATCH || pci_address_parse(arguments->gpu, gpu) < 0))
        return -1;

    int r = lift(arguments, kind, arguments->operand ?: gpu);
    if (r == 0)
        return -1;
    if (r < 0)
        return complain(EXIT_UNKNOWN,
                        "there is no daemon, and the %s cannot be lifted without it: %s", what,
                        error_text(r));
    if (arguments->json)
        puts("{\"verdict\": \"unknown\"}");
    return complain(
        EXIT_UNKNOWN,
        "the %s is lifted, but there is no daemon to give a verdict, or to start a runner's unit",
        what);
}
