/* Answers whether a runner may start. A unit's gate asks once and is told at once, and we start the
 * unit later if it was turned away. A run.sh loop or a pod's init container is kept waiting until
 * the answer is yes. */
#include "daemon/api/request.h"
#include "daemon/service/service.h"
#include "node/policy/placement.h"
#include "node/view/job-variables.h"
#include "node/world/samples.h"

/* A handler cannot see that its caller has hung up, so every request must end by itself. */
#define PATIENCE_MAX_MSEC 60000
#define POD_WAIT_ROUNDS 6

/* run.sh runs as root only with RUNNER_ALLOW_RUNASROOT, so that variable tells root's loop from an
 * operator who runs `wait` by hand. */
static bool is_root_loop(const struct request *request) {
    return request->caller.peer.uid == 0 && request->arguments.wait.runs_as_root;
}

/* The next listener of a run.sh loop will have the groups and variables of the caller, so the
 * caller stands in for it while the runner is checked. */
static void note_waiter(struct api *api, const struct request *request, struct runner *runner) {
    if (*runner->unit.name || runner->listener.pid > 0 || runner->stand_in.pid > 0 ||
        !runner->has_credentials ||
        (request->caller.peer.uid != runner->credentials.uid && !is_root_loop(request)) ||
        !process_is_alive(request->caller.process))
        return;
    runner->clues.waiter = request->caller.process;
    service_note_loop(runner);
    node_reshape(api->node);
}

/* systemd skips a unit that fails its gate, so we must start it once its runner is fit. */
static void note_turned_away(struct api *api, const struct request *request,
                             struct runner *runner) {
    struct subject subject = subject_of_runner(node_world(api->node), runner);
    const struct account_facts *account = facts_account(&subject);
    const struct unit_id *unit = &request->caller.unit;

    if (!*unit->name)
        return;

    /* We may not have seen a user's unit yet. Trusting it is safe, because it would be started
     * again as that same user. */
    bool is_own =
        unit_id_equal(unit, &runner->unit) ||
        (unit->of_user && !*runner->unit.name && account && unit->uid == account->configured.uid);
    if (is_own)
        service_note_turned_away(runner, unit);
}

/* A gate passes the name that its runner had when it was enrolled, which may have changed since.
 * The caller's unit is the better guide, if exactly one runner has it. */
static struct runner *find_by_unit(const struct world *world, const struct request *request) {
    struct runner *found = NULL;
    const struct unit_id *unit = &request->caller.unit;

    if (!*unit->name)
        return NULL;
    FOR_EACH(runner, world->runners, world->n_runners) {
        if (!(*runner)->section || !unit_id_equal(unit, &(*runner)->unit))
            continue;
        if (found)
            return NULL;
        found = *runner;
    }
    return found;
}

/* *ret is NULL for the whole node. Returns false if the request is answered or must wait. */
static bool find_runner(struct api *api, struct request *request, bool is_gate,
                        struct runner **ret) {
    struct node *node = api->node;

    if (is_gate && !node_discover(node, request_since_usec(request))) {
        request_keep_waiting(api, request, NULL);
        return false;
    }
    *ret = is_gate ? find_by_unit(node_world(node), request) : NULL;
    if (!*ret && !request_find_runner(api, request, ret))
        return false;
    if (!*ret && !request_find_pod(api, request, ret))
        return false;
    if (!*ret && node_world(node)->n_runners == 1)
        *ret = node_world(node)->runners[0];
    /* A container that has just started has no listener, so we must find the caller in it before
     * we can measure through its mounts. */
    if (*ret && runner_is_known_by_container(*ret) &&
        !node_discover(node, request_since_usec(request))) {
        request_keep_waiting(api, request, NULL);
        return false;
    }
    return true;
}

/* A runner that is left as it is may start, unless a fault is being confirmed or we stopped it. */
static bool may_start(const struct placement *placement, const struct runner *runner) {
    return placement->side == SIDE_IN ||
           (placement->side == SIDE_AS_IS && placement->reason != REASON_DOUBT &&
            !(runner && runner->stopped_by_us));
}

/* A pod that waits in vain fails after a few rounds, so that its owner replaces it. */
static bool must_give_up(struct node *node, const struct request *request,
                         const struct runner *runner) {
    return pod_waits_in_vain(node_world(node), runner) &&
           node_now(node).usec >=
               request_since_usec(request) +
                   POD_WAIT_ROUNDS * node_world(node)->settings->daemon.interval_usec;
}

static void decide(struct api *api, struct request *request, struct runner *runner, bool is_gate) {
    const struct standing *standing = node_standing(api->node, runner);
    const struct placement *placement = node_placement(api->node, runner);
    bool measured = node_measure(api->node, runner, DEPTH_QUICK, request_since_usec(request)),
         decided = placement->hold || (measured && placement->reason != REASON_DOUBT);
    _cleanup_free_ char *obstacle = placement_explain(placement, standing);
    struct wait_reply reply = {.verdict = (char *)verdict_name(standing->verdict)};

    if (measured && may_start(placement, runner)) {
        if (runner)
            service_expect_listener(runner);
        _cleanup_json_ json_t *files = runner ? job_pod_files(api->node, runner) : NULL;

        reply.proceed = true;
        reply.files = files;
        request_reply(request, HTTP_OK, fields_write(wait_reply_fields, &reply));
    } else if (runner && measured && decided &&
               (is_gate || must_give_up(api->node, request, runner))) {
        if (is_gate)
            note_turned_away(api, request, runner);
        reply.cause = obstacle;
        request->result = fields_write(wait_reply_fields, &reply);
    } else {
        request_keep_waiting(api, request, decided ? obstacle : NULL);
    }
}

void handle_wait(struct api *api, struct request *request) {
    bool is_gate = request->arguments.wait.is_gate;
    struct patience *patience = &request->arguments.patience;
    struct runner *runner;

    if (patience->patience_msec == 0 || patience->patience_msec > PATIENCE_MAX_MSEC)
        patience->patience_msec = PATIENCE_MAX_MSEC;
    if (!request->result && find_runner(api, request, is_gate, &runner)) {
        if (runner && !is_gate && runner_has_host_folder(runner))
            note_waiter(api, request, runner);
        decide(api, request, runner, is_gate);
    }
    /* A refusal waits for the save, so that even the next daemon knows to start the unit. */
    if (request->result && request_is_saved(api, request, false))
        request_reply(request, HTTP_OK, TAKE_PTR(request->result));
}
