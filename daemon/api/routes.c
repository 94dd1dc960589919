#include "daemon/api/routes.h"

#include "common/file.h"
#include "daemon/api/request.h"
#include "node/world/samples.h"

static const struct route {
    const char *method, *path;
    route_handler *handle;
    enum {
        OPERATOR,
        IDENTIFIED, /* any caller whose process could be read */
        ANYONE,
    } access;
} routes[] = {
    {.method = "GET", .path = "/healthz", .handle = handle_healthz, .access = ANYONE},
    {.method = "GET", .path = "/metrics", .handle = handle_metrics, .access = ANYONE},
    {.method = "GET", .path = "/v1/status", .handle = handle_status, .access = ANYONE},
    {.method = "GET", .path = "/v1/history", .handle = handle_history, .access = ANYONE},
    {.method = "POST",
     .path = "/v1/jobs/started",
     .handle = handle_job_started,
     .access = IDENTIFIED},
    {.method = "POST",
     .path = "/v1/jobs/completed",
     .handle = handle_job_completed,
     .access = IDENTIFIED},
    {.method = "POST", .path = "/v1/wait", .handle = handle_wait, .access = IDENTIFIED},
    {.method = "POST", .path = "/v1/env", .handle = handle_env, .access = IDENTIFIED},
    {.method = "POST", .path = "/v1/hold", .handle = handle_hold, .access = OPERATOR},
    {.method = "POST", .path = "/v1/release", .handle = handle_release, .access = OPERATOR},
    {.method = "POST", .path = "/v1/restart", .handle = handle_restart, .access = OPERATOR},
    {.method = "POST", .path = "/v1/clean", .handle = handle_clean, .access = OPERATOR},
    {.method = "POST", .path = "/v1/test", .handle = handle_test, .access = OPERATOR},
    {.method = "POST", .path = "/v1/repair", .handle = handle_repair, .access = OPERATOR},
    {.method = "POST", .path = "/v1/clear", .handle = handle_clear, .access = OPERATOR},
    {.method = "POST", .path = "/v1/ignore", .handle = handle_ignore, .access = OPERATOR},
    {.method = "POST", .path = "/v1/reload", .handle = handle_reload, .access = OPERATOR},
    {.method = "POST", .path = "/v1/preview", .handle = handle_preview, .access = OPERATOR},
    {.method = "POST", .path = "/v1/retire", .handle = handle_retire, .access = OPERATOR},
};

/* The only place where a caller becomes the operator. Returns false until that can be told. */
static bool decide_role(struct api *api, struct request *request, const struct route *route) {
    struct node *node = api->node;
    const struct caller *caller = &request->caller;
    bool is_operator = caller_is_operator(caller, node_world(node));

    /* Root's container may belong to a runner that we have not found yet. A hook that cannot wait
     * for the search is served as a user, since its next request would only begin another. */
    if (is_operator && *caller->container &&
        !(node_discover(node, request->arrived_usec) && node_is_settled(node))) {
        if (route->access != IDENTIFIED || !request_is_out_of_patience(api, request))
            return false;
        is_operator = false;
    }
    request->role = is_operator ? ROLE_OPERATOR : ROLE_USER;
    return true;
}

static void follow_route(struct api *api, struct request *request, const struct route *route) {
    int error = request->caller.error;

    if (error < 0 && route->access != ANYONE)
        request_refuse(request, error == -ESRCH ? HTTP_FORBIDDEN : HTTP_UNAVAILABLE,
                       "cannot tell who is calling: %s", error_text(error));
    else if (request->role == ROLE_UNDECIDED && !decide_role(api, request, route))
        return;
    else if (route->access == OPERATOR && request->role != ROLE_OPERATOR)
        request_refuse(request, HTTP_FORBIDDEN, "only root may do that");
    else
        route->handle(api, request);
}

void routes_handle(struct request *request, void *api) {
    const char *method = streq(request->method, "HEAD") ? "GET" : request->method;

    FOR_EACH(route, routes, ELEMENTSOF(routes)) {
        if (!streq(route->path, request->path))
            continue;
        if (streq(route->method, method))
            follow_route(api, request, route);
        else
            request_refuse(request, HTTP_BAD_METHOD, "%s takes %s", route->path, route->method);
        return;
    }
    request_refuse(request, HTTP_NOT_FOUND, "there is no route %.80s", request->path);
}

void routes_handle_metrics(struct request *request, void *api) {
    if (streq(request->path, "/metrics"))
        routes_handle(request, api);
    else
        request_refuse(request, HTTP_NOT_FOUND, "only /metrics is served here");
}
