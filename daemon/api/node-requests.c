#include "daemon/api/node-requests.h"

#include "common/backoff.h"
#include "common/log.h"
#include "common/unicode.h"
#include "daemon/api/mailbox.h"
#include "daemon/api/request.h"
#include "node/gpu-use/drain.h"
#include "node/view/change.h"

#define VISIT_TIMEOUT_USEC (6 * USEC_PER_MINUTE)
#define BRIEF_PAUSE_USEC (100 * USEC_PER_MSEC)
#define LAST_RETRY_USEC (30 * USEC_PER_SEC)
#define FOLLOW_USEC USEC_PER_SEC
/* A wait is shown only once it has lasted this long, since each new answer costs calls. */
#define SILENT_USEC (2 * USEC_PER_SEC)

struct node_requests {
    struct api *api;
    struct mailbox mailbox;
    uint64_t ticket_mark; /* the first ticket is saved before it is used */

    /* The latest request. */
    char *text;
    enum stage {
        STAGE_OVER,
        STAGE_TAKEN,
        STAGE_ACTED, /* the handler has made its change, and has yet to reply */
        STAGE_HOLDING,
        STAGE_REPAIRING,
    } stage;
    enum verb verb;
    struct request request;
    uint64_t shown_usec;

    /* The repair that we follow, which an earlier request may have begun. */
    uint64_t repair_id; /* 0 for none */
    char *repair_text;

    struct task *task;
    bool task_is_outdated; /* its copy of the mailbox is */
    struct backoff backoff;
    char *problem;
};

static const char *const stage_names[] = {[STAGE_OVER] = "over",
                                          [STAGE_TAKEN] = "taken",
                                          [STAGE_ACTED] = "acted",
                                          [STAGE_HOLDING] = "holding",
                                          [STAGE_REPAIRING] = "repairing"};

static const struct field saved_fields[] = {
    FIELD(struct node_requests, "ticket", mailbox.ticket),
    FIELD_ENUM(struct node_requests, "result", mailbox.result, request_result_names),
    FIELD(struct node_requests, "text", text),
    FIELD_ENUM(struct node_requests, "stage", stage, stage_names),
    FIELD(struct node_requests, "reply", request.result),
    FIELD(struct node_requests, "repair", repair_id),
    FIELD(struct node_requests, "repair_text", repair_text),
    {0},
};

static route_handler *const handlers[] = {[VERB_HOLD] = handle_hold,
                                          [VERB_RELEASE] = handle_release,
                                          [VERB_CLEAR] = handle_clear,
                                          [VERB_REPAIR] = handle_repair};

static void set_answer(struct node_requests *requests, enum request_result result,
                       const char *lines) {
    _cleanup_free_ char *typed = xasprintf("%s\n%s", requests->text, lines);
    _cleanup_json_ json_t *clean = json_lines(typed);
    struct mailbox *mailbox = &requests->mailbox;

    if (result == mailbox->result && streq_ptr(json_string_value(clean), mailbox->answer))
        return;
    mailbox->result = result;
    replace_string(&mailbox->answer, xstrdup(json_string_value(clean)));
    requests->shown_usec = now_usec();
    requests->task_is_outdated = true;
    if (result != RESULT_WORKING)
        requests->stage = STAGE_OVER;
}

static void show_wait(struct node_requests *requests, const char *lines) {
    if (node_has_reached(requests->api->node, requests->shown_usec + SILENT_USEC))
        set_answer(requests, RESULT_WORKING, lines);
}

static const char *named_gpu(const struct node_requests *requests) {
    const struct name_argument *gpu = &requests->request.arguments.gpu;

    return gpu->is_given ? gpu->text : NULL;
}

static void follow_hold(struct node_requests *requests) {
    struct node *node = requests->api->node;
    struct world *world = node_world(node);
    const struct hold *hold = &world->hold;
    char address[PCI_ADDRESS_SIZE];

    if (named_gpu(requests) && pci_address_parse(named_gpu(requests), address) >= 0)
        hold = world_find_gpu_hold(world, address);
    if (!hold || !hold->is_set) {
        set_answer(requests, RESULT_FAILED, "Someone has lifted the hold.");
        return;
    }

    _cleanup_(drain_done) struct drain drain = drain_assess(node, hold);
    _cleanup_free_ char *lines = change_describe_hold(NULL, named_gpu(requests));
    if (drain.obstacle) {
        replace_string(&lines, xasprintf("%s\nBut %s.", lines, drain.obstacle));
        set_answer(requests, RESULT_FAILED, lines);
    } else if (drain.waiting) {
        replace_string(&lines, xasprintf("%s\nWaiting for %s.", lines, drain.waiting));
        show_wait(requests, lines);
    } else {
        set_answer(requests, RESULT_DONE, lines);
    }
}

static enum request_result describe_progress(const json_t *reply, struct text *lines) {
    struct repair_progress progress = {0};

