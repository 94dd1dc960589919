#include "daemon/report/orchestrators.h"

#include "common/file.h"
#include "common/log.h"
#include "daemon/report/remote.h"

#define REMOTE_MESSAGE_ID "b83f61d7c94e4a058d2a7e15f6c0934b"
#define FIRST_RETRY_USEC USEC_PER_SEC
#define ANSWER_MAX_BYTES (4 * MIB)

struct liaison {
    const struct remote *remote;
    struct daemon *daemon;
    json_t *receipt;
    json_t *order; /* the latest that was begun */
    struct task *task;
    bool in_use, is_due, has_intent;
    uint64_t next_usec;  /* of a retry or a refresh */
    uint64_t quiet_usec; /* until when the service wants no call at all */
    unsigned n_failures;
    char *problem;
    bool has_given_up; /* so the problem stays, though there is nothing to try again */
};

/* Shared with the child. */
struct answer {
    struct trouble trouble;
    char json[ANSWER_MAX_BYTES];
};

void mission_note(struct mission *mission, const char *format, ...) {
    _cleanup_free_ char *line = XFORMAT(format);
    json_array_append_new(mission->notes, json_text(line));
}

void liaisons_load(struct daemon *daemon, const json_t *saved) {
#define REMOTE_ROW(symbol) &remote_##symbol,
    static const struct remote *const table[REMOTE_COUNT] = {REMOTE_LIST(REMOTE_ROW)};

    daemon->liaisons = xcalloc(REMOTE_COUNT, sizeof(struct liaison));
    for (size_t i = 0; i < REMOTE_COUNT; i++)
        daemon->liaisons[i] =
            (struct liaison){table[i], daemon, json_copy_object(saved, table[i]->name)};
}

json_t *liaisons_save(const struct daemon *daemon) {
    json_t *saved = must(json_object());

    FOR_EACH(liaison, daemon->liaisons, REMOTE_COUNT) {
        _cleanup_json_ json_t *receipt = must(json_copy(liaison->receipt));

        json_object_del(receipt, liaison->remote->unsaved);
        if (json_object_size(receipt) > 0)
            json_object_set(saved, liaison->remote->name, receipt);
    }
    return saved;
}

static int run_child(void *shared, void *userdata) {
    const struct liaison *liaison = userdata;
    struct mission mission = {liaison->daemon, liaison->order, liaison->receipt, json_array()};
    struct answer *answer = shared;
    int r = liaison->remote->apply(&mission);

    answer->trouble = mission.trouble;
    json_dumpb(json_pack("{so so}", "receipt", mission.receipt, "notes", mission.notes),
               answer->json, sizeof(answer->json) - 1, JSON_COMPACT);
    return r;
}

/* Up to a quarter less, so that a fleet that failed together does not come back together. */
static uint64_t spread(uint64_t usec) {
    return usec - now_usec() % 251 * (usec / 1000);
}

static void finish(struct liaison *liaison, int result, const struct trouble *trouble) {
    const struct remote *remote = liaison->remote;
    const struct settings *settings = liaison->daemon->node->world.settings;
    const char *const *fields =
        LOG_FIELDS("MESSAGE_ID", REMOTE_MESSAGE_ID, "ORCHESTRATOR", remote->name);
    const char *problem =
        *trouble->text ? trouble->text : error_text(result == -ECANCELED ? -ETIMEDOUT : result);

    liaison->task = NULL;
    liaison->has_intent = result == -EINPROGRESS;
    liaison->has_given_up = trouble->is_final;
    node_wake_for_request(liaison->daemon->node);
    if (result == -EINPROGRESS) {
        liaison->is_due = true;
    } else if (result == 0) {
        if (liaison->problem)
            log_fields(LOG_NOTICE, fields, "%s works again", remote->name);
        free(TAKE_PTR(liaison->problem));
        liaison->n_failures = 0;
        liaison->quiet_usec = 0;
        liaison->next_usec =
            remote->refresh_usec ? now_usec() + remote->refresh_usec(settings) : USEC_NEVER;
    } else {
        if (!liaison->problem)
            log_fields(LOG_ERR, fields, "%s: %s%s", remote->name, problem,
                       trouble->is_final ? "" : "; we will try again");
        replace_string(&liaison->problem, xstrdup(problem));

        uint64_t backoff_usec =
            MIN(FIRST_RETRY_USEC << MIN(liaison->n_failures, 20), remote->last_retry_usec);
        liaison->next_usec = now_usec() + spread(backoff_usec);
        uint64_t wait_usec = trouble->wait_usec
                             << (trouble->wait_doubles ? MIN(liaison->n_failures, 5) : 0);
        liaison->quiet_usec =
            wait_usec ? MAX(now_usec() + spread(wait_usec / 3 * 4 + 4), liaison->next_usec) : 0;
        liaison->n_failures++;
    }
}

