#include "daemon/service/service.h"

#include <signal.h>

#include "common/backoff.h"
#include "common/file.h"
#include "common/log.h"
#include "common/task.h"
#include "daemon/service/container.h"
#include "daemon/service/starter.h"
#include "node/sampling/sampler.h"
#include "node/world/samples.h"

#define SERVICE_MESSAGE_ID "9d03f5a8b1e247c6ae7b20c4d6f8319b"
#define ACTION_TIMEOUT_USEC (3 * USEC_PER_MINUTE)
#define BUSY_RETRY_USEC (250 * USEC_PER_MSEC)
#define FIRST_RETRY_USEC (2 * USEC_PER_SEC)
#define LAST_RETRY_USEC (5 * USEC_PER_MINUTE)
/* A start that has held for this long counts as a success. */
#define SETTLED_USEC (10 * USEC_PER_MINUTE)
/* How long an action waits for its intent to be saved. A stuck disk must not cost a job. */
#define INTENT_LIMIT_USEC USEC_PER_SEC
/* How long we expect a listener after a start. It polls about a second after its own start, and may
 * take a job at once. */
#define EXPECT_USEC (15 * USEC_PER_SEC)
/* A wrapper may register its runner before it starts the listener. We look for the listener that
 * long only if the runner must not work. */
#define REGISTRATION_USEC (10 * USEC_PER_MINUTE)
#define LOOK_USEC (200 * USEC_PER_MSEC)
/* A runner that crashes or hangs is started this many times in a row, which with the back-off takes
 * about 14 minutes. A job ends the row, and so does a listener that is still up much later. */
#define REVIVALS_MAX 10
#define REVIVALS_FORGOTTEN_USEC USEC_PER_HOUR

struct service {
    struct node *node;
    const struct store *store;
    const struct runner *runner;
    struct desired desired;
    uint64_t out_since_wall_usec;
    struct process_id restart_of; /* the listener that is to be replaced */
    uint64_t last_change;         /* a digest of the change that last caused a restart */
    bool in_loop;                 /* a run.sh loop has waited for the runner */
    uint64_t expect_until_usec;   /* until when a listener is on its way */
    uint64_t next_look_usec;      /* when to look for that listener again */
    uint32_t n_revivals;          /* how often in a row we started it after a crash or a hang */
    uint64_t revived_usec;

    struct receipt receipt;
    struct receipt receipt_before; /* to go back to, if the action is dropped before it starts */
    enum action action, last_action;
    struct process_id planned_for; /* the listener at the time when the action was planned */
    bool turned_away;              /* the gate refused the runner while the action ran */
    struct task *task;             /* NULL until the intent has been saved */
    uint64_t planned_usec, planned_mark, finished_usec;
    struct backoff backoff;
    int error; /* the result of the last action */
};

static const struct field service_fields[] = {
    FIELD_AS(&field_receipt, struct service, "receipts", receipt),
    FIELD(struct service, "out_since_usec", out_since_wall_usec),
    FIELD(struct service, "restart_of", restart_of, .flags = FIELD_THIS_BOOT),
    FIELD(struct service, "in_loop", in_loop),
    FIELD(struct service, "revivals", n_revivals, .flags = FIELD_THIS_BOOT | FIELD_OMIT_EMPTY),
    FIELD(struct service, "revived_usec", revived_usec,
          .flags = FIELD_THIS_BOOT | FIELD_OMIT_EMPTY),
    {0},
};

static const struct field runner_fields[] = {FIELD(struct runner, "held_out", is_held_out), {0}};
/* Only a listener shows the folder of a runner that is known by its container. */
static const struct field folder_fields[] = {FIELD(struct runner, "folder", directory), {0}};

#define FOR_EACH_SERVED(runner, node)                                                \
    FOR_EACH(runner, node_world(node)->all_runners, node_world(node)->n_all_runners) \
        if ((*(runner))->service)

static struct service *service_new(struct node *node, const struct store *store,
                                   const struct runner *runner) {
    return xmemdup(&(struct service){.node = node, .store = store, .runner = runner},
                   sizeof(struct service));
}

