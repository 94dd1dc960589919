#include "daemon/api/gate.h"

#include "daemon/api/caller.h"
#include "daemon/service/service.h"
#include "node/policy/placement.h"
#include "node/view/job-variables.h"
#include "node/world/samples.h"

/* So that a caller that has hung up, which cannot be seen here, does not stay for ever. */
#define PATIENCE_MAX_MSEC 60000
#define POD_WAIT_ROUNDS 6

static bool runs_in_unit(const struct request *request, struct unit_id *ret) {
    char cgroup[PATH_SIZE];

    return process_read_cgroup(request->peer.pid, cgroup, sizeof(cgroup)) >= 0 &&
           unit_from_cgroup(cgroup, ret);
}

/* run.sh refuses root without RUNNER_ALLOW_RUNASROOT, which tells such a loop from an operator. */
static bool is_root_loop(const struct request *request) {
    return request->peer.uid == 0 && json_get_bool(request->body, "runs_as_root");
}

/* The next listener of a run.sh loop will have the groups and variables of this process. */
static void note_waiter(struct api *api, const struct request *request, struct runner *runner) {
    struct process waiter;

    if (*runner->unit.name || runner->listener.pid > 0 || runner->stand_in.pid > 0 ||
        !runner->has_credentials ||
        (request->peer.uid != runner->credentials.uid && !is_root_loop(request)) ||
        process_read(request->peer.pid, &waiter) < 0)
        return;
    runner->clues.waiter = waiter.id;
    service_note_loop(runner);
    node_reshape(api->node);
}

/* systemd skips a unit that fails its gate, so from then on it is ours to start. */
static void note_turned_away(struct api *api, const struct request *request,
                             struct runner *runner) {
    struct subject subject = subject_of_runner(&api->node->world, runner);
    const struct account_facts *account = facts_account(&subject);
    struct unit_id unit;

    if (!runs_in_unit(request, &unit))
        return;

    /* A user's unit may not have been seen yet. Starting it again needs no more than that user. */
    bool is_own =
        unit_id_equal(&unit, &runner->unit) ||
        (unit.of_user && !*runner->unit.name && account && unit.uid == account->configured.uid);
    if (is_own)
        service_note_turned_away(runner, &unit);
}

/* A gate's drop-in has the name that its runner had when it was enrolled. Its unit knows better. */
static struct runner *find_by_unit(const struct world *world, const struct request *request) {
    struct runner *found = NULL;
    struct unit_id unit;

    if (!runs_in_unit(request, &unit))
        return NULL;
    FOR_EACH(runner, world->runners, world->n_runners) {
        if (!(*runner)->section || !unit_id_equal(&unit, &(*runner)->unit))
            continue;
        if (found)
            return NULL;
        found = *runner;
    }
    return found;
}

/* Returns false if the request has been dealt with, for this pass or for good. */
static bool find_runner(struct api *api, struct request *request, bool is_gate,
                        struct runner **ret) {
    struct node *node = api->node;

    if (is_gate && !node_discover(node, request_since_usec(request))) {
        request_keep_waiting(api, request, NULL);
        return false;
    }
    *ret = is_gate ? find_by_unit(&node->world, request) : NULL;
    if (!*ret && !request_find_runner(api, request, ret))
        return false;
    if (!*ret && caller_find_pod(api, request, ret) == -EAGAIN)
        return false;
    if (!*ret && node->world.n_runners == 1)
        *ret = node->world.runners[0];
    /* Only through the caller can a container that has just started be looked into. */
    if (*ret && runner_is_known_by_container(*ret) &&
        !node_discover(node, request_since_usec(request))) {
        request_keep_waiting(api, request, NULL);
        return false;
    }
    return true;
}

/* An unknown verdict keeps a runner out, but does not put it out before its time. */
static bool may_start(const struct placement *placement, const struct runner *runner) {
    return placement->side == SIDE_IN ||
           (placement->side == SIDE_AS_IS && placement->reason != REASON_DOUBT &&
            !(runner && runner->stopped_by_us));
}

/* A pod that ARC has not removed by now fails, so that its owner makes one on a good GPU. */
static bool must_give_up(const struct node *node, const struct request *request,
                         const struct runner *runner) {
    return pod_waits_in_vain(&node->world, runner) &&
           node->now.usec >= request_since_usec(request) +
                                 POD_WAIT_ROUNDS * node->world.settings->daemon.interval_usec;
}

static void decide(struct api *api, struct request *request, struct runner *runner, bool is_gate) {
    const struct standing *standing = node_standing(api->node, runner);
    const struct placement *placement = node_placement(api->node, runner);
    bool measured = node_measure(api->node, runner, DEPTH_QUICK, request_since_usec(request)),
         decided = placement->hold || (measured && placement->reason != REASON_DOUBT);
    _cleanup_free_ char *obstacle = placement_explain(placement, standing);

    if (measured && may_start(placement, runner)) {
        if (runner)
            service_expect_listener(runner);
        request_reply(request, HTTP_OK,
                      json_pack("{sb ss so*}", "proceed", true, "verdict",
                                verdict_name(standing->verdict), "files",
                                runner ? job_pod_files(api->node, runner) : NULL));
    } else if (runner && measured && decided &&
               (is_gate || must_give_up(api->node, request, runner))) {
        if (is_gate)
            note_turned_away(api, request, runner);
        request->result =
            must(json_pack("{sb ss so}", "proceed", false, "verdict",
                           verdict_name(standing->verdict), "cause", json_text(obstacle)));
    } else {
        request_keep_waiting(api, request, decided ? obstacle : NULL);
    }
}

void handle_wait(struct api *api, struct request *request) {
    bool is_gate = json_get_bool(request->body, "gate");
    uint64_t patience_msec = json_get_u64(request->body, "patience_ms");
    struct runner *runner;

    if (patience_msec == 0 || patience_msec > PATIENCE_MAX_MSEC)
        json_object_set_new(request->body, "patience_ms", json_integer(PATIENCE_MAX_MSEC));
    if (!request->result && find_runner(api, request, is_gate, &runner)) {
        if (runner && !is_gate && runner_has_host_folder(runner))
            note_waiter(api, request, runner);
        decide(api, request, runner, is_gate);
    }
    /* A unit that is turned away must be ours to start, whatever becomes of this daemon. */
    if (request->result && request_is_saved(api, request, false))
        request_reply(request, HTTP_OK, TAKE_PTR(request->result));
}
