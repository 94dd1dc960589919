#include "node/world/discovery.h"

#include "common/file.h"
#include "node/private.h"
#include "node/world/runner.h"
#include "probes/docker/client.h"

static struct runner *find_by_id(const struct world *world, const char *id) {
    FOR_EACH(runner, world->all_runners, world->n_all_runners)
        if (streq((*runner)->id, id))
            return *runner;
    return NULL;
}

/* Makes the runner with this id present. Returns NULL if it is present already, or if there is no
 * room. A job can make up runners, so those without a section never get the room that configured
 * ones could need. */
static struct runner *keep(struct world *world, const char *id, const struct section *section) {
    struct runner *runner = find_by_id(world, id);

    if ((runner && runner->is_present) ||
        world->n_runners >= (section ? RUNNERS_MAX : RUNNERS_MAX - CONFIGURED_RUNNERS_MAX))
        return NULL;
    runner = runner ?: world_add_runner(world, id, "");
    runner->engine = runner->engine ?: xcalloc(1, sizeof(*runner->engine));
    runner->is_present = true;
    runner->section = section;
    runner->index = world->n_runners;
    return world->runners[world->n_runners++] = runner;
}

/* A configured folder may be a link to a folder that we found, and the two are one runner. */
static void keep_unless_linked(struct world *world, const char *id) {
    FOR_EACH(runner, world->runners, world->n_runners)
        if (streq(runner_real_id(world, *runner), id))
            return;
    keep(world, id, NULL);
}

/* Returns the id of the section's runner. The string lives in `scratch`. */
static const char *section_id(const struct section *section, struct settings *scratch) {
    *scratch->runner.directory = *scratch->runner.container = '\0';
    section_apply(section, scratch);
    if (*scratch->runner.container)
        PRINT_STRING(scratch->runner.directory, CONTAINER_PREFIX "%s", scratch->runner.container);
    return scratch->runner.directory;
}

/* Only `check` and `enroll` name their runners. Unlike the daemon they may block, as realpath()
 * can. */
static void keep_named(struct node *node, const char *id) {
    struct settings scratch;

    FOR_EACH(section, node->config->runners, node->config->n_runners) {
        const char *configured = section_id(section, &scratch);
        _cleanup_free_ char *real =
            *configured == '/' ? realpath(configured, NULL) : xstrdup(configured);

        if (streq_ptr(real, id)) {
            keep(&node->world, configured, section);
            return;
        }
    }
    keep_unless_linked(&node->world, id);
}

static bool is_configured(const struct config *config, const char *id) {
    struct settings scratch;

    FOR_EACH(section, config->runners, config->n_runners)
        if (streq(section_id(section, &scratch), id))
            return true;
    return false;
}

static void keep_configured(struct node *node) {
    struct world *world = &node->world;
    struct settings scratch;

    FOR_EACH(section, node->config->runners, node->config->n_runners) {
        const char *id = section_id(section, &scratch);
        struct runner *namesake =
            find_by_id(world, id) ? NULL : world_recall_runner(world, section->label);

        /* A section with a new id and a known name is a runner that has moved, provided that no
         * other section has the old id. */
        if (namesake && !runner_is_pod(namesake) && !is_configured(node->config, namesake->id)) {
            runner_leave(namesake);
            runner_set_id(namesake, id);
        }
        keep(world, id, section);
    }
}

static void keep_found(struct world *world) {
    struct subject subject = subject_of_node(world);
    const struct listener_facts *running = facts_listeners(&subject);
    const struct unit_facts *units = facts_units(&subject);

    /* Until each configured folder has been looked at, a runner that we found could be one of them
     * behind a link. */
    FOR_EACH(runner, world->runners, world->n_runners) {
        const struct sample *account = (*runner)->samples[PROBE_account];

        if (!account || account->started_usec == 0)
            return;
    }
    for (size_t i = 0; running && i < running->count; i++)
        if (!*running->listeners[i].pod)
            keep_unless_linked(world, running->listeners[i].runner_id);
    for (size_t i = 0; units && i < units->count; i++)
        if (*units->units[i].directory)
            keep_unless_linked(world, units->units[i].directory);
}

