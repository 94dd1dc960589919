#include "node/runner.h"

#include "node/places.h"
#include "node/scope.h"

const char *runner_real_directory(struct world *world, struct runner *runner) {
    struct subject subject = subject_of_runner(world, runner);
    const struct account_facts *account = facts_account(&subject);

    return account && runner->home->is_host ? account->real_directory : runner->directory;
}

static void adapt_to_pod(struct runner *runner) {
    struct settings *settings = &runner->settings;

    settings->runner.enrolled = settings->runner.ephemeral = true;
    settings->local.enabled = false;
    settings->checks[CHECK_workspace_owner] = settings->checks[CHECK_docker_leftovers] = CHECK_OFF;

    /* While its init container waits, neither its runner nor its engine is there. */
    if (!*runner->directory) {
        settings->docker.required = DOCKER_NO;
        settings->checks[CHECK_runner_env] = settings->checks[CHECK_disk_writable] = CHECK_OFF;
    }
}

static void update_settings(const struct node *node, struct runner *runner,
                            const struct runner_file_facts *files) {
    runner->settings = node->config->settings;
    if (runner->section)
        section_apply(runner->section, &runner->settings);
    if (!runner->home->is_host)
        adapt_to_pod(runner);
    if (!files)
        return;

    /* Our own settings come from the file as it was last read. runner.env reports the bad ones. */
    FOR_EACH_VARIABLE(name, &files->env) {
        _cleanup_free_ char *error = NULL;

        if (variable_is_setting(name))
            settings_override(&runner->settings, name, variable_value(name), &error);
    }
}

static const struct listener *find_listener(const struct subject *subject, const char *directory) {
    const struct listener_facts *running = facts_listeners(subject);

    for (size_t i = 0; running && i < running->count; i++)
        if (streq(running->listeners[i].pod, subject->runner->pod) &&
            streq(running->listeners[i].directory, directory) &&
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

static void update_processes(const struct subject *subject, struct runner *runner,
                             const struct listener *listener) {
    const struct runner_process_facts *live = facts_runner_process(subject);

    if (listener || !process_is_alive(runner->listener))
        runner->listener = !listener                        ? (struct process_id){0}
                           : process_is_alive(listener->id) ? listener->id
                                                            : listener->twin;
    runner->twin = listener && process_id_equal(runner->listener, listener->id) &&
                           process_is_alive(listener->twin)
                       ? listener->twin
                       : (struct process_id){0};
    if (!process_is_alive(runner->clues.waiter))
        runner->clues.waiter = (struct process_id){0};
    runner->stand_in = runner->listener.pid > 0 ? runner->listener : runner->clues.waiter;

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
    if (runner->stand_in.pid > 0 && live && process_id_equal(live->stand_in, runner->stand_in)) {
        runner->credentials = live->credentials;
        runner->has_credentials = true;
        runner->groups_changed = runner->listener.pid > 0 && account &&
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

    if (ping && ping->outcome.kind == DOCKER_ANSWERED &&
        after_prefix(ping->outcome.endpoint, "unix://"))
        fd_pool_open(&runner->engine_connections);
    /* A stopped engine removes its socket, and must not then look like one that never was. */
    runner->docker_seen |= ping && ping->outcome.kind == DOCKER_ANSWERED &&
                           streq(ping->outcome.endpoint, "unix://" DOCKER_DEFAULT_SOCKET);
    if (engine &&
        (engine->described || !streq(engine->outcome.endpoint, runner->engine->outcome.endpoint)))
        *runner->engine = *engine;
}

static bool has_been_seen(const struct subject *subject) {
    static const enum probe_id telling[] = {PROBE_listeners, PROBE_units, PROBE_account,
                                            PROBE_runner_process, PROBE_runner_files};

    FOR_EACH(probe, telling, ELEMENTSOF(telling)) {
        const struct sample *sample = subject_sample(subject, *probe);

        if (!sample || sample->started_usec == 0 || sample_is_our_trouble(sample))
            return false;
    }
    return true;
}

void runner_update(struct node *node, struct runner *runner) {
    struct subject subject = subject_of_runner(&node->world, runner);
    const struct runner_file_facts *files = last_runner_files(&subject);
    const char *directory = runner_real_directory(&node->world, runner);
    const struct listener *listener = find_listener(&subject, directory);

    update_settings(node, runner, files);
    /* An ephemeral runner deletes its .runner when its job is done. */
    if (files && *files->agent_name)
        runner->clues.registered_ephemeral = files->ephemeral;
    runner->ephemeral = runner->settings.runner.ephemeral || runner->clues.registered_ephemeral;
    if (runner->home->is_host)
        update_unit(&subject, directory, listener);
    update_processes(&subject, runner, listener);
    update_identity(&subject, runner);
    update_variables(&subject, runner);
    update_docker(&subject, runner);
    scope_update(&node->world, runner);
    /* With containerMode: kubernetes, it is the job's own pod that has the GPUs. */
    if (!runner->home->is_host && runner->scope.intended.count == 0 && !runner->scope.bad_source)
        runner->settings.gpu.min_per_runner = 0;
    places_update(node, runner);
    runner->is_known = runner->is_known || has_been_seen(&subject);
}
