#include "node/world/runner.h"

#include "node/private.h"
#include "node/world/job-pods.h"
#include "node/world/places.h"
#include "node/world/scope.h"

const char *runner_real_id(struct world *world, struct runner *runner) {
    struct subject subject = subject_of_runner(world, runner);
    const struct account_facts *account = facts_account(&subject);

    return account && runner_has_host_folder(runner) ? account->real_directory : runner->id;
}

static void update_settings(const struct node *node, struct runner *runner,
                            const struct runner_file_facts *files) {
    runner->settings = node->config->settings;
    if (runner->section)
        section_apply(runner->section, &runner->settings);
    if (!files)
        return;

    /* A runner's .env may override settings, as soon as we have read it. Bad values are skipped
     * here, and the check runner.env reports them. */
    FOR_EACH_VARIABLE(name, &files->env) {
        _cleanup_free_ char *error = NULL;

        if (variable_is_setting(name))
            settings_override(&runner->settings, name, variable_value(name), &error);
    }
}

static const struct listener *find_listener(const struct subject *subject, const char *id) {
    const struct listener_facts *running = facts_listeners(subject);

    for (size_t i = 0; running && i < running->count; i++)
        if (streq(running->listeners[i].runner_id, id) &&
            (process_is_alive(running->listeners[i].id) ||
             process_is_alive(running->listeners[i].twin)))
            return &running->listeners[i];
    return NULL;
}

/* The unit comes from root's config or from systemd, never from a file that a job could write.
 * A listener's cgroup alone is not enough: it may have been started from cron or a login. */
static void update_unit(const struct subject *subject, const char *directory,
                        const struct listener *listener) {
    const struct account_facts *account = facts_account(subject);
    const struct unit_facts *units = facts_units(subject);
    const struct settings *settings = subject->settings;
    struct unit_id *unit = &subject->runner->unit;

    if (*settings->runner.unit || (*settings->runner.user_unit && account)) {
        *unit = (struct unit_id){.of_user = !*settings->runner.unit,
                                 .uid = account ? account->folder_owner : 0};
        COPY_STRING(unit->name, unit->of_user ? settings->runner.user_unit : settings->runner.unit);
        return;
    }
    if (!units)
        return;

    const struct runner_unit *found = unit_facts_find(units, listener ? &listener->unit : unit);
    if (found && !streq(found->directory, directory))
        found = NULL;
    /* A runner that we took from a run.sh loop goes back to the loop, whatever units exist. */
    if (!found && !listener && !subject->runner->stopped_by_us)
        FOR_EACH(other, units->units, units->count)
            if (streq(other->directory, directory) && (!found || other->state > found->state))
                found = other;
    if (found || listener)
        *unit = found ? found->id : (struct unit_id){0};
}

static void find_waiter(const struct subject *subject, struct runner *runner) {
    const struct listener_facts *running = facts_listeners(subject);

    for (size_t i = 0; running && i < running->n_waiters; i++)
        if (streq(running->waiters[i].container_name, runner->settings.runner.container) &&
            process_is_alive(running->waiters[i].id))
            runner->clues.waiter = running->waiters[i].id;
}

/* Returns the listener's parent, but only if the container's own command started the listener. Only
 * then would it start the next one. */
static struct process_id find_wrapper(const struct runner *runner) {
    struct process_id wrapper = {0}, top = {0};
    _cleanup_free_ char *pids = NULL;
    char container[CONTAINER_ID_SIZE];
    struct process process;

    for (int r = process_read((pid_t)runner->listener.pid, &process);
         r >= 0 && process_read_container(process.parent, container) &&
         streq(container, runner->container.id) &&
         (r = process_read(process.parent, &process)) >= 0;
         top = process.id)
        wrapper = wrapper.pid > 0 ? wrapper : process.id;
    bool is_command = top.pid > 0 && process_read_status((pid_t)top.pid, "NSpid:", &pids) >= 0 &&
                      (!strchr(pids, '\t') || ends_with(pids, "\t1"));
    return is_command ? wrapper : (struct process_id){0};
}

static bool shares_container(const struct subject *subject, const struct runner *runner) {
    const struct listener_facts *running = facts_listeners(subject);

    for (size_t i = 0; running && i < running->count; i++)
        if (streq(running->listeners[i].container.id, runner->container.id) &&
            !process_id_equal(running->listeners[i].id, runner->listener) &&
            process_is_alive(running->listeners[i].id))
            return true;
    return runner->twin.pid > 0;
}

