#include "daemon/api/queries.h"

#include "common/file.h"
#include "daemon/api/caller.h"
#include "daemon/api/exporter.h"
#include "daemon/report/outages.h"
#include "daemon/service/service.h"
#include "node/view/report.h"
#include "node/view/secrets.h"

/* How long a reader is kept for a probe's first result. */
#define FIRST_RESULT_USEC (500 * USEC_PER_MSEC)
#define HISTORY_TURN_USEC (30 * USEC_PER_SEC)

static bool is_worth_reading(struct api *api, const struct request *request) {
    bool pending = api->node->must_reshape || !api->node->is_ready;

    FOR_EACH(finding, api->node->findings.items, api->node->findings.count)
        pending |= finding->pending;
    return !pending || request_has_waited(api, request, FIRST_RESULT_USEC);
}

static struct viewer find_viewer(const struct api *api, const struct request *request) {
    struct viewer viewer = {!request->is_privileged, request->peer.uid};
    char cgroup[PATH_SIZE];

    if (!viewer.is_restricted)
        return viewer;
    /* One that has gone may have been in a pod, where any uid can be had. */
    if (process_read_cgroup(request->peer.pid, cgroup, sizeof(cgroup)) < 0)
        viewer.uid = (uid_t)-1;
    else
        cgroup_pod_uid(cgroup, viewer.pod);
    viewer.container_of = caller_find_container(api->node, request->peer.pid);
    return viewer;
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

static void explain_full_disks(struct api *api, const struct viewer *viewer,
                               const json_t *findings) {
    json_t *finding;
    size_t i;

    json_array_foreach(findings, i, finding) {
        if (!streq(json_get_string(finding, "status"), status_name(STATUS_FAIL)))
            continue;
        _cleanup_free_ char *spared =
            cleanup_explain_disk(api->cleanup, json_get_string(finding, "subject"), viewer);
        int id = check_find(json_get_string(finding, "check"));

        if (*spared && (id == CHECK_disk_space || id == CHECK_disk_inodes))
            json_object_set_new(finding, "advice",
                                json_textf("%s %s", spared, json_get_string(finding, "advice")));
    }
}

void handle_status(struct api *api, struct request *request) {
    if (!is_worth_reading(api, request))
        return;

    struct viewer viewer = find_viewer(api, request);
    json_t *report = node_report(api->node, &viewer), *problems = json_array(), *entry;
    size_t i;

    json_array_foreach(json_object_get(report, "runners"), i, entry)
        service_report(api->node->world.runners[i], entry, problems);
    explain_full_disks(api, &viewer, json_object_get(report, "findings"));
    store_add_problems(api->store, problems);
    store_add_problems(api->public_store, problems);
    secrets_add_problems(api->node, problems);
    recorder_add_problems(api->recorder, problems);
    exporter_add_problems(api->exporter, problems);
    health_socket_add_problems(api->health, api->node, problems);
    add_kubelet_problem(&api->node->world, problems);
    json_object_set_new(report, "orchestrators", reports_describe_orchestrators(api->reports));
    reports_add_problems(api->reports, problems);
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

struct history_reader {
    const struct node *node;
    struct viewer viewer;
};

/* A runner's name may have passed to another user's runner, so the record's own user counts.
 * Without one, the name must be root's choice or a pod's: a job can make up any other. */
static bool may_see_record(const json_t *record, const void *userdata) {
    const struct history_reader *reader = userdata;

    if (reader->viewer.container_of)
        return streq(json_get_string(record, "runner"), reader->viewer.container_of->name);
    if (json_is_integer(json_object_get(record, "uid")))
        return !*reader->viewer.pod && json_get_u64(record, "uid") == reader->viewer.uid;
    const struct runner *runner =
        world_find_runner(&reader->node->world, json_get_string(record, "runner"));

    return runner && (runner->section || *runner->pod) && viewer_owns(&reader->viewer, runner);
}

void handle_history(struct api *api, struct request *request) {
    _cleanup_free_ char *error = NULL;
    struct history_filter filter;
    char *answer;

    if (history_filter_parse(request->body, api->node->now.wall_usec, &filter, &error) < 0) {
        request_refuse(request, HTTP_BAD_REQUEST, "%s", error);
        return;
    }
    /* So that a job that has just ended is in it. */
    if (!request->ticket &&
        (!api->node->is_ready || jobs_are_being_recorded(api->jobs) ||
         !recorder_is_idle(api->recorder)) &&
        !request_has_waited(api, request, FIRST_RESULT_USEC))
        return;
    if (!request->ticket) {
        _cleanup_json_ json_t *ongoing = outages_ongoing(api->node), *enrolled = json_array();

        struct history_reader reader = {api->node, find_viewer(api, request)};

        filter.may_see = reader.viewer.is_restricted ? may_see_record : NULL;
        filter.userdata = &reader;
        filter.runners = enrolled;
        FOR_EACH(runner, api->node->world.runners, api->node->world.n_runners)
            if (runner_is_swept(*runner))
                json_array_append_new(enrolled, json_text((*runner)->name));
        COPY_STRING(filter.node, node_name(api->node->world.settings));
        request->ticket = recorder_ask(api->recorder, &filter, ongoing);
        node_wake_at(api->node, api->node->now.usec + USEC_PER_SEC);
    }

    int r = request->ticket ? recorder_take_answer(api->recorder, request->ticket, &answer)
            : request_has_waited(api, request, HISTORY_TURN_USEC) ? -EBUSY
                                                                  : -EINPROGRESS;
    if (r == 0)
        request_reply_text(request, HTTP_OK, JSON_CONTENT_TYPE, answer);
    else if (r != -EINPROGRESS)
        request_refuse(request, HTTP_UNAVAILABLE, "cannot read the history: %s",
                       r == -EFBIG ? "the answer is too large; lower the limit" : error_text(r));
}
