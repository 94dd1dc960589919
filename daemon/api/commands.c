/* The routes by which an operator changes something. Most make their change in phase 0, and answer
 * in phase 1, once a pass has judged the node with that change and the state is saved. A command
 * that has returned therefore outlives a crash, and its answer shows its effect. */
#include "common/log.h"
#include "common/quantity.h"
#include "common/unicode.h"
#include "daemon/api/request.h"
#include "daemon/service/service.h"
#include "node/compute/operator-test.h"
#include "node/gpu-use/sites.h"
#include "node/sampling/sampler.h"
#include "node/saved.h"
#include "node/world/samples.h"

#define MEASURE_LIMIT_USEC (20 * USEC_PER_SEC)
#define RETIRE_LIMIT_USEC (35 * USEC_PER_SEC)
#define IGNORE_MAX_USEC (365 * USEC_PER_DAY)

/* Ends phase 0. Takes over `result`, to which continue_answer() adds the verdict. */
static void begin_answer(struct api *api, struct request *request, json_t *result) {
    request->result = must(result);
    request_next_phase(api, request);
}

/* Returns false in phase 0, where the change is still to be made. Otherwise it answers as soon as
 * it can. With `remeasure`, the verdict in the answer rests on samples taken after the change. */
static bool continue_answer(struct api *api, struct request *request, bool remeasure) {
    struct node *node = api->node;

    if (request->phase == 0)
        return false;

    const struct runner *runner =
        world_find_runner(node_world(node), request->arguments.runner.text);
    const struct standing *standing = node_standing(node, runner);
    if (node_now(node).usec < request->phase_usec)
        return true;
    if (remeasure &&
        !(node_measure(node, runner, DEPTH_FULL, request->phase_usec) && !standing->in_doubt &&
          !standing->awaits_samples) &&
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
    return unicode_clean(xstrdup(request->arguments.reason));
}

/* Sets *ret to the check's proper name, or to NULL if the request names none. */
static bool find_check(const struct api *api, struct request *request, const char **ret) {
    const char *name = request->arguments.check.text;
    int id = check_find(name);

    *ret = NULL;
    if (id >= 0 && id != CHECK_site)
        *ret = check_name((enum check_id)id);
    else if (id == CHECK_site && site_exists(node_config(api->node), name))
        *ret = name;
    if (*ret || !request->arguments.check.is_given)
        return true;

    _cleanup_free_ char *suggestion =
        id == CHECK_site
            ? xasprintf("\"%.80s\" is no configured site check; name one as site.NAME", name)
            : check_suggest(name);
    request_refuse(request, HTTP_NOT_FOUND, "%s", suggestion);
    return false;
}

static char *name_held(const struct runner *runner, const char *gpu) {
    if (*gpu)
        return xasprintf("GPU %s", gpu);
    return runner ? xasprintf("runner %s", runner->name) : xstrdup("the node");
}

static struct hold *find_hold(struct world *world, struct runner *runner, const char *gpu) {
    if (*gpu)
        return world_expect_gpu_hold(world, gpu);
    return runner ? &runner->hold : &world->hold;
}

static bool has_looked_for_jobs(struct node *node, uint64_t since_usec) {
    const struct world *world = node_world(node);
    bool complete = node_discover(node, since_usec);

    complete &= sample_refresh(world->samples[PROBE_pods], since_usec);
    complete &= sample_refresh(world->samples[PROBE_holders], since_usec);
    FOR_EACH(runner, world->runners, world->n_runners)
        complete &= sample_refresh((*runner)->samples[PROBE_runner_process], since_usec);
    return complete;
}

void handle_hold(struct api *api, struct request *request) {
    struct world *world = node_world(api->node);
    char gpu[PCI_ADDRESS_SIZE];
    struct runner *runner;

    /* The caller next asks what still runs, so we first look for jobs that have only just begun. */
    if (request->phase > 0 && !has_looked_for_jobs(api->node, request->phase_usec) &&
        !request_has_waited(api, request, MEASURE_LIMIT_USEC))
        return;
    if (continue_answer(api, request, false) || !request_find_gpu(api, request, gpu) ||
        !request_find_runner(api, request, &runner))
        return;

    _cleanup_free_ char *reason = read_reason(request), *held = name_held(runner, gpu);
    struct hold *hold = find_hold(world, runner, gpu);
    json_t *stopped = json_array();

    if (!hold->is_set)
        hold->since_wall_usec = node_now(api->node).wall_usec;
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
    const char *name = request->arguments.runner.text;
    char gpu[PCI_ADDRESS_SIZE];
    struct runner *runner;

    if (continue_answer(api, request, true) || !request_find_gpu(api, request, gpu))
        return;

    /* A runner that has gone can still be named, so that its hold can be lifted. */
    runner = world_recall_runner(node_world(api->node), name);
    if (!(runner && runner->hold.is_set) && !request_find_runner(api, request, &runner))
        return;

    _cleanup_free_ char *held = name_held(runner, gpu);
    struct hold *hold = find_hold(node_world(api->node), runner, gpu);
    bool released = hold->is_set;

    hold->is_set = false;
    if (released)
        log_info("the hold on %s is lifted", held);
    begin_answer(api, request, json_pack("{sb}", "released", released));
}

void handle_restart(struct api *api, struct request *request) {
    const struct world *world = node_world(api->node);
    struct runner *named;

    if (continue_answer(api, request, false) || !node_is_ready(api->node) ||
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
    struct world *world = node_world(node);
    bool accept = request->arguments.accept;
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
    if (accept && (node_is_paused(node) || !world->live_known || world->live.count == 0)) {
        request_refuse(request, HTTP_CONFLICT, "there is no inventory to accept: %s",
                       node_is_paused(node) ? "the node is held, so its GPUs are not read"
                                            : "KFD lists no GPU");
        return;
    }

    size_t count = accept ? node_accept_gpus(node) : 0;
    if (check || !accept)
        count += node_clear(node, check, gpu);
    if (accept && streq_ptr(check, check_name(CHECK_docker_engine)))
        FOR_EACH(runner, world->all_runners, world->n_all_runners)
            (*runner)->docker_seen = false;
    if (count > 0)
        recovery_give_attempts_back(api->recovery);

    const char *cleared = accept ? "the inventory" : "any check";
    log_info("cleared %zu latch%s of %s%s%s%s", count, count == 1 ? "" : "es", check ?: cleared,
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
    if (!check || parse_duration(request->arguments.duration, &usec) < 0 ||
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
    uint64_t until_wall_usec = node_now(node).wall_usec + usec;
    node_ignore(node, check, gpu, reason, usec > 0 ? until_wall_usec : 0);
    log_info("%s%s%s is ignored until %s%s%s", check, *gpu ? " on " : "", gpu,
             DATE(until_wall_usec), *reason ? ": " : "", reason);
    begin_answer(api, request,
                 json_pack("{ss so}", "check", check, "until", json_date(until_wall_usec)));
}

/* Before the package is removed, everything that we did must be undone. Observe mode does that. */
void handle_retire(struct api *api, struct request *request) {
    if (request->phase == 0) {
        struct world *world = node_world(api->node);

        log_info("retiring: all that was done to runners, labels and taints is undone");
        node_observe_until_reload(api->node);
        world->hold.is_set = false;
        FOR_EACH(hold, world->gpu_holds, world->n_gpu_holds)
            (*hold)->is_set = false;
        FOR_EACH(runner, world->all_runners, world->n_all_runners)
            (*runner)->hold.is_set = false;
        reports_reset(api->reports, true);
        node_reshape(api->node);
        request_next_phase(api, request);
        return;
    }

    _cleanup_json_ json_t *problems = json_array();
    bool has_waited = request_has_waited(api, request, RETIRE_LIMIT_USEC);
    if (!has_waited && !(node_is_ready(api->node) && request_is_saved(api, request, true) &&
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

enum {
    CLEAN_BEGIN,
    CLEAN_SWEEP,
    CLEAN_HANDBACK,
};

static bool have_swept(struct api *api, const struct request *request, const struct runner *only) {
    const struct world *world = node_world(api->node);
    bool is_through = true;

    FOR_EACH(runner, world->runners, world->n_runners)
        if (!only || only == *runner)
            is_through &= cleanup_request(api->cleanup, *runner, request->phase_usec);
    return is_through;
}

/* Clears away what observe mode set aside, and then hands the workspaces back. The handback comes
 * last, because a leftover process may still be writing there. */
void handle_clean(struct api *api, struct request *request) {
    bool dry_run = request->arguments.dry_run;
    struct runner *named;

    if (request->phase == CLEAN_HANDBACK) {
        request_relay_answer(request, "cannot hand the workspaces back");
        return;
    }
    /* A fresh look shows a job that has begun since the last round. */
    if (!node_is_ready(api->node) || !request_find_runner(api, request, &named) ||
        !node_measure(api->node, named, DEPTH_QUICK, request->arrived_usec))
        return;
    if (request->phase == CLEAN_BEGIN) {
        request->result = cleanup_list_set_aside(api->cleanup, named);
        if (!dry_run)
            cleanup_take_up(api->cleanup, named);
        request_next_phase(api, request);
    }
    if (!dry_run && json_array_size(request->result) > 0 && !have_swept(api, request, named))
        return;

    const char *obstacle =
        handbacks_begin(api->handbacks, named, dry_run, request->result, &request->answer);
    if (obstacle)
        request_refuse(request, HTTP_CONFLICT, "%s", obstacle);
    else
        request_next_phase(api, request);
}

/* The first request begins the operator test, and each later one names it and gets its progress. */
void handle_test(struct api *api, struct request *request) {
    struct node *node = api->node;
    uint64_t id = request->arguments.id;

    if (id && id != operator_test_id(node)) {
        request_refuse(request, HTTP_UNAVAILABLE,
                       "the test has lapsed, or the daemon was restarted");
        return;
    }
    if (!id && operator_test_id(node)) {
        request_refuse(request, HTTP_CONFLICT, "another `runner-health test` is under way");
        return;
    }
    if (!node_is_ready(node))
        return;

    _cleanup_free_ char *refusal =
        id ? NULL : operator_test_begin(node, request->arguments.gpu.text, request->arguments.deep);
    if (refusal)
        request_refuse(request, HTTP_NOT_FOUND, "%s", refusal);
    else
        request_reply(request, HTTP_OK, operator_test_take_progress(node));
}

/* The first request begins the repair, and each later one names it and gets its progress. */
void handle_repair(struct api *api, struct request *request) {
    struct node *node = api->node;
    struct repair_wish wish = {.may_reboot = request->arguments.reboot};

    if (request->result) {
        if (request_is_saved(api, request, false))
            request_reply(request, HTTP_OK, TAKE_PTR(request->result));
    } else if (request->arguments.id) {
        json_t *progress = recovery_follow(api->recovery, request->arguments.id);

        if (progress)
            request_reply(request, HTTP_OK, progress);
        else
            request_refuse(request, HTTP_UNAVAILABLE, "another repair has taken this one's place");
    } else if (!node_is_ready(node) || !request_find_gpu(api, request, wish.gpu)) {
        return;
    } else if (*wish.gpu && world_find_gpu_hold(node_world(node), wish.gpu)) {
        request_refuse(request, HTTP_CONFLICT, "GPU %s is held; release it first", wish.gpu);
    } else if (!request->arguments.dry_run) {
        begin_answer(api, request, recovery_begin(api->recovery, &wish));
    } else if ((node_measure(node, NULL, DEPTH_FULL, request->arrived_usec) &&
                !node_standing(node, NULL)->in_doubt) ||
               request_has_waited(api, request, MEASURE_LIMIT_USEC)) {
        request_reply(request, HTTP_OK, recovery_preview(api->recovery, &wish));
    }
}
