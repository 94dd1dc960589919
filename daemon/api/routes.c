#include "daemon/api/routes.h"

#include "common/file.h"
#include "daemon/jobs/jobs.h"
#include "daemon/report/metrics.h"
#include "daemon/report/orchestrators.h"
#include "daemon/report/outages.h"
#include "daemon/service/reconcile.h"
#include "node/report.h"
#include "node/secrets.h"

/* How long a reader is kept for a probe's first result. */
#define FIRST_RESULT_USEC (500 * USEC_PER_MSEC)
#define HISTORY_TURN_USEC (30 * USEC_PER_SEC)
#define CLAIMED_WAIT_MAX_MSEC (USEC_PER_HOUR / USEC_PER_MSEC)

bool request_find_runner(struct daemon *daemon, struct request *request, struct runner **ret) {
    const json_t *given = json_object_get(request->body, "runner");
    const char *name = json_get_string(request->body, "runner");
    struct nearest nearest = {.word = name};

    /* Taken for no name, it would mean the whole node. */
    if (given && !json_is_string(given) && !json_is_null(given)) {
        request_refuse(request, HTTP_BAD_REQUEST, "\"runner\" must be a string");
        return false;
    }
    *ret = node_find_runner(daemon->node, name);
    if (*ret || !*name)
        return true;
    if (!daemon->ready)
        return false;

    FOR_EACH(runner, daemon->node->world.runners, daemon->node->world.n_runners)
        nearest_offer(&nearest, (*runner)->name);
    request_refuse(request, HTTP_NOT_FOUND, "there is no runner \"%.80s\"%s%s%s", name,
                   *nearest.best ? "; did you mean \"" : "", nearest.best,
                   *nearest.best ? "\"?" : "");
    return false;
}

uint64_t request_since_usec(const struct request *request) {
    return usec_between(MIN(json_get_u64(request->body, "waited_ms"), CLAIMED_WAIT_MAX_MSEC) *
                            USEC_PER_MSEC,
                        request->arrived_usec);
}

void request_keep_waiting(struct daemon *daemon, struct request *request, const char *reason) {
    uint64_t patience_usec =
        MIN(json_get_u64(request->body, "patience_ms"), CLAIMED_WAIT_MAX_MSEC) * USEC_PER_MSEC;

    if (patience_usec == 0)
        return;
    if (daemon->node->now.usec >= request->arrived_usec + patience_usec)
        request_reply(request, HTTP_ACCEPTED, json_pack("{so}", "waiting", json_text(reason)));
    else
        node_wake_at(daemon->node, request->arrived_usec + patience_usec);
}

bool request_has_waited(struct daemon *daemon, const struct request *request, uint64_t usec) {
    uint64_t until_usec = (request->stage_usec ?: request->arrived_usec) + usec;

    if (daemon->node->now.usec >= until_usec)
        return true;
    node_wake_at(daemon->node, until_usec);
    return false;
}

void request_next_stage(struct daemon *daemon, struct request *request) {
    request->stage++;
    request->stage_usec = now_usec();
    node_wake(daemon->node);
}

static bool is_worth_reading(struct daemon *daemon, const struct request *request) {
    bool pending = daemon->node->must_reshape || !daemon->ready;

    FOR_EACH(finding, daemon->node->findings.items, daemon->node->findings.count)
        pending |= finding->pending;
    return !pending || request_has_waited(daemon, request, FIRST_RESULT_USEC);
}

static struct viewer find_viewer(const struct request *request) {
    struct viewer viewer = {!request->is_privileged, request->peer.uid};
    char cgroup[PATH_SIZE];

    if (!viewer.is_restricted)
        return viewer;
    /* One that has gone may have been in a pod, where any uid can be had. */
    if (process_read_cgroup(request->peer.pid, cgroup, sizeof(cgroup)) < 0)
        viewer.uid = (uid_t)-1;
    else
        cgroup_pod_uid(cgroup, viewer.pod);
    return viewer;
}

static void handle_status(struct daemon *daemon, struct request *request) {
    if (!is_worth_reading(daemon, request))
        return;

    struct viewer viewer = find_viewer(request);
    json_t *report = node_report(daemon->node, &viewer), *problems = json_array(), *entry;
    size_t i;

    json_array_foreach(json_object_get(report, "runners"), i, entry)
        service_report(daemon, daemon->node->world.runners[i], entry, problems);
    store_add_problems(&daemon->store, problems);
    secrets_add_problems(daemon->node, problems);
    recorder_add_problems(&daemon->recorder, problems);
    exporter_add_problems(&daemon->exporter, problems);
    json_object_set_new(report, "orchestrators", liaisons_report(daemon));
    liaisons_add_problems(daemon, problems);
    if (daemon->config_problem)
        json_array_append_new(problems,
                              json_textf("%s; the old settings stay", daemon->config_problem));
    json_object_set_new(report, "problems", problems);
    json_object_set_new(report, "recovery", recovery_report(daemon));
    request_reply(request, HTTP_OK, report);
}