/* Finds out which container the runner is in. A runner that is down keeps its last one. */
static void update_container(struct runner *runner, const struct listener *listener) {
    char id[CONTAINER_ID_SIZE];

    if (listener && runner_is_known_by_container(runner))
        COPY_STRING(runner->directory, listener->directory);
    if (runner->stand_in.pid > 0 && !process_id_equal(runner->stand_in, runner->clues.located)) {
        runner->clues.located = runner->stand_in;
        process_read_container((pid_t)runner->stand_in.pid, id);
        if (!process_is_alive(runner->stand_in))
            return;
        if (!streq(id, runner->container.id)) {
            runner->container = (struct runner_container){0};
            COPY_STRING(runner->container.id, id);
            COPY_STRING(runner->container.name, runner->settings.runner.container);
            runner->docker_seen = false;
        }
        runner_note_container(runner, *id);
        if (runner->listener.pid > 0)
            runner->wrapper = find_wrapper(runner);
    }
    if (listener && streq(listener->container.id, runner->container.id))
        runner->container = listener->container;
}

/* `listener`, or its twin, has just been found alive. */
static void update_processes(const struct subject *subject, struct runner *runner,
                             const struct listener *listener) {
    const struct runner_process_facts *live = facts_runner_process(subject);

    if (listener)
        runner->listener = listener->twin.pid == 0 || process_is_alive(listener->id)
                               ? listener->id
                               : listener->twin;
    else if (!process_is_alive(runner->listener))
        runner->listener = (struct process_id){0};
    runner->twin = listener && process_id_equal(runner->listener, listener->id) &&
                           process_is_alive(listener->twin)
                       ? listener->twin
                       : (struct process_id){0};
    if (!process_is_alive(runner->clues.waiter))
        runner->clues.waiter = (struct process_id){0};
    if (!process_is_alive(runner->wrapper))
        runner->wrapper = (struct process_id){0};
    find_waiter(subject, runner);
    if (runner->listener.pid > 0)
        runner->stand_in = runner->listener;
    else
        runner->stand_in = runner->wrapper.pid > 0 ? runner->wrapper : runner->clues.waiter;
    if (!runner_is_pod(runner))
        update_container(runner, listener);
    runner->cannot_be_held_back = runner_starter(runner) == STARTER_CONTAINER &&
                                  runner->listener.pid > 0 &&
                                  (runner->wrapper.pid == 0 || shares_container(subject, runner));

    if (live && process_is_alive(live->worker) && !runner_find_job(runner, live->worker))
        runner_add_job(runner, job_make(live->worker, process_start_wall_usec(live->worker)));
}

static bool gained_groups(const struct credentials *live, const struct credentials *configured) {
    if (live->uid != configured->uid || live->uid == 0)
        return false;
    FOR_EACH(gid, configured->groups, configured->n_groups)
        if (!credentials_have_group(live, *gid))
            return true;
    return false;
}

static void update_identity(const struct subject *subject, struct runner *runner) {
    const struct runner_process_facts *live = facts_runner_process(subject);
    const struct account_facts *account = facts_account(subject);
    const struct runner_unit *unit = unit_facts_find(facts_units(subject), &runner->unit);

    runner->groups_changed = false;
    /* A wrapper may run as root and give its listener another user and more variables. So what we
     * read from the last listener stands while only the wrapper is there. */
    if (runner->wrapper.pid > 0 && runner->listener.pid == 0 && runner->clues.inherited.used > 0)
        return;
    if (runner->stand_in.pid > 0 && live && process_id_equal(live->stand_in, runner->stand_in)) {
        runner->credentials = live->credentials;
        runner->has_credentials = true;
        runner->groups_changed = runner->listener.pid > 0 && account &&
                                 !runner_has_own_view(runner) &&
                                 gained_groups(&live->credentials, &account->configured);
        runner->clues.inherited = live->inherited;
        return;
    }
    /* Until a new process has been read, the last identity is the best guess. */
    if (account && (runner->stand_in.pid == 0 || !runner->has_credentials)) {
        runner->credentials = account->configured;
        runner->has_credentials = true;
    }
    if (unit && runner->stand_in.pid == 0)
        runner->clues.inherited = unit->variables;
}

/* A listener reads .env once. If we saw the file before it changed, we know what is in force;
 * otherwise the file is the best guess, until a worker shows the truth. */
static void update_variables(const struct subject *subject, struct runner *runner) {
    const struct runner_process_facts *live = facts_runner_process(subject);
    const struct runner_file_facts *files = facts_runner_files(subject);
    bool has_listener = runner->listener.pid > 0;

    if (files && process_id_equal(files->listener, runner->listener)) {
        bool is_new =
            !has_listener || !process_id_equal(runner->clues.read_env.listener, runner->listener);

        if (is_new) {
            runner->clues.read_env.listener = runner->listener;
            runner->clues.read_env.certain = !files->env_newer;
            runner->clues.read_env.confirmed_by_worker = false;
        }
        if (is_new || !runner->clues.read_env.certain) {
            runner->clues.read_env.digest = files->env_digest;
            runner->clues.read_env.variables = files->env;
        }
        runner->env_changed = has_listener && (!runner->clues.read_env.certain ||
                                               runner->clues.read_env.digest != files->env_digest);
    } else {
        runner->env_changed = false;
    }

    if (live && live->of_worker.used > 0 && runner_worker(runner).pid > 0 &&
        process_id_equal(live->worker, runner_worker(runner))) {
        runner->variables = live->of_worker;
        runner->clues.read_env.confirmed_by_worker = true;
    } else if (!runner->clues.read_env.confirmed_by_worker) {
        runner->variables = runner->clues.inherited;
        variables_overlay(&runner->variables, &runner->clues.read_env.variables);
    }
}