static void resume_listener(struct receipt *receipt) {
    _cleanup_close_ int fd = receipt->paused ? process_open(receipt->listener) : -1;

    if (fd >= 0)
        pidfd_signal(fd, SIGCONT);
    receipt->paused = false;
}

static void log_outcome(const struct service *service, int result) {
    const char *name = service->runner->name,
               *action = service->action == ACTION_WITHDRAW ? "withdraw" : "restore";
    const char *const *fields = LOG_FIELDS("MESSAGE_ID", SERVICE_MESSAGE_ID, "RUNNER", name,
                                           "ORCHESTRATOR", "local", "ACTION", action);

    if (result == 0)
        log_fields(LOG_NOTICE, fields, "runner %s was %s", name,
                   service->action == ACTION_WITHDRAW ? "taken out of service" : "started");
    else if (result == -ENOLINK && result != service->error)
        log_fields(LOG_NOTICE, fields, "runner %s stays down, since %s has been disabled", name,
                   service->receipt.unit.name);
    else if (result != -EBUSY && result != service->error)
        log_fields(LOG_ERR, fields, "cannot %s runner %s: %s; we will try again", action, name,
                   error_text(result));
}

static void expect_listener(struct service *service) {
    service->expect_until_usec = now_usec() + EXPECT_USEC;
    node_wake(service->node);
}

static void note_revival(struct service *service, const char *cause) {
    service->n_revivals++;
    service->revived_usec = now_usec();
    log_fields(LOG_WARNING, LOG_FIELDS("RUNNER", service->runner->name),
               "runner %s %s, so we start it again (attempt %u)", service->runner->name, cause,
               service->n_revivals);
}

static void on_done(void *shared, int result, void *userdata) {
    struct service *service = userdata;
    const struct progress *progress = shared;
    struct backoff *backoff = &service->backoff;
    uint64_t time_usec = now_usec();

    /* Without shared memory no child was started, so nothing was done. If a signal ended the child,
     * the intent stands, since it may have been carried out. */
    if (!progress)
        service->receipt = service->receipt_before;
    else if (progress->has_receipt && !service->turned_away)
        service->receipt.withdrawn = progress->receipt.withdrawn;
    resume_listener(&service->receipt);
    if (service->action == ACTION_RESTORE && !service->receipt_before.withdrawn &&
        result != -EBUSY && result != -ENOLINK)
        note_revival(service, "has ended unasked");
    log_outcome(service, result);

    /* A start is repeated until a listener stays up. A withdrawal is too urgent to back off far. */
    if (result == -EBUSY)
        backoff->due_usec = time_usec + BUSY_RETRY_USEC;
    else if (service->action == ACTION_WITHDRAW)
        *backoff = (struct backoff){.due_usec = result < 0 ? time_usec + FIRST_RETRY_USEC : 0};
    else
        backoff_note_failure(backoff, time_usec, FIRST_RETRY_USEC, LAST_RETRY_USEC);
    if (service->action == ACTION_RESTORE && result != -ENOLINK)
        expect_listener(service);

    service->error = result;
    service->last_action = service->action;
    service->action = ACTION_NONE;
    /* The samples from before the action are out of date. */
    service->finished_usec = time_usec;
    node_discover(service->node, time_usec);
    node_reshape(service->node);
}

static int run_child(void *shared, void *userdata) {
    const struct service *service = userdata;
    struct progress *progress = shared;
    const struct starter_operations *starter =
        starter_operations(receipt_starter(&service->receipt));
    int r = 0;

    progress->receipt = service->receipt;
    if (service->action == ACTION_WITHDRAW)
        r = starter->withdraw(&service->desired, progress);
    else if (starter->restore)
        r = starter->restore(node_world(service->node)->settings, &progress->receipt);

    /* The receipt normally stands until a listener is seen, but we do not look for the listener of
     * a runner that has left the node. */
    if (!service->desired.runner && service->action == ACTION_RESTORE && (r >= 0 || r == -ENOENT))
        progress->receipt.withdrawn = false;
    progress->has_receipt = true;
    return r;
}

