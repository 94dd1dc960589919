#include "daemon/api/routes.h"

#include "daemon/api/caller.h"
#include "daemon/api/clean.h"
#include "daemon/api/commands.h"
#include "daemon/api/gate.h"
#include "daemon/api/hooks.h"
#include "daemon/api/queries.h"
#include "daemon/api/test.h"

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
    {"POST", "/v1/env", handle_env},
    {"POST", "/v1/hold", handle_hold, true},
    {"POST", "/v1/release", handle_release, true},
    {"POST", "/v1/restart", handle_restart, true},
    {"POST", "/v1/clean", handle_clean, true},
    {"POST", "/v1/test", handle_test, true},
    {"POST", "/v1/clear", handle_clear, true},
    {"POST", "/v1/ignore", handle_ignore, true},
    {"POST", "/v1/reload", handle_reload, true},
    {"POST", "/v1/preview", handle_preview, true},
    {"POST", "/v1/retire", handle_retire, true},
};

void routes_handle(struct request *request, void *userdata) {
    const char *method = streq(request->method, "HEAD") ? "GET" : request->method;
    struct api *api = userdata;

    if (request->is_privileged && caller_find_container(api->node, request->peer.pid))
        request->is_privileged = false;
    FOR_EACH(route, routes, ELEMENTSOF(routes)) {
        if (!streq(route->path, request->path))
            continue;
        if (!streq(route->method, method))
            request_refuse(request, HTTP_BAD_METHOD, "%s takes %s", route->path, route->method);
        else if (route->privileged && !request->is_privileged)
            request_refuse(request, HTTP_FORBIDDEN, "only root may do that");
        else
            route->handle(api, request);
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