    fields_read(repair_progress_fields, &progress, reply);
    FOR_EACH(line, progress.lines.items, progress.lines.count)
        text_join(lines, "\n", "%s", *line);
    if (progress.waiting)
        text_join(lines, "\n", "Waiting: %s.", progress.waiting);
    if (lines->length == 0)
        text_addf(lines,
                  reply ? "Measuring the node." : "Another repair has taken this one's place.");
    fields_release(repair_progress_fields, &progress);
    if (reply && !progress.is_done)
        return RESULT_WORKING;
    return progress.is_repaired ? RESULT_DONE : RESULT_FAILED;
}

static void follow_repair(struct node_requests *requests) {
    struct api *api = requests->api;
    _cleanup_json_ json_t *reply = recovery_follow(api->recovery, requests->repair_id);
    _cleanup_text_ struct text lines = {0};
    enum request_result result = describe_progress(reply, &lines);

    if (result == RESULT_WORKING) {
        node_wake_at(api->node, now_usec() + FOLLOW_USEC);
        if (requests->stage == STAGE_REPAIRING)
            show_wait(requests, lines.data);
        return;
    }
    requests->repair_id = 0;
    if (requests->stage == STAGE_REPAIRING) {
        set_answer(requests, result, lines.data);
    } else {
        _cleanup_free_ char *answer = xasprintf("%s\n%s", requests->repair_text, lines.data);

        mailbox_queue_event(api->reports, result, answer);
    }
}

static void answer_change(struct node_requests *requests, const json_t *reply) {
    struct change change = {.verdict = VERDICT_UNKNOWN};

    fields_read(change_fields, &change, reply);

    _cleanup_free_ char *lines = requests->verb == VERB_CLEAR
                                     ? change_describe_clear(&change)
                                     : change_describe_release(&change, NULL, named_gpu(requests));
    FOR_EACH(problem, change.problems.items, change.problems.count)
        replace_string(&lines, xasprintf("%s\n%s", lines, *problem));
    set_answer(requests, RESULT_DONE, lines);
    fields_release(change_fields, &change);
}

/* The ticket is spent in the pass in which the handler acts, so both are saved together. */
static void spend_ticket(struct node_requests *requests) {
    if (requests->stage != STAGE_TAKEN)
        return;
    requests->stage = STAGE_ACTED;
    requests->mailbox.ticket++;
    requests->mailbox.result = RESULT_WORKING;
    replace_string(&requests->mailbox.answer, xstrdup(requests->text));
    requests->shown_usec = now_usec();
}

static void on_reply(void *userdata, enum http_status status, const char *text) {
    struct node_requests *requests = userdata;
    _cleanup_json_ json_t *reply = json_loads(text, 0, NULL);
    _cleanup_text_ struct text lines = {0};

    spend_ticket(requests);
    if (status != HTTP_OK) {
        set_answer(requests, RESULT_REFUSED, json_get_string(reply, "error"));
    } else if (requests->verb == VERB_HOLD) {
        requests->stage = STAGE_HOLDING;
    } else if (requests->verb != VERB_REPAIR) {
        answer_change(requests, reply);
    } else if (requests->request.arguments.dry_run) {
        describe_progress(reply, &lines);
        set_answer(requests, RESULT_DONE, lines.data);
    } else {
        requests->stage = STAGE_REPAIRING;
        requests->repair_id = json_get_u64(reply, "id");
        replace_string(&requests->repair_text, xstrdup(requests->text));
    }
}

/* Makes the request that a command would send. Returns why its text is refused, or NULL. */
static char *read_text(struct node_requests *requests) {
    struct request *request = &requests->request;
    _cleanup_json_ json_t *body = NULL;
    char *refusal = request_words_parse(requests->text, &requests->verb, &body);

    arguments_read(&request->arguments, body);
    request->arrived_usec = now_usec();
    request->on_reply = on_reply;
    request->userdata = requests;
    return refusal;
}

static void begin(struct node_requests *requests, const char *text) {
    json_decref(requests->request.result);
    requests->request = (struct request){0};
    replace_string(&requests->text, unicode_clean(xstrdup(text)));
    requests->stage = STAGE_TAKEN;
    log_info("a request has come from the Node: %s", requests->text);

    _cleanup_free_ char *refusal = read_text(requests);
    if (refusal)
        request_refuse(&requests->request, HTTP_BAD_REQUEST, "%s", refusal);
}

/* The child fills this in shared memory. */
struct visit {
    struct trouble trouble;
    char request[MAILBOX_REQUEST_SIZE];
};

static int run_visit(void *shared, void *userdata) {
    const struct node_requests *requests = userdata;
    struct delivery delivery = {.reports = requests->api->reports};
    struct visit *visit = shared;
    int r = mailbox_visit(&delivery, &requests->mailbox, visit->request);

    visit->trouble = delivery.trouble;
    return r;
}

