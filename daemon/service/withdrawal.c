#include "daemon/service/withdrawal.h"

#include <signal.h>

#include "common/file.h"
#include "common/log.h"
#include "common/task.h"
#include "daemon/service/container.h"
#include "daemon/service/unit.h"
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
/* A listener is polling about a second after its start, and may take a job at once. */
#define EXPECT_USEC (15 * USEC_PER_SEC)

static void resume_listener(struct receipt *receipt) {
    _cleanup_close_ int fd = receipt->paused ? process_open(receipt->listener) : -1;

    if (fd >= 0)
        pidfd_signal(fd, SIGCONT);
    receipt->paused = false;
}

static void log_outcome(const struct withdrawal *withdrawal, int result) {
    const char *name = withdrawal->runner->name,
               *action = withdrawal->action == ACTION_WITHDRAW ? "withdraw" : "restore";
    const char *const *fields = LOG_FIELDS("MESSAGE_ID", SERVICE_MESSAGE_ID, "RUNNER", name,
                                           "ORCHESTRATOR", "local", "ACTION", action);

    if (result == 0)
        log_fields(LOG_NOTICE, fields, "runner %s was %s", name,
                   withdrawal->action == ACTION_WITHDRAW ? "taken out of service" : "started");
    else if (result == -ENOLINK && result != withdrawal->error)
        log_fields(LOG_NOTICE, fields, "runner %s stays down, since %s has been disabled", name,
                   withdrawal->receipt.unit.name);
    else if (result != -EBUSY && result != withdrawal->error)
        log_fields(LOG_ERR, fields, "cannot %s runner %s: %s; we will try again", action, name,
                   error_text(result));
}

void withdrawal_expect_listener(struct withdrawal *withdrawal) {
    withdrawal->expect_until_usec = now_usec() + EXPECT_USEC;
    node_wake(withdrawal->node);
}

static void on_done(void *shared, int result, void *userdata) {
    struct withdrawal *withdrawal = userdata;
    const struct progress *progress = shared;
    struct backoff *backoff = &withdrawal->backoff;
    uint64_t time_usec = now_usec();

    /* If a signal ended the child, the intent stands: it may have been carried out. */
    if (!progress)
        withdrawal->receipt = withdrawal->receipt_before;
    else if (progress->has_receipt && !withdrawal->turned_away)
        withdrawal->receipt.withdrawn = progress->receipt.withdrawn;
    resume_listener(&withdrawal->receipt);
    log_outcome(withdrawal, result);

    /* A start is repeated until a listener stays up. A withdrawal is too urgent to back off far. */
    if (result == -EBUSY)
        backoff->due_usec = time_usec + BUSY_RETRY_USEC;
    else if (withdrawal->action == ACTION_WITHDRAW)
        *backoff = (struct backoff){.due_usec = result < 0 ? time_usec + FIRST_RETRY_USEC : 0};
    else
        backoff_note_failure(backoff, time_usec, FIRST_RETRY_USEC, LAST_RETRY_USEC);
    if (withdrawal->action == ACTION_RESTORE && result != -ENOLINK)
        withdrawal_expect_listener(withdrawal);

    withdrawal->error = result;
    withdrawal->last_action = withdrawal->action;
    withdrawal->action = ACTION_NONE;
    /* What was true before the action no longer is. */
    withdrawal->finished_usec = time_usec;
    node_discover(withdrawal->node, time_usec);
    node_reshape(withdrawal->node);
}

static int run_child(void *shared, void *userdata) {
    const struct withdrawal *withdrawal = userdata;
    struct progress *progress = shared;

    progress->receipt = withdrawal->receipt;
    int r = withdrawal->action == ACTION_WITHDRAW ? unit_withdraw(&withdrawal->desired, progress)
            : progress->receipt.wrapper.pid > 0
                ? container_restore(withdrawal->node->world.settings, &progress->receipt)
                : unit_restore(&progress->receipt);

    /* Otherwise the receipt stands until a listener is seen. */
    if (!withdrawal->desired.runner && withdrawal->action == ACTION_RESTORE &&
        (r >= 0 || r == -ENOENT))
        progress->receipt.withdrawn = false;
    progress->has_receipt = true;
    return r;
}

