/* Queues events for the webhook, and posts them one at a time, oldest first.
 *
 * The queue is part of the saved state, and an event leaves it only once the receipt names it as
 * delivered, so each arrives at least once. The queue holds the very JSON that will be posted.
 *
 * Each change of the queue costs a save of all of it, so one child posts a batch of events. */
#include "common/crypto.h"
#include "daemon/report/context.h"

#define TIMEOUT_USEC (10 * USEC_PER_SEC)
#define BATCH_MAX 100
/* A child begins no further post after this long, so that a stop of the daemon, or a crash, seldom
 * makes an event arrive twice. */
#define BATCH_USEC (500 * USEC_PER_MSEC)
#define EVENT_VERSION 1
#define EVENT_ID_SIZE 64

/* What the receiver is told of a runner or the node. A change of it makes a verdict event. */
enum state {
    STATE_HEALTHY = VERDICT_HEALTHY,
    STATE_UNKNOWN = VERDICT_UNKNOWN,
    STATE_UNHEALTHY = VERDICT_UNHEALTHY,
    STATE_LATCHED,
    STATE_HELD,
    STATE_HELD_UNHEALTHY,
    STATE_UNTOLD,
};

static const char *const state_names[] = {
    [STATE_HEALTHY] = "healthy",     [STATE_UNKNOWN] = "unknown",
    [STATE_UNHEALTHY] = "unhealthy", [STATE_LATCHED] = "latched",
    [STATE_HELD] = "held",           [STATE_HELD_UNHEALTHY] = "held and unhealthy",
    [STATE_UNTOLD] = NULL,
};

static const char *const kind_names[] = {
    [EVENT_JOB_STARTED] = "job_started",
    [EVENT_JOB_COMPLETED] = "job_completed",
    [EVENT_VERDICT] = "verdict",
};

/* The members that every event has. A job's event also has "job", and a verdict's "previous". */
struct event {
    char id[EVENT_ID_SIZE]; /* the backlog gives it */
    uint32_t version;
    enum event_kind kind;
    uint64_t wall_usec;
    char node[256];
    char runner[RUNNER_NAME_SIZE]; /* empty for the node itself */
    enum verdict verdict;
    bool is_held, is_latched;
    char *hold_reason, *check, *cause, *advice; /* each may be NULL */
    enum mode mode;
};

static const struct field event_fields[] = {
    FIELD(struct event, "version", version),
    FIELD_ENUM(struct event, "event", kind, kind_names),
    FIELD_DATE(struct event, "time", wall_usec),
    FIELD(struct event, "node", node),
    FIELD(struct event, "runner", runner, .flags = FIELD_NULL_IF_EMPTY),
    FIELD_ENUM(struct event, "verdict", verdict, state_names),
    FIELD(struct event, "held", is_held),
    FIELD(struct event, "hold_reason", hold_reason),
    FIELD(struct event, "check", check),
    FIELD(struct event, "cause", cause),
    FIELD(struct event, "latched", is_latched),
    FIELD(struct event, "advice", advice),
    FIELD_ENUM(struct event, "mode", mode, mode_names),
    FIELD(struct event, "id", id, .flags = FIELD_OMIT_EMPTY),
    {0},
};

static void event_done(struct event *event) {
    fields_release(event_fields, event);
}

#define _cleanup_event_ _cleanup_(event_done)

/* Past the end of the queue, the event is all zeroes. */
static struct event event_at(const struct backlog *queue, size_t index) {
    struct event event = {0};

    fields_read(event_fields, &event, backlog_get(queue, index));
    return event;
}

static enum state state_of(enum verdict verdict, bool is_held, bool is_latched) {
    if (is_held)
        return verdict == VERDICT_UNHEALTHY ? STATE_HELD_UNHEALTHY : STATE_HELD;
    return is_latched ? STATE_LATCHED : (enum state)verdict;
}

static enum state event_state(const struct event *event) {
    return state_of(event->verdict, event->is_held, event->is_latched);
}

/* The state that the receiver has been told for each runner, and under the empty name for the node.
 * It is saved as an object of states by name. */
struct beliefs {
    struct belief {
        char runner[RUNNER_NAME_SIZE];
        enum state state;
    } * items;
    size_t count;
};

