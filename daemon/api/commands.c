#include "daemon/api/commands.h"

#include "common/log.h"
#include "common/quantity.h"
#include "common/unicode.h"
#include "daemon/service/service.h"
#include "node/gpu-use/sites.h"
#include "node/saved.h"
#include "node/world/samples.h"

#define MEASURE_LIMIT_USEC (20 * USEC_PER_SEC)
#define RETIRE_LIMIT_USEC (35 * USEC_PER_SEC)
#define IGNORE_MAX_USEC (365 * USEC_PER_DAY)

/* Takes over `result`, to which the verdict is added if the change calls for a new one. */
static void begin_answer(struct api *api, struct request *request, json_t *result) {
    request->result = must(result);
    request_next_stage(api, request);
}

/* The node's standing leaves out the doubts of a held GPU. */
static bool awaits_samples(const struct node *node, const struct runner *runner) {
    FOR_EACH(finding, node->findings.items, node->findings.count)
        if ((finding->is_mending && (!runner || finding_counts_against(finding, runner))) ||
            (finding->is_of_held_gpu && finding_is_suspect(finding) && !finding->costly))
            return true;
    return false;
}

/* Returns whether the request has already made its change. */
static bool continue_answer(struct api *api, struct request *request, bool remeasure) {
    struct node *node = api->node;

    if (request->stage == 0)
        return false;

    const struct runner *runner =
        world_find_runner(&node->world, json_get_string(request->body, "runner"));
    const struct standing *standing = node_standing(node, runner);
    if (node->now.usec < request->stage_usec)
        return true;
    if (remeasure &&
        !(node_measure(node, runner, DEPTH_FULL, request->stage_usec) && !standing->in_doubt &&
          !awaits_samples(node, runner)) &&
        !request_has_waited(api, request, MEASURE_LIMIT_USEC))
        return true;
    if (!request_is_saved(api, request, true))
        return true;

    _cleanup_free_ char *description = standing->cause ? finding_describe(standing->cause) : NULL;
    json_t *problems = json_array();
    store_add_problems(api->store, problems);
    json_object_update_new(request->result,
                           json_pack("{ss sb so so}", "verdict", verdict_name(standing->verdict),
                                     "held", node_placement(node, runner)->hold != NULL, "cause",
                                     json_text(description), "problems", problems));
    request_reply(request, HTTP_OK, TAKE_PTR(request->result));
    return true;
}

static char *read_reason(const struct request *request) {
    return unicode_clean(xstrndup(json_get_string(request->body, "reason"), HOLD_REASON_SIZE - 1));
}

