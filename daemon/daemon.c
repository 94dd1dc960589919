/* Start-up, shutdown, and the daemon's part of each pass. */
#include "daemon/daemon.h"

#include <signal.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>

#include "common/file.h"
#include "common/http.h"
#include "common/log.h"
#include "common/product.h"

#include "daemon/api/caller.h"
#include "daemon/api/routes.h"
#include "daemon/api/socket.h"
#include "daemon/cleanup/image-book.h"
#include "daemon/cleanup/sweep.h"
#include "daemon/jobs/jobs.h"
#include "daemon/jobs/watches.h"
#include "daemon/report/journal.h"
#include "daemon/report/orchestrators.h"
#include "daemon/report/outages.h"
#include "daemon/service/reconcile.h"

/* A probe that hangs must not hold up the boot, nor a stuck disk the shutdown. */
#define READY_LIMIT_USEC USEC_PER_SEC
#define STOP_LIMIT_USEC (2 * USEC_PER_SEC)
#define HANDOVER_LIMIT_USEC (2 * USEC_PER_SEC)
#define DESCRIPTORS_WANTED 4096

static void notify_if_ready(struct daemon *daemon) {
    struct node *node = daemon->node;
    uint64_t limit_usec = daemon->started_usec + READY_LIMIT_USEC;

    if (daemon->ready)
        return;
    daemon->ready = node_measure(node, NULL, DEPTH_FULL, 0) || node->now.usec >= limit_usec;
    if (!daemon->ready) {
        node_wake_at(node, limit_usec);
        return;
    }
    sd_notify(false, "READY=1");
}

static void on_pass(void *userdata) {
    struct daemon *daemon = userdata;

    if (daemon->stop_by_usec) {
        daemon_save(daemon);
        if (daemon->ready)
            publisher_update(&daemon->publisher, daemon->node, daemon->boot_id);
        recorder_update(&daemon->recorder);
        liaisons_update(daemon);
        if ((store_is_idle(&daemon->store) && store_is_idle(&daemon->publisher.store) &&
             liaisons_are_idle(daemon) && recorder_is_idle(&daemon->recorder)) ||
            daemon->node->now.usec >= daemon->stop_by_usec)
            sd_event_exit(daemon->event, EXIT_HEALTHY);
        node_wake_at(daemon->node, daemon->stop_by_usec);
        return;
    }
    jobs_update(daemon);
    image_book_update(daemon);
    sweeps_update(daemon);
    services_update(daemon);
    server_dispatch(daemon->server, routes_handle, daemon);
    /* Another pass follows at once. */
    if (daemon->node->hurried && daemon->node->must_reshape)
        return;
    watches_update(daemon);
    services_plan(daemon);
    outages_update(daemon);
    daemon_save(daemon);
    services_act(daemon);
    recovery_update(daemon);
    recorder_update(&daemon->recorder);
    changes_announce(daemon);
    notify_if_ready(daemon);
    if (daemon->ready && !daemon->node->must_reshape)
        publisher_update(&daemon->publisher, daemon->node, daemon->boot_id);
    liaisons_update(daemon);
    exporter_update(daemon);
}

static void wake(void *userdata) {
    node_wake(((struct daemon *)userdata)->node);
}

void daemon_on_request(void *userdata) {
    node_wake_for_request(((struct daemon *)userdata)->node);
}

static void log_notices(const struct config *config) {
    FOR_EACH(notice, config->notices, config->n_notices)
        log_warning("%s", *notice);
}

int daemon_reload(struct daemon *daemon) {
    struct config *config;

    free(TAKE_PTR(daemon->config_problem));
    int r = config_load(daemon->options.config_path, &config, &daemon->config_problem);
    if (r < 0) {
        log_error("%s; the old settings stay", daemon->config_problem);
        return r;
    }
    log_notices(config);
    node_set_config(daemon->node, config);
    daemon->leaving = false;
    liaisons_reset(daemon);
    log_info("the configuration was reloaded");
    return 0;
}

static int on_signal(sd_event_source *source, const struct signalfd_siginfo *info, void *userdata) {
    struct daemon *daemon = userdata;

    if (info->ssi_signo == SIGHUP) {
        daemon_reload(daemon);
        return 0;
    }
    sd_notify(false, "STOPPING=1");
    services_stop(daemon);
    FOR_EACH(job, daemon->jobs, daemon->n_jobs)
        if (job->phase != JOB_NONE && process_is_alive(job->span.worker))
            job_note_seen(job);
    daemon->stop_by_usec = daemon->stop_by_usec ?: now_usec() + STOP_LIMIT_USEC;
    wake(daemon);
    return 0;
}

