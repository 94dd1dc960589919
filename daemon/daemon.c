#include "daemon/daemon.h"

#include <signal.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>

#include "common/file.h"
#include "common/log.h"
#include "common/task.h"
#include "daemon/api/caller.h"
#include "daemon/api/handover.h"
#include "daemon/api/node-requests.h"
#include "daemon/api/routes.h"
#include "daemon/api/socket.h"
#include "daemon/service/service.h"
#include "node/pass.h"
#include "node/saved.h"

/* A stuck disk must not hold up the shutdown. */
#define STOP_LIMIT_USEC (2 * USEC_PER_SEC)
#define HANDOVER_LIMIT_USEC (2 * USEC_PER_SEC)
#define DESCRIPTORS_WANTED 4096

void daemon_save(struct daemon *daemon) {
    const struct api *parts = &daemon->parts;
    json_t *state = must(json_pack("{ss so so}", "boot_id", daemon->boot_id, "jobs",
                                   jobs_save(node_world(parts->node)), "recovery",
                                   recovery_save(parts->recovery)));

    node_save(parts->node, state);
    recorder_save(parts->recorder, state);
    json_object_set_new(state, "logbook", logbook_save(daemon->logbook));
    cleanup_save(parts->cleanup, state);
    services_save(parts->node, state);
    reports_save(parts->reports, state);
    node_requests_save(parts->node_requests, state);
    json_object_set_new(state, "health_socket", health_socket_save(&daemon->health));
    store_update(parts->store, state);
}

/* Runners are loaded by the names that they had, and only then matched with the config. */
void daemon_load(struct daemon *daemon, const json_t *state) {
    const struct api *parts = &daemon->parts;
    bool same_boot = streq(json_get_string(state, "boot_id"), daemon->boot_id);

    node_load(parts->node, state, same_boot);
    recorder_load(parts->recorder, state);
    logbook_load(daemon->logbook, json_object_get(state, "logbook"));
    jobs_load(node_world(parts->node), json_object_get(state, "jobs"), same_boot);
    cleanup_load(parts->cleanup, state, same_boot);
    services_load(parts->node, parts->store, state, same_boot);
    recovery_load(parts->recovery, json_object_get(state, "recovery"), same_boot);
    reports_load(parts->reports, state);
    node_requests_load(parts->node_requests, state);
    health_socket_load(&daemon->health, parts->node, json_object_get(state, "health_socket"));
    daemon->publisher = publisher_new(parts->node, parts->public_store, daemon->boot_id);
    node_refresh(parts->node);
    jobs_record(parts->jobs);
}

static void save_and_send(struct daemon *daemon) {
    const struct api *parts = &daemon->parts;

    reports_take_stock(parts->reports);
    daemon_save(daemon);
    publisher_update(daemon->publisher);
    loader_update(parts->loader);
    recorder_update(parts->recorder);
    reports_send(parts->reports);
}

static void wind_down(struct daemon *daemon) {
    const struct api *parts = &daemon->parts;

    save_and_send(daemon);
    if ((store_is_idle(parts->store) && store_is_idle(parts->public_store) &&
         store_is_idle(daemon->config_store) && reports_are_idle(parts->reports) &&
         recorder_is_idle(parts->recorder)) ||
        node_has_reached(parts->node, daemon->stop_by_usec))
        sd_event_exit(daemon->event, EXIT_HEALTHY);
}

/* The daemon's part of a pass. docs/architecture.md gives the reasons for this sequence. */
static void on_pass(void *userdata) {
    struct daemon *daemon = userdata;
    struct api *parts = &daemon->parts;
    struct node *node = parts->node;

    if (daemon->stop_by_usec) {
        wind_down(daemon);
        return;
    }
    logbook_update(daemon->logbook);
    jobs_follow(parts->jobs);
    cleanup_update(parts->cleanup);
    jobs_record(parts->jobs);
    services_update(node, parts->store);
    health_socket_update(&daemon->health, node);
    server_dispatch(daemon->server, routes_handle, parts);
    node_requests_update(parts->node_requests);
    services_plan(node);
    recovery_update(parts->recovery);
    save_and_send(daemon);
    services_act(node);
    if (node_is_ready(node) && node_is_settled(node))
        triggers_update(daemon->triggers);

    exporter_update(&daemon->exporter, node);
    if (daemon->exporter.server)
        server_dispatch(daemon->exporter.server, routes_handle_metrics, parts);
    if (node_is_ready(node) && !daemon->has_announced)
        sd_notify(false, "READY=1");
    daemon->has_announced = node_is_ready(node);
}

static bool is_saved(void *userdata, uint64_t *mark) {
    const struct store *store = ((struct daemon *)userdata)->parts.store;

    *mark = *mark ?: store_mark(store);
    return store_is_durable(store, *mark);
}

static void on_request(void *node) {
    node_wake(node);
}

