/* /v1/wait: whether a runner may start. */
#include "common/cgroup.h"
#include "daemon/api/caller.h"
#include "daemon/api/routes.h"
#include "daemon/service/reconcile.h"

/* So that a caller that has hung up, which cannot be seen here, does not stay for ever. */
#define PATIENCE_MAX_MSEC 60000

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
static void note_waiter(struct daemon *daemon, const struct request *request,
                        struct runner *runner) {
    struct process waiter;

    if (*runner->unit.name || runner->listener.pid > 0 || runner->stand_in.pid > 0 ||
        !runner->has_credentials ||
        (request->peer.uid != runner->credentials.uid && !is_root_loop(request)) ||
        process_read(request->peer.pid, &waiter) < 0)
        return;
    watched_of(runner)->waiter = waiter.id;
    service_note_loop(daemon, runner);
    node_reshape(daemon->node);
}

/* systemd skips a unit that fails its gate, so from then on it is ours to start. */
static void note_turned_away(struct daemon *daemon, const struct request *request,
                             struct runner *runner) {
    struct subject subject = subject_of_runner(&daemon->node->world, runner);
    const struct account_facts *account = facts_account(&subject);
    struct unit_id unit;

    if (!runs_in_unit(request, &unit))
        return;

    /* A user's unit may not have been seen yet. Starting it again needs no more than that user. */
    bool is_own =
        unit_id_equal(&unit, &runner->unit) ||
        (unit.of_user && !*runner->unit.name && account && unit.uid == account->configured.uid);
    if (is_own)
        service_note_turned_away(daemon, runner, &unit);
}

static char *describe_obstacle(const struct daemon *daemon, const struct runner *runner) {
    const struct node *node = daemon->node;
    const struct hold *hold = policy_find_hold(&node->policy, runner ? runner->name : "");
    const struct finding *cause = node_cause(node, runner);

    if (hold)
        return xasprintf("it is held%s%s", *hold->reason ? ": " : "", hold->reason);
    if (!cause && recovery_wants_out(&daemon->recovery, runner))
        return xstrdup("the node is being recovered");
    return cause ? finding_describe(cause)
                 : xstrdup(node_standing(node, runner)->held_back && (!runner || runner->is_known)
                               ? "a site command must pass first"
                               : "it is being measured");
}

static bool may_start(struct daemon *daemon, const struct runner *runner) {
    const struct standing *standing = node_standing(daemon->node, runner);
    struct settings settings = runner ? runner->settings : *daemon->node->world.settings;

    if (recovery_wants_out(&daemon->recovery, runner))
        return false;
    settings.runner.enrolled |= !runner;
    enum placement placement = standing_placement(standing, &settings, daemon->node->now.usec);
    /* An unknown verdict keeps a runner out, but does not put it out before its time. */
    return placement == PLACE_IN ||
           (placement == PLACE_AS_IS && !standing->in_doubt && !(runner && runner->stopped_by_us));
}

void handle_wait(struct daemon *daemon, struct request *request) {
    enum {
        DECIDING,
        SAVING
    };
    struct node *node = daemon->node;
    bool is_gate = json_get_bool(request->body, "gate");
    uint64_t patience_msec = json_get_u64(request->body, "patience_ms");
    struct runner *runner;

    if (patience_msec == 0 || patience_msec > PATIENCE_MAX_MSEC)
        json_object_set_new(request->body, "patience_ms", json_integer(PATIENCE_MAX_MSEC));
    if (!request_find_runner(daemon, request, &runner))
        return;
    if (!runner && caller_find_pod(daemon, request, &runner) == -EAGAIN)
        return;
    if (!runner && node->world.n_runners == 1)
        runner = node->world.runners[0];
    if (runner && !is_gate && !*runner->pod)
        note_waiter(daemon, request, runner);

    const struct standing *standing = node_standing(node, runner);
    bool measured = (!is_gate || node_discover(node, request_since_usec(request))) &
                    node_measure(node, runner, DEPTH_QUICK, request_since_usec(request));
    if (request->stage == DECIDING && measured && may_start(daemon, runner)) {
        if (runner)
            service_expect_listener(daemon, runner);
        request_reply(
            request, HTTP_OK,
            json_pack("{sb ss}", "proceed", true, "verdict", verdict_name(standing->verdict)));
        return;
    }

    _cleanup_free_ char *obstacle = describe_obstacle(daemon, runner);
    bool decided = standing->held ||
                   (measured && (standing->verdict == VERDICT_UNHEALTHY || !standing->in_doubt));
    if (request->stage == DECIDING && !(is_gate && runner && measured && decided)) {
        request_keep_waiting(daemon, request, decided ? obstacle : NULL);
        return;
    }
    if (request->stage == DECIDING) {
        note_turned_away(daemon, request, runner);
        daemon_save(daemon);
        request->stage = SAVING;
    }
    if (store_is_settled(&daemon->store) || request_has_waited(daemon, request, USEC_PER_SEC))
        request_reply(request, HTTP_OK,
                      json_pack("{sb ss so}", "proceed", false, "verdict",
                                verdict_name(standing->verdict), "cause", json_text(obstacle)));
}
