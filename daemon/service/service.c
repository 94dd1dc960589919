#include "daemon/service/service.h"

#include "common/log.h"
#include "daemon/service/withdrawal.h"

/* Its wrapper may register it first. That is watched for only if it must not run. */
#define REGISTRATION_USEC (10 * USEC_PER_MINUTE)
#define LOOK_USEC (200 * USEC_PER_MSEC)

struct service {
    struct withdrawal withdrawal;
    uint64_t out_since_wall_usec;
    struct process_id restart_of; /* the listener that is to be replaced */
    uint64_t last_change;         /* for which it was restarted unasked */
    bool in_loop;                 /* a run.sh loop has waited for it */
    uint64_t next_look_usec;
};

#define FOR_EACH_SERVED(runner, node)                                        \
    FOR_EACH(runner, (node)->world.all_runners, (node)->world.n_all_runners) \
        if ((*(runner))->service)

static struct service *service_new(struct node *node, const struct store *store,
                                   const struct runner *runner) {
    return xmemdup(&(struct service){{node, store, runner}}, sizeof(struct service));
}

static const char *restart_obstacle(const struct service *service, const struct runner *runner) {
    if (!runner->settings.runner.enrolled)
        return "it is not enrolled";
    if (!runner->settings.local.enabled)
        return "[local] enabled is no";
    if (runner->listener.pid == 0 && !runner->stopped_by_us)
        return "it is not running, and we start only what we stopped";
    if (!*runner->unit.name && runner_is_in_container(runner))
        return runner->stopped_by_us || runner_container_comes_back(runner)
                   ? NULL
                   : "we could not start its container again";
    if (!*runner->unit.name && !service->in_loop)
        return "it has no unit and no `runner-health wait` loop, so nothing would start it again";
    return NULL;
}

const char *service_restart(const struct runner *runner) {
    struct service *service = runner->service;
    const char *obstacle = restart_obstacle(service, runner);

    if (obstacle)
        return obstacle;
    service->restart_of = runner->listener;
    log_info("runner %s is to be restarted between jobs", runner->name);
    return NULL;
}

static void restart_if_changed(struct service *service, const struct runner *runner) {
    struct subject subject =
        subject_of_runner(&service->withdrawal.node->world, (struct runner *)runner);
    const struct runner_file_facts *files = facts_runner_files(&subject);

    /* A user's manager keeps its own groups, so a restart below it would not help. */
    bool helps = runner->env_changed ||
                 (runner->groups_changed && *runner->unit.name && !runner->unit.of_user);
    bool comes_back = files && files->env_error == 0;
    if (!runner->settings.local.restart_on_change || !runner_is_tended(runner) || !helps ||
        !comes_back || process_id_equal(service->restart_of, runner->listener))
        return;
    /* Once for each content, or a .env dated in the future would restart it for ever. */
    uint64_t change =
        files->env_digest +
        sample_version(subject_sample(&subject, PROBE_account)) * runner->groups_changed + 1;
    if (change != service->last_change && !service_restart(runner))
        service->last_change = change;
}

static bool expects_listener(const struct service *service) {
    return !node_has_reached(service->withdrawal.node, service->withdrawal.expect_until_usec);
}

bool service_is_at_rest(const struct runner *runner) {
    return runner->listener.pid == 0 && !runner_live_job(runner) &&
           runner->service->withdrawal.action == ACTION_NONE && !expects_listener(runner->service);
}

void service_note_turned_away(const struct runner *runner, const struct unit_id *unit) {
    struct withdrawal *withdrawal = &runner->service->withdrawal;

    if (runner->listener.pid > 0)
        return;
    if (!withdrawal->receipt.withdrawn) {
        log_info("runner %s was kept from starting; we will start %s when it may run", runner->name,
                 unit->name);
        /* Someone wants it started, whether or not it is enabled. */
        withdrawal->receipt.was_enabled = withdrawal->receipt_before.was_enabled = false;
    }
    withdrawal->expect_until_usec = 0;
    withdrawal->receipt.withdrawn = withdrawal->receipt_before.withdrawn = true;
    withdrawal->receipt.unit = withdrawal->receipt_before.unit = *unit;
    withdrawal->turned_away = true;
    node_wake(withdrawal->node);
}

