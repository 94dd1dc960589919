/* Which runners there are: those in the config, those named on the command line, those found. */
#include "common/file.h"
#include "node/steps.h"

const char *runner_real_directory(struct world *world, struct runner *runner) {
    struct subject subject = subject_of_runner(world, runner);
    const struct account_facts *account = facts_account(&subject);

    return account && !*runner->pod ? account->real_directory : runner->directory;
}

void runner_free(struct runner *runner) {
    free(runner->places.items);
    fd_pool_close(&runner->engine_connections);
    free(watched_of(runner));
}

/* A job can make up runners, so half of the room is kept for root's. */
static struct watched *add(struct world *world, bool is_roots) {
    if (world->n_runners >= (is_roots ? RUNNERS_MAX : RUNNERS_MAX - CONFIGURED_RUNNERS_MAX))
        return NULL;

    struct watched *watched = xcalloc(1, sizeof(*watched));
    world->runners[world->n_runners++] = &watched->runner;
    return watched;
}

/* Returns NULL if there is no room, or if the folder is already some runner's. */
static struct watched *keep(struct world *world, const char *directory,
                            const struct section *section) {
    struct watched *watched = NULL;

    FOR_EACH(runner, world->runners, world->n_runners) {
        if (*(*runner)->pod)
            continue;
        if (streq((*runner)->directory, directory))
            watched = watched_of(*runner);
        else if (!section && watched_of(*runner)->wanted &&
                 streq(runner_real_directory(world, *runner), directory))
            return NULL;
    }
    if (watched && watched->wanted)
        return NULL;
    watched = watched ?: add(world, section);
    if (!watched)
        return NULL;
    COPY_STRING(watched->runner.directory, directory);
    watched->wanted = true;
    watched->section = section;
    return watched;
}

static const char *section_directory(const struct section *section, struct settings *scratch) {
    section_apply(section, scratch);
    return scratch->runner.directory;
}

/* Only `check` and `enroll` name folders, and they may block. */
static void keep_named(struct node *node, const char *directory) {
    struct settings scratch;

    FOR_EACH(section, node->config->runners, node->config->n_runners) {
        _cleanup_free_ char *real = realpath(section_directory(section, &scratch), NULL);

        if (streq_ptr(real, directory)) {
            keep(&node->world, scratch.runner.directory, section);
            return;
        }
    }
    keep(&node->world, directory, NULL);
}

static void keep_found(struct world *world) {
    struct subject subject = subject_of_node(world);
    const struct listener_facts *running = facts_listeners(&subject);
    const struct unit_facts *units = facts_units(&subject);

    /* A configured folder may be a link to one that is found. */
    FOR_EACH(runner, world->runners, world->n_runners) {
        const struct sample *account = (*runner)->samples[PROBE_account];

        if (watched_of(*runner)->wanted && !*(*runner)->pod &&
            (!account || account->started_usec == 0))
            return;
    }
    for (size_t i = 0; running && i < running->count; i++)
        if (!*running->listeners[i].pod)
            keep(world, running->listeners[i].directory, NULL);
    for (size_t i = 0; units && i < units->count; i++)
        if (*units->units[i].directory)
            keep(world, units->units[i].directory, NULL);
}

static struct watched *keep_pod(struct world *world, const char *uid) {
    struct watched *watched = NULL;

    FOR_EACH(runner, world->runners, world->n_runners)
        watched = streq((*runner)->pod, uid) ? watched_of(*runner) : watched;
    watched = watched ?: add(world, false);
    if (watched) {
        COPY_STRING(watched->runner.pod, uid);
        watched->wanted = true;
    }
    return watched;
}

/* A pod is a runner for as long as it waits at the gate, listens or works. */
static void keep_pods(struct node *node) {
    struct world *world = &node->world;
    struct subject subject = subject_of_node(world);
    const struct listener_facts *running = facts_listeners(&subject);

    FOR_EACH(runner, world->runners, world->n_runners)
        if (*(*runner)->pod &&
            (process_is_alive(watched_of(*runner)->waiter) ||
             process_is_alive((*runner)->listener) || process_is_alive((*runner)->worker)))
            keep_pod(world, (*runner)->pod);
    FOR_EACH(listener, running ? running->listeners : NULL, running ? running->count : 0) {
        struct watched *watched = *listener->pod && process_is_alive(listener->id)
                                      ? keep_pod(world, listener->pod)
                                      : NULL;

        if (watched)
            COPY_STRING(watched->runner.directory, listener->directory);
    }
    FOR_EACH(waiter, node->pod_waiters, node->n_pod_waiters) {
        struct watched *watched =
            process_is_alive(waiter->process) ? keep_pod(world, waiter->pod) : NULL;

        if (watched)
            watched->waiter = waiter->process;
    }
}

void node_note_pod_waiter(struct node *node, const char *pod, struct process_id process) {
    struct pod_waiter *waiter = ARRAY_APPEND(node->pod_waiters, node->n_pod_waiters);

    COPY_STRING(waiter->pod, pod);
    waiter->process = process;
    node_reshape(node);
}

static void drop_unwanted(struct world *world) {
    size_t count = 0;

    FOR_EACH(runner, world->runners, world->n_runners) {
        if (watched_of(*runner)->wanted)
            world->runners[count++] = *runner;
        else
            runner_free(*runner);
    }
    world->n_runners = count;
}

/* A found runner goes by the name that GitHub has for it, unless that is taken. */
static void name_found(struct node *node, struct runner *runner) {
    struct subject subject = subject_of_runner(&node->world, runner);
    const struct runner_file_facts *files = last_runner_files(&subject);
    char base[RUNNER_NAME_SIZE - 8], name[RUNNER_NAME_SIZE];

    COPY_STRING(base,
                files && *files->agent_name ? files->agent_name : path_basename(runner->directory));
    runner_name_make_valid(base);
    COPY_STRING(name, *base ? base : "runner");
    for (unsigned number = 2; node_find_runner(node, name); number++)
        PRINT_STRING(name, "%s-%u", base, number % 1000);
    COPY_STRING(runner->name, name);
}

void runners_update(struct node *node) {
    struct world *world = &node->world;
    struct settings scratch;

    FOR_EACH(runner, world->runners, world->n_runners)
        watched_of(*runner)->wanted = false;
    FOR_EACH(directory, node->options.directories, node->options.n_directories)
        keep_named(node, *directory);
    if (node->options.n_directories == 0) {
        FOR_EACH(section, node->config->runners, node->config->n_runners)
            keep(world, section_directory(section, &scratch), section);
        if (world->settings->daemon.discover)
            keep_found(world);
        if (world->settings->kubernetes.pods)
            keep_pods(node);
    }
    node->n_pod_waiters = 0;
    drop_unwanted(world);

    FOR_EACH(runner, world->runners, world->n_runners)
        COPY_STRING((*runner)->name,
                    watched_of(*runner)->section ? watched_of(*runner)->section->label : "");
    FOR_EACH(runner, world->runners, world->n_runners) {
        if (*(*runner)->pod)
            PRINT_STRING((*runner)->name, POD_NAME_PREFIX "%s", (*runner)->pod);
        else if (!*(*runner)->name)
            name_found(node, *runner);
        runner_update(node, watched_of(*runner));
    }
}
