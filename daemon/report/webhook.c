/* Posts each event, in order, until it has been taken. */
#include "common/crypto.h"
#include "daemon/report/events.h"
#include "daemon/report/remote.h"

#define TIMEOUT_USEC (10 * USEC_PER_SEC)

static json_t *plan(struct daemon *daemon, const json_t *receipt) {
    if (!settings_have_webhook(daemon->node->world.settings)) {
        json_decref(TAKE_PTR(daemon->events));
        json_decref(TAKE_PTR(daemon->queued_verdicts));
        return NULL;
    }
    events_add_verdicts(daemon, json_object_get(receipt, "verdicts"));
    return json_incref((json_t *)events_next(daemon, json_get_string(receipt, "delivered")))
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
    _cleanup_free_ char *line =
        xasprintf("%s%s%s %s is %s%s%s%s", *runner ? "Runner " : "Node", runner,
                  *runner ? " on" : "", json_get_string(event, "node"), event_state(event),
                  streq(json_get_string(event, "mode"), "observe") ? " (observed only)" : "",
                  *cause ? ": " : ".", cause);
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

static int post(struct mission *mission, const json_t *content, struct http_reply *ret) {
    const struct settings *settings = mission->daemon->node->world.settings;
    _cleanup_free_ char *body = must(json_dumps(content, JSON_COMPACT)), *url = NULL;
    _cleanup_text_ struct text key = {0};
    int r = find_url(settings, &url, &mission->trouble);

    if (r >= 0 && *settings->webhook.secret_file)
        r = key_read(settings->webhook.secret_file, &key, &mission->trouble);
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
    return r < 0 ? trouble_set(&mission->trouble, r, "no answer from the receiver: %s",
                               http_error_text(r))
                 : 0;
}

static void note_delivery(struct mission *mission, bool is_verdict) {
    json_t *verdicts = json_copy_object(mission->receipt, "verdicts");
    const json_t *state;
    const char *name;
    void *next;

    json_object_foreach_safe(verdicts, next, name, state)
        if (*name && !node_find_runner(mission->daemon->node, name))
            json_object_del(verdicts, name);
    if (is_verdict)
        json_object_set_new(verdicts, event_subject(mission->order),
                            json_text(event_state(mission->order)));
    json_object_set_new(mission->receipt, "verdicts", verdicts);
    json_object_set(mission->receipt, "delivered", json_object_get(mission->order, "id"));
}

/* Slack answers so, with one word such as channel_is_archived, when no retry can succeed. The
 * verdict does not count as delivered, so it is sent again after a reload. */
static int give_up_on_slack(struct mission *mission, struct http_reply *reply) {
    const char *reason = reply->body.length ? trim(reply->body.data) : "";

    json_object_set(mission->receipt, "delivered", json_object_get(mission->order, "id"));
    mission->trouble.is_final = true;
    return trouble_set(&mission->trouble, -EREMOTEIO, "Slack refuses our messages with %ld %.60s",
                       reply->status, is_made_of(reason, "_") ? reason : "");
}

static int apply(struct mission *mission) {
    bool is_verdict = streq(json_get_string(mission->order, "event"), "verdict"),
         for_slack = mission->daemon->node->world.settings->webhook.format == WEBHOOK_SLACK;
    _cleanup_json_ json_t *message = for_slack ? make_slack_message(mission->order) : NULL;
    _cleanup_(http_reply_done) struct http_reply reply = {0};
    int r = post(mission, message ?: mission->order, &reply);

    if (r < 0)
        return r;

    /* A receiver that cannot use a job's event must still get the verdicts behind it. */
    bool is_unwanted =
        !is_verdict && (reply.status == 400 || reply.status == 413 || reply.status == 422);
    if (is_unwanted)
        mission_note(mission, "the receiver answers %ld to a job's event, which is dropped",
                     reply.status);
    if (reply.status / 100 == 2 || is_unwanted) {
        note_delivery(mission, is_verdict);
        return 0;
    }
    if (for_slack && reply.status / 100 == 4 && reply.status != 408 && reply.status != 429)
        return give_up_on_slack(mission, &reply);
    mission->trouble.wait_usec = reply_retry_usec(&reply);
    return trouble_set(&mission->trouble, -EREMOTEIO, "the receiver answers %ld", reply.status);
}

const struct remote remote_webhook = {
    .name = "webhook",
    .timeout_usec = 3 * TIMEOUT_USEC,
    .last_retry_usec = USEC_PER_MINUTE,
    .unsaved = "delivered",
    .plan = plan,
    .apply = apply,
};
