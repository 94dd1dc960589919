/* The routes that change nothing. The report, the metrics and the verdict come from what the last
 * pass decided. The history and a preview are worked out in a child, because the first reads a disk
 * that may hang, and the second judges the node by a config that is not in force. */
#include "common/file.h"
#include "daemon/api/exporter.h"
#include "daemon/api/node-requests.h"
#include "daemon/api/request.h"
#include "daemon/report/outages.h"
#include "daemon/service/service.h"
#include "node/pass.h"
#include "node/policy/placement.h"
#include "node/view/report.h"
#include "node/view/versions.h"

/* How long a reader is kept waiting for news that is about to come in. */
#define FIRST_RESULT_USEC (500 * USEC_PER_MSEC)
#define HISTORY_TIMEOUT_USEC (30 * USEC_PER_SEC)
#define HISTORY_MAX_BYTES (16 * MIB)
#define PREVIEW_TIMEOUT_USEC (10 * USEC_PER_SEC)
#define PREVIEW_MAX_BYTES (8 * MIB)

static bool is_worth_reading(struct api *api, const struct request *request) {
    struct node *node = api->node;

    return (node_is_ready(node) && node_is_settled(node) &&
            !node_standing(node, NULL)->is_pending) ||
           request_has_waited(api, request, FIRST_RESULT_USEC);
}

static struct viewer find_viewer(const struct api *api, const struct request *request) {
    if (request->role == ROLE_OPERATOR)
        return (struct viewer){.uid = request->caller.peer.uid};
    return caller_restricted_view(&request->caller, node_world(api->node));
}

static void add_kubelet_problem(const struct world *world, json_t *problems) {
    const struct sample *sample = world->samples[PROBE_pods];

    if (sample && sample->n_failures > 1)
        json_array_append_new(problems,
                              json_textf("the kubelet does not say which pod has which GPU: %s: %s",
                                         sample->reading, error_text(sample->error)));
    else if (sample && sample->facts && !last_pods(world)->has_kubelet &&
             world->settings->kubernetes.pods && *world->settings->kubernetes.health_socket)
        json_array_append_new(problems,
                              json_textf("there is no kubelet at %s to say which pod has which GPU",
                                         world->settings->kubernetes.kubelet_socket));
}

static void add_claims_problem(const struct pod_facts *pods, json_t *problems) {
    if (pods && (pods->n_claimed > 0 || pods->has_unknown_claim))
        json_array_append_new(problems,
                              json_text("pods get GPUs by DRA claims here, and we cannot withhold "
                                        "a GPU from a claim; only the taint keeps new pods away"));
}

/* Adds what cleanup has kept on a full disk to the advice of that disk's finding in the report. */
static void explain_full_disks(struct api *api, const struct viewer *viewer,
                               const json_t *entries) {
    json_t *entry;
    size_t i;

    json_array_foreach(entries, i, entry) {
        const char *check, *status, *path, *advice;

        if (json_unpack(entry, "{ss ss ss ss}", "check", &check, "status", &status, "subject",
                        &path, "advice", &advice) < 0)
            continue;
        int id = check_find(check);
        if ((id != CHECK_disk_space && id != CHECK_disk_inodes) ||
            !streq(status, status_name(STATUS_FAIL)))
            continue;

        _cleanup_free_ char *kept = cleanup_explain_disk(api->cleanup, path, viewer);
        if (*kept)
            json_object_set_new(entry, "advice", json_textf("%s %s", kept, advice));
    }
}

void handle_status(struct api *api, struct request *request) {
    if (!is_worth_reading(api, request))
        return;

    struct viewer viewer = find_viewer(api, request);
    json_t *report = node_report(api->node, &viewer), *problems = json_array(), *entry;
    size_t i;

    json_array_foreach(json_object_get(report, "runners"), i, entry)
        service_report(node_world(api->node)->runners[i], entry, problems);
    explain_full_disks(api, &viewer, json_object_get(report, "findings"));
    store_add_problems(api->store, problems);
    store_add_problems(api->public_store, problems);
    secrets_add_problems(api->node, problems);
    recorder_add_problems(api->recorder, problems);
    exporter_add_problems(api->exporter, problems);
    health_socket_describe(api->health, api->node, json_object_get(report, "notices"), problems);
    add_kubelet_problem(node_world(api->node), problems);
    add_claims_problem(last_pods(node_world(api->node)), problems);
    json_object_set_new(report, "orchestrators", reports_describe_orchestrators(api->reports));
    reports_add_problems(api->reports, problems);
    node_requests_add_problems(api->node_requests, problems);
    if (loader_problem(api->loader))
        json_array_append_new(problems, json_text(loader_problem(api->loader)));
    json_object_set_new(report, "problems", problems);
    json_object_set_new(report, "recovery", recovery_report(api->recovery));
    request_reply(request, HTTP_OK, report);
}