/* Chooses the action and writes its intent into the receipt, but does nothing yet. */
static void plan_next_action(struct service *service) {
    const struct desired *desired = &service->desired;
    struct node *node = service->node;
    struct receipt receipt =
        service->action == ACTION_NONE ? service->receipt : service->receipt_before;

    if (service->task)
        return;
    container_tidy(&receipt);
    enum action action = plan_action(desired, &receipt);
    container_tidy(&receipt);
    struct process_id listener = desired->runner ? desired->runner->listener : receipt.listener;
    if (action != ACTION_NONE && action == service->action &&
        process_id_equal(listener, service->planned_for))
        return;

    if (receipt.withdrawn != service->receipt.withdrawn)
        node_wake(node);
    service->receipt = service->receipt_before = receipt;
    service->action = ACTION_NONE;

    bool is_new_chance = desired->hook_open && service->error == -EBUSY &&
                         service->finished_usec < desired->hook_usec;
    if (action == ACTION_NONE || (action == service->last_action && !is_new_chance &&
                                  !node_has_reached(node, service->backoff.due_usec)))
        return;
    if (node_now(node).usec > service->finished_usec + SETTLED_USEC)
        service->backoff.n_failures = 0;
    service->action = action;
    service->planned_for = listener;
    service->planned_usec = node_now(node).usec;
    service->planned_mark = store_mark(service->store);
    plan_note_intent(action, desired, &service->receipt);
}

/* Starts the planned action once its intent is saved, so that a crash cannot lose track of it. */
static void start_action(struct service *service) {
    if (service->action != ACTION_NONE && !service->task &&
        (store_has_saved(service->store, service->planned_mark) ||
         node_has_reached(service->node, service->planned_usec + INTENT_LIMIT_USEC))) {
        service->turned_away = false;
        task_start(node_event(service->node),
                   &(struct task_spec){.shared_size = sizeof(struct progress),
                                       .timeout_usec = ACTION_TIMEOUT_USEC,
                                       .run = run_child,
                                       .on_done = on_done,
                                       .userdata = service},
                   &service->task);
    }
    if (service->task)
        ((struct progress *)task_shared(service->task))->side = service->desired.side;
}

static bool holds_listener(const struct service *service) {
    return service->task && ((const struct progress *)task_shared(service->task))->holds_listener;
}

static void abandon_action(struct service *service) {
    task_abandon(service->task);
    resume_listener(&service->receipt);
    service->action = ACTION_NONE;
}

static const char *restart_obstacle(const struct service *service, const struct runner *runner) {
    const struct starter_operations *starter = starter_operations(runner_starter(runner));

    if (!runner->settings.runner.enrolled)
        return "it is not enrolled";
    if (!runner->settings.local.enabled)
        return "[local] enabled is no";
    if (runner->listener.pid == 0 && !runner->stopped_by_us)
        return "it is not running, and we start only what we stopped";
    return starter->find_restart_obstacle ? starter->find_restart_obstacle(runner, service->in_loop)
                                          : NULL;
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
    struct subject subject = subject_of_runner(node_world(service->node), (struct runner *)runner);
    const struct runner_file_facts *files = facts_runner_files(&subject);

    /* A user's service manager keeps the groups that it started with, so restarting one of its
     * units would not bring new groups. */
    bool helps = runner->env_changed ||
                 (runner->groups_changed && *runner->unit.name && !runner->unit.of_user);
    bool comes_back = files && files->env_error == 0;
    if (!runner->settings.local.restart_on_change || !runner_is_tended(runner) || !helps ||
        !comes_back || process_id_equal(service->restart_of, runner->listener))
        return;
    /* Each change causes one restart only, or a .env that is dated in the future would restart the
     * runner for ever. */
    uint64_t change =
        files->env_digest +
        sample_version(subject_sample(&subject, PROBE_account)) * runner->groups_changed + 1;
    if (change != service->last_change && !service_restart(runner))
        service->last_change = change;
}

