#include "daemon/api/clean.h"

#include "node/world/samples.h"

enum {
    BEGINNING,
    SWEEPING,
    REPAIRING
};

/* Files come last, since a leftover may still be writing them. */
static bool have_swept(struct api *api, const struct request *request, const struct runner *only) {
    const struct world *world = &api->node->world;
    bool is_through = true;

    FOR_EACH(runner, world->runners, world->n_runners)
        if (!only || only == *runner)
            is_through &= cleanup_request(api->cleanup, *runner, request->stage_usec);
    return is_through;
}

void handle_clean(struct api *api, struct request *request) {
    bool dry_run = json_get_bool(request->body, "dry_run");
    struct runner *named;

    if (request->stage == REPAIRING) {
        request_relay_answer(request, "cannot repair the workspaces");
        return;
    }
    /* A fresh look shows a job that has begun since the last round. */
    if (!api->node->is_ready || !request_find_runner(api, request, &named) ||
        !node_measure(api->node, named, DEPTH_QUICK, request->arrived_usec))
        return;
    if (request->stage == BEGINNING) {
        request->result = cleanup_list_set_aside(api->cleanup, named);
        if (!dry_run)
            cleanup_take_up(api->cleanup, named);
        request_next_stage(api, request);
    }
    if (!dry_run && json_array_size(request->result) > 0 && !have_swept(api, request, named))
        return;

    const char *obstacle =
        repairs_begin(api->repairs, named, dry_run, request->result, &request->answer);
    if (obstacle)
        request_refuse(request, HTTP_CONFLICT, "%s", obstacle);
    else
        request_next_stage(api, request);
}