void handle_metrics(struct api *api, struct request *request) {
    if (is_worth_reading(api, request))
        request_reply_text(request, HTTP_OK, METRICS_CONTENT_TYPE,
                           reports_format_metrics(api->reports));
}

void handle_healthz(struct api *api, struct request *request) {
    struct runner *runner;

    if (!is_worth_reading(api, request) || !request_find_runner(api, request, &runner))
        return;

    const struct standing *standing = node_standing(api->node, runner);
    bool is_held = node_placement(api->node, runner)->hold;
    _cleanup_free_ char *description = standing->cause ? finding_describe(standing->cause) : NULL;
    request_reply(request,
                  standing->verdict == VERDICT_HEALTHY && !is_held ? HTTP_OK : HTTP_UNAVAILABLE,
                  json_pack("{ss sb so}", "verdict", verdict_name(standing->verdict), "held",
                            is_held, "cause", json_text(description)));
}

struct history_question {
    struct node *node;
    const char *folder;
    struct history_filter filter;
    struct viewer viewer;
};

/* A runner's name may have passed to another user's runner, so the record's own user counts.
 * A record without a user is matched by name, but only if root or Kubernetes chose that name,
 * because a job can make up any other. */
static bool may_see_record(const struct history_record *record, const void *userdata) {
    const struct history_question *reader = userdata;

    if (reader->viewer.container_of)
        return streq(record->runner, reader->viewer.container_of->name);
    if (record->uid.is_known)
        return !*reader->viewer.pod && record->uid.value == reader->viewer.uid;
    const struct runner *runner = world_find_runner(node_world(reader->node), record->runner);

    return runner && (runner->section || *runner->pod) && viewer_owns(&reader->viewer, runner);
}

static int read_history(const void *userdata, void *notes, json_t **ret) {
    const struct history_question *question = userdata;
    const struct world *world = node_world(question->node);
    _cleanup_json_ json_t *ongoing = outages_ongoing(question->node), *enrolled = json_array();
    struct history_filter filter = question->filter;

    filter.may_see = question->viewer.is_restricted ? may_see_record : NULL;
    filter.userdata = question;
    filter.runners = enrolled;
    FOR_EACH(runner, world->runners, world->n_runners)
        if (runner_is_swept(*runner))
            json_array_append_new(enrolled, json_text((*runner)->name));
    COPY_STRING(filter.node, node_name(world->settings));
    filter.versions = versions_gather(node_world(question->node), NULL);
    filter.stays = world->stays;
    return history_read(question->folder, &filter, ongoing, ret);
}

static void ask_history(struct api *api, struct request *request) {
    struct history_question question = {.node = api->node,
                                        .folder = recorder_folder(api->recorder),
                                        .viewer = find_viewer(api, request)};
    const struct world *world = node_world(api->node);
    const char *gpu = question.filter.gpu;
    _cleanup_free_ char *error = NULL;

    if (history_filter_parse(request->body, node_now(api->node).wall_usec, &question.filter,
                             &error) < 0) {
        request_refuse(request, HTTP_BAD_REQUEST, "%s", error);
        return;
    }
    if (node_is_ready(api->node) && *gpu && world_find_gpu(world, gpu) < 0 &&
        !stays_last_at(&world->stays, gpu)) {
        error = world_explain_unknown_gpu(world, gpu);
        request_refuse(request, HTTP_NOT_FOUND, "%s", error);
        return;
    }
    /* A short wait gets a job that has just ended into the answer. */
    if ((!node_is_ready(api->node) || jobs_are_being_recorded(api->jobs) ||
         !recorder_is_idle(api->recorder)) &&
        !request_has_waited(api, request, FIRST_RESULT_USEC))
        return;
    if (inquiry_is_busy(&api->history)) {
        if (request_has_waited(api, request, HISTORY_TIMEOUT_USEC))
            request_refuse(request, HTTP_UNAVAILABLE, "cannot read the history: %s",
                           error_text(-EBUSY));
        return;
    }
    inquiry_start(&api->history, node_event(api->node),
                  &(struct inquiry_spec){.timeout_usec = HISTORY_TIMEOUT_USEC,
                                         .text_max_bytes = HISTORY_MAX_BYTES,
                                         .run = read_history,
                                         .question = &question,
                                         .on_done = request_on_answer,
                                         .userdata = api->node},
                  &request->answer);
    request->phase++;
}

