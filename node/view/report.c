#include "node/view/report.h"

#include <inttypes.h>

#include "node/gpu-use/drain.h"
#include "node/private.h"
#include "node/view/job-variables.h"

#define REPORT_VERSION 1

static json_t *report_test(const struct gpu_record *record) {
    if (!record || record->last.outcome == TEST_PENDING)
        return json_null();
    return json_pack("{ss ss so}", "result", test_outcome_name(record->last.outcome), "kind",
                     test_kind_name(record->last.kind), "time",
                     json_date(record->last.began.wall_usec));
}

static json_t *report_pods(const struct world *world, const struct gpu *gpu) {
    json_t *names = json_array();

    FOR_EACH(node, world->live.nodes, world->live.count) {
        const struct pod *pod = pods_find_owner(last_pods(world), node);
        _cleanup_free_ char *name = pod ? xasprintf("%s/%s", pod->namespace, pod->name) : NULL;

        if (name && streq(node->address, gpu->address) && !json_array_has_string(names, name))
            json_array_append_new(names, json_text(name));
    }
    return names;
}

static json_t *report_gpu(struct world *world, struct gpu *gpu) {
    struct subject subject = subject_of_gpu(world, gpu);
    const struct gpu_vram_facts *vram = facts_gpu_vram(&subject);
    const struct kfd_node *first = gpu->node;
    json_t *minors = json_array();

    FOR_EACH(node, world->live.nodes, world->live.count)
        if (streq(node->address, gpu->address))
            json_array_append_new(minors, json_integer(node->render_minor));
    return json_pack(
        "{ss so ss so so so so si sI so so so sb sb so}", "address", gpu->address, "arch",
        json_text_or_null(gpu_arch(first->gfx_version).string), "product",
        gpu_product(gpu->device_id).string, "render_minors", minors, "device_id",
        json_textf("%04x", gpu->device_id), "uuid",
        first->unique_id ? json_textf("GPU-%016" PRIx64, first->unique_id) : json_null(), "hive",
        first->hive_id ? json_textf("%" PRIu64, first->hive_id) : json_null(), "compute_units",
        (int)first->compute_units, "memory_bytes", (json_int_t)first->memory_bytes,
        "vram_total_bytes", vram && vram->counted ? json_u64(vram->total_bytes) : json_null(),
        "vram_used_bytes", vram && vram->counted ? json_u64(vram->used_bytes) : json_null(), "test",
        report_test(compute_find(&world->compute, gpu->address)), "out", gpu->is_out, "withheld",
        gpu_is_withheld(world, gpu), "pods", report_pods(world, gpu));
}

static const char *name_what_is_held(const struct world *world, const struct hold *hold) {
    if (hold == &world->hold)
        return "node";
    return *hold->gpu ? "gpu" : "runner";
}

static json_t *report_hold(struct node *node, const struct hold *hold) {
    if (!hold)
        return json_null();
    _cleanup_(drain_done) struct drain drain = drain_assess(node, hold);

    return json_pack("{ss so* so so so* so*}", "of", name_what_is_held(&node->world, hold), "gpu",
                     *hold->gpu ? json_text(hold->gpu) : NULL, "reason", json_text(hold->reason),
                     "since", json_date(hold->since_wall_usec), "waiting",
                     drain.waiting ? json_text(drain.waiting) : NULL, "obstacle",
                     drain.obstacle ? json_text(drain.obstacle) : NULL);
}

static json_t *report_runner(struct node *node, struct runner *runner) {
    const struct standing *standing = node_standing(node, runner);
    const struct pod *pod = pods_find(last_pods(&node->world), runner->pod);
    json_t *gpus = json_array(), *minors = json_array();

    FOR_EACH(index, runner->scope.selected.nodes, runner->scope.selected.count) {
        const struct kfd_node *logical = &node->world.live.nodes[*index];

        if (!json_array_has_string(gpus, logical->address))
            json_array_append_new(gpus, json_text(logical->address));
        json_array_append_new(minors, json_integer(logical->render_minor));
    }
    return json_pack(
        "{ss ss so sb so so so so so sb sb so so sb so so so}", "name", runner->name, "verdict",
        verdict_name(standing->verdict), "since", json_date(standing->since_wall_usec), "held",
        runner->placement.hold != NULL, "hold", report_hold(node, runner->placement.hold), "gpus",
        gpus, "render_minors", minors, "env", job_variables(node, runner, true), "directory",
        json_text(runner->directory), "enrolled", runner->settings.runner.enrolled, "ephemeral",
        runner->ephemeral, "unit", json_text_or_null(runner->unit.name), "listener_pid",
        runner->listener.pid ? json_integer(runner->listener.pid) : json_null(), "busy",
        runner_live_job(runner) != NULL, "pod", json_text_or_null(runner->pod), "namespace",
        json_text(pod ? pod->namespace : NULL), "container",
        json_text_or_null(*runner->container.name ? runner->container.name
                                                  : runner->settings.runner.container));
}

