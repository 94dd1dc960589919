#include "daemon/api/request.h"

#define SAVE_LIMIT_USEC (2 * USEC_PER_SEC)
#define CLAIMED_WAIT_MAX_MSEC (USEC_PER_HOUR / USEC_PER_MSEC)

bool request_find_runner(struct api *api, struct request *request, struct runner **ret) {
    const json_t *given = json_object_get(request->body, "runner");
    const char *name = json_get_string(request->body, "runner");
    struct nearest nearest = {.word = name};

    /* Taken for no name, it would mean the whole node. */
    if (given && !json_is_string(given) && !json_is_null(given)) {
        request_refuse(request, HTTP_BAD_REQUEST, "\"runner\" must be a string");
        return false;
    }
    *ret = world_find_runner(&api->node->world, name);
    if (*ret || !*name)
        return true;
    if (!api->node->is_ready)
        return false;

    FOR_EACH(runner, api->node->world.runners, api->node->world.n_runners)
        nearest_offer(&nearest, (*runner)->name);
    _cleanup_free_ char *refusal =
        nearest_explain(&nearest, "runner", "`runner-health status` lists them");

    request_refuse(request, HTTP_NOT_FOUND, "%s", refusal);
    return false;
}

bool request_find_gpu(struct api *api, struct request *request, char ret[static PCI_ADDRESS_SIZE]) {
    const json_t *given = json_object_get(request->body, "gpu");
    const struct world *world = &api->node->world;

    *ret = '\0';
    if (!given || json_is_null(given))
        return true;
    if (*json_get_string(request->body, "runner")) {
        request_refuse(request, HTTP_BAD_REQUEST, "name a runner or a GPU, not both");
        return false;
    }
    /* A hold may have outlived its GPU. */
    if (pci_address_parse(json_get_string(request->body, "gpu"), ret) >= 0 &&
        (world_find_gpu(world, ret) >= 0 || world_find_gpu_hold(world, ret)))
        return true;
    if (!api->node->is_ready)
        return false;

    _cleanup_free_ char *refusal =
        world_explain_unknown_gpu(world, json_get_string(request->body, "gpu"));

    request_refuse(request, HTTP_NOT_FOUND, "%s", refusal);
    return false;
}

uint64_t request_since_usec(const struct request *request) {
    return usec_between(MIN(json_get_u64(request->body, "waited_ms"), CLAIMED_WAIT_MAX_MSEC) *
                            USEC_PER_MSEC,
                        request->arrived_usec);
}

void request_keep_waiting(struct api *api, struct request *request, const char *reason) {
    uint64_t patience_usec =
        MIN(json_get_u64(request->body, "patience_ms"), CLAIMED_WAIT_MAX_MSEC) * USEC_PER_MSEC;

    if (patience_usec == 0)
        return;
    if (api->node->now.usec >= request->arrived_usec + patience_usec)
        request_reply(request, HTTP_ACCEPTED, json_pack("{so}", "waiting", json_text(reason)));
    else
        node_wake_at(api->node, request->arrived_usec + patience_usec);
}

bool request_has_waited(struct api *api, const struct request *request, uint64_t usec) {
    return node_has_reached(api->node, (request->stage_usec ?: request->arrived_usec) + usec);
}

void request_next_stage(struct api *api, struct request *request) {
    request->stage++;
    request->stage_usec = now_usec();
    node_wake(api->node);
}

bool request_is_saved(struct api *api, struct request *request, bool published) {
    if (!request->marked_usec) {
        request->marked_usec = api->node->now.usec;
        request->mark = store_mark(api->store);
        request->public_mark = store_mark(api->public_store);
        node_wake(api->node);
    }
    return (store_has_saved(api->store, request->mark) &&
            (!published || store_has_saved_everywhere(api->public_store, request->public_mark))) ||
           node_has_reached(api->node, request->marked_usec + SAVE_LIMIT_USEC);
}

void request_on_answer(struct answer *answer, const void *notes, void *node) {
    node_wake(node);
}

void request_relay_answer(struct request *request, const char *failure) {
    struct answer *answer = &request->answer;

    if (answer->text)
        request_reply_text(request, HTTP_OK, JSON_CONTENT_TYPE, TAKE_PTR(answer->text));
    else if (!answer->awaited)
        request_refuse(request, HTTP_UNAVAILABLE, "%s: %s", failure, error_text(answer->result));
}