void handle_history(struct api *api, struct request *request) {
    if (request->phase == 0)
        ask_history(api, request);
    if (request->answer.result == -EFBIG)
        request_refuse(request, HTTP_UNAVAILABLE,
                       "cannot read the history: the answer is too large; lower the limit");
    else if (request->phase > 0)
        request_relay_answer(request, "cannot read the history");
}

/* Why the runner could not work, or NULL. A preview takes no samples, so it goes by the latest
 * findings: a new failure counts before it is confirmed, and a cured one is over at once. */
static char *find_cause(const struct runner *runner) {
    const struct finding *fault = runner->standing.lasting_blocker;

    if (runner->placement.deserved == SIDE_OUT && runner->placement.reason != REASON_FAULT)
        return placement_explain(&runner->placement, &runner->standing);
    return fault ? finding_describe(fault) : NULL;
}

static json_t *list_unfit(struct node *node, const json_t *out_before) {
    json_t *unfit = must(json_array());

    FOR_EACH(each, node_world(node)->runners, node_world(node)->n_runners) {
        const struct runner *runner = *each;
        _cleanup_free_ char *cause = find_cause(runner);

        if (cause)
            json_array_append_new(
                unfit,
                json_pack("{ss so sb sb sb}", "name", runner->name, "cause", json_text(cause),
                          "enrolled", runner->settings.runner.enrolled, "would_be_out",
                          runner->placement.side == SIDE_OUT || runner_is_enforced(runner),
                          "is_out", json_array_has_string(out_before, runner->id)));
    }
    return unfit;
}

struct preview_question {
    const struct api *api;
    struct config *config;
};

/* The child judges its own copy of the node, so the daemon's findings, latches and counters stay as
 * they are. */
static int suppose_config(const void *userdata, void *notes, json_t **ret) {
    const struct preview_question *question = userdata;
    const struct api *api = question->api;
    const struct world *world = node_world(api->node);
    _cleanup_json_ json_t *out_before = json_array();

    FOR_EACH(runner, world->runners, world->n_runners)
        if ((*runner)->placement.side == SIDE_OUT)
            json_array_append_new(out_before, json_text((*runner)->id));
    node_suppose_config(api->node, question->config);

    *ret = must(json_pack("{ss so so so}", "mode", mode_name(world->settings->daemon.mode), "unfit",
                          list_unfit(api->node, out_before), "would_clean",
                          cleanup_list_due(api->cleanup), "set_aside",
                          cleanup_list_set_aside(api->cleanup, NULL)));
    return 0;
}

static void ask_preview(struct api *api, struct request *request) {
    _cleanup_(config_freep) struct config *config = NULL;
    _cleanup_free_ char *error = NULL;
    const json_t *saved = json_object_get(request->body, "config");

    if (!json_is_object(saved) || config_restore(saved, &config, &error) < 0) {
        request_refuse(request, HTTP_BAD_REQUEST, "%s", error ?: "it needs a \"config\"");
        return;
    }
    inquiry_start(
        &api->preview, node_event(api->node),
        &(struct inquiry_spec){.timeout_usec = PREVIEW_TIMEOUT_USEC,
                               .text_max_bytes = PREVIEW_MAX_BYTES,
                               .run = suppose_config,
                               .question = &(struct preview_question){.api = api, .config = config},
                               .on_done = request_on_answer,
                               .userdata = api->node},
        &request->answer);
    request->phase++;
}

/* Says what another config, or another mode, would do. */
void handle_preview(struct api *api, struct request *request) {
    if (request->phase == 0 && node_is_ready(api->node) && !inquiry_is_busy(&api->preview))
        ask_preview(api, request);
    if (request->phase > 0)
        request_relay_answer(request, "cannot work it out");
}