static void beliefs_done(struct beliefs *beliefs) {
    free(beliefs->items);
    *beliefs = (struct beliefs){0};
}

static struct belief *beliefs_find(const struct beliefs *beliefs, const char *runner) {
    FOR_EACH(belief, beliefs->items, beliefs->count)
        if (streq(belief->runner, runner))
            return belief;
    return NULL;
}

static void beliefs_set(struct beliefs *beliefs, const char *runner, enum state state) {
    struct belief *belief =
        beliefs_find(beliefs, runner) ?: ARRAY_APPEND(beliefs->items, beliefs->count);

    COPY_STRING(belief->runner, runner);
    belief->state = state;
}

static json_t *write_beliefs(const struct field *field, const void *member) {
    const struct beliefs *beliefs = member;
    json_t *object = must(json_object());

    FOR_EACH(belief, beliefs->items, beliefs->count)
        json_object_set_new(object, belief->runner, json_text(state_names[belief->state]));
    return object;
}

static void read_beliefs(const struct field *field, void *member, const json_t *value,
                         bool same_boot) {
    const json_t *name;
    const char *runner;

    json_object_foreach((json_t *)value, runner, name)
        for (enum state state = 0; state < STATE_UNTOLD; state++)
            if (streq_ptr(json_string_value(name), state_names[state]))
                beliefs_set(member, runner, state);
}

static void release_beliefs(const struct field *field, void *member) {
    beliefs_done(member);
}

static const struct field_type beliefs_type = {
    .write = write_beliefs, .read = read_beliefs, .release = release_beliefs};

/* The order names the first event of the batch, which the child takes from the queue itself. */
struct order {
    char event_id[EVENT_ID_SIZE];
};

static const struct field order_fields[] = {FIELD(struct order, "id", event_id), {0}};

struct receipt {
    struct beliefs believes;
    char delivered_id[EVENT_ID_SIZE]; /* of the last event that was taken, or given up */
};

static const struct field delivered_fields[] = {
    FIELD_AS(&beliefs_type, struct receipt, "verdicts", believes, .flags = FIELD_OMIT_EMPTY),
    FIELD(struct receipt, "delivered", delivered_id, .flags = FIELD_OMIT_EMPTY),
    {0},
};

static const struct field receipt_fields[] = {
    FIELD_GROUP("webhook", delivered_fields, .flags = FIELD_OMIT_EMPTY),
    {0},
};

/* Drops the oldest event that is a job's, or a verdict that a later one replaces. The first
 * `n_kept`, at least one, stay, since a child may be posting them. */
static void make_room(struct backlog *queue, size_t n_kept) {
    /* Each new event of a full queue has all of it read, so only what is needed is converted. */
    static const struct field brief_fields[] = {
        FIELD_ENUM(struct event, "event", kind, kind_names),
        FIELD(struct event, "runner", runner),
        {0},
    };
    _cleanup_(beliefs_done) struct beliefs later = {0};
    size_t victim = n_kept;

    for (size_t i = backlog_count(queue) - 1; i >= n_kept; i--) {
        struct event event = {0};

        fields_read(brief_fields, &event, backlog_get(queue, i));
        if (event.kind != EVENT_VERDICT || beliefs_find(&later, event.runner))
            victim = i;
        else
            beliefs_set(&later, event.runner, STATE_UNTOLD);
    }
    backlog_remove(queue, victim);
}

/* Queues an event about a runner or, with NULL, the node. Takes over `detail`, which becomes the
 * event's member `key`. */