/* Sets *ret to the check's proper name, or to NULL if the request names none. */
static bool find_check(const struct api *api, struct request *request, const char **ret) {
    const json_t *given = json_object_get(request->body, "check");
    const char *name = json_get_string(request->body, "check");
    int id = check_find(name);

    *ret = id < 0                                 ? NULL
           : id != CHECK_site                     ? check_name((enum check_id)id)
           : site_exists(api->node->config, name) ? name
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

/* "the node", "runner NAME" or "GPU ADDRESS". */
static char *name_held(const struct runner *runner, const char *gpu) {
    return xasprintf("%s%s",
                     *gpu     ? "GPU "
                     : runner ? "runner "
                              : "the node",
                     runner ? runner->name : gpu);
}

static struct hold *find_hold(struct world *world, struct runner *runner, const char *gpu) {
    return *gpu ? world_expect_gpu_hold(world, gpu) : runner ? &runner->hold : &world->hold;
}

static bool has_looked_for_jobs(struct node *node, uint64_t since_usec) {
    bool complete = node_discover(node, since_usec);

    complete &= sample_refresh(node->world.samples[PROBE_pods], since_usec);
    complete &= sample_refresh(node->world.samples[PROBE_holders], since_usec);
    FOR_EACH(runner, node->world.runners, node->world.n_runners)
        complete &= sample_refresh((*runner)->samples[PROBE_runner_process], since_usec);
    return complete;
}

void handle_hold(struct api *api, struct request *request) {
    struct world *world = &api->node->world;
    char gpu[PCI_ADDRESS_SIZE];
    struct runner *runner;

    /* The caller goes on to ask what still runs, and a job or a runner may have only just begun. */
    if (request->stage > 0 && !has_looked_for_jobs(api->node, request->stage_usec) &&
        !request_has_waited(api, request, MEASURE_LIMIT_USEC))
        return;
    if (continue_answer(api, request, false) || !request_find_gpu(api, request, gpu) ||
        !request_find_runner(api, request, &runner))
        return;

    _cleanup_free_ char *reason = read_reason(request), *held = name_held(runner, gpu);
    struct hold *hold = find_hold(world, runner, gpu);
    json_t *stopped = json_array();

    if (!hold->is_set)
        hold->since_wall_usec = api->node->now.wall_usec;
    if (!hold->is_set || *reason)
        COPY_STRING(hold->reason, reason);
    hold->is_set = true;
    FOR_EACH(each, world->runners, world->n_runners)
        if (*gpu ? gpu_hold_touches(world, hold, *each) : !runner || runner == *each)
            json_array_append_new(stopped, json_text((*each)->name));
    log_info("%s is held%s%s", held, *reason ? ": " : "", reason);
    begin_answer(api, request, json_pack("{so}", "runners", stopped));
}

void handle_release(struct api *api, struct request *request) {
    const char *name = json_get_string(request->body, "runner");
    char gpu[PCI_ADDRESS_SIZE];
    struct runner *runner;

    if (continue_answer(api, request, true) || !request_find_gpu(api, request, gpu))
        return;

    /* A hold may have outlived its runner. */
    runner = world_recall_runner(&api->node->world, name);
    if (!(runner && runner->hold.is_set) && !request_find_runner(api, request, &runner))
        return;

    _cleanup_free_ char *held = name_held(runner, gpu);
    struct hold *hold = find_hold(&api->node->world, runner, gpu);
    bool released = hold->is_set;

    hold->is_set = false;
    if (released)
        log_info("the hold on %s is lifted", held);
    begin_answer(api, request, json_pack("{sb}", "released", released));
}

void handle_restart(struct api *api, struct request *request) {
    const struct world *world = &api->node->world;
    struct runner *named;

    if (continue_answer(api, request, false) || !api->node->is_ready ||
        !request_find_runner(api, request, &named) ||
        !node_discover(api->node, request->arrived_usec))
        return;

    _cleanup_json_ json_t *names = json_array();
    const char *obstacle = "no runner is enrolled";
    FOR_EACH(runner, world->runners, world->n_runners) {
        if (named && named != *runner)
            continue;

        const char *own = service_restart(*runner);
        if (own)
            obstacle = own;
        else
            json_array_append_new(names, json_text((*runner)->name));
    }
    if (json_array_size(names) == 0)
        request_refuse(request, HTTP_CONFLICT, "cannot restart %s: %s",
                       named ? named->name : "any runner", obstacle);
    else
        begin_answer(api, request, json_pack("{sO}", "runners", names));
}

void handle_clear(struct api *api, struct request *request) {
    struct node *node = api->node;
    bool accept = json_get_bool(request->body, "accept");
    char gpu[PCI_ADDRESS_SIZE];
    const char *check;

    if (continue_answer(api, request, true) || !find_check(api, request, &check) ||
        !request_find_gpu(api, request, gpu))
        return;
    if (accept && *gpu) {
        request_refuse(request, HTTP_BAD_REQUEST,
                       "today's GPUs are accepted all together, not one by one");
        return;
    }
    if (accept && !node_measure(node, NULL, DEPTH_QUICK, request->arrived_usec))
        return;
    if (accept && (node->paused || !node->world.live_known || node->world.live.count == 0)) {
        request_refuse(request, HTTP_CONFLICT, "there is no inventory to accept: %s",
                       node->paused ? "the node is held, so its GPUs are not read"
                                    : "KFD lists no GPU");
        return;
    }

    size_t count = accept ? node_accept_gpus(node) : 0;
    if (check || !accept)
        count += node_clear(node, check, gpu);
    if (accept && streq_ptr(check, check_name(CHECK_docker_engine)))
        FOR_EACH(runner, node->world.all_runners, node->world.n_all_runners)
            (*runner)->docker_seen = false;
    if (count > 0)
        recovery_give_attempts_back(api->recovery);
    log_info("cleared %zu latch%s of %s%s%s%s", count, count == 1 ? "" : "es",
             check    ? check
             : accept ? "the inventory"
                      : "any check",
             *gpu ? " on " : "", gpu, accept ? ", and accepted today's GPUs" : "");
    begin_answer(api, request, json_pack("{sI}", "cleared", (json_int_t)count));
}

void handle_ignore(struct api *api, struct request *request) {
    struct node *node = api->node;
    const char *check;
    char gpu[PCI_ADDRESS_SIZE];
    uint64_t usec;

    if (continue_answer(api, request, false) || !find_check(api, request, &check) ||
        !request_find_gpu(api, request, gpu))
        return;
    if (!check || parse_duration(json_get_string(request->body, "for"), &usec) < 0 ||
        usec > IGNORE_MAX_USEC) {
        request_refuse(request, HTTP_BAD_REQUEST,
                       "it needs a \"check\", and in \"for\" a time of up to %s, such as \"4h\"",
                       DURATION(IGNORE_MAX_USEC));
        return;
    }

    if (*gpu && !after_prefix(check, "gpu.") && !after_prefix(check, SITE_CHECK_PREFIX)) {
        request_refuse(request, HTTP_BAD_REQUEST, "%s is not about a GPU", check);
        return;
    }

    _cleanup_free_ char *reason = read_reason(request);
    uint64_t until_wall_usec = node->now.wall_usec + usec;
    policy_ignore(&node->policy, check, gpu, reason, usec > 0 ? until_wall_usec : 0);
    log_info("%s%s%s is ignored until %s%s%s", check, *gpu ? " on " : "", gpu,
             DATE(until_wall_usec), *reason ? ": " : "", reason);
    begin_answer(api, request,
                 json_pack("{ss so}", "check", check, "until", json_date(until_wall_usec)));
}

/* Observe mode undoes all that we have done. */
void handle_retire(struct api *api, struct request *request) {
    if (request->stage == 0) {
        log_info("retiring: all that was done to runners, labels and taints is undone");
        api->node->config->settings.daemon.mode = MODE_OBSERVE;
        api->node->world.hold.is_set = false;
        FOR_EACH(hold, api->node->world.gpu_holds, api->node->world.n_gpu_holds)
            (*hold)->is_set = false;
        FOR_EACH(runner, api->node->world.all_runners, api->node->world.n_all_runners)
            (*runner)->hold.is_set = false;
        reports_reset(api->reports, true);
        node_reshape(api->node);
        request_next_stage(api, request);
        return;
    }

    _cleanup_json_ json_t *problems = json_array();
    bool has_waited = request_has_waited(api, request, RETIRE_LIMIT_USEC);
    if (!has_waited && !(api->node->is_ready && request_is_saved(api, request, true) &&
                         services_are_restored(api->node) && reports_are_idle(api->reports)))
        return;
    reports_add_problems(api->reports, problems);
    if (has_waited)
        json_array_append_new(problems, json_textf("not all was undone within %s; see the journal",
                                                   DURATION(RETIRE_LIMIT_USEC)));
    request_reply(request, HTTP_OK, json_pack("{sO}", "problems", problems));
}

void handle_reload(struct api *api, struct request *request) {
    if (continue_answer(api, request, false) || !loader_reload(api->loader, request->arrived_usec))
        return;
    if (loader_problem(api->loader))
        request_refuse(request, HTTP_CONFLICT, "%s", loader_problem(api->loader));
    else
        begin_answer(api, request, json_object());
}