void withdrawal_plan(struct withdrawal *withdrawal) {
    const struct desired *desired = &withdrawal->desired;
    struct node *node = withdrawal->node;
    struct receipt receipt =
        withdrawal->action == ACTION_NONE ? withdrawal->receipt : withdrawal->receipt_before;

    if (withdrawal->task)
        return;
    container_tidy(&receipt);
    enum action action = plan_action(desired, &receipt);
    container_tidy(&receipt);
    struct process_id listener = desired->runner ? desired->runner->listener : receipt.listener;
    if (action != ACTION_NONE && action == withdrawal->action &&
        process_id_equal(listener, withdrawal->planned_for))
        return;

    if (receipt.withdrawn != withdrawal->receipt.withdrawn)
        node_wake(node);
    withdrawal->receipt = withdrawal->receipt_before = receipt;
    withdrawal->action = ACTION_NONE;

    bool is_new_chance = desired->hook_open && withdrawal->error == -EBUSY &&
                         withdrawal->finished_usec < desired->hook_usec;
    if (action == ACTION_NONE || (action == withdrawal->last_action && !is_new_chance &&
                                  !node_has_reached(node, withdrawal->backoff.due_usec)))
        return;
    if (node->now.usec > withdrawal->finished_usec + SETTLED_USEC)
        withdrawal->backoff.n_failures = 0;
    withdrawal->action = action;
    withdrawal->planned_for = listener;
    withdrawal->planned_usec = node->now.usec;
    withdrawal->planned_mark = store_mark(withdrawal->store);
    plan_note_intent(action, desired, &withdrawal->receipt);
}

void withdrawal_act(struct withdrawal *withdrawal) {
    if (withdrawal->action != ACTION_NONE && !withdrawal->task &&
        (store_has_saved(withdrawal->store, withdrawal->planned_mark) ||
         node_has_reached(withdrawal->node, withdrawal->planned_usec + INTENT_LIMIT_USEC))) {
        withdrawal->turned_away = false;
        task_start(withdrawal->node->event,
                   &(struct task_spec){.shared_size = sizeof(struct progress),
                                       .timeout_usec = ACTION_TIMEOUT_USEC,
                                       .run = run_child,
                                       .on_done = on_done,
                                       .userdata = withdrawal},
                   &withdrawal->task);
    }
    if (withdrawal->task)
        ((struct progress *)task_shared(withdrawal->task))->side = withdrawal->desired.side;
}

bool withdrawal_holds_listener(const struct withdrawal *withdrawal) {
    return withdrawal->task &&
           ((const struct progress *)task_shared(withdrawal->task))->holds_listener;
}

void withdrawal_stop(struct withdrawal *withdrawal) {
    task_abandon(withdrawal->task);
    resume_listener(&withdrawal->receipt);
    withdrawal->action = ACTION_NONE;
}

json_t *receipt_save(const struct receipt *receipt) {
    if (!receipt->withdrawn && !receipt->paused && !receipt->watch_until_usec &&
        receipt->wrapper.pid == 0)
        return must(json_object());
    json_t *local = must(json_pack(
        "{sb ss so sb so sb sI}", "withdrawn", receipt->withdrawn, "unit", receipt->unit.name,
        "unit_uid", receipt->unit.of_user ? json_integer(receipt->unit.uid) : json_null(),
        "was_enabled", receipt->was_enabled, "listener", process_id_to_json(receipt->listener),
        "paused", receipt->paused, "watch_until_usec", (json_int_t)receipt->watch_until_usec));

    if (receipt->wrapper.pid > 0)
        json_object_update_new(
            local, json_pack("{so ss sb}", "wrapper", process_id_to_json(receipt->wrapper),
                             "container", receipt->container_id, "released", receipt->is_released));
    return must(json_pack("{so}", "local", local));
}

struct receipt receipt_load(const json_t *saved, bool same_boot) {
    const json_t *local = json_object_get(saved, "local");
    struct receipt receipt = {.withdrawn = json_get_bool(local, "withdrawn"),
                              .unit.of_user = json_is_integer(json_object_get(local, "unit_uid")),
                              .unit.uid = (uid_t)json_get_u64(local, "unit_uid"),
                              .was_enabled = json_get_bool(local, "was_enabled"),
                              .acted_usec = now_usec()};

    COPY_STRING(receipt.unit.name, json_get_string(local, "unit"));
    if (!same_boot)
        return receipt;
    receipt.listener = process_id_from_json(json_object_get(local, "listener"));
    receipt.watch_until_usec = json_get_u64(local, "watch_until_usec");
    receipt.paused = json_get_bool(local, "paused");
    receipt.wrapper = process_id_from_json(json_object_get(local, "wrapper"));
    receipt.is_released = json_get_bool(local, "released");
    COPY_STRING(receipt.container_id, json_get_string(local, "container"));
    resume_listener(&receipt);
    return receipt;
}