static void handle_metrics(struct daemon *daemon, struct request *request) {
    if (is_worth_reading(daemon, request))
        request_reply_text(request, HTTP_OK, METRICS_CONTENT_TYPE, metrics_format(daemon));
}

static void handle_healthz(struct daemon *daemon, struct request *request) {
    struct runner *runner;

    if (!is_worth_reading(daemon, request) || !request_find_runner(daemon, request, &runner))
        return;

    const struct standing *standing = node_standing(daemon->node, runner);
    const struct finding *cause = node_cause(daemon->node, runner);
    _cleanup_free_ char *description = cause ? finding_describe(cause) : NULL;
    request_reply(request,
                  standing->verdict == VERDICT_HEALTHY && !standing->held ? HTTP_OK
                                                                          : HTTP_UNAVAILABLE,
                  json_pack("{ss sb so}", "verdict", verdict_name(standing->verdict), "held",
                            standing->held, "cause", json_text(description)));
}

struct history_reader {
    const struct node *node;
    struct viewer viewer;
};

/* A runner's name may have passed to another user's runner, so the record's own user counts.
 * Without one, the name must be root's choice or a pod's: a job can make up any other. */
static bool may_see_record(const json_t *record, const void *userdata) {
    const struct history_reader *reader = userdata;

    if (json_is_integer(json_object_get(record, "uid")))
        return !*reader->viewer.pod && json_get_u64(record, "uid") == reader->viewer.uid;
    const struct runner *runner = node_find_runner(reader->node, json_get_string(record, "runner"));

    return runner && (watched_of(runner)->section || *runner->pod) &&
           viewer_owns(&reader->viewer, runner);
}

static void handle_history(struct daemon *daemon, struct request *request) {
    _cleanup_free_ char *error = NULL;
    struct history_filter filter;
    char *answer;

    if (history_filter_parse(request->body, daemon->node->now.wall_usec, &filter, &error) < 0) {
        request_refuse(request, HTTP_BAD_REQUEST, "%s", error);
        return;
    }
    /* So that a job that has just ended is in it. */
    if (!request->ticket &&
        (!daemon->ready || jobs_are_being_recorded(daemon) ||
         !recorder_is_idle(&daemon->recorder)) &&
        !request_has_waited(daemon, request, FIRST_RESULT_USEC))
        return;
    if (!request->ticket) {
        _cleanup_json_ json_t *ongoing = outages_ongoing(daemon);

        struct history_reader reader = {daemon->node, find_viewer(request)};

        filter.may_see = reader.viewer.is_restricted ? may_see_record : NULL;
        filter.userdata = &reader;
        request->ticket = recorder_ask(&daemon->recorder, &filter, ongoing);
        node_wake_at(daemon->node, daemon->node->now.usec + USEC_PER_SEC);
    }

    int r = request->ticket ? recorder_take_answer(&daemon->recorder, request->ticket, &answer)
            : request_has_waited(daemon, request, HISTORY_TURN_USEC) ? -EBUSY
                                                                     : -EINPROGRESS;
    if (r == 0)
        request_reply_text(request, HTTP_OK, JSON_CONTENT_TYPE, answer);
    else if (r != -EINPROGRESS)
        request_refuse(request, HTTP_UNAVAILABLE, "cannot read the history: %s",
                       r == -EFBIG ? "the answer is too large; lower the limit" : error_text(r));
}

static const struct route {
    const char *method, *path;
    route_handler *handle;
    bool privileged;
} routes[] = {
    {"GET", "/healthz", handle_healthz},
    {"GET", "/metrics", handle_metrics},
    {"GET", "/v1/status", handle_status},
    {"GET", "/v1/history", handle_history},
    {"POST", "/v1/jobs/started", handle_job_started},
    {"POST", "/v1/jobs/completed", handle_job_completed},
    {"POST", "/v1/wait", handle_wait},
    {"POST", "/v1/hold", handle_hold, true},
    {"POST", "/v1/release", handle_release, true},
    {"POST", "/v1/restart", handle_restart, true},
    {"POST", "/v1/clean", handle_clean, true},
    {"POST", "/v1/clear", handle_clear, true},
    {"POST", "/v1/ignore", handle_ignore, true},
    {"POST", "/v1/reload", handle_reload, true},
    {"POST", "/v1/retire", handle_retire, true},
};

void routes_handle(struct request *request, void *daemon) {
    const char *method = streq(request->method, "HEAD") ? "GET" : request->method;

    FOR_EACH(route, routes, ELEMENTSOF(routes)) {
        if (!streq(route->path, request->path))
            continue;
        if (!streq(route->method, method))
            request_refuse(request, HTTP_BAD_METHOD, "%s takes %s", route->path, route->method);
        else if (route->privileged && !request->is_privileged)
            request_refuse(request, HTTP_FORBIDDEN, "only root may do that");
        else
            route->handle(daemon, request);
        return;
    }
    request_refuse(request, HTTP_NOT_FOUND, "there is no route %.80s", request->path);
}