/* The deserved side counts, so that a sick runner is not started in warn mode either. */
static bool may_be_revived(const struct service *service, const struct runner *runner,
                           const struct runner_unit *unit) {
    return runner_is_tended(runner) && runner_may_be_stopped(runner) &&
           node_is_ready(service->node) && runner->placement.deserved == SIDE_IN &&
           service->n_revivals < REVIVALS_MAX &&
           !(unit && (unit->choice == UNIT_DISABLED || unit->choice == UNIT_MASKED));
}

/* The restart pauses the listener first, and ends it only if it then provably has no job. */
static void restart_if_hung(struct service *service, const struct subject *subject,
                            const struct runner_unit *unit) {
    const struct runner *runner = subject->runner;

    if (runner_has_hung(subject) && service->restart_of.pid == 0 && !service->receipt.withdrawn &&
        process_is_alive(runner->listener) && may_be_revived(service, runner, unit) &&
        !service_restart(runner))
        note_revival(service, "has a listener that has hung");
}

static bool expects_listener(const struct service *service) {
    return !node_has_reached(service->node, service->expect_until_usec);
}

bool service_is_at_rest(const struct runner *runner) {
    return runner->listener.pid == 0 && !runner_live_job(runner) &&
           runner->service->action == ACTION_NONE && !expects_listener(runner->service);
}

void service_note_turned_away(const struct runner *runner, const struct unit_id *unit) {
    struct service *service = runner->service;

    if (runner->listener.pid > 0)
        return;
    if (!service->receipt.withdrawn) {
        log_info("runner %s was kept from starting; we will start %s when it may run", runner->name,
                 unit->name);
        /* Someone tried to start the unit, so we will start it whether or not it is enabled. */
        service->receipt.was_enabled = service->receipt_before.was_enabled = false;
    }
    service->expect_until_usec = 0;
    service->receipt.withdrawn = service->receipt_before.withdrawn = true;
    service->receipt.unit = service->receipt_before.unit = *unit;
    service->turned_away = true;
    node_wake(service->node);
}

/* Works out what is wanted of the runner, from its placement and any pending restart. */
static void update_desired(struct service *service, struct runner *runner) {
    struct node *node = service->node;
    struct subject subject = subject_of_runner(node_world(node), runner);
    const struct runner_unit *unit = unit_facts_find(facts_units(&subject), &runner->unit);
    const struct session_facts *session = facts_session(&subject);
    enum side side = runner->placement.side;

    /* The unit's gate refused a start while there was no daemon to tell. */
    if (unit && unit->state == SERVICE_SKIPPED && unit->has_gate && side == SIDE_OUT &&
        !service->receipt.withdrawn && service->error != -ENOLINK)
        service_note_turned_away(runner, &unit->id);
    if (runner_live_job(runner) ||
        (runner->listener.pid > 0 &&
         node_now(node).usec > service->revived_usec + REVIVALS_FORGOTTEN_USEC))
        service->n_revivals = 0;
    restart_if_changed(service, runner);
    restart_if_hung(service, &subject, unit);
    if (service->restart_of.pid > 0 &&
        (!process_is_alive(service->restart_of) || !runner->settings.runner.enrolled)) {
        service->restart_of = (struct process_id){0};
        /* Without a new look, a report could show the old listener as if it were the new one. */
        node_reshape(node);
    }

    enum side wanted = side;
    if (service->restart_of.pid > 0)
        wanted = SIDE_OUT;
    else if (side == SIDE_IN && !node_is_settled(node))
        wanted = SIDE_AS_IS;
    service->desired = (struct desired){
        .runner = runner,
        .unit_state = unit ? unit->state : SERVICE_STOPPED,
        .unit_is_enabled = unit && unit->choice == UNIT_ENABLED,
        .may_be_revived = may_be_revived(service, runner, unit),
        .lacked_session = session && session->listener.pid == 0 && session->is_missing,
        .side = wanted,
        .in_doubt = side == SIDE_AS_IS && runner->placement.reason == REASON_DOUBT,
        .now_usec = node_now(node).usec,
    };
}

/* Whether a held runner may still run a job. If we stop its listener, any job that the listener
 * took before the hold may run. If we do not, only a job that is past its started hook may. */
