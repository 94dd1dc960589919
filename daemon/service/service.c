/* The record of each runner's service: what is wanted of it, and what the routes ask about it. */
#include "daemon/service/service.h"

#include "common/log.h"

/* A listener is polling about a second after its start, and may take a job at once. */
#define EXPECT_USEC (15 * USEC_PER_SEC)
/* Its wrapper may register it first. That is watched for only if it must not run. */
#define REGISTRATION_USEC (10 * USEC_PER_MINUTE)
#define LOOK_USEC (200 * USEC_PER_MSEC)

struct service *service_get(struct daemon *daemon, const char *name) {
    static const struct orchestrator *const orchestrators[ORCHESTRATOR_COUNT] = {ORCHESTRATOR_LIST};

    FOR_EACH(service, daemon->services, daemon->n_services)
        if (streq((*service)->name, name))
            return *service;

    struct service *service = *ARRAY_APPEND(daemon->services, daemon->n_services) =
        xcalloc(1, sizeof(*service));
    service->daemon = daemon;
    COPY_STRING(service->name, name);
    for (size_t i = 0; i < ORCHESTRATOR_COUNT; i++)
        service->dealings[i] = (struct dealing){orchestrators[i], service};
    return service;
}

static const char *restart_obstacle(const struct service *service, const struct runner *runner) {
    if (!runner->settings.runner.enrolled)
        return "it is not enrolled";
    if (!runner_is_enforced(runner))
        return "runner-health is in observe mode";
    if (!runner->settings.local.enabled)
        return "[local] enabled is no";
    if (runner->listener.pid == 0 && !runner->stopped_by_us)
        return "it is not running, and we start only what we stopped";
    if (!*runner->unit.name && !service->in_loop)
        return "it has no unit and no `runner-health wait` loop, so nothing would start it again";
    return NULL;
}

const char *service_restart(struct daemon *daemon, const struct runner *runner) {
    struct service *service = service_get(daemon, runner->name);
    const char *obstacle = restart_obstacle(service, runner);

    if (obstacle)
        return obstacle;
    service->restart_of = runner->listener;
    log_info("runner %s is to be restarted between jobs", runner->name);
    return NULL;
}

static void restart_if_changed(struct service *service, const struct runner *runner) {
    struct subject subject =
        subject_of_runner(&service->daemon->node->world, (struct runner *)runner);
    const struct runner_file_facts *files = facts_runner_files(&subject);

    /* A user's manager keeps its own groups, so a restart below it would not help. */
    bool helps = runner->env_changed ||
                 (runner->groups_changed && *runner->unit.name && !runner->unit.of_user);
    bool comes_back = files && files->env_error == 0;
    if (!runner->settings.local.restart_on_change || !helps || !comes_back ||
        process_id_equal(service->restart_of, runner->listener))
        return;
    /* Once for each content, or a .env dated in the future would restart it for ever. */
    uint64_t change =
        files->env_digest +
        sample_version(subject_sample(&subject, PROBE_account)) * runner->groups_changed + 1;
    if (change != service->last_change && !service_restart(service->daemon, runner))
        service->last_change = change;
}

enum placement service_placement(const struct daemon *daemon, const struct runner *runner) {

    if (recovery_wants_out(&daemon->recovery, runner))
        return PLACE_OUT;
    return standing_placement(node_standing(daemon->node, runner), &runner->settings,
                              daemon->node->now.usec);
}

