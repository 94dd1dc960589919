#include "daemon/report/channel.h"

#include "common/file.h"
#include "common/log.h"
#include "common/task.h"

#define ORCHESTRATOR_MESSAGE_ID "b83f61d7c94e4a058d2a7e15f6c0934b"
#define FIRST_RETRY_USEC USEC_PER_SEC
#define ANSWER_MAX_BYTES (4 * MIB)

#define LOG_ABOUT(channel, priority, ...)                                        \
    log_fields(priority,                                                         \
               LOG_FIELDS("MESSAGE_ID", ORCHESTRATOR_MESSAGE_ID, "ORCHESTRATOR", \
                          (channel)->orchestrator->name),                        \
               __VA_ARGS__)

/* Shared with the child. */
struct answer {
    struct trouble trouble;
    char json[ANSWER_MAX_BYTES];
};

static int run_child(void *shared, void *userdata) {
    const struct channel *channel = userdata;
    struct delivery delivery = {channel->reports, channel->order, channel->receipt, json_array()};
    struct answer *answer = shared;
    int r = channel->orchestrator->apply(&delivery);

    answer->trouble = delivery.trouble;
    json_dumpb(json_pack("{so so}", "receipt", delivery.receipt, "notes", delivery.notes),
               answer->json, sizeof(answer->json) - 1, JSON_COMPACT);
    return r;
}

/* Up to a quarter less, so that a fleet that failed together does not come back together. */
static uint64_t spread(uint64_t usec) {
    return usec - now_usec() % 251 * (usec / 1000);
}

static void note_failure(struct channel *channel, int result, const struct trouble *trouble) {
    const char *problem = *trouble->text ? trouble->text : error_text(result);
    uint64_t wait_usec =
        backoff_pause_usec(trouble->wait_doubles ? MIN(channel->backoff.n_failures, 5) : 0,
                           trouble->wait_usec, USEC_NEVER);

    if (!channel->problem)
        LOG_ABOUT(channel, LOG_ERR, "%s: %s%s", channel->orchestrator->name, problem,
                  trouble->is_final ? "" : "; we will try again");
    replace_string(&channel->problem, xstrdup(problem));
    backoff_note_failure(&channel->backoff, now_usec(), spread(FIRST_RETRY_USEC),
                         spread(channel->orchestrator->last_retry_usec));
    channel->quiet_usec =
        wait_usec ? MAX(now_usec() + spread(wait_usec / 3 * 4 + 4), channel->backoff.due_usec) : 0;
}

static void note_success(struct channel *channel) {
    const struct orchestrator *orchestrator = channel->orchestrator;

    if (channel->problem)
        LOG_ABOUT(channel, LOG_NOTICE, "%s works again", orchestrator->name);
    free(TAKE_PTR(channel->problem));
    channel->quiet_usec = 0;
    channel->backoff =
        (struct backoff){.due_usec = orchestrator->refresh_usec
                                         ? now_usec() + orchestrator->refresh_usec(
                                                            channel->reports->node->world.settings)
                                         : USEC_NEVER};
}

static void on_done(void *shared, int result, void *userdata) {
    struct channel *channel = userdata;
    const struct answer *answer = shared;
    const struct trouble *trouble = answer ? &answer->trouble : &(struct trouble){0};
    _cleanup_json_ json_t *content = answer ? json_loads(answer->json, 0, NULL) : NULL;
    const json_t *note;
    size_t i;

    if (content) {
        json_decref(channel->receipt);
        channel->receipt = json_copy_object(content, "receipt");
    }
    json_array_foreach(json_object_get(content, "notes"), i, note)
        LOG_ABOUT(channel, LOG_NOTICE, "%s: %s", channel->orchestrator->name,
                  json_string_value(note));

    channel->has_given_up = trouble->is_final;
    if (result == -EINPROGRESS) {
        channel->is_due = true;
        channel->mark = store_mark(channel->reports->store);
    } else if (result == 0) {
        note_success(channel);
    } else {
        note_failure(channel, result, trouble);
    }
    node_wake(channel->reports->node);
}

void channel_plan(struct channel *channel) {
    struct reports *reports = channel->reports;
    _cleanup_json_ json_t *order = channel->orchestrator->plan(reports, channel->receipt);
    bool has_work = order && !json_is_null(order);

    if (!channel->task && !has_work && (!order || !channel->has_given_up))
        free(TAKE_PTR(channel->problem));
    if (order)
        json_object_set_new(reports->troubles, channel->orchestrator->name,
                            json_text(channel->problem));
    else
        json_object_del(reports->troubles, channel->orchestrator->name);
    if (channel->task)
        return;

    /* An event is saved before it is sent, or a crash could send it again under a new id. */
    if (has_work && !json_equal(order, channel->order)) {
        channel->is_due = true;
        channel->mark = MAX(channel->mark, reports->events_mark);
    }
    channel->is_due =
        has_work && (channel->is_due || node_has_reached(reports->node, channel->backoff.due_usec));
    json_decref(channel->order);
    channel->order = TAKE_PTR(order);
}

void channel_send(struct channel *channel) {
    struct reports *reports = channel->reports;

    if (channel->task || !channel->is_due ||
        !node_has_reached(reports->node, channel->quiet_usec) ||
        !store_has_saved(reports->store, channel->mark))
        return;
    channel->is_due = false;
    task_start(reports->node->event,
               &(struct task_spec){.shared_size = sizeof(struct answer),
                                   .timeout_usec = channel->orchestrator->timeout_usec,
                                   .run = run_child,
                                   .on_done = on_done,
                                   .userdata = channel},
               &channel->task);
}

void channel_done(struct channel *channel) {
    task_abandon(channel->task);
    json_decref(channel->receipt);
    json_decref(channel->order);
    free(channel->problem);
}
