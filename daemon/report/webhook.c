/* Posts each event, in order, until it has been taken. */
#include "common/crypto.h"
#include "daemon/report/events.h"
#include "daemon/report/orchestrator.h"

#define TIMEOUT_USEC (10 * USEC_PER_SEC)

static json_t *plan(struct reports *reports, const json_t *receipt) {
    if (!settings_have_webhook(reports->node->world.settings)) {
        backlog_clear(&reports->events);
        json_decref(TAKE_PTR(reports->queued_verdicts));
        return NULL;
    }
    events_add_verdicts(reports, json_object_get(receipt, "verdicts"));
    return json_incref((json_t *)events_next(reports, json_get_string(receipt, "delivered")))
               ?: json_null();
}

/* Otherwise a process named <!channel> would ping everyone. */
static void add_for_slack(struct text *text, const char *string) {
    for (; *string; string++)
        if (strchr("&<>", *string))
            text_addf(text, "%s", *string == '&' ? "&amp;" : *string == '<' ? "&lt;" : "&gt;");
        else
            text_add(text, string, 1);
}

static json_t *make_slack_message(const json_t *event) {
    const char *runner = event_subject(event),
               *cause = json_get_string(event, streq(event_state(event), "held") ? "hold_reason"
                                                                                 : "cause");
    const char *state = event_state(event), *mode = json_get_string(event, "mode");
    bool is_latched = streq(state, "latched");
    _cleanup_free_ char *line = xasprintf(
        "%s%s%s %s is %s%s%s%s%s%s", *runner ? "Runner " : "Node", runner, *runner ? " on" : "",
        json_get_string(event, "node"), is_latched ? "unhealthy, and needs a person" : state,
        streq(mode, "observe")                                 ? " (observed only)"
        : streq(mode, "warn") && !json_get_bool(event, "held") ? " (warn mode)"
                                                               : "",
        *cause ? ": " : ".", cause, is_latched ? ". " : "",
        is_latched ? json_get_string(event, "advice") : "");
    _cleanup_text_ struct text text = {0};

    add_for_slack(&text, line);
    return must(json_pack("{ss sb sb sb}", "text", text.data, "mrkdwn", false, "unfurl_links",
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
    const struct settings *settings = delivery->reports->node->world.settings;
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
    /* The address may be the secret, so it is never named. */
    return r < 0 ? trouble_set(&delivery->trouble, r, "no answer from the receiver: %s",
                               http_error_text(r))
                 : 0;
}

static void note_delivery(struct delivery *delivery, bool is_verdict) {
    json_t *verdicts = json_copy_object(delivery->receipt, "verdicts");
    const json_t *state;
    const char *name;
    void *next;

    json_object_foreach_safe(verdicts, next, name, state)
        if (*name && !world_find_runner(&delivery->reports->node->world, name))
            json_object_del(verdicts, name);
    if (is_verdict)
        json_object_set_new(verdicts, event_subject(delivery->order),
                            json_text(event_state(delivery->order)));
    json_object_set_new(delivery->receipt, "verdicts", verdicts);
    json_object_set(delivery->receipt, "delivered", json_object_get(delivery->order, "id"));
}

/* Slack answers so, with one word such as channel_is_archived, when no retry can succeed. The
 * verdict does not count as delivered, so it is sent again after a reload. */
static int give_up_on_slack(struct delivery *delivery, struct http_reply *reply) {
    const char *reason = reply->body.length ? trim(reply->body.data) : "";

    json_object_set(delivery->receipt, "delivered", json_object_get(delivery->order, "id"));
    delivery->trouble.is_final = true;
    return trouble_set(&delivery->trouble, -EREMOTEIO, "Slack refuses our messages with %ld %.60s",
                       reply->status, is_made_of(reason, "_") ? reason : "");
}

static int apply(struct delivery *delivery) {
    bool is_verdict = streq(json_get_string(delivery->order, "event"), "verdict"),
         for_slack = delivery->reports->node->world.settings->webhook.format == WEBHOOK_SLACK;
    _cleanup_json_ json_t *message = for_slack ? make_slack_message(delivery->order) : NULL;
    _cleanup_(http_reply_done) struct http_reply reply = {0};
    int r = post(delivery, message ?: delivery->order, &reply);

    if (r < 0)
        return r;

    /* A receiver that cannot use a job's event must still get the verdicts behind it. */
    bool is_unwanted =
        !is_verdict && (reply.status == 400 || reply.status == 413 || reply.status == 422);
    if (is_unwanted)
        delivery_note(delivery, "the receiver answers %ld to a job's event, which is dropped",
                      reply.status);
    if (reply.status / 100 == 2 || is_unwanted) {
        note_delivery(delivery, is_verdict);
        return 0;
    }
    if (for_slack && reply.status / 100 == 4 && reply.status != 408 && reply.status != 429)
        return give_up_on_slack(delivery, &reply);
    delivery->trouble.wait_usec = reply_retry_usec(&reply);
    return trouble_set(&delivery->trouble, -EREMOTEIO, "the receiver answers %ld", reply.status);
}

const struct orchestrator orchestrator_webhook = {
    .name = "webhook",
    .timeout_usec = 3 * TIMEOUT_USEC,
    .last_retry_usec = USEC_PER_MINUTE,

    .plan = plan,
    .apply = apply,
};
