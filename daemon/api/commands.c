/* The routes by which an operator changes something. Each answers once the change is saved. */
#include "common/log.h"
#include "common/quantity.h"
#include "common/unicode.h"
#include "daemon/api/routes.h"
#include "daemon/report/orchestrators.h"
#include "daemon/service/reconcile.h"
#include "node/inventory.h"
#include "node/saved.h"
#include "node/sites.h"

#define SAVE_LIMIT_USEC (2 * USEC_PER_SEC)
#define MEASURE_LIMIT_USEC (20 * USEC_PER_SEC)
#define RETIRE_LIMIT_USEC (35 * USEC_PER_SEC)
#define IGNORE_MAX_USEC (365 * USEC_PER_DAY)
#define REASON_MAX_BYTES 500

/* Takes over `result`, to which the verdict is added if the change calls for a new one. */
static void begin_answer(struct daemon *daemon, struct request *request, json_t *result) {
    request->result = must(result);
    request_next_stage(daemon, request);
}

/* Returns whether the request has already made its change. */
static bool continue_answer(struct daemon *daemon, struct request *request, bool remeasure) {
    struct node *node = daemon->node;

    if (request->stage == 0)
        return false;

    const struct runner *runner = node_find_runner(node, json_get_string(request->body, "runner"));
    const struct standing *standing = node_standing(node, runner);
    if (node->now.usec < request->stage_usec)
        return true;
    if (remeasure &&
        !(node_measure(node, runner, DEPTH_FULL, request->stage_usec) && !standing->in_doubt) &&
        !request_has_waited(daemon, request, MEASURE_LIMIT_USEC))
        return true;
    daemon_save(daemon);
    if (!store_is_settled(&daemon->store) && !request_has_waited(daemon, request, SAVE_LIMIT_USEC))
        return true;

    const struct finding *cause = node_cause(node, runner);
    _cleanup_free_ char *description = cause ? finding_describe(cause) : NULL;
    json_t *problems = json_array();
    store_add_problems(&daemon->store, problems);
    json_object_update_new(request->result,
                           json_pack("{ss sb so so}", "verdict", verdict_name(standing->verdict),
                                     "held", standing->held, "cause", json_text(description),
                                     "problems", problems));
    request_reply(request, HTTP_OK, TAKE_PTR(request->result));
    return true;
}

static char *read_reason(const struct request *request) {
    return unicode_clean(xstrndup(json_get_string(request->body, "reason"), REASON_MAX_BYTES));
}

/* Sets *ret to the check's proper name, or to NULL if the request names none. */
static bool find_check(const struct daemon *daemon, struct request *request, const char **ret) {
    const json_t *given = json_object_get(request->body, "check");
    const char *name = json_get_string(request->body, "check");
    int id = check_find(name);

    *ret = id < 0                                    ? NULL
           : id != CHECK_site                        ? check_name((enum check_id)id)
           : site_exists(daemon->node->config, name) ? name
                                                     : NULL;
    if (*ret || !given || json_is_null(given))
        return true;

    _cleanup_free_ char *suggestion =
        id == CHECK_site
            ? xasprintf("\"%.80s\" is no configured site check; name one as site.NAME", name)
            : check_suggest(name);
    request_refuse(request, HTTP_NOT_FOUND, "%s", suggestion);
    return false;
}

void handle_hold(struct daemon *daemon, struct request *request) {
    struct runner *runner;

    if (continue_answer(daemon, request, false) || !request_find_runner(daemon, request, &runner))
        return;

    _cleanup_free_ char *reason = read_reason(request);
    policy_hold(&daemon->node->policy, runner ? runner->name : "", reason,
                daemon->node->now.wall_usec);
    log_info("%s%s is held%s%s", runner ? "runner " : "the node", runner ? runner->name : "",
             *reason ? ": " : "", reason);
    begin_answer(daemon, request, json_object());
}

void handle_release(struct daemon *daemon, struct request *request) {
    const char *name = json_get_string(request->body, "runner");
    struct runner *runner;

    if (continue_answer(daemon, request, true))
        return;

    /* A hold may have outlived its runner. */
    bool released = *name && policy_release(&daemon->node->policy, name);
    if (!released && !request_find_runner(daemon, request, &runner))
        return;
    released |= policy_release(&daemon->node->policy, name);
    if (released)
        log_info("the hold on %s%s is lifted", *name ? "runner " : "the node", name);
    begin_answer(daemon, request, json_pack("{sb}", "released", released));
}