static bool may_still_work(const struct service *service, const struct runner *runner) {
    const struct job *job = runner_live_job(runner);

    if (!runner_may_be_stopped(runner))
        return job && !job_is_starting(job);
    return job || runner->listener.pid > 0 || expects_listener(service);
}

static void note_readiness(const struct service *service, struct runner *runner) {
    struct node *node = service->node;
    bool is_out = runner->placement.side == SIDE_OUT;
    bool is_held_out =
        runner->placement.hold && is_out &&
        (runner->is_held_out || (node_is_ready(node) && !may_still_work(service, runner)));
    bool is_down =
        node_is_ready(node) && !is_out && runner->listener.pid == 0 && !runner_live_job(runner);

    if (is_held_out != runner->is_held_out)
        node_wake(node);
    runner->is_held_out = is_held_out;
    runner->is_at_rest = service_is_at_rest(runner);
    if (!is_down)
        runner->down_since_usec = 0;
    else if (!runner->down_since_usec)
        runner->down_since_usec = node_now(node).usec;
}

/* Tells the checks what only the daemon knows. */
static void inform_world(struct service *service, struct runner *runner) {
    const struct receipt *receipt = &service->receipt;
    struct node *node = service->node;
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
        service->out_since_wall_usec = node_now(node).wall_usec;
    runner->is_withdrawn = receipt->withdrawn;
    runner->stopped_by_us = stopped;
    runner->out_for_usec =
        stopped ? usec_between(service->out_since_wall_usec, node_now(node).wall_usec) : 0;
}

static void look_for_listener(struct service *service, const struct runner *runner) {
    struct node *node = service->node;

    if (runner->listener.pid > 0)
        service->expect_until_usec = 0;
    if (!service->expect_until_usec ||
        node_now(node).usec >= service->expect_until_usec +
                                   (service->desired.side == SIDE_OUT ? REGISTRATION_USEC : 0))
        return;
    if (node_now(node).usec >= service->next_look_usec) {
        sample_refresh(node_world(node)->samples[PROBE_listeners], node_now(node).usec);
        service->next_look_usec = node_now(node).usec + LOOK_USEC;
    }
    node_wake_at(node, service->next_look_usec);
}

static bool has_loose_ends(const struct service *service) {
    return service->action != ACTION_NONE || service->task ||
           receipt_is_ours_to_start(&service->receipt) || service->receipt.wrapper.pid > 0;
}

void services_update(struct node *node, const struct store *store) {
    FOR_EACH(each, node_world(node)->all_runners, node_world(node)->n_all_runners) {
        struct runner *runner = *each;

        if (runner->is_present) {
            runner->service = runner->service ?: service_new(node, store, runner);
            inform_world(runner->service, runner);
            look_for_listener(runner->service, runner);
            update_desired(runner->service, runner);
            note_readiness(runner->service, runner);
        } else if (runner->service && node_is_ready(node) && !has_loose_ends(runner->service)) {
            free(TAKE_PTR(runner->service));
        } else if (runner->service) {
            runner->service->desired =
                (struct desired){.side = node_is_ready(node) ? SIDE_IN : SIDE_AS_IS,
                                 .now_usec = node_now(node).usec};
        }
    }
}

/* Nothing is planned or started from a world that is out of date. Another pass follows at once. */
void services_plan(struct node *node) {
    FOR_EACH_SERVED(runner, node)
    if (node_is_settled(node))
        plan_next_action((*runner)->service);
}

void services_act(struct node *node) {
    FOR_EACH_SERVED(runner, node)
    if (node_is_settled(node))
        start_action((*runner)->service);
}

void services_stop(struct node *node) {
    FOR_EACH_SERVED(runner, node)
    abandon_action((*runner)->service);
}

void services_done(struct node *node) {
    services_stop(node);
    FOR_EACH_SERVED(runner, node)
    free(TAKE_PTR((*runner)->service));
}

bool services_are_restored(struct node *node) {
    FOR_EACH_SERVED(runner, node)
    if (has_loose_ends((*runner)->service))
        return false;
    return true;
}

