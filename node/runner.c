/* Brings one runner up to date with its samples: its settings, processes, identity and variables.
 */
#include "node/scope.h"
#include "node/steps.h"

static void adapt_to_pod(struct runner *runner, const struct runner_file_facts *files) {
    struct settings *settings = &runner->settings;

    settings->runner.enrolled = settings->runner.ephemeral = true;
    settings->local.enabled = false;
    settings->checks[CHECK_workspace_owner] = settings->checks[CHECK_docker_leftovers] = CHECK_OFF;
    if (!files || files->n_pod_minors == 0)
        settings->gpu.min_per_runner = 0;
    /* While its init container waits, neither its runner nor its engine is there. */
    if (!*runner->directory) {
        settings->docker.required = DOCKER_NO;
        settings->checks[CHECK_runner_env] = settings->checks[CHECK_disk_writable] = CHECK_OFF;
    }
}

static void update_settings(const struct node *node, struct watched *watched,
                            const struct runner_file_facts *files) {
    struct runner *runner = &watched->runner;

    runner->settings = node->config->settings;
    if (watched->section)
        section_apply(watched->section, &runner->settings);
    if (*runner->pod)
        adapt_to_pod(runner, files);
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
    FOR_EACH(other, units->units,
             found || listener || subject->runner->stopped_by_us ? 0 : units->count)
        if (streq(other->directory, directory) && (!found || other->state > found->state))
            found = other;
    if (found || listener)
        *unit = found ? found->id : (struct unit_id){0};
}

static void update_processes(const struct subject *subject, struct watched *watched,
                             const struct listener *listener) {
    const struct runner_process_facts *live = facts_runner_process(subject);
    struct runner *runner = &watched->runner;

    if (listener || !process_is_alive(runner->listener))
        runner->listener = !listener                        ? (struct process_id){0}
                           : process_is_alive(listener->id) ? listener->id
                                                            : listener->twin;
    runner->twin = listener && process_id_equal(runner->listener, listener->id) &&
                           process_is_alive(listener->twin)
                       ? listener->twin
                       : (struct process_id){0};
    if (!process_is_alive(watched->waiter))
        watched->waiter = (struct process_id){0};
    runner->stand_in = runner->listener.pid > 0 ? runner->listener : watched->waiter;

    if (process_is_alive(runner->worker))
        return;
    bool has_job = live && process_is_alive(live->worker);
    runner->worker = has_job ? live->worker : (struct process_id){0};
    runner->phase = has_job ? JOB_RUNNING : JOB_NONE;
}

static bool gained_groups(const struct credentials *live, const struct credentials *configured) {
    FOR_EACH(gid, configured->groups,
             live->uid == configured->uid && live->uid != 0 ? configured->n_groups : 0)
        if (!credentials_have_group(live, *gid))
            return true;
    return false;
}

static void update_identity(const struct subject *subject, struct watched *watched) {
    const struct runner_process_facts *live = facts_runner_process(subject);
    const struct account_facts *account = facts_account(subject);
    struct runner *runner = &watched->runner;
    const struct runner_unit *unit = unit_facts_find(facts_units(subject), &runner->unit);

    runner->groups_changed = false;
    if (runner->stand_in.pid > 0 && live && process_id_equal(live->stand_in, runner->stand_in)) {
        runner->credentials = live->credentials;
        runner->has_credentials = true;
        runner->groups_changed = runner->listener.pid > 0 && account &&
                                 gained_groups(&live->credentials, &account->configured);
        watched->inherited = live->inherited;
        return;
    }
    /* Until a new process has been read, the last identity is the best guess. */
    if (account && (runner->stand_in.pid == 0 || !runner->has_credentials)) {
        runner->credentials = account->configured;
        runner->has_credentials = true;
    }
    if (unit && runner->stand_in.pid == 0)
        watched->inherited = unit->variables;
}

/* A listener reads .env once. If we saw the file before it changed, we know what is in force;
 * otherwise the file is the best guess, until a worker shows the truth. */
static void update_variables(const struct subject *subject, struct watched *watched) {
    const struct runner_process_facts *live = facts_runner_process(subject);
    const struct runner_file_facts *files = facts_runner_files(subject);
    struct runner *runner = &watched->runner;
    bool has_listener = runner->listener.pid > 0;

    if (files && process_id_equal(files->listener, runner->listener)) {
        bool is_new =
            !has_listener || !process_id_equal(watched->read_env.listener, runner->listener);

        if (is_new) {
            watched->read_env.listener = runner->listener;
            watched->read_env.certain = !files->env_newer;
            watched->read_env.confirmed_by_worker = false;
        }
        if (is_new || !watched->read_env.certain) {
            watched->read_env.digest = files->env_digest;
            watched->read_env.variables = files->env;
        }
        runner->env_changed = has_listener && (!watched->read_env.certain ||
                                               watched->read_env.digest != files->env_digest);
    } else {
        runner->env_changed = false;
    }

    if (live && live->of_worker.used > 0 && runner->worker.pid > 0 &&
        process_id_equal(live->worker, runner->worker)) {
        runner->variables = live->of_worker;
        watched->read_env.confirmed_by_worker = true;
    } else if (!watched->read_env.confirmed_by_worker) {
        runner->variables = watched->inherited;
        variables_overlay(&runner->variables, &watched->read_env.variables);
    }
}

static void update_docker(const struct subject *subject, struct watched *watched) {
    const struct docker_ping_facts *ping = facts_docker_ping(subject);
    const struct docker_info_facts *engine = facts_docker_info(subject);

    if (ping && ping->outcome.kind == DOCKER_ANSWERED &&
        after_prefix(ping->outcome.endpoint, "unix://"))
        fd_pool_open(&watched->runner.engine_connections);
    /* A stopped engine removes its socket, and must not then look like one that never was. */
    watched->runner.docker_seen |= ping && ping->outcome.kind == DOCKER_ANSWERED &&
                                   streq(ping->outcome.endpoint, "unix://" DOCKER_DEFAULT_SOCKET);
    if (engine &&
        (engine->described || !streq(engine->outcome.endpoint, watched->engine.outcome.endpoint)))
        watched->engine = *engine;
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

void runner_update(struct node *node, struct watched *watched) {
    struct runner *runner = &watched->runner;
    struct subject subject = subject_of_runner(&node->world, runner);
    const struct runner_file_facts *files = last_runner_files(&subject);
    const char *directory = runner_real_directory(&node->world, runner);
    const struct listener *listener = find_listener(&subject, directory);

    update_settings(node, watched, files);
    /* An ephemeral runner deletes its .runner when its job is done. */
    if (files && *files->agent_name)
        watched->registered_ephemeral = files->ephemeral;
    runner->ephemeral = runner->settings.runner.ephemeral || watched->registered_ephemeral;
    if (!*runner->pod)
        update_unit(&subject, directory, listener);
    update_processes(&subject, watched, listener);
    update_identity(&subject, watched);
    update_variables(&subject, watched);
    update_docker(&subject, watched);
    scope_update(&node->world, runner);
    places_update(node, runner);
    runner->is_known = runner->is_known || has_been_seen(&subject);
}