static void add_event(struct reports *reports, enum event_kind kind, const struct runner *runner,
                      const char *key, json_t *detail) {
    const struct settings *settings = reports->world->settings;
    /* A runner that has gone has no verdict of its own any more, so it is given the node's. */
    const struct runner *judged = runner && runner->is_present ? runner : NULL;
    const struct standing *standing = node_standing(reports->node, judged);
    const struct hold *hold = node_placement(reports->node, judged)->hold;
    const struct finding *worst = standing->latch ?: standing->cause;
    _cleanup_event_ struct event event = {
        .version = EVENT_VERSION,
        .kind = kind,
        .wall_usec = node_now(reports->node).wall_usec,
        .verdict = standing->verdict,
        .is_held = hold != NULL,
        .is_latched = standing->latch != NULL,
        .hold_reason = hold ? xstrdup(hold->reason) : NULL,
        .check = worst ? xstrdup(worst->check) : NULL,
        .cause = worst ? finding_describe(worst) : NULL,
        .advice = worst && worst->advice ? xstrdup(worst->advice) : NULL,
        .mode = (enum mode)settings->daemon.mode,
    };

    COPY_STRING(event.node, node_name(settings));
    COPY_STRING(event.runner, runner ? runner->name : "");

    json_t *written = fields_write(event_fields, &event);
    json_object_set_new(written, key, detail);
    size_t n_kept = MAX(reports->n_events_in_batch, 1);
    while (backlog_is_full(&reports->events) && backlog_count(&reports->events) > n_kept)
        make_room(&reports->events, n_kept);
    backlog_add(&reports->events, written);
    reports->events_mark = store_mark(reports->store);
}

bool webhook_add_job(struct reports *reports, enum event_kind kind, const struct runner *runner,
                     const json_t *record) {
    const struct settings *settings = reports->world->settings;
    bool is_wanted = settings_have_webhook(settings) && settings->webhook.format == WEBHOOK_JSON;

    if (is_wanted)
        add_event(reports, kind, runner, "job", json_deep_copy(record));
    return is_wanted;
}

/* Queues a verdict event if the state of a runner or, with NULL, the node differs from `before`. */
static void add_verdict(struct reports *reports, const struct runner *runner,
                        const struct beliefs *before) {
    const char *name = runner ? runner->name : "";
    const struct standing *standing = node_standing(reports->node, runner);
    const struct belief *belief = beliefs_find(before, name);
    bool is_held = node_placement(reports->node, runner)->hold;
    enum state old = belief ? belief->state : STATE_UNTOLD,
               state = state_of(standing->verdict, is_held, standing->latch);
    bool was_held = old == STATE_HELD || old == STATE_HELD_UNHEALTHY;

    /* While the verdict is in doubt, only a fault or a change of the hold is news. */
    if (standing->in_doubt && is_held == was_held && standing->verdict != VERDICT_UNHEALTHY)
        state = old;
    /* Pods come and go with each job, and nobody in a chat needs to hear that a node is new. */
    bool is_quiet = old == STATE_UNTOLD && state == STATE_HEALTHY &&
                    ((runner && runner_is_short_lived(runner)) ||
                     reports->world->settings->webhook.format == WEBHOOK_SLACK);
    if (state != old && !is_quiet)
        add_event(reports, EVENT_VERDICT, runner, "previous",
                  json_text(state_names[old == STATE_LATCHED ? STATE_UNHEALTHY : old]));
    beliefs_set(reports->will_believe, name, state);
}

/* Works out what the receiver will believe once it has taken all that is in the queue. */
static struct beliefs *recall_beliefs(const struct backlog *queue, const struct receipt *receipt) {
    struct beliefs *beliefs = xcalloc(1, sizeof(*beliefs));

    FOR_EACH(belief, receipt->believes.items, receipt->believes.count)
        beliefs_set(beliefs, belief->runner, belief->state);
    for (size_t i = 0; i < backlog_count(queue); i++) {
        _cleanup_event_ struct event event = event_at(queue, i);

        if (event.kind == EVENT_VERDICT)
            beliefs_set(beliefs, event.runner, event_state(&event));
    }
    return beliefs;
}

static void add_verdicts(struct reports *reports, const struct receipt *receipt) {
    if (!reports->will_believe)
        reports->will_believe = recall_beliefs(&reports->events, receipt);

    /* The beliefs are made anew each time, which forgets the runners that have gone. */
    _cleanup_(beliefs_done) struct beliefs before = *reports->will_believe;
    *reports->will_believe = (struct beliefs){0};
    add_verdict(reports, NULL, &before);
    FOR_EACH(runner, reports->world->runners, reports->world->n_runners)
        add_verdict(reports, *runner, &before);
}

void webhook_forget_verdicts(struct reports *reports) {
    if (reports->will_believe)
        beliefs_done(reports->will_believe);
    free(TAKE_PTR(reports->will_believe));
}