static void update_docker(const struct subject *subject, struct runner *runner) {
    const struct docker_ping_facts *ping = facts_docker_ping(subject);
    const struct docker_info_facts *engine = facts_docker_info(subject);

    /* The daemon opens the pool before its first ping, so that it keeps that ping's connections
     * too. */
    if (subject->world->is_periodic || (ping && ping->outcome.kind == DOCKER_ANSWERED &&
                                        after_prefix(ping->outcome.endpoint, "unix://")))
        fd_pool_open(&runner->engine_connections);
    const char *endpoint = variables_get(&runner->variables, "DOCKER_HOST");
    if (!endpoint)
        endpoint = ping ? ping->outcome.endpoint : "";

    /* A ping that failed says nothing of the endpoint, and a change here would start all of the
     * runner's probes anew. */
    if (ping || *endpoint)
        runner->has_remote_engine = *endpoint && !after_prefix(endpoint, "unix://");
    /* A stopped engine removes its socket. We remember that it was there, so that it does not look
     * like an engine that was never installed. */
    runner->docker_seen |= ping && streq(ping->asked_from, runner->container.id) &&
                           ping->outcome.kind == DOCKER_ANSWERED &&
                           streq(ping->outcome.endpoint, "unix://" DOCKER_DEFAULT_SOCKET);
    if (engine &&
        (engine->described || !streq(engine->outcome.endpoint, runner->engine->outcome.endpoint)))
        *runner->engine = *engine;
}

/* A sample that began before the listener was found says nothing of its variables. */
static bool has_read_own_process(const struct subject *subject) {
    const struct runner_process_facts *live = facts_runner_process(subject);
    const struct runner_file_facts *files = facts_runner_files(subject);
    const struct runner *runner = subject->runner;

    return (!live || runner->stand_in.pid == 0 ||
            process_id_equal(live->stand_in, runner->stand_in)) &&
           (!files || !*runner->directory || process_id_equal(files->listener, runner->listener));
}

static bool has_been_seen(const struct subject *subject) {
    static const enum probe_id telling[] = {PROBE_listeners, PROBE_units, PROBE_account,
                                            PROBE_runner_process, PROBE_runner_files};

    FOR_EACH(probe, telling, ELEMENTSOF(telling)) {
        const struct sample *sample = subject_sample(subject, *probe);

        if (!sample || sample->started_usec == 0 || sample_is_our_trouble(sample))
            return false;
    }
    return has_read_own_process(subject);
}

static bool is_deleted(const struct subject *subject) {
    const struct runner_file_facts *files = facts_runner_files(subject);
    const struct sample *account = subject_sample(subject, PROBE_account);
    const struct runner *runner = subject->runner;

    return runner_has_host_folder(runner) && runner->listener.pid == 0 &&
           !runner_live_job(runner) &&
           (files ? files->lacks_folder : account && account->error == -ENOENT);
}

void runner_update(struct node *node, struct runner *runner) {
    struct subject subject = subject_of_runner(&node->world, runner);
    const struct runner_file_facts *files = last_runner_files(&subject);
    const char *id = runner_real_id(&node->world, runner);
    const struct listener *listener = find_listener(&subject, id);

    update_settings(node, runner, files);
    if (runner_has_host_folder(runner))
        update_unit(&subject, id, listener);
    update_processes(&subject, runner, listener);
    runner_adapt_settings(runner, runner->stand_in.pid > 0 && files && files->in_pod);
    /* An ephemeral runner deletes its .runner when its job is done. */
    if (files && *files->agent_name)
        runner->clues.registered_ephemeral = files->ephemeral;
    runner->ephemeral = runner->settings.runner.ephemeral || runner->clues.registered_ephemeral;
    update_identity(&subject, runner);
    update_variables(&subject, runner);
    update_docker(&subject, runner);
    runner->is_deleted = is_deleted(&subject);
    if (runner->is_deleted) {
        /* Without its .env, the runner would seem to have every GPU. */
        runner->scope = (struct scope){0};
        runner->places.count = 0;
        runner->is_known = false;
        return;
    }
    scope_update(&node->world, runner);
    /* A container or a pod may be meant to have no GPU. With ARC's containerMode: kubernetes, for
     * example, the job's own pod has them. */
    if (runner_has_own_view(runner) && runner->scope.intended.count == 0 &&
        !runner->scope.bad_source &&
        (runner_is_pod(runner) || !files || !(files->sees_kfd || files->seen.count > 0)))
        runner->settings.gpu.min_per_runner = 0;
    job_pods_update(&node->world, runner);
    places_update(node, runner);
    runner->is_known = runner->is_known || has_been_seen(&subject);
}