static struct runner *keep_pod(struct world *world, const char *uid) {
    struct runner *runner = keep(world, uid, NULL) ?: find_by_id(world, uid);

    return runner && runner->is_present ? runner : NULL;
}

/* A pod is a runner for as long as it waits at the gate, listens or works. */
static void keep_pods(struct node *node) {
    struct world *world = &node->world;
    struct subject subject = subject_of_node(world);
    const struct listener_facts *running = facts_listeners(&subject);

    FOR_EACH(runner, world->all_runners, world->n_all_runners)
        if (runner_is_pod(*runner) &&
            (process_is_alive((*runner)->clues.waiter) || process_is_alive((*runner)->listener) ||
             process_is_alive(runner_worker(*runner))))
            keep_pod(world, (*runner)->pod);
    for (size_t i = 0; running && i < running->count; i++) {
        const struct listener *listener = &running->listeners[i];
        struct runner *runner = *listener->pod && process_is_alive(listener->id)
                                    ? keep_pod(world, listener->pod)
                                    : NULL;

        if (runner)
            COPY_STRING(runner->directory, listener->directory);
    }
    FOR_EACH(waiter, node->pod_waiters, node->n_pod_waiters) {
        struct runner *runner =
            process_is_alive(waiter->process) ? keep_pod(world, waiter->pod) : NULL;

        if (runner)
            runner->clues.waiter = waiter->process;
    }
}

void node_note_pod_waiter(struct node *node, const char *pod, struct process_id process) {
    struct pod_waiter *waiter = ARRAY_APPEND(node->pod_waiters, node->n_pod_waiters);

    COPY_STRING(waiter->pod, pod);
    waiter->process = process;
    node_reshape(node);
}

static bool has_loose_ends(const struct node *node, const struct runner *runner) {
    FOR_EACH(job, runner->jobs, runner->n_jobs)
        if (job->record)
            return true;
    return runner->hold.is_set || *runner->outage.check || runner->service || runner->sweep ||
           runner->container_test.run || policy_has_latch_of(&node->policy, runner);
}

/* Forgets the runners that are absent and have no loose ends. Until the node is ready none is
 * forgotten, since a saved runner may just not have been found yet. */
static void dismiss_absent(struct node *node) {
    struct world *world = &node->world;
    size_t count = 0;

    FOR_EACH(runner, world->all_runners, world->n_all_runners) {
        if (!(*runner)->is_present)
            runner_leave(*runner);
        if ((*runner)->is_present || !node->is_ready || has_loose_ends(node, *runner)) {
            world->all_runners[count++] = *runner;
            continue;
        }
        policy_forget_runner(&node->policy, *runner);
        runner_free(*runner);
    }
    world->n_all_runners = count;
}

static bool is_taken(const struct world *world, const struct runner *runner, const char *name) {
    FOR_EACH(other, world->all_runners, world->n_all_runners)
        if (*other != runner && ((*other)->is_present || !runner->is_present) &&
            streq((*other)->name, name))
            return true;
    return false;
}

static void give_free_name(const struct world *world, struct runner *runner, const char *wanted) {
    char base[RUNNER_NAME_SIZE - 8], name[RUNNER_NAME_SIZE];

    COPY_STRING(base, wanted);
    runner_name_make_valid(base);
    COPY_STRING(name, *base ? base : "runner");
    for (unsigned number = 2; is_taken(world, runner, name); number++)
        PRINT_STRING(name, "%s-%u", base, number % 100000);
    COPY_STRING(runner->name, name);
}

/* A pod is named by its UID if its name is unknown or too long, or if a pod in another namespace
 * has that name. */
