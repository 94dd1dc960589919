#include "common/file.h"
#include "common/log.h"
#include "daemon/service/service.h"

#define SERVICE_MESSAGE_ID "9d03f5a8b1e247c6ae7b20c4d6f8319b"
#define BUSY_RETRY_USEC (250 * USEC_PER_MSEC)
#define FIRST_RETRY_USEC (2 * USEC_PER_SEC)
#define LAST_RETRY_USEC (5 * USEC_PER_MINUTE)
/* A start that has held for this long counts as a success. */
#define SETTLED_USEC (10 * USEC_PER_MINUTE)
/* How long an action waits for its intent to be saved. A stuck disk must not cost a job. */
#define INTENT_LIMIT_USEC USEC_PER_SEC

/* A request within this pass may have changed the runners. Then another pass follows at once. */
static bool services_are_current(const struct daemon *daemon) {
    return !daemon->node->must_reshape && daemon->services_reshape == daemon->node->n_reshapes;
}

static void log_outcome(const struct dealing *dealing, int result) {
    const struct service *service = dealing->service;
    const char *action = dealing->action == ACTION_WITHDRAW ? "withdraw" : "restore";
    const char *const *fields =
        LOG_FIELDS("MESSAGE_ID", SERVICE_MESSAGE_ID, "RUNNER", service->name, "ORCHESTRATOR",
                   dealing->orchestrator->name, "ACTION", action);

    if (result == 0)
        log_fields(LOG_NOTICE, fields, "runner %s was %s", service->name,
                   dealing->action == ACTION_WITHDRAW ? "taken out of service" : "started");
    else if (result != -EBUSY && result != dealing->error)
        log_fields(LOG_ERR, fields, "cannot %s runner %s: %s; we will try again", action,
                   service->name, error_text(result));
}

static void finish(struct dealing *dealing, int result) {
    struct daemon *daemon = dealing->service->daemon;
    const struct runner *runner = node_find_runner(daemon->node, dealing->service->name);
    uint64_t time_usec = now_usec();

    dealing->orchestrator->recover(&dealing->receipt);
    log_outcome(dealing, result);

    /* A start is repeated until a listener stays up. A withdrawal is too urgent to back off far. */
    if (result == -EBUSY)
        dealing->retry_usec = time_usec + BUSY_RETRY_USEC;
    else if (dealing->action == ACTION_WITHDRAW)
        dealing->retry_usec = result < 0 ? time_usec + FIRST_RETRY_USEC : 0;
    else
        dealing->retry_usec =
            time_usec + MIN(FIRST_RETRY_USEC << MIN(dealing->n_attempts, 10), LAST_RETRY_USEC);
    if (result != -EBUSY)
        dealing->n_attempts = dealing->action == ACTION_RESTORE ? dealing->n_attempts + 1 : 0;
    if (runner && dealing->action == ACTION_RESTORE)
        service_expect_listener(daemon, runner);

    dealing->error = result;
    dealing->last_action = dealing->action;
    dealing->action = ACTION_NONE;
    dealing->task = NULL;
    /* What was true before the action no longer is. */
    dealing->finished_usec = time_usec;
    node_discover(daemon->node, time_usec);
    node_reshape(daemon->node);
}

static void on_late(struct task *task, void *userdata) {
    struct dealing *dealing = userdata;

    dealing->orchestrator->recover(&dealing->receipt);
}

static void on_exited(struct task *task, int result, void *userdata) {
    struct dealing *dealing = userdata;
    const struct errand *errand = task_shared(task);

    /* If a signal ended the child, the intent stands: it may have been carried out. */
    if (errand->has_receipt && !dealing->turned_away)
        dealing->receipt.withdrawn = errand->receipt.withdrawn;
    finish(dealing, result);
}

static enum wish wish_of(const struct desired *desired) {
    return desired->out ? WISH_OUT : desired->in ? WISH_IN : WISH_UNDECIDED;
}

static int run_errand(void *shared, void *userdata) {
    const struct dealing *dealing = userdata;
    struct errand *errand = shared;

    errand->receipt = dealing->receipt;
    int r = dealing->orchestrator->apply(dealing->action, &dealing->service->desired, errand);
    errand->has_receipt = true;
    return r;
}