static void add_runners(const struct world *world, const struct finding *finding, json_t *names) {
    FOR_EACH_BIT(index, &finding->runners)
        if (!*world->runners[index]->pod ||
            !json_array_has_string(names, world->runners[index]->name))
            json_array_append_new(names, json_text(world->runners[index]->name));
}

static json_t *report_message(const struct finding *finding, const struct viewer *viewer) {
    return finding->public_length && finding->runner && !viewer_owns(viewer, finding->runner)
               ? json_textf("%.*s", (int)finding->public_length, finding->message)
               : json_text(finding->message);
}

static json_t *report_findings(const struct node *node, const struct viewer *viewer) {
    _cleanup_json_ json_t *by_key = json_object();
    json_t *findings = json_array();

    FOR_EACH(finding, node->findings.items, node->findings.count) {
        /* Each runner measures a shared path such as /tmp for itself. Findings that agree are
         * listed once, with all their runners. */
        bool is_place =
            finding->origin < node->n_origins && node->origins[finding->origin].subject.place;
        _cleanup_free_ char *key =
            xasprintf("%s %d %s", finding->check, finding->status, finding->subject);
        json_t *entry = is_place ? json_object_get(by_key, key) : NULL;

        if (!entry) {
            entry = must(json_pack("{ss ss ss s[] sb so ss so}", "check", finding->check, "status",
                                   status_name(finding->status), "subject", finding->subject,
                                   "runners", "latched", finding->latched, "message",
                                   report_message(finding, viewer), "advice",
                                   finding->advice ? finding->advice : "", "since",
                                   json_date(finding->since_wall_usec)));
            json_array_append_new(findings, entry);
            json_object_set(by_key, key, entry);
        }
        add_runners(&node->world, finding, json_object_get(entry, "runners"));
    }
    return findings;
}

/* Lists the held runners that have left the node. A hold is kept in case its runner comes back. */
static json_t *report_removed(struct node *node) {
    const struct world *world = &node->world;
    json_t *removed = must(json_array());

    FOR_EACH(runner, world->all_runners, world->n_all_runners)
        if (!(*runner)->is_present && (*runner)->hold.is_set)
            json_array_append_new(removed,
                                  json_pack("{ss so so}", "name", (*runner)->name, "directory",
                                            json_text_or_null((*runner)->directory), "hold",
                                            report_hold(node, &(*runner)->hold)));
    return removed;
}

json_t *node_report(struct node *node, const struct viewer *viewer) {
    json_t *gpus = json_array(), *runners = json_array(), *ignores = json_array(),
           *notices = json_array(), *held_gpus = json_array();
    struct world *world = &node->world;

    FOR_EACH(gpu, world->gpus, world->n_gpus)
        if (gpu->node)
            json_array_append_new(gpus, report_gpu(world, gpu));
    FOR_EACH(runner, world->runners, world->n_runners)
        json_array_append_new(runners, report_runner(node, *runner));
    FOR_EACH(ignore, node->policy.ignores, node->policy.n_ignores)
        if (ignore->until_wall_usec > node->now.wall_usec)
            json_array_append_new(ignores, json_pack("{ss so so so}", "check", ignore->check, "gpu",
                                                     json_text_or_null(ignore->gpu), "reason",
                                                     json_text(ignore->reason), "until",
                                                     json_date(ignore->until_wall_usec)));

    FOR_EACH(hold, world->gpu_holds, world->n_gpu_holds)
        if ((*hold)->is_set)
            json_array_append_new(held_gpus, report_hold(node, *hold));
    FOR_EACH(notice, node->config->notices, node->config->n_notices)
        json_array_append_new(notices, json_text(*notice));

    return must(json_pack(
        "{si ss so ss sb so so so so so so so so so so}", "version", REPORT_VERSION, "verdict",
        verdict_name(node->standing.verdict), "since", json_date(node->standing.since_wall_usec),
        "mode", mode_name(world->settings->daemon.mode), "held", node->placement.hold != NULL,
        "hold", report_hold(node, node->placement.hold), "driver",
        json_text(node_driver_version(node)), "rocm", json_text(node_rocm_version(node)), "ignores",
        ignores, "notices", notices, "gpus", gpus, "held_gpus", held_gpus, "runners", runners,
        "removed_runners", report_removed(node), "findings", report_findings(node, viewer)));
}

void secrets_add_problems(struct node *node, json_t *problems) {
    struct subject subject = subject_of_node(&node->world);
    const struct secret_facts *found = facts_secrets(&subject);

    for (size_t i = 0; found && i < found->count; i++) {
        const struct open_secret *secret = &found->secrets[i];

        json_array_append_new(
            problems,
            json_textf("%s%s can read %s, the secret of %s; make it root's alone, with mode 600",
                       *secret->runner ? "the jobs of runner " : "any user", secret->runner,
                       secret->path, secret->setting));
    }
}