static void update_desired(struct service *service, struct runner *runner) {
    struct node *node = service->withdrawal.node;
    struct subject subject = subject_of_runner(&node->world, runner);
    const struct runner_unit *unit = unit_facts_find(facts_units(&subject), &runner->unit);
    enum side side = runner->placement.side;

    /* Its gate said no while there was no daemon to tell. */
    if (unit && unit->state == SERVICE_SKIPPED && unit->has_gate && side == SIDE_OUT &&
        !service->withdrawal.receipt.withdrawn && service->withdrawal.error != -ENOLINK)
        service_note_turned_away(runner, &unit->id);
    restart_if_changed(service, runner);
    if (service->restart_of.pid > 0 &&
        (!process_is_alive(service->restart_of) || !runner->settings.runner.enrolled)) {
        service->restart_of = (struct process_id){0};
        /* Or a report could show the old listener as if it were the new one. */
        node_reshape(node);
    }

    service->withdrawal.desired = (struct desired){
        .runner = runner,
        .unit_state = unit ? unit->state : SERVICE_STOPPED,
        .unit_is_enabled = unit && unit->is_enabled,
        .side = service->restart_of.pid > 0             ? SIDE_OUT
                : side == SIDE_IN && node->must_reshape ? SIDE_AS_IS
                                                        : side,
        .in_doubt = side == SIDE_AS_IS && runner->placement.reason == REASON_DOUBT,
        .now_usec = node->now.usec,
    };
}

/* Where we stop the listener, a job that it had taken before the hold may still run. Elsewhere only
 * a job that is past its started hook may. */
static bool may_still_work(const struct service *service, const struct runner *runner) {
    const struct job *job = runner_live_job(runner);

    if (!runner_may_be_stopped(runner))
        return job && !job_is_starting(job);
    return job || runner->listener.pid > 0 || expects_listener(service);
}

static void note_readiness(const struct service *service, struct runner *runner) {
    struct node *node = service->withdrawal.node;
    bool is_out = runner->placement.side == SIDE_OUT;
    bool is_held_out =
        runner->placement.hold && is_out &&
        (runner->is_held_out || (node->is_ready && !may_still_work(service, runner)));
    bool is_down =
        node->is_ready && !is_out && runner->listener.pid == 0 && !runner_live_job(runner);

    if (is_held_out != runner->is_held_out)
        node_wake(node);
    runner->is_held_out = is_held_out;
    runner->is_at_rest = service_is_at_rest(runner);
    runner->down_since_usec = is_down ? runner->down_since_usec ?: node->now.usec : 0;
}

/* Tells the checks what only the daemon knows. */
static void inform_world(struct service *service, struct runner *runner) {
    const struct receipt *receipt = &service->withdrawal.receipt;
    struct node *node = service->withdrawal.node;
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
    runner->is_withdrawn = receipt->withdrawn;
    runner->stopped_by_us = stopped;
    runner->out_for_usec =
        stopped ? usec_between(service->out_since_wall_usec, node->now.wall_usec) : 0;
}

static void look_for_listener(struct service *service, const struct runner *runner) {
    struct node *node = service->withdrawal.node;

    if (runner->listener.pid > 0)
        service->withdrawal.expect_until_usec = 0;
    if (!service->withdrawal.expect_until_usec ||
        node->now.usec >=
            service->withdrawal.expect_until_usec +
                (service->withdrawal.desired.side == SIDE_OUT ? REGISTRATION_USEC : 0))
        return;
    if (node->now.usec >= service->next_look_usec) {
        sample_refresh(node->world.samples[PROBE_listeners], node->now.usec);
        service->next_look_usec = node->now.usec + LOOK_USEC;
    }
    node_wake_at(node, service->next_look_usec);
}

static bool has_loose_ends(const struct service *service) {
    const struct withdrawal *withdrawal = &service->withdrawal;

    return withdrawal->action != ACTION_NONE || withdrawal->task ||
           receipt_is_ours_to_start(&withdrawal->receipt) || withdrawal->receipt.wrapper.pid > 0;
}

void services_update(struct node *node, const struct store *store) {
    FOR_EACH(each, node->world.all_runners, node->world.n_all_runners) {
        struct runner *runner = *each;

        if (runner->is_present) {
            runner->service = runner->service ?: service_new(node, store, runner);
            inform_world(runner->service, runner);
            look_for_listener(runner->service, runner);
            update_desired(runner->service, runner);
            note_readiness(runner->service, runner);
        } else if (runner->service && node->is_ready && !has_loose_ends(runner->service)) {
            free(TAKE_PTR(runner->service));
        } else if (runner->service) {
            runner->service->withdrawal.desired = (struct desired){
                .side = node->is_ready ? SIDE_IN : SIDE_AS_IS, .now_usec = node->now.usec};
        }
    }
}

/* While the world is out of date, another pass follows at once. */
void services_plan(struct node *node) {
    FOR_EACH_SERVED(runner, node)
    if (!node->must_reshape)
        withdrawal_plan(&(*runner)->service->withdrawal);
}

void services_act(struct node *node) {
    FOR_EACH_SERVED(runner, node)
    if (!node->must_reshape)
        withdrawal_act(&(*runner)->service->withdrawal);
}

void services_stop(struct node *node) {
    FOR_EACH_SERVED(runner, node)
    withdrawal_stop(&(*runner)->service->withdrawal);
}