static void plan(struct dealing *dealing) {
    struct desired *desired = &dealing->service->desired;
    struct node *node = dealing->service->daemon->node;
    struct receipt receipt =
        dealing->action == ACTION_NONE ? dealing->receipt : dealing->receipt_before;

    desired->now_usec = node->now.usec;
    enum action action = dealing->orchestrator->plan(desired, &receipt);
    if (action != ACTION_NONE && action == dealing->action &&
        process_id_equal(desired->runner ? desired->runner->listener : receipt.listener,
                         dealing->planned_for))
        return;

    if (receipt.withdrawn != dealing->receipt.withdrawn)
        node_wake(node);
    dealing->receipt = dealing->receipt_before = receipt;
    dealing->action = ACTION_NONE;
    if (action == ACTION_NONE)
        return;
    if (action == dealing->last_action && node->now.usec < dealing->retry_usec &&
        !(desired->hook_open && dealing->error == -EBUSY &&
          dealing->finished_usec < desired->hook_usec)) {
        node_wake_at(node, dealing->retry_usec);
        return;
    }
    if (node->now.usec > dealing->finished_usec + SETTLED_USEC)
        dealing->n_attempts = 0;
    dealing->action = action;
    dealing->planned_for = desired->runner ? desired->runner->listener : receipt.listener;
    dealing->planned_usec = node->now.usec;
    dealing->orchestrator->intend(action, desired, &dealing->receipt);
}

void services_plan(struct daemon *daemon) {
    if (!services_are_current(daemon))
        return;
    FOR_EACH(service, daemon->services, daemon->n_services)
        FOR_EACH(dealing, (*service)->dealings, ORCHESTRATOR_COUNT)
            if (!dealing->task)
                plan(dealing);
}

static void act(struct dealing *dealing) {
    struct daemon *daemon = dealing->service->daemon;
    struct task_spec spec = {
        .shared_size = sizeof(struct errand),
        .timeout_usec = dealing->orchestrator->timeout_usec,
        .run = run_errand,
        .on_late = on_late,
        .on_exit = on_exited,
        .userdata = dealing,
    };

    if (!store_is_settled(&daemon->store) &&
        daemon->node->now.usec < dealing->planned_usec + INTENT_LIMIT_USEC) {
        node_wake_at(daemon->node, dealing->planned_usec + INTENT_LIMIT_USEC);
        return;
    }
    dealing->turned_away = false;

    int r = task_start(daemon->event, &spec, &dealing->task);
    if (r < 0) {
        dealing->receipt = dealing->receipt_before;
        finish(dealing, r);
    }
}

void services_act(struct daemon *daemon) {
    if (!services_are_current(daemon))
        return;
    FOR_EACH(service, daemon->services, daemon->n_services)
        FOR_EACH(dealing, (*service)->dealings, ORCHESTRATOR_COUNT) {
            if (dealing->action != ACTION_NONE && !dealing->task)
                act(dealing);
            if (dealing->task)
                ((struct errand *)task_shared(dealing->task))->wish = wish_of(&(*service)->desired);
        }
}

bool service_await_pause(struct daemon *daemon, const struct runner *runner, uint64_t hook_usec) {
    struct service *service = service_get(daemon, runner->name);
    struct dealing *dealing = &service->dealings[ORCHESTRATOR_LOCAL];
    struct receipt scratch = dealing->receipt;

    if (dealing->task && ((const struct errand *)task_shared(dealing->task))->holds_listener)
        return false;
    if (services_are_current(daemon) &&
        (runner->listener.pid == 0 ||
         dealing->orchestrator->plan(&service->desired, &scratch) != ACTION_WITHDRAW))
        return false;

    service->desired.hook_open = true;
    service->desired.hook_usec = hook_usec;
    node_wake_at(daemon->node, daemon->node->now.usec + 2 * USEC_PER_MSEC);
    return true;
}

void services_stop(struct daemon *daemon) {
    FOR_EACH(service, daemon->services, daemon->n_services)
        FOR_EACH(dealing, (*service)->dealings, ORCHESTRATOR_COUNT) {
            task_abandon(TAKE_PTR(dealing->task));
            dealing->orchestrator->recover(&dealing->receipt);
            dealing->action = ACTION_NONE;
        }
}

void services_done(struct daemon *daemon) {
    services_stop(daemon);
    FOR_EACH(service, daemon->services, daemon->n_services)
        free(*service);
    free(daemon->services);
}
