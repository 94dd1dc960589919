#include "daemon/api/request.h"

#include "common/file.h"
#include "node/world/discovery.h"
#include "node/world/samples.h"

#define SAVE_LIMIT_USEC (2 * USEC_PER_SEC)
#define CLAIMED_WAIT_MAX_MSEC (USEC_PER_HOUR / USEC_PER_MSEC)

bool request_find_runner(struct api *api, struct request *request, struct runner **ret) {
    const struct name_argument *given = &request->arguments.runner;
    const struct world *world = node_world(api->node);
    const char *name = given->text;
    struct nearest nearest = {.word = name};

    if (given->is_given && !given->is_text) {
        request_refuse(request, HTTP_BAD_REQUEST, "\"runner\" must be a string");
        return false;
    }
    *ret = world_find_runner(world, name);
    if (*ret || !*name)
        return true;
    if (!node_is_ready(api->node))
        return false;

    FOR_EACH(runner, world->runners, world->n_runners)
        nearest_offer(&nearest, (*runner)->name);
    _cleanup_free_ char *refusal =
        nearest_explain(&nearest, "runner", "`runner-health status` lists them");

    request_refuse(request, HTTP_NOT_FOUND, "%s", refusal);
    return false;
}

bool request_find_gpu(struct api *api, struct request *request, char ret[static PCI_ADDRESS_SIZE]) {
    const struct name_argument *given = &request->arguments.gpu;
    const struct world *world = node_world(api->node);

    *ret = '\0';
    if (!given->is_given)
        return true;
    if (*request->arguments.runner.text) {
        request_refuse(request, HTTP_BAD_REQUEST, "name a runner or a GPU, not both");
        return false;
    }
    /* A GPU that has gone can still be named, so that its hold can be lifted. */
    if (pci_address_parse(given->text, ret) >= 0 &&
        (world_find_gpu(world, ret) >= 0 || world_find_gpu_hold(world, ret)))
        return true;
    if (!node_is_ready(api->node))
        return false;

    _cleanup_free_ char *refusal = world_explain_unknown_gpu(world, given->text);

    request_refuse(request, HTTP_NOT_FOUND, "%s", refusal);
    return false;
}

bool request_find_pod(struct api *api, struct request *request, struct runner **ret) {
    const struct world *world = node_world(api->node);
    const struct caller *caller = &request->caller;

    *ret = NULL;
    if (!world->settings->kubernetes.pods || !caller_is_in_other_pod(caller))
        return true;
    FOR_EACH(runner, world->runners, world->n_runners)
        if (streq((*runner)->pod, caller->pod)) {
            *ret = *runner;
            return true;
        }

    /* A pod becomes a runner at the next update of the world, unless the world is full. */
    if (request->has_announced_pod && node_is_settled(api->node)) {
        request_refuse(request, HTTP_UNAVAILABLE, "there are too many runners");
        return false;
    }
    request->has_announced_pod = true;
    node_note_pod_waiter(api->node, caller->pod, caller->process);
    return false;
}

/* A hook that is run by hand has no worker above it, so its variables are all that we have. */
static struct runner *find_by_hints(struct world *world, const struct request *request) {
    const char *name = request->arguments.runner_name;
    struct runner *found = NULL;

    FOR_EACH(runner, world->runners, world->n_runners) {
        struct subject subject = subject_of_runner(world, *runner);
        const struct runner_file_facts *files = facts_runner_files(&subject);

        if (runner_has_host_folder(*runner) &&
            path_is_within(request->arguments.workspace, (*runner)->directory))
            return *runner;
        if (*name &&
            (streq(name, (*runner)->name) || (files && !found && streq(name, files->agent_name))))
            found = *runner;
    }
    if (!found && request->caller.n_workers == 0 && world->n_runners == 1)
        return world->runners[0];
    return found;
}

bool request_find_own_runner(struct api *api, struct request *request, struct runner **ret) {
    struct node *node = api->node;
    const struct caller *caller = &request->caller;
    bool is_below_worker = caller->n_workers > 0;
    struct runner *own = caller_find_ancestor(caller, node_world(node), &request->worker), *named;

    /* Any process in a runner's pod speaks for that runner. */
    if (!is_below_worker && !request_find_pod(api, request, &own))
        return false;
    /* The worker's listener may have started since the last round. */
    if (!own && !(is_below_worker ? node_discover(node, request_since_usec(request))
                                  : node_is_ready(node))) {
        request_keep_waiting(api, request, NULL);
        return false;
    }
    if (!request_find_runner(api, request, &named))
        return false;

    bool is_allowed;
    if (own) {
        *ret = own;
        is_allowed = !named || named == own;
    } else {
        *ret = named ?: find_by_hints(node_world(node), request);
        is_allowed =
            !*ret || request->role == ROLE_OPERATOR || (*ret)->credentials.uid == caller->peer.uid;
    }
    if (!is_allowed)
        request_refuse(request, HTTP_FORBIDDEN, "a runner may speak only of its own job");
    return is_allowed;
}

uint64_t request_since_usec(const struct request *request) {
    return usec_between(MIN(request->arguments.patience.waited_msec, CLAIMED_WAIT_MAX_MSEC) *
                            USEC_PER_MSEC,
                        request->arrived_usec);
}

bool request_is_out_of_patience(struct api *api, const struct request *request) {
    uint64_t patience_usec =
        MIN(request->arguments.patience.patience_msec, CLAIMED_WAIT_MAX_MSEC) * USEC_PER_MSEC;

    return patience_usec > 0 && node_has_reached(api->node, request->arrived_usec + patience_usec);
}

void request_keep_waiting(struct api *api, struct request *request, const char *reason) {
    if (request_is_out_of_patience(api, request))
        request_reply(
            request, HTTP_ACCEPTED,
            fields_write(wait_notice_fields, &(struct wait_notice){.reason = (char *)reason}));
}

bool request_has_waited(struct api *api, const struct request *request, uint64_t usec) {
    return node_has_reached(api->node, (request->phase_usec ?: request->arrived_usec) + usec);
}

void request_next_phase(struct api *api, struct request *request) {
    request->phase++;
    request->phase_usec = now_usec();
    node_wake(api->node);
}

void request_begin_saving(struct api *api, struct request *request) {
    if (request->marked_usec)
        return;
    request->marked_usec = node_now(api->node).usec;
    request->mark = store_mark(api->store);
    request->public_mark = store_mark(api->public_store);
    node_wake(api->node);
}

bool request_is_saved(struct api *api, struct request *request, bool published) {
    request_begin_saving(api, request);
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
