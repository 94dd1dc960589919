#include "model/home.h"

#include "model/runner.h"

/* The questions in home.h say what each flag means. */
struct home {
    bool is_host, has_own_view, is_container, is_swept, is_short_lived;
    const char *category;
    enum starter starter; /* of a runner that has no unit */
    void (*adapt_settings)(struct runner *runner, bool is_seen_inside); /* optional */
};

/* At the gate of a pod or a container, neither the runner nor its engine need be there yet. */
static void expect_no_runner_yet(struct settings *settings) {
    settings->docker.required = DOCKER_NO;
    settings->checks[CHECK_runner_env] = CHECK_OFF;
    settings->checks[CHECK_disk_writable] = CHECK_OFF;
}

static void adapt_to_mounted(struct runner *runner, bool is_seen_inside) {
    if (runner->cannot_be_held_back)
        runner->settings.local.enabled = false;
    if (!is_seen_inside) {
        runner->settings.checks[CHECK_workspace_owner] = CHECK_OFF;
        expect_no_runner_yet(&runner->settings);
    }
}

static void adapt_to_container(struct runner *runner, bool is_seen_inside) {
    adapt_to_mounted(runner, is_seen_inside);
    runner->settings.checks[CHECK_workspace_owner] = CHECK_OFF;
}

/* Kubernetes starts and ends a pod, and cleans up after it. */
static void adapt_to_pod(struct runner *runner, bool is_seen_inside) {
    struct settings *settings = &runner->settings;

    settings->runner.enrolled = true;
    settings->runner.ephemeral = true;
    settings->local.enabled = false;
    settings->checks[CHECK_docker_leftovers] = CHECK_OFF;
    settings->checks[CHECK_workspace_owner] = CHECK_OFF;
}

static const struct home home_host = {
    .is_host = true,
    .is_swept = true,
    .category = "(others)",
    .starter = STARTER_LOOP,
};

/* A container into which a folder of the host is mounted, at the same path. */
static const struct home home_mounted = {
    .is_host = true,
    .has_own_view = true,
    .is_container = true,
    .is_swept = true,
    .category = "(others)",
    .starter = STARTER_CONTAINER,
    .adapt_settings = adapt_to_mounted,
};

static const struct home home_container = {
    .has_own_view = true,
    .is_container = true,
    .is_swept = true,
    .category = "(others)",
    .starter = STARTER_CONTAINER,
    .adapt_settings = adapt_to_container,
};

static const struct home home_pod = {
    .has_own_view = true,
    .is_short_lived = true,
    .category = "(pods)",
    .starter = STARTER_LOOP,
    .adapt_settings = adapt_to_pod,
};

void runner_set_id(struct runner *runner, const char *id) {
    COPY_STRING(runner->id, id);
    *runner->directory = *runner->pod = '\0';
    if (!*id || *id == '/') {
        runner->home = &home_host;
        COPY_STRING(runner->directory, id);
    } else if (after_prefix(id, CONTAINER_PREFIX)) {
        runner->home = &home_container;
    } else {
        runner->home = &home_pod;
        COPY_STRING(runner->pod, id);
    }
}

void runner_note_container(struct runner *runner, bool is_in_container) {
    if (runner_has_host_folder(runner))
        runner->home = is_in_container ? &home_mounted : &home_host;
}

void runner_adapt_settings(struct runner *runner, bool is_seen_inside) {
    if (runner->home->adapt_settings)
        runner->home->adapt_settings(runner, is_seen_inside);
    if (!*runner->directory)
        expect_no_runner_yet(&runner->settings);
}

enum starter runner_starter(const struct runner *runner) {
    return *runner->unit.name ? STARTER_UNIT : runner->home->starter;
}

bool runner_has_host_folder(const struct runner *runner) {
    return runner->home->is_host;
}

bool runner_has_own_view(const struct runner *runner) {
    return runner->home->has_own_view;
}

bool runner_is_in_container(const struct runner *runner) {
    return runner->home->is_container;
}

bool runner_is_known_by_container(const struct runner *runner) {
    return runner->home == &home_container;
}

bool runner_is_short_lived(const struct runner *runner) {
    return runner->home->is_short_lived;
}

bool runner_may_be_swept(const struct runner *runner) {
    return runner->home->is_swept;
}

const char *runner_category(const struct runner *runner) {
    return runner->home->category;
}