/* Removes the events up to the one that the receipt names, and returns whether there were any. */
static bool remove_delivered(struct backlog *queue, const struct receipt *receipt) {
    size_t n_delivered = 0;

    for (size_t i = 0; *receipt->delivered_id && i < MIN(backlog_count(queue), BATCH_MAX); i++)
        if (streq(json_get_string(backlog_get(queue, i), "id"), receipt->delivered_id))
            n_delivered = i + 1;
    for (size_t i = 0; i < n_delivered; i++)
        backlog_remove(queue, 0);
    return n_delivered > 0;
}

static enum plan plan(struct reports *reports, const void *untyped_receipt, void *order) {
    const struct receipt *receipt = untyped_receipt;
    struct backlog *queue = &reports->events;

    if (!settings_have_webhook(reports->world->settings)) {
        backlog_clear(queue);
        reports->n_events_in_batch = 0;
        webhook_forget_verdicts(reports);
        return PLAN_OFF;
    }
    add_verdicts(reports, receipt);

    /* A batch grows only with a new order, which waits until all that is queued now is saved. It
     * leaves half of the queue to make_room(), and all but the head while the receiver fails. */
    if (remove_delivered(queue, receipt) || reports->n_events_in_batch == 0)
        reports->n_events_in_batch = MIN((backlog_count(queue) + 1) / 2, BATCH_MAX);
    if (reports->channels[ORCHESTRATOR_webhook].problem)
        reports->n_events_in_batch = MIN(reports->n_events_in_batch, 1);
    fields_read(order_fields, order, backlog_get(queue, 0));
    return backlog_count(queue) > 0 ? PLAN_WORK : PLAN_IDLE;
}

/* Without this escaping, a job's process that is named <!channel> would ping everyone. */
static void add_for_slack(struct text *text, const char *string) {
    for (; *string; string++)
        if (*string == '&')
            text_addf(text, "&amp;");
        else if (*string == '<')
            text_addf(text, "&lt;");
        else if (*string == '>')
            text_addf(text, "&gt;");
        else
            text_add(text, string, 1);
}

static json_t *make_slack_message(const struct event *event) {
    enum state state = event_state(event);
    const char *cause = state == STATE_HELD ? event->hold_reason : event->cause;
    _cleanup_text_ struct text line = {0}, escaped = {0};

    if (*event->runner)
        text_addf(&line, "Runner %s on %s", event->runner, event->node);
    else
        text_addf(&line, "Node %s", event->node);
    text_addf(&line, " is %s",
              state == STATE_LATCHED ? "unhealthy, and needs a person" : state_names[state]);
    if (event->mode == MODE_OBSERVE)
        text_addf(&line, " (observed only)");
    else if (event->mode == MODE_WARN && !event->is_held)
        text_addf(&line, " (warn mode)");
    if (is_empty(cause))
        text_addf(&line, ".");
    else
        text_addf(&line, ": %s", cause);
    if (state == STATE_LATCHED)
        text_addf(&line, ". %s", event->advice ?: "");

    add_for_slack(&escaped, line.data);
    return must(json_pack("{ss sb sb sb}", "text", escaped.data, "mrkdwn", false, "unfurl_links",
                          false, "unfurl_media", false));
}

static int find_url(const struct settings *settings, char **ret, struct trouble *trouble) {
    const char *path = settings->webhook.url_file;
    _cleanup_free_ char *error = NULL;
    struct settings scratch;

    if (!*path) {
        *ret = xstrdup(settings->webhook.url);
        return 0;
    }
    int r = secret_read(path, ret, trouble);
    if (r >= 0 && setting_assign(setting_find("webhook", "url"), *ret, &scratch, &error) < 0)
        return trouble_set(trouble, -EBADMSG, "%s must hold the address alone: %s", path, error);
    return r;
}

