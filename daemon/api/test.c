#include "daemon/api/test.h"

#include "node/compute/operator-test.h"

/* The first request begins the operator test, and each later one names it and gets its progress. */
void handle_test(struct api *api, struct request *request) {
    struct node *node = api->node;
    uint64_t id = json_get_u64(request->body, "id");

    if (id && id != operator_test_id(node)) {
        request_refuse(request, HTTP_UNAVAILABLE,
                       "the test has lapsed, or the daemon was restarted");
        return;
    }
    if (!id && operator_test_id(node)) {
        request_refuse(request, HTTP_CONFLICT, "another `runner-health test` is under way");
        return;
    }
    if (!node->is_ready)
        return;

    _cleanup_free_ char *refusal =
        id ? NULL
           : operator_test_begin(node, json_get_string(request->body, "gpu"),
                                 json_get_bool(request->body, "deep"));
    if (refusal)
        request_refuse(request, HTTP_NOT_FOUND, "%s", refusal);
    else
        request_reply(request, HTTP_OK, operator_test_take_progress(node));
}