static void on_config_loaded(void *daemon) {
    reports_reset(((struct daemon *)daemon)->parts.reports, false);
    node_requests_reset(((struct daemon *)daemon)->parts.node_requests);
}

static void on_job_recorded(void *reports, struct runner *runner,
                            const struct history_record *record) {
    reports_note_job_end(reports, runner, record);
}

static void on_leftover(void *reports, const char *remedy, const char *action) {
    reports_note_leftover(reports, remedy, action);
}

int daemon_assemble(struct daemon *daemon, struct config *config, char *config_problem) {
    struct api *parts = &daemon->parts;
    int r =
        node_new(daemon->event, config,
                 &(struct node_options){.sysroot = daemon->options.sysroot,
                                        .state_dir = daemon->options.state_dir ?: DEFAULT_STATE_DIR,
                                        .periodic = true,
                                        .more_probes = cleanup_probes,
                                        .on_pass = on_pass,
                                        .is_saved = is_saved,
                                        .userdata = daemon},
                 &parts->node);
    if (r < 0) {
        free(config_problem);
        return r;
    }
    struct node *node = parts->node;

    parts->store = store_new(node, 0600);
    parts->public_store = store_new(node, 0644);
    daemon->config_store = store_new(node, 0600);
    parts->loader = loader_new(node, daemon->config_store, daemon->options.config_path,
                               config_problem, on_config_loaded, daemon);
    parts->recorder =
        recorder_new(node, parts->store, daemon->options.state_dir ?: DEFAULT_STATE_DIR);
    parts->evidence = evidence_new(node, parts->recorder);
    daemon->logbook = logbook_new(node, parts->recorder, parts->evidence);
    parts->reports = reports_new(node, parts->store, parts->recorder, parts->loader);
    parts->jobs = jobs_new(node, parts->recorder, on_job_recorded, parts->reports);
    parts->cleanup = cleanup_new(node, parts->store, parts->recorder, on_leftover, parts->reports);
    parts->handbacks = handbacks_new(node, parts->recorder);
    parts->recovery = recovery_new(node, parts->store, parts->recorder, parts->evidence);
    parts->node_requests = node_requests_new(parts);
    parts->exporter = &daemon->exporter;
    parts->health = &daemon->health;
    return 0;
}

void daemon_done(struct daemon *daemon) {
    const struct api *parts = &daemon->parts;

    server_free(daemon->server);
    exporter_done(&daemon->exporter);
    health_socket_done(&daemon->health);
    publisher_free(daemon->publisher);
    triggers_free(daemon->triggers);
    if (parts->node)
        services_done(parts->node);
    node_requests_free(parts->node_requests);
    recovery_free(parts->recovery);
    inquiry_done(&daemon->parts.preview);
    inquiry_done(&daemon->parts.history);
    handbacks_free(parts->handbacks);
    cleanup_free(parts->cleanup);
    jobs_free(parts->jobs);
    reports_free(parts->reports);
    logbook_free(daemon->logbook);
    evidence_free(parts->evidence);
    recorder_free(parts->recorder);
    loader_free(parts->loader);
    store_free(daemon->config_store);
    store_free(parts->public_store);
    store_free(parts->store);
    node_free(parts->node);
    sd_event_unref(daemon->event);
}

static int on_signal(sd_event_source *source, const struct signalfd_siginfo *info, void *userdata) {
    struct daemon *daemon = userdata;

    node_wake(daemon->parts.node);
    if (info->ssi_signo == SIGHUP) {
        loader_reload(daemon->parts.loader, now_usec());
        return 0;
    }
    if (info->ssi_signo == HANDOVER_SIGNAL) {
        struct process sender;

        if (!daemon->options.takes_over || daemon->stop_by_usec ||
            process_read((pid_t)info->ssi_pid, &sender) < 0)
            return 0;
        daemon->successor = sender.id;
    } else {
        daemon->successor = (struct process_id){0};
    }
    sd_notify(false, "STOPPING=1");
    services_stop(daemon->parts.node);
    jobs_stop(daemon->parts.jobs);
    daemon->stop_by_usec = daemon->stop_by_usec ?: now_usec() + STOP_LIMIT_USEC;
    return 0;
}

static int set_up_process(struct daemon *daemon) {
    static const int handled[] = {SIGTERM, SIGINT, SIGHUP, HANDOVER_SIGNAL};
    struct rlimit descriptors;
    sigset_t signals;

    umask(022);
    signal(SIGPIPE, SIG_IGN);
    if (getrlimit(RLIMIT_NOFILE, &descriptors) >= 0) {
        descriptors.rlim_cur =
            MAX(descriptors.rlim_cur, MIN(descriptors.rlim_max, DESCRIPTORS_WANTED));
        setrlimit(RLIMIT_NOFILE, &descriptors);
    }
    sigemptyset(&signals);
    FOR_EACH(number, handled, ELEMENTSOF(handled))
        sigaddset(&signals, *number);
    sigprocmask(SIG_BLOCK, &signals, NULL);

    int r = task_event_new(&daemon->event);
    FOR_EACH(number, handled, ELEMENTSOF(handled))
        if (r >= 0)
            r = sd_event_add_signal(daemon->event, NULL, *number, on_signal, daemon);
    return r < 0 ? r : sd_event_set_watchdog(daemon->event, true);
}