static int set_up_process(struct daemon *daemon) {
    static const int handled[] = {SIGTERM, SIGINT, SIGHUP};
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

void daemon_done(struct daemon *daemon) {
    server_free(daemon->server);
    exporter_done(&daemon->exporter);
    liaisons_done(daemon);
    json_decref(daemon->events);
    json_decref(daemon->queued_verdicts);
    json_decref(daemon->counters);
    services_done(daemon);
    watches_done(daemon);
    sweeps_done(daemon);
    jobs_done(daemon);
    recovery_done(&daemon->recovery);
    recorder_done(&daemon->recorder);
    json_decref(daemon->outages);
    json_decref(daemon->image_book);
    json_decref(daemon->image_origins);
    cleaner_done(&daemon->cleaner);
    publisher_done(&daemon->publisher);
    store_done(&daemon->store);
    node_free(daemon->node);
    sd_event_unref(daemon->event);
    json_decref(daemon->logged_findings);
    json_decref(daemon->logged_verdicts);
    free(daemon->status_line);
    free(daemon->config_problem);
}

static int fail(const char *what, const char *where, int error) {
    log_error("%s%s: %s", what, where,
              error == -EBUSY || error == -EADDRINUSE ? "another daemon is using it"
                                                      : error_text(error));
    return EXIT_UNKNOWN;
}

/* A child that the last daemon had only just started still has its socket and its lock. */
static bool wait_if_taken(const struct daemon *daemon, int result) {
    if ((result != -EBUSY && result != -EADDRINUSE) ||
        now_usec() - daemon->started_usec >= HANDOVER_LIMIT_USEC)
        return false;
    sleep_usec(20 * USEC_PER_MSEC);
    return true;
}

int daemon_run(const struct daemon_options *options) {
    _cleanup_(daemon_done) struct daemon daemon = {.options = *options, .started_usec = now_usec()};
    _cleanup_(config_freep) struct config *config = NULL;
    _cleanup_json_ json_t *state = NULL;

    store_init(&daemon.store, options->state_dir);
    int r = set_up_process(&daemon);
    if (r < 0)
        return fail("cannot set up the event loop", "", r);
    if (config_load(options->config_path, &config, &daemon.config_problem) < 0) {
        log_error("%s", daemon.config_problem);
        return EXIT_USAGE;
    }
    log_notices(config);
    http_init();
    boot_id_read(daemon.boot_id);

    r = node_new(daemon.event, TAKE_PTR(config),
                 &(struct node_options){.sysroot = options->sysroot,
                                        .periodic = true,
                                        .more_probes = sweeps_probes,
                                        .on_pass = on_pass,
                                        .userdata = &daemon},
                 &daemon.node);
    if (r < 0)
        return fail("cannot start", "", r);
    bool made;
    do
        r = socket_listen(options->socket_path, &made);
    while (wait_if_taken(&daemon, r));
    if (r >= 0)
        r = server_new(daemon.event, r, made ? options->socket_path : NULL,
                       (struct server_owner){daemon_on_request, caller_find_job, &daemon},
                       &daemon.server);
    if (r < 0)
        return fail("cannot listen on ", options->socket_path, r);
    do
        r = store_open(&daemon.store, daemon.event, wake, &daemon, &state);
    while (wait_if_taken(&daemon, r));
    if (r < 0)
        return fail("cannot use ", daemon.store.copies[0].folder, r);
    publisher_init(&daemon.publisher, &daemon.store, options->socket_path);
    daemon.recorder = (struct recorder){daemon.node, daemon.store.copies[0].folder};
    daemon_load(&daemon, state);

    r = sd_event_loop(daemon.event);
    return r < 0 ? fail("the event loop failed", "", r) : r;
}

int daemon_thaw(const struct daemon_options *options) {
    _cleanup_(daemon_done) struct daemon daemon = {0};

    store_init(&daemon.store, options->state_dir);
    boot_id_read(daemon.boot_id);

    _cleanup_json_ json_t *state = store_peek(&daemon.store);
    services_load(&daemon, json_object_get(state, "runners"),
                  streq(json_get_string(state, "boot_id"), daemon.boot_id));
    return EXIT_HEALTHY;
}