static void update_desired(struct service *service, struct runner *runner) {
    struct node *node = service->daemon->node;
    struct subject subject = subject_of_runner(&node->world, runner);
    const struct runner_unit *unit = unit_facts_find(facts_units(&subject), &runner->unit);
    const struct standing *standing = node_standing(node, runner);
    enum placement placement = service_placement(service->daemon, runner);

    restart_if_changed(service, runner);
    if (service->restart_of.pid > 0 &&
        (!process_is_alive(service->restart_of) || !runner_is_enforced(runner))) {
        service->restart_of = (struct process_id){0};
        /* Or a report could show the old listener as if it were the new one. */
        node_reshape(node);
    }

    bool out = placement == PLACE_OUT || service->restart_of.pid > 0;
    service->desired = (struct desired){
        .runner = runner,
        .unit_state = unit ? unit->state : SERVICE_STOPPED,
        .out = out,
        .in = !out && placement == PLACE_IN && !node->must_reshape,
        .in_doubt = placement == PLACE_AS_IS && standing->in_doubt,
    };
    service->held_out =
        standing->held && runner_is_enforced(runner) &&
        (service->held_out ||
         (service->daemon->ready && runner->listener.pid == 0 && runner->phase == JOB_NONE));
    if (placement == PLACE_AS_IS && !standing->in_doubt && standing->verdict == VERDICT_UNKNOWN &&
        node->now.usec < standing->since_usec + runner->settings.daemon.unknown_limit_usec)
        node_wake_at(node, standing->since_usec + runner->settings.daemon.unknown_limit_usec);
}

/* Tells the checks what only the daemon knows. */
static void inform_world(struct service *service, struct runner *runner) {
    const struct receipt *receipt = service_local(service);
    struct node *node = service->daemon->node;
    bool stopped = receipt->withdrawn && runner->listener.pid == 0;

    if (stopped != runner->stopped_by_us)
        node_wake(node);
    if (stopped && !*runner->unit.name && *receipt->unit.name) {
        runner->unit = receipt->unit;
        node_reshape(node);
    }
    if (!receipt->withdrawn)
        service->out_since_wall_usec = 0;
    else if (stopped && !service->out_since_wall_usec)
        service->out_since_wall_usec = node->now.wall_usec;
    runner->stopped_by_us = stopped;
    runner->out_for_usec =
        stopped ? usec_between(service->out_since_wall_usec, node->now.wall_usec) : 0;
    runner->docker_seen = service->docker_seen |= runner->docker_seen;
}

static void look_for_listener(struct service *service, const struct runner *runner) {
    struct node *node = service->daemon->node;

    if (runner->listener.pid > 0)
        service->expect_until_usec = 0;
    if (!service->expect_until_usec ||
        node->now.usec >=
            service->expect_until_usec + (service->desired.out ? REGISTRATION_USEC : 0))
        return;
    if (node->now.usec >= service->next_look_usec) {
        sample_refresh(node->world.samples[PROBE_listeners], node->now.usec);
        service->next_look_usec = node->now.usec + LOOK_USEC;
    }
    node_wake_at(node, service->next_look_usec);
}

static bool has_loose_ends(const struct service *service) {
    FOR_EACH(dealing, service->dealings, ORCHESTRATOR_COUNT)
        if (dealing->action != ACTION_NONE ||
            (dealing->receipt.withdrawn && *dealing->receipt.unit.name))
            return true;
    return false;
}

/* A runner whose section gets a new name keeps its hold, and stays ours to start. */
static void follow_rename(struct daemon *daemon, const struct runner *runner) {
    struct node *node = daemon->node;
    struct service *former = NULL;

    FOR_EACH(service, daemon->services, daemon->n_services) {
        if (streq((*service)->name, runner->name))
            return;
        if (streq((*service)->directory, runner_key(runner)) &&
            !node_find_runner(node, (*service)->name))
            former = *service;
    }
    if (!former || !runner->settings.runner.enrolled)
        return;
    FOR_EACH(hold, node->policy.holds, node->policy.n_holds)
        if (streq(hold->runner, former->name))
            COPY_STRING(hold->runner, runner->name);
    COPY_STRING(former->name, runner->name);
    node_reshape(node);
}

void services_update(struct daemon *daemon) {
    struct node *node = daemon->node;

    daemon->services_reshape = node->n_reshapes;
    FOR_EACH(runner, node->world.runners, node->world.n_runners) {
        follow_rename(daemon, *runner);
        COPY_STRING(service_get(daemon, (*runner)->name)->directory, runner_key(*runner));
    }
    for (size_t i = daemon->n_services; i-- > 0;) {
        struct service *service = daemon->services[i];
        struct runner *runner = node_find_runner(node, service->name);

        if (runner) {
            inform_world(service, runner);
            update_desired(service, runner);
            look_for_listener(service, runner);
        } else if (has_loose_ends(service) || !daemon->ready) {
            service->desired = (struct desired){.in = daemon->ready};
        } else {
            free(service);
            ARRAY_REMOVE(daemon->services, daemon->n_services, i);
        }
    }
}