static int post(struct delivery *delivery, const json_t *content, struct http_reply *ret) {
    const struct settings *settings = delivery->reports->world->settings;
    _cleanup_free_ char *body = must(json_dumps(content, JSON_COMPACT)), *url = NULL;
    _cleanup_text_ struct text key = {0};
    int r = find_url(settings, &url, &delivery->trouble);

    if (r >= 0 && *settings->webhook.secret_file)
        r = key_read(settings->webhook.secret_file, &key, &delivery->trouble);
    if (r < 0)
        return r;

    _cleanup_free_ char *signature = key.data
                                         ? xasprintf("X-Runner-Health-Signature-256: sha256=%s",
                                                     hmac_sha256_hex(&key, body).string)
                                         : NULL;
    r = http_perform(&(struct http_request){.url = url,
                                            .json_body = body,
                                            .headers = (const char *const[]){signature, NULL},
                                            .proxy = settings->webhook.proxy,
                                            .ca_file = settings->webhook.ca_file,
                                            .timeout_usec = TIMEOUT_USEC,
                                            .max_size = MIB},
                     ret);
    /* The URL may itself be the secret, so no message names it. */
    return r < 0 ? trouble_set(&delivery->trouble, r, "no answer from the receiver: %s",
                               http_error_text(r))
                 : 0;
}

static void note_delivery(const struct world *world, const struct event *event,
                          struct receipt *receipt) {
    struct beliefs *beliefs = &receipt->believes;

    /* Runners that have gone are forgotten, or the receipt would grow with every pod. */
    for (size_t i = beliefs->count; i-- > 0;)
        if (*beliefs->items[i].runner && !world_find_runner(world, beliefs->items[i].runner))
            ARRAY_REMOVE(beliefs->items, beliefs->count, i);
    if (event->kind == EVENT_VERDICT)
        beliefs_set(beliefs, event->runner, event_state(event));
    COPY_STRING(receipt->delivered_id, event->id);
}

/* When no retry can succeed, Slack answers 4xx with one word, such as channel_is_archived. The
 * event is dropped, but the receipt's beliefs stay, so the verdict is sent again after a reload. */
static int give_up_on_slack(struct delivery *delivery, const struct event *event,
                            struct receipt *receipt, struct http_reply *reply) {
    const char *reason = reply->body.length ? trim(reply->body.data) : "";

    COPY_STRING(receipt->delivered_id, event->id);
    delivery->trouble.is_final = true;
    return trouble_set(&delivery->trouble, -EREMOTEIO, "Slack refuses our messages with %ld %.60s",
                       reply->status, is_made_of(reason, "_") ? reason : "");
}

static int deliver(struct delivery *delivery, size_t index, struct receipt *receipt) {
    const struct reports *reports = delivery->reports;
    bool for_slack = reports->world->settings->webhook.format == WEBHOOK_SLACK;
    _cleanup_event_ struct event event = event_at(&reports->events, index);
    _cleanup_json_ json_t *message = for_slack ? make_slack_message(&event) : NULL;
    _cleanup_(http_reply_done) struct http_reply reply = {0};
    int r = post(delivery, message ?: backlog_get(&reports->events, index), &reply);

    if (r < 0)
        return r;

    /* A receiver that cannot use a job's event must still get the verdicts behind it. */
    bool is_unwanted = event.kind != EVENT_VERDICT &&
                       (reply.status == 400 || reply.status == 413 || reply.status == 422);
    if (is_unwanted)
        delivery_note(delivery, "the receiver answers %ld to a job's event, which is dropped",
                      reply.status);
    if (reply.status / 100 == 2 || is_unwanted) {
        note_delivery(reports->world, &event, receipt);
        return 0;
    }
    if (for_slack && reply.status / 100 == 4 && reply.status != 408 && reply.status != 429)
        return give_up_on_slack(delivery, &event, receipt, &reply);
    delivery->trouble.wait_usec = reply_retry_usec(&reply);
    return trouble_set(&delivery->trouble, -EREMOTEIO, "the receiver answers %ld", reply.status);
}

static int apply(struct delivery *delivery, const void *order, void *receipt) {
    uint64_t until_usec = now_usec() + BATCH_USEC;
    size_t index = 0;
    int r;

    do
        r = deliver(delivery, index++, receipt);
    while (r == 0 && index < delivery->reports->n_events_in_batch && now_usec() < until_usec);
    return r;
}

const struct orchestrator orchestrator_webhook = {
    .name = "webhook",
    .timeout_usec = 3 * TIMEOUT_USEC,
    .last_retry_usec = USEC_PER_MINUTE,
    .order_fields = order_fields,
    .order_size = sizeof(struct order),
    .receipt_fields = receipt_fields,
    .receipt_size = sizeof(struct receipt),
    .plan = plan,
    .apply = apply,
};
