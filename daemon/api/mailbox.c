#include "daemon/api/mailbox.h"

#include <inttypes.h>

#include "clients/kubernetes.h"
#include "daemon/report/cluster-events.h"
#include "daemon/report/context.h"

#define TAKEN_ANNOTATION ANNOTATION_PREFIX "taken" /* "TICKET REQUEST", until the last answer */
#define RESULT_ANNOTATION ANNOTATION_PREFIX "result"
#define ANSWER_ANNOTATION ANNOTATION_PREFIX "answer"

const char *const request_result_names[] = {[RESULT_WORKING] = "working",
                                            [RESULT_DONE] = "done",
                                            [RESULT_FAILED] = "failed",
                                            [RESULT_REFUSED] = "refused"};

enum duty {
    DUTY_NONE,
    DUTY_TAKE,
    DUTY_HAND_OVER, /* the request is taken, and the daemon has not acted on it */
    DUTY_ANSWER,
    DUTY_DISOWN, /* the request was taken with a ticket that we do not know */
};

/* Returns the taken request if it bears this ticket, or else NULL. */
static const char *find_taken(const json_t *node, uint64_t ticket) {
    char prefix[24];

    PRINT_STRING(prefix, "%" PRIu64 " ", ticket);
    return after_prefix(node_annotation(node, TAKEN_ANNOTATION) ?: "", prefix);
}

static enum duty find_duty(const json_t *node, const struct mailbox *mailbox) {
    if (find_taken(node, mailbox->ticket))
        return DUTY_HAND_OVER;
    if (node_annotation(node, TAKEN_ANNOTATION)) {
        if (!mailbox->answer || !find_taken(node, mailbox->ticket - 1))
            return DUTY_DISOWN;
        if (mailbox->result != RESULT_WORKING ||
            !streq_ptr(mailbox->answer, node_annotation(node, ANSWER_ANNOTATION)))
            return DUTY_ANSWER;
    }
    return node_annotation(node, REQUEST_ANNOTATION) ? DUTY_TAKE : DUTY_NONE;
}

static bool has_duty(const json_t *node, void *mailbox) {
    return find_duty(node, mailbox) != DUTY_NONE;
}

/* The Event has the request, and those lines of the answer that `earlier` lacks. */
static struct cluster_event make_event(enum request_result result, const char *answer,
                                       const char *earlier, struct text *message) {
    static const char *const reasons[] = {[RESULT_WORKING] = "RequestWorking",
                                          [RESULT_DONE] = "RequestDone",
                                          [RESULT_FAILED] = "RequestFailed",
                                          [RESULT_REFUSED] = "RequestRefused"};
    _cleanup_free_ char *lines = xstrdup(answer);
    char *rest = lines;

    text_addf(message, "%s:", strsep(&rest, "\n"));
    for (char *line; (line = strsep(&rest, "\n"));)
        if (!rest || !strstr(earlier, line))
            text_join(message, " ", "%s", line);
    return (struct cluster_event){.is_good = result <= RESULT_DONE,
                                  .reason = reasons[result],
                                  .message = text_string(message)};
}

void mailbox_queue_event(struct reports *reports, enum request_result result, const char *answer) {
    _cleanup_text_ struct text message = {0};
    struct cluster_event event = make_event(result, answer, "", &message);

    cluster_event_queue(reports, &event);
}

static int write_answer(struct delivery *delivery, const struct kubernetes *api, const json_t *node,
                        enum request_result result, const char *answer) {
    _cleanup_json_ json_t *annotations =
        must(json_pack("{ss so}", RESULT_ANNOTATION, request_result_names[result],
                       ANSWER_ANNOTATION, json_lines(answer)));
    _cleanup_text_ struct text message = {0};
    struct cluster_event event =
        make_event(result, answer, node_annotation(node, ANSWER_ANNOTATION) ?: "", &message);

    if (result != RESULT_WORKING)
        json_object_set_new(annotations, TAKEN_ANNOTATION, json_null());

    int r = node_update(api, node, annotations, node_is_tainted(node));
    if (r < 0)
        return r;
    cluster_event_post(delivery, &event);
    return -EINPROGRESS;
}

static int disown(struct delivery *delivery, const struct kubernetes *api, const json_t *node) {
    const char *taken = node_annotation(node, TAKEN_ANNOTATION);
    _cleanup_free_ char *answer = xasprintf(
        "%.*s\nThe daemon has lost its record of this request, which may have been carried "
        "out in part. It is not repeated unless you ask again.",
        REQUEST_WORDS_MAX, taken + strspn(taken, DIGITS " "));

    return write_answer(delivery, api, node, RESULT_FAILED, answer);
}

/* The write fails if the Node has changed, so a request that was withdrawn is not taken. */
static int take(const struct kubernetes *api, const json_t *node, uint64_t ticket,
                char ret[static MAILBOX_REQUEST_SIZE]) {
    copy_string(ret, MAILBOX_REQUEST_SIZE, node_annotation(node, REQUEST_ANNOTATION));
    for (char *letter = ret; *letter; letter++)
        if (strchr(WHITESPACE, *letter))
            *letter = ' ';

    _cleanup_json_ json_t *annotations =
        must(json_pack("{sn so ss so}", REQUEST_ANNOTATION, TAKEN_ANNOTATION,
                       json_textf("%" PRIu64 " %s", ticket, ret), RESULT_ANNOTATION,
                       request_result_names[RESULT_WORKING], ANSWER_ANNOTATION, json_text(ret)));
    return node_update(api, node, annotations, node_is_tainted(node));
}

int mailbox_visit(struct delivery *delivery, const struct mailbox *mailbox,
                  char ret_request[static MAILBOX_REQUEST_SIZE]) {
    const struct kubernetes api = {.settings = delivery->reports->world->settings,
                                   .trouble = &delivery->trouble};
    struct watch watch = {.is_wanted = has_duty, .userdata = (void *)mailbox};
    int r = kubernetes_watch_node(&api, node_name(api.settings), &watch);
    _cleanup_json_ json_t *node = watch.found;

    if (r < 0)
        return r;
    switch (find_duty(node, mailbox)) {
    case DUTY_TAKE:
        return take(&api, node, mailbox->ticket, ret_request);
    case DUTY_HAND_OVER:
        copy_string(ret_request, MAILBOX_REQUEST_SIZE, find_taken(node, mailbox->ticket));
        return 0;
    case DUTY_ANSWER:
        return write_answer(delivery, &api, node, mailbox->result, mailbox->answer);
    case DUTY_DISOWN:
        return disown(delivery, &api, node);
    default:
        return -ETIME;
    }
}