bool service_is_at_rest(struct daemon *daemon, const struct runner *runner) {
    const struct service *service = service_get(daemon, runner->name);

    if (daemon->node->now.usec < service->expect_until_usec)
        node_wake_at(daemon->node, service->expect_until_usec);
    return runner->listener.pid == 0 && runner->phase == JOB_NONE &&
           service->dealings[ORCHESTRATOR_LOCAL].action == ACTION_NONE &&
           daemon->node->now.usec >= service->expect_until_usec;
}

bool services_are_restored(const struct daemon *daemon) {
    FOR_EACH(service, daemon->services, daemon->n_services)
        if (has_loose_ends(*service))
            return false;
    return true;
}

bool service_is_held_out(struct daemon *daemon, const struct runner *runner) {
    return service_get(daemon, runner->name)->held_out &&
           policy_find_hold(&daemon->node->policy, runner->name);
}

void service_note_turned_away(struct daemon *daemon, const struct runner *runner,
                              const struct unit_id *unit) {
    struct dealing *dealing = &service_get(daemon, runner->name)->dealings[ORCHESTRATOR_LOCAL];

    if (runner->listener.pid > 0)
        return;
    dealing->service->expect_until_usec = 0;
    if (!dealing->receipt.withdrawn)
        log_info("runner %s was kept from starting; we will start %s when it may run", runner->name,
                 unit->name);
    dealing->receipt.withdrawn = dealing->receipt_before.withdrawn = true;
    dealing->receipt.unit = dealing->receipt_before.unit = *unit;
    dealing->turned_away = true;
    node_wake(daemon->node);
}

void service_note_loop(struct daemon *daemon, const struct runner *runner) {
    service_get(daemon, runner->name)->in_loop = true;
}

void service_expect_listener(struct daemon *daemon, const struct runner *runner) {
    service_get(daemon, runner->name)->expect_until_usec = daemon->node->now.usec + EXPECT_USEC;
    node_wake(daemon->node);
}

void services_forget_docker(struct daemon *daemon) {
    FOR_EACH(service, daemon->services, daemon->n_services)
        (*service)->docker_seen = false;
    FOR_EACH(runner, daemon->node->world.runners, daemon->node->world.n_runners)
        (*runner)->docker_seen = false;
}

static const char *state_name(const struct service *service, const struct runner *runner) {
    struct subject subject =
        subject_of_runner(&service->daemon->node->world, (struct runner *)runner);
    bool acting = service->dealings[ORCHESTRATOR_LOCAL].action == ACTION_WITHDRAW;

    if (runner->phase != JOB_NONE)
        return "busy";
    if (acting ||
        (runner->listener.pid > 0 && service->desired.out && runner->settings.local.enabled))
        return "stopping";
    if (runner->listener.pid > 0)
        return runner_lacks_session(&subject) ? "connecting" : "idle";
    if (!runner->stopped_by_us)
        return "down";
    return service->desired.in ? "starting" : "withdrawn";
}

void service_report(struct daemon *daemon, const struct runner *runner, json_t *entry,
                    json_t *problems) {
    const struct service *service = service_get(daemon, runner->name);
    const char *state = state_name(service, runner);

    FOR_EACH(dealing, service->dealings, ORCHESTRATOR_COUNT)
        if (dealing->error < 0 && dealing->error != -EBUSY &&
            streq(state, dealing->last_action == ACTION_RESTORE ? "starting" : "stopping"))
            json_array_append_new(problems, json_textf("%s runner %s fails: %s", state,
                                                       runner->name, strerror(-dealing->error)));
    json_object_update_new(entry,
                           json_pack("{ss sb sb so}", "state", state, "enforced",
                                     runner_is_enforced(runner) && runner->settings.local.enabled,
                                     "restart_pending", service->restart_of.pid > 0, "out_since",
                                     json_date(service->out_since_wall_usec)));
}