void services_save(struct node *node, json_t *state) {
    FOR_EACH_SERVED(runner, node) {
        size_t index = (size_t)(runner - node_world(node)->all_runners);
        json_t *saved = json_array_get(json_object_get(state, "runners"), index);

        fields_write_into(saved, service_fields, (*runner)->service);
        fields_write_into(saved, runner_fields, *runner);
        if (runner_is_known_by_container(*runner))
            fields_write_into(saved, folder_fields, *runner);
    }
}

/* Also lets a listener go on that the last daemon left paused. */
static void load_service(struct service *service, const json_t *saved, bool same_boot) {
    fields_load(service_fields, service, saved, same_boot);
    service->receipt.acted_usec = now_usec();
    resume_listener(&service->receipt);
}

void services_load(struct node *node, const struct store *store, const json_t *state,
                   bool same_boot) {
    const json_t *saved;
    size_t i;

    json_array_foreach(json_object_get(state, "runners"), i, saved) {
        struct runner *runner = node_world(node)->all_runners[i];

        runner->service = service_new(node, store, runner);
        load_service(runner->service, saved, same_boot);
        fields_load(runner_fields, runner, saved, same_boot);
        if (runner_is_known_by_container(runner))
            fields_load(folder_fields, runner, saved, same_boot);
        /* While a runner has no listener, only its wrapper leads us into its container. */
        runner->wrapper = runner->service->receipt.wrapper;
    }
}

void services_thaw(const json_t *state) {
    const json_t *saved;
    size_t i;

    json_array_foreach(json_object_get(state, "runners"), i, saved)
        load_service(&(struct service){0}, saved, true);
}

bool service_await_pause(const struct runner *runner, uint64_t hook_usec) {
    struct service *service = runner->service;
    struct receipt scratch = service->receipt;
    struct node *node = service->node;

    if (holds_listener(service) ||
        (node_is_settled(node) && (runner->listener.pid == 0 ||
                                   plan_action(&service->desired, &scratch) != ACTION_WITHDRAW)))
        return false;
    service->desired.hook_open = true;
    service->desired.hook_usec = hook_usec;
    node_wake_at(node, node_now(node).usec + 2 * USEC_PER_MSEC);
    return true;
}

void service_note_loop(const struct runner *runner) {
    runner->service->in_loop = true;
}

void service_expect_listener(const struct runner *runner) {
    if (runner->listener.pid == 0)
        expect_listener(runner->service);
}

static const char *state_name(const struct service *service, const struct runner *runner) {
    struct subject subject = subject_of_runner(node_world(service->node), (struct runner *)runner);

    if (runner_live_job(runner))
        return "busy";
    if (service->action == ACTION_WITHDRAW ||
        (runner->listener.pid > 0 && service->desired.side == SIDE_OUT &&
         runner->settings.local.enabled))
        return "stopping";
    if (runner->listener.pid > 0)
        return runner_lacks_session(&subject) ? "connecting" : "idle";
    if (expects_listener(service) || (runner->stopped_by_us && service->desired.side == SIDE_IN))
        return "starting";
    return runner->stopped_by_us ? "withdrawn" : "down";
}

void service_report(const struct runner *runner, json_t *entry, json_t *problems) {
    const struct service *service = runner->service;
    const char *state = state_name(service, runner);
    int error = service->error;

    if (error < 0 && error != -EBUSY && error != -ENOLINK &&
        streq(state, service->last_action == ACTION_RESTORE ? "starting" : "stopping"))
        json_array_append_new(
            problems, json_textf("%s runner %s fails: %s", state, runner->name, strerror(-error)));
    if (service->n_revivals >= REVIVALS_MAX && service->desired.unit_state == SERVICE_CRASHED &&
        streq(state, "down") && !runner->settings.local.restart_dead)
        json_array_append_new(
            problems, json_textf("runner %s has crashed after each of %d starts, and stays down",
                                 runner->name, REVIVALS_MAX));
    json_object_update_new(entry,
                           json_pack("{ss sb sb so}", "state", state, "enforced",
                                     runner_is_tended(runner) && runner->settings.local.enabled,
                                     "restart_pending", service->restart_of.pid > 0, "out_since",
                                     json_date(service->out_since_wall_usec)));
}