static void name_pod(const struct world *world, struct runner *runner) {
    const struct pod *pod = pods_find(last_pods(world), runner->pod);

    if (!pod || is_taken(world, runner, pod->name) || !COPY_STRING(runner->name, pod->name))
        PRINT_STRING(runner->name, POD_NAME_PREFIX "%s", runner->pod);
}

/* Gives each runner a name that no other has. The name of its section comes first, and then the
 * name under which GitHub knows it. */
static void give_names(struct world *world) {
    FOR_EACH(runner, world->runners, world->n_runners)
        COPY_STRING((*runner)->name, (*runner)->section ? (*runner)->section->label : "");
    FOR_EACH(each, world->runners, world->n_runners) {
        struct runner *runner = *each;
        struct subject subject = subject_of_runner(world, runner);
        const struct runner_file_facts *files = last_runner_files(&subject);

        if (runner_is_pod(runner))
            name_pod(world, runner);
        else if (!runner->section)
            give_free_name(world, runner,
                           files && *files->agent_name ? files->agent_name
                                                       : path_basename(runner_address(runner)));
    }
    FOR_EACH(runner, world->all_runners, world->n_all_runners)
        if (!(*runner)->is_present && world_find_runner(world, (*runner)->name))
            give_free_name(world, *runner, (*runner)->name);
}

static void note_engine_denial(struct runner *runner) {
    for (enum probe_id id = 0; id < PROBE_COUNT; id++) {
        const struct sample *sample = runner->samples[id];

        if (probe_get(id)->of_engine && sample && docker_is_denial(sample->error))
            runner->engine_denied_usec = MAX(runner->engine_denied_usec, sample->started_usec);
    }
}

/* A ping from before a denial does not show that the runner can still reach its engine. */
static const struct docker_ping_facts *ping_after(struct world *world, struct runner *runner,
                                                  uint64_t denied_usec) {
    struct subject subject = subject_of_runner(world, runner);
    const struct docker_ping_facts *ping = facts_docker_ping(&subject);

    return ping && runner->samples[PROBE_docker_ping]->started_usec > denied_usec ? ping : NULL;
}

static bool share_engine(struct world *world, struct runner *a, struct runner *b) {
    uint64_t denied_usec = MAX(a->engine_denied_usec, b->engine_denied_usec);
    const struct docker_ping_facts *x = ping_after(world, a, denied_usec),
                                   *y = ping_after(world, b, denied_usec);

    return x && y && x->socket_id && x->socket_id == y->socket_id &&
           streq(x->outcome.endpoint, y->outcome.endpoint) &&
           a->settings.docker.timeout_usec == b->settings.docker.timeout_usec &&
           !runner_is_out_of_sight(a) && !runner_is_out_of_sight(b);
}

static void find_engine_users(struct world *world) {
    for (size_t i = 0; i < world->n_runners; i++) {
        struct runner *runner = world->runners[i];

        note_engine_denial(runner);
        runner->engine_user = NULL;
        for (size_t j = 0; j < i && !runner->engine_user; j++)
            if (share_engine(world, world->runners[j], runner))
                runner->engine_user = world->runners[j]->engine_user = world->runners[j];
    }
}

void runners_update(struct node *node) {
    struct world *world = &node->world;

    for (; world->n_runners > 0; world->n_runners--)
        world->runners[world->n_runners - 1]->is_present = false;
    FOR_EACH(directory, node->options.directories, node->options.n_directories)
        keep_named(node, *directory);
    if (node->options.n_directories == 0) {
        keep_configured(node);
        if (world->settings->daemon.discover)
            keep_found(world);
        if (world->settings->kubernetes.pods)
            keep_pods(node);
    }
    node->n_pod_waiters = 0;
    dismiss_absent(node);
    give_names(world);
    FOR_EACH(runner, world->runners, world->n_runners)
        runner_update(node, *runner);
    find_engine_users(world);
}