static void note_failure(struct node_requests *requests, int result,
                         const struct trouble *trouble) {
    char *problem = xasprintf("requests on the Node are not served: %s",
                              *trouble->text ? trouble->text : error_text(result));

    if (!requests->problem) {
        log_error("%s; we will try again", problem);
        requests->backoff.n_failures = 0;
    }
    replace_string(&requests->problem, problem);
    backoff_note_failure(&requests->backoff, now_usec(), backoff_spread(USEC_PER_SEC, now_usec()),
                         backoff_spread(LAST_RETRY_USEC, now_usec()));
    requests->backoff.due_usec = MAX(requests->backoff.due_usec, now_usec() + trouble->wait_usec);
}

static void on_visited(void *shared, int result, void *userdata) {
    struct node_requests *requests = userdata;
    const struct visit *visit = shared;

    node_wake(requests->api->node);
    if (result < 0 && result != -EINPROGRESS && result != -EAGAIN && result != -ETIME) {
        note_failure(requests, result, visit ? &visit->trouble : &(struct trouble){0});
        return;
    }
    free(TAKE_PTR(requests->problem));
    if (result != -EAGAIN)
        requests->backoff = (struct backoff){0};
    /* Even a server that ends each watch at once, or finds a conflict each time, gets few calls. */
    backoff_note_failure(&requests->backoff, now_usec(),
                         result == -ETIME ? USEC_PER_SEC : BRIEF_PAUSE_USEC, LAST_RETRY_USEC);
    if (result == 0)
        begin(requests, visit->request);
}

static bool is_in_handler(const struct node_requests *requests) {
    return requests->stage == STAGE_TAKEN || requests->stage == STAGE_ACTED;
}

static void watch_node(struct node_requests *requests) {
    struct api *api = requests->api;

    if (requests->task_is_outdated)
        task_abandon(requests->task);
    requests->task_is_outdated = false;
    if (requests->task || is_in_handler(requests) ||
        !node_has_reached(api->node, requests->backoff.due_usec))
        return;
    task_start(node_event(api->node),
               &(struct task_spec){.shared_size = sizeof(struct visit),
                                   .timeout_usec = VISIT_TIMEOUT_USEC,
                                   .run = run_visit,
                                   .on_done = on_visited,
                                   .userdata = requests},
               &requests->task);
}

void node_requests_update(struct node_requests *requests) {
    struct api *api = requests->api;

    if (!node_world(api->node)->settings->kubernetes.enabled || reports_are_leaving(api->reports)) {
        node_requests_reset(requests);
        return;
    }
    /* A ticket from the clock is none that a daemon with another state has used. */
    if (!requests->mailbox.ticket) {
        requests->mailbox.ticket = clock_usec(CLOCK_REALTIME);
        requests->ticket_mark = store_mark(api->store);
    }
    if (is_in_handler(requests) && node_is_ready(api->node)) {
        handlers[requests->verb](api, &requests->request);
        if (requests->request.phase > 0)
            spend_ticket(requests);
    }
    if (requests->stage == STAGE_HOLDING && node_is_ready(api->node))
        follow_hold(requests);
    if (requests->repair_id)
        follow_repair(requests);
    if (store_has_saved(api->store, requests->ticket_mark))
        watch_node(requests);
}

struct node_requests *node_requests_new(struct api *api) {
    return xmemdup(&(struct node_requests){.api = api}, sizeof(struct node_requests));
}

void node_requests_reset(struct node_requests *requests) {
    task_abandon(requests->task);
    free(TAKE_PTR(requests->problem));
    requests->backoff = (struct backoff){0};
}

void node_requests_free(struct node_requests *requests) {
    if (!requests)
        return;
    node_requests_reset(requests);
    fields_release(saved_fields, requests);
    free(requests->mailbox.answer);
    free(requests);
}

void node_requests_add_problems(const struct node_requests *requests, json_t *problems) {
    if (requests->problem)
        json_array_append_new(problems, json_text(requests->problem));
}

void node_requests_save(const struct node_requests *requests, json_t *state) {
    if (!requests->mailbox.ticket)
        return;
    json_t *saved = fields_write(saved_fields, requests);

    json_object_set_new(saved, "answer", json_lines(requests->mailbox.answer));
    json_object_set_new(state, STATE_REQUESTS_KEY, saved);
}

void node_requests_load(struct node_requests *requests, const json_t *state) {
    const json_t *saved = json_object_get(state, STATE_REQUESTS_KEY);
    struct request *request = &requests->request;

    fields_read(saved_fields, requests, saved);
    if (*json_get_string(saved, "answer"))
        requests->mailbox.answer = xstrdup(json_get_string(saved, "answer"));
    requests->text = requests->text ?: xstrdup("");
    requests->repair_text = requests->repair_text ?: xstrdup("");

    _cleanup_free_ char *refusal = read_text(requests);
    if (refusal || (requests->stage == STAGE_ACTED && !json_is_object(request->result)))
        requests->stage = STAGE_OVER;
    if (requests->stage == STAGE_ACTED)
        request_next_phase(requests->api, request);
    else
        json_decref(TAKE_PTR(request->result));
}