static int fail(const char *what, const char *where, int error) {
    log_error("%s%s: %s", what, where,
              error == -EBUSY || error == -EADDRINUSE ? "another daemon is using it"
                                                      : error_text(error));
    return EXIT_UNKNOWN;
}

/* Waits a moment, and returns true, if the socket or the lock is taken. A child that the last
 * daemon had only just forked may still have them. */
static bool wait_if_taken(uint64_t started_usec, int result) {
    if ((result != -EBUSY && result != -EADDRINUSE) ||
        now_usec() - started_usec >= HANDOVER_LIMIT_USEC)
        return false;
    sleep_usec(20 * USEC_PER_MSEC);
    return true;
}

static void add_state_copies(struct store *store, const char *named_folder) {
    store_add_copy(store, named_folder ?: DEFAULT_STATE_DIR, STATE_FILE);
    if (!named_folder)
        store_add_copy(store, DEFAULT_RUNTIME_DIR, STATE_FILE);
}

static int take_socket_and_files(struct daemon *daemon) {
    const char *socket_path = daemon->options.socket_path,
               *folder = recorder_folder(daemon->parts.recorder);
    _cleanup_free_ char *socket_folder = path_dirname(socket_path),
                        *public_name = xasprintf("%s" PUBLIC_SUFFIX, path_basename(socket_path));
    uint64_t started_usec = now_usec();
    bool made;
    int r;

    do
        r = socket_listen(socket_path, &made);
    while (wait_if_taken(started_usec, r));
    if (r >= 0)
        r = server_new(daemon->event, r, made ? socket_path : NULL,
                       (struct server_owner){on_request, caller_find_job, daemon->parts.node},
                       &daemon->server);
    if (r < 0)
        return fail("cannot listen on ", socket_path, r);

    add_state_copies(daemon->parts.store, daemon->options.state_dir);
    store_add_copy(daemon->config_store, folder, LAST_GOOD_CONFIG_FILE);
    store_add_copy(daemon->parts.public_store, folder, PUBLIC_FILE);
    store_add_copy(daemon->parts.public_store, socket_folder, public_name);
    do
        r = store_claim(daemon->parts.store);
    while (wait_if_taken(started_usec, r));

    _cleanup_json_ json_t *state = r < 0 ? NULL : store_read(daemon->parts.store);
    r = r ?: file_take_shortage();
    if (r < 0)
        return fail("cannot use ", folder, r);
    daemon_load(daemon, state);
    daemon->triggers = triggers_new(daemon->parts.node);
    return 0;
}

static int serve(const struct daemon_options *options, struct process_id *ret_successor) {
    _cleanup_(daemon_done) struct daemon daemon = {.options = *options};
    _cleanup_free_ char *config_problem = NULL;
    struct config *config;
    int r = set_up_process(&daemon);

    if (r < 0)
        return fail("cannot set up the event loop", "", r);
    if (loader_read_first(options->config_path, options->state_dir ?: DEFAULT_STATE_DIR, &config,
                          &config_problem) < 0) {
        salvage_obstacles(options->state_dir ?: DEFAULT_STATE_DIR, options->socket_path);
        return EXIT_USAGE;
    }
    if (options->takes_over)
        handover_request(options->socket_path, config->settings.kubernetes.health_socket,
                         daemon.event, &daemon.health);
    boot_id_read(daemon.boot_id);
    /* Without the boot's id, this start would pass for a reboot, which ends latches. */
    int shortage = file_take_shortage();
    r = daemon_assemble(&daemon, config, TAKE_PTR(config_problem)) ?: shortage;
    if (r < 0)
        return fail("cannot start", "", r);
    if (take_socket_and_files(&daemon) != 0)
        return EXIT_UNKNOWN;

    r = sd_event_loop(daemon.event);
    *ret_successor = daemon.successor;
    return r < 0 ? fail("the event loop failed", "", r) : r;
}

int daemon_run(const struct daemon_options *options) {
    struct process_id successor = {0};
    int status = serve(options, &successor);

    if (successor.pid > 0)
        handover_stand_aside(successor, options->argv);
    return status;
}

int daemon_thaw(const struct daemon_options *options) {
    struct store *store = store_new(NULL, 0600);
    char boot_id[BOOT_ID_SIZE];

    add_state_copies(store, options->state_dir);
    boot_id_read(boot_id);

    _cleanup_json_ json_t *state = store_read(store);
    if (streq(json_get_string(state, "boot_id"), boot_id))
        services_thaw(state);
    store_free(store);
    return EXIT_HEALTHY;
}