void handle_restart(struct daemon *daemon, struct request *request) {
    const struct world *world = &daemon->node->world;
    struct runner *named;

    if (continue_answer(daemon, request, false) || !daemon->ready ||
        !request_find_runner(daemon, request, &named) ||
        !node_discover(daemon->node, request->arrived_usec))
        return;

    _cleanup_json_ json_t *names = json_array();
    const char *obstacle = "no runner is enrolled";
    FOR_EACH(runner, world->runners, world->n_runners) {
        if (named && named != *runner)
            continue;

        const char *own = service_restart(daemon, *runner);
        if (own)
            obstacle = own;
        else
            json_array_append_new(names, json_text((*runner)->name));
    }
    if (json_array_size(names) == 0)
        request_refuse(request, HTTP_CONFLICT, "cannot restart %s: %s",
                       named ? named->name : "any runner", obstacle);
    else
        begin_answer(daemon, request, json_pack("{sO}", "runners", names));
}

void handle_clear(struct daemon *daemon, struct request *request) {
    struct node *node = daemon->node;
    bool accept = json_get_bool(request->body, "accept");
    const char *check;

    if (continue_answer(daemon, request, true) || !find_check(daemon, request, &check))
        return;
    if (accept && !node_measure(node, NULL, DEPTH_QUICK, request->arrived_usec))
        return;
    if (accept && (node->paused || !node->world.live_known || node->world.live.count == 0)) {
        request_refuse(request, HTTP_CONFLICT, "there is no inventory to accept: %s",
                       node->paused ? "the node is held, so its GPUs are not read"
                                    : "KFD lists no GPU");
        return;
    }
    if (accept) {
        inventory_accept(&node->world);
        services_forget_docker(daemon);
        node_reshape(node);
    }

    size_t count = node_clear(node, check);
    if (count > 0)
        daemon->recovery.n_attempts = 0;
    log_info("cleared %zu latch%s of %s%s", count, count == 1 ? "" : "es",
             check ? check : "any check", accept ? ", and accepted today's GPUs" : "");
    begin_answer(daemon, request, json_pack("{sI}", "cleared", (json_int_t)count));
}

void handle_ignore(struct daemon *daemon, struct request *request) {
    struct node *node = daemon->node;
    const char *check;
    uint64_t usec;

    if (continue_answer(daemon, request, false) || !find_check(daemon, request, &check))
        return;
    if (!check || parse_duration(json_get_string(request->body, "for"), &usec) < 0 ||
        usec > IGNORE_MAX_USEC) {
        request_refuse(request, HTTP_BAD_REQUEST,
                       "it needs a \"check\", and in \"for\" a time of up to %s, such as \"4h\"",
                       DURATION(IGNORE_MAX_USEC));
        return;
    }

    _cleanup_free_ char *reason = read_reason(request);
    uint64_t until_wall_usec = node->now.wall_usec + usec;
    policy_ignore(&node->policy, check, reason, until_wall_usec);
    log_info("%s is ignored until %s%s%s", check, DATE(until_wall_usec), *reason ? ": " : "",
             reason);
    begin_answer(daemon, request,
                 json_pack("{ss so}", "check", check, "until", json_date(until_wall_usec)));
}

/* Observe mode undoes all that we have done. */
void handle_retire(struct daemon *daemon, struct request *request) {
    if (request->stage == 0) {
        log_info("retiring: all that was done to runners, labels and taints is undone");
        daemon->node->config->settings.daemon.mode = MODE_OBSERVE;
        daemon->leaving = true;
        while (daemon->node->policy.n_holds > 0)
            policy_release(&daemon->node->policy, daemon->node->policy.holds[0].runner);
        liaisons_reset(daemon);
        node_reshape(daemon->node);
        request_next_stage(daemon, request);
        return;
    }

    _cleanup_json_ json_t *problems = json_array();
    bool has_waited = request_has_waited(daemon, request, RETIRE_LIMIT_USEC);
    if (!has_waited &&
        !(daemon->ready && services_are_restored(daemon) && liaisons_are_idle(daemon)))
        return;
    liaisons_add_problems(daemon, problems);
    if (has_waited)
        json_array_append_new(problems, json_textf("not all was undone within %s; see the journal",
                                                   DURATION(RETIRE_LIMIT_USEC)));
    request_reply(request, HTTP_OK, json_pack("{sO}", "problems", problems));
}

void handle_reload(struct daemon *daemon, struct request *request) {
    if (continue_answer(daemon, request, false))
        return;
    if (daemon_reload(daemon) < 0)
        request_refuse(request, HTTP_CONFLICT, "%s; the old settings stay", daemon->config_problem);
    else
        begin_answer(daemon, request, json_object());
}