static void on_exited(struct task *task, int result, void *userdata) {
    struct liaison *liaison = userdata;
    const struct answer *answer = task_shared(task);
    _cleanup_json_ json_t *content = json_loads(answer->json, 0, NULL);
    const json_t *note;
    size_t i;

    if (content) {
        json_decref(liaison->receipt);
        liaison->receipt = json_copy_object(content, "receipt");
    }
    json_array_foreach(json_object_get(content, "notes"), i, note)
        log_fields(
            LOG_NOTICE,
            LOG_FIELDS("MESSAGE_ID", REMOTE_MESSAGE_ID, "ORCHESTRATOR", liaison->remote->name),
            "%s: %s", liaison->remote->name, json_string_value(note));
    finish(liaison, result, &answer->trouble);
}

static void update(struct liaison *liaison) {
    struct daemon *daemon = liaison->daemon;
    struct node *node = daemon->node;
    _cleanup_json_ json_t *order = liaison->remote->plan(daemon, liaison->receipt);

    liaison->in_use = order;
    if (liaison->task)
        return;
    if (!order || json_is_null(order)) {
        if (!order || !liaison->has_given_up)
            free(TAKE_PTR(liaison->problem));
        json_decref(TAKE_PTR(liaison->order));
        liaison->is_due = false;
        return;
    }
    liaison->is_due |= !json_equal(order, liaison->order) || node->now.usec >= liaison->next_usec;
    if (!liaison->is_due || node->now.usec < liaison->quiet_usec) {
        node_wake_at(node, liaison->is_due ? liaison->quiet_usec : liaison->next_usec);
        return;
    }
    /* What a receipt says we are about to do must outlive us. The store wakes us. */
    if (liaison->has_intent && !store_is_settled(&daemon->store))
        return;

    json_decref(liaison->order);
    liaison->order = TAKE_PTR(order);
    liaison->is_due = false;

    int r = task_start(daemon->event,
                       &(struct task_spec){.shared_size = sizeof(struct answer),
                                           .timeout_usec = liaison->remote->timeout_usec,
                                           .run = run_child,
                                           .on_exit = on_exited,
                                           .userdata = liaison},
                       &liaison->task);
    if (r < 0)
        finish(liaison, r, &(struct trouble){0});
}

void liaisons_update(struct daemon *daemon) {
    FOR_EACH(liaison, daemon->liaisons,
             daemon->ready && !daemon->node->must_reshape ? REMOTE_COUNT : 0)
        update(liaison);
}

void liaisons_reset(struct daemon *daemon) {
    if (daemon->liaisons[REMOTE_webhook].has_given_up)
        json_decref(TAKE_PTR(daemon->queued_verdicts));
    FOR_EACH(liaison, daemon->liaisons, REMOTE_COUNT) {
        liaison->is_due = true;
        liaison->n_failures = 0;
    }
}

bool liaisons_are_idle(const struct daemon *daemon) {
    FOR_EACH(liaison, daemon->liaisons, REMOTE_COUNT)
        if (liaison->task || (liaison->is_due && liaison->n_failures == 0 && !liaison->quiet_usec))
            return false;
    return true;
}

json_t *liaisons_report(const struct daemon *daemon) {
    json_t *report = must(json_object());

    FOR_EACH(liaison, daemon->liaisons, REMOTE_COUNT)
        if (liaison->in_use)
            json_object_set_new(report, liaison->remote->name, json_text(liaison->problem));
    return report;
}

void liaisons_add_problems(const struct daemon *daemon, json_t *problems) {
    FOR_EACH(liaison, daemon->liaisons, REMOTE_COUNT)
        if (liaison->problem)
            json_array_append_new(problems,
                                  json_textf("%s: %s", liaison->remote->name, liaison->problem));
}

void liaisons_done(struct daemon *daemon) {
    FOR_EACH(liaison, daemon->liaisons, daemon->liaisons ? REMOTE_COUNT : 0) {
        task_abandon(liaison->task);
        json_decref(liaison->receipt);
        json_decref(liaison->order);
        free(liaison->problem);
    }
    free(daemon->liaisons);
}