void services_done(struct node *node) {
    services_stop(node);
    FOR_EACH_SERVED(runner, node)
    free(TAKE_PTR((*runner)->service));
}

bool services_are_restored(const struct node *node) {
    FOR_EACH_SERVED(runner, node)
    if (has_loose_ends((*runner)->service))
        return false;
    return true;
}

void services_save(const struct node *node, json_t *state) {
    FOR_EACH_SERVED(runner, node) {
        const struct service *service = (*runner)->service;

        json_object_update_new(
            json_array_get(json_object_get(state, "runners"),
                           (size_t)(runner - node->world.all_runners)),
            must(json_pack(
                "{so sI so sb sb so*}", "receipts", receipt_save(&service->withdrawal.receipt),
                "out_since_usec", (json_int_t)service->out_since_wall_usec, "restart_of",
                process_id_to_json(service->restart_of), "in_loop", service->in_loop, "held_out",
                (*runner)->is_held_out, "folder",
                runner_is_known_by_container(*runner) ? json_text((*runner)->directory) : NULL)));
    }
}

void services_load(struct node *node, const struct store *store, const json_t *state,
                   bool same_boot) {
    const json_t *saved;
    size_t i;

    json_array_foreach(json_object_get(state, "runners"), i, saved) {
        struct runner *runner = node->world.all_runners[i];
        struct service *service = runner->service = service_new(node, store, runner);

        service->withdrawal.receipt = receipt_load(json_object_get(saved, "receipts"), same_boot);
        service->out_since_wall_usec = json_get_u64(saved, "out_since_usec");
        service->in_loop = json_get_bool(saved, "in_loop");
        runner->is_held_out = json_get_bool(saved, "held_out");
        /* With no listener, nothing else leads into its container. */
        runner->wrapper = service->withdrawal.receipt.wrapper;
        if (runner_is_known_by_container(runner))
            COPY_STRING(runner->directory, json_get_string(saved, "folder"));
        if (same_boot)
            service->restart_of = process_id_from_json(json_object_get(saved, "restart_of"));
    }
}

void services_thaw(const json_t *state) {
    const json_t *saved;
    size_t i;

    json_array_foreach(json_object_get(state, "runners"), i, saved)
        receipt_load(json_object_get(saved, "receipts"), true);
}

bool service_await_pause(const struct runner *runner, uint64_t hook_usec) {
    struct withdrawal *withdrawal = &runner->service->withdrawal;
    struct receipt scratch = withdrawal->receipt;
    struct node *node = withdrawal->node;

    if (withdrawal_holds_listener(withdrawal) ||
        (!node->must_reshape && (runner->listener.pid == 0 ||
                                 plan_action(&withdrawal->desired, &scratch) != ACTION_WITHDRAW)))
        return false;
    withdrawal->desired.hook_open = true;
    withdrawal->desired.hook_usec = hook_usec;
    node_wake_at(node, node->now.usec + 2 * USEC_PER_MSEC);
    return true;
}

void service_note_loop(const struct runner *runner) {
    runner->service->in_loop = true;
}

void service_expect_listener(const struct runner *runner) {
    if (runner->listener.pid == 0)
        withdrawal_expect_listener(&runner->service->withdrawal);
}

static const char *state_name(const struct service *service, const struct runner *runner) {
    const struct withdrawal *withdrawal = &service->withdrawal;
    struct subject subject = subject_of_runner(&withdrawal->node->world, (struct runner *)runner);

    if (runner_live_job(runner))
        return "busy";
    if (withdrawal->action == ACTION_WITHDRAW ||
        (runner->listener.pid > 0 && withdrawal->desired.side == SIDE_OUT &&
         runner->settings.local.enabled))
        return "stopping";
    if (runner->listener.pid > 0)
        return runner_lacks_session(&subject) ? "connecting" : "idle";
    if (expects_listener(service) || (runner->stopped_by_us && withdrawal->desired.side == SIDE_IN))
        return "starting";
    return runner->stopped_by_us ? "withdrawn" : "down";
}

void service_report(const struct runner *runner, json_t *entry, json_t *problems) {
    const struct service *service = runner->service;
    const char *state = state_name(service, runner);
    int error = service->withdrawal.error;

    if (error < 0 && error != -EBUSY && error != -ENOLINK &&
        streq(state, service->withdrawal.last_action == ACTION_RESTORE ? "starting" : "stopping"))
        json_array_append_new(
            problems, json_textf("%s runner %s fails: %s", state, runner->name, strerror(-error)));
    json_object_update_new(entry,
                           json_pack("{ss sb sb so}", "state", state, "enforced",
                                     runner_is_tended(runner) && runner->settings.local.enabled,
                                     "restart_pending", service->restart_of.pid > 0, "out_since",
                                     json_date(service->out_since_wall_usec)));
}
