#include "node/view/report.h"

#include <inttypes.h>

#include "node/gpu-use/drain.h"
#include "node/private.h"
#include "node/view/job-variables.h"
#include "node/view/report-format.h"

#define REPORT_VERSION 1

static char *copy_or_null(const char *string) {
    return string ? xstrdup(string) : NULL;
}

static void add_pod(const struct pod *pod, struct string_list *names) {
    _cleanup_free_ char *name = pod ? xasprintf("%s/%s", pod->namespace, pod->name) : NULL;

    if (name && !string_list_has(names, name))
        string_list_addf(names, "%s", name);
}

static struct report_gpu describe_gpu(struct world *world, struct gpu *gpu) {
    struct subject subject = subject_of_gpu(world, gpu);
    const struct gpu_vram_facts *vram = facts_gpu_vram(&subject);
    const struct gpu_record *record = compute_find(&world->compute, gpu->address);
    const struct kfd_node *first = gpu->node;
    struct report_gpu entry = {
        .address = xstrdup(gpu->address),
        .arch = xstrdup(gpu_arch(first->gfx_version).string),
        .product = xstrdup(gpu_product(gpu->device_id).string),
        .device_id = xasprintf("%04x", gpu->device_id),
        .uuid = first->unique_id ? xasprintf("GPU-%016" PRIx64, first->unique_id) : NULL,
        .hive = first->hive_id ? xasprintf("%" PRIu64, first->hive_id) : NULL,
        .compute_units = first->compute_units,
        .memory_bytes = first->memory_bytes,
        .vram_total_bytes = vram && vram->counted ? vram->total_bytes : REPORT_NOT_MEASURED,
        .vram_used_bytes = vram && vram->counted ? vram->used_bytes : REPORT_NOT_MEASURED,
        .out = gpu->is_out,
        .withheld = gpu_is_withheld(world, gpu),
    };

    FOR_EACH(node, world->live.nodes, world->live.count)
        if (streq(node->address, gpu->address)) {
            *ARRAY_APPEND(entry.render_minors.items, entry.render_minors.count) =
                node->render_minor;
            add_pod(pods_find_owner(last_pods(world), node), &entry.pods);
        }
    if (record && record->last.outcome != TEST_PENDING) {
        entry.test_result = xstrdup(test_outcome_name(record->last.outcome));
        entry.test_kind = xstrdup(test_kind_name(record->last.kind));
        entry.test_wall_usec = record->last.began.wall_usec;
    }
    return entry;
}

static struct report_hold describe_hold(struct node *node, const struct hold *hold) {
    if (!hold)
        return (struct report_hold){.of = HELD_NOTHING};

    _cleanup_(drain_done) struct drain drain = drain_assess(node, hold);
    struct report_hold entry = {
        .of = *hold->gpu ? HELD_GPU : HELD_RUNNER,
        .gpu = xstrdup(hold->gpu),
        .reason = xstrdup(hold->reason),
        .since_wall_usec = hold->since_wall_usec,
        .waiting = copy_or_null(drain.waiting),
        .obstacle = copy_or_null(drain.obstacle),
    };

    if (hold == &node->world.hold)
        entry.of = HELD_NODE;
    return entry;
}

static struct report_runner describe_runner(struct node *node, struct runner *runner) {
    const struct standing *standing = node_standing(node, runner);
    const struct pod *pod = pods_find(last_pods(&node->world), runner->pod);
    struct report_runner entry = {
        .name = xstrdup(runner->name),
        .verdict = standing->verdict,
        .since_wall_usec = standing->since_wall_usec,
        .held = runner->placement.hold != NULL,
        .hold = describe_hold(node, runner->placement.hold),
        .env = job_variables(node, runner, true),
        .directory = xstrdup(runner->directory),
        .enrolled = runner->settings.runner.enrolled,
        .ephemeral = runner->ephemeral,
        .unit = xstrdup(runner->unit.name),
        .listener_pid = (uint64_t)runner->listener.pid,
        .busy = runner_live_job(runner) != NULL,
        .pod = xstrdup(runner->pod),
        .namespace = pod ? xstrdup(pod->namespace) : NULL,
        .container = xstrdup(*runner->container.name ? runner->container.name
                                                     : runner->settings.runner.container),
    };

    FOR_EACH(index, runner->scope.selected.nodes, runner->scope.selected.count) {
        const struct kfd_node *logical = &node->world.live.nodes[*index];

        if (!string_list_has(&entry.gpus, logical->address))
            string_list_addf(&entry.gpus, "%s", logical->address);
        *ARRAY_APPEND(entry.render_minors.items, entry.render_minors.count) = logical->render_minor;
    }
    return entry;
}

static char *describe_message(const struct finding *finding, const struct viewer *viewer) {
    if (finding->public_length && finding->runner && !viewer_owns(viewer, finding->runner))
        return xstrndup(finding->message, finding->public_length);
    return xstrdup(finding->message);
}

/* Returns the latest entry with the finding's check, status and subject, or NULL. */
static struct report_finding *find_agreeing(const struct report *report,
                                            const struct finding *finding) {
    for (size_t i = report->n_findings; i-- > 0;) {
        struct report_finding *entry = &report->findings[i];

        if (entry->status == finding->status && streq(entry->check, finding->check) &&
            streq(entry->subject, finding->subject))
            return entry;
    }
    return NULL;
}

static void add_finding(const struct node *node, const struct finding *finding,
                        const struct viewer *viewer, struct report *report) {
    /* Each runner measures a shared path such as /tmp for itself. Findings that agree are listed
     * once, with all their runners. */
    bool is_place =
        finding->origin < node->n_origins && node->origins[finding->origin].subject.place;
    struct report_finding *entry = is_place ? find_agreeing(report, finding) : NULL;

    if (!entry) {
        entry = ARRAY_APPEND(report->findings, report->n_findings);
        *entry = (struct report_finding){
            .check = xstrdup(finding->check),
            .status = finding->status,
            .subject = xstrdup(finding->subject),
            .latched = finding->latched,
            .message = describe_message(finding, viewer),
            .advice = xstrdup(finding->advice ?: ""),
            .since_wall_usec = finding->since_wall_usec,
        };
    }
    FOR_EACH_BIT(index, &finding->runners) {
        const struct runner *runner = node->world.runners[index];

        if (!*runner->pod || !string_list_has(&entry->runners, runner->name))
            string_list_addf(&entry->runners, "%s", runner->name);
    }
}

/* Adds what the operator has held or ignored. A runner that has left the node is listed while it is
 * held, since its hold is kept in case it comes back. */
static void add_overrides(struct node *node, struct report *report) {
    const struct world *world = &node->world;

    FOR_EACH(ignore, node->policy.ignores, node->policy.n_ignores)
        if (ignore->until_wall_usec > node->now.wall_usec)
            *ARRAY_APPEND(report->ignores, report->n_ignores) =
                (struct report_ignore){.check = xstrdup(ignore->check),
                                       .gpu = copy_or_null(ignore->gpu),
                                       .reason = copy_or_null(ignore->reason),
                                       .until_wall_usec = ignore->until_wall_usec};
    FOR_EACH(hold, world->gpu_holds, world->n_gpu_holds)
        if ((*hold)->is_set)
            *ARRAY_APPEND(report->held_gpus, report->n_held_gpus) = describe_hold(node, *hold);
    FOR_EACH(runner, world->all_runners, world->n_all_runners)
        if (!(*runner)->is_present && (*runner)->hold.is_set)
            *ARRAY_APPEND(report->removed_runners, report->n_removed_runners) =
                (struct report_runner){.name = xstrdup((*runner)->name),
                                       .directory = xstrdup((*runner)->directory),
                                       .hold = describe_hold(node, &(*runner)->hold)};
}

json_t *node_report(struct node *node, const struct viewer *viewer) {
    struct world *world = &node->world;
    struct report report = {
        .version = REPORT_VERSION,
        .verdict = node->standing.verdict,
        .since_wall_usec = node->standing.since_wall_usec,
        .mode = world->settings->daemon.mode,
        .held = node->placement.hold != NULL,
        .hold = describe_hold(node, node->placement.hold),
        .driver = copy_or_null(node_driver_version(node)),
        .rocm = copy_or_null(node_rocm_version(node)),
    };

    FOR_EACH(gpu, world->gpus, world->n_gpus)
        if (gpu->node)
            *ARRAY_APPEND(report.gpus, report.n_gpus) = describe_gpu(world, gpu);
    FOR_EACH(runner, world->runners, world->n_runners)
        *ARRAY_APPEND(report.runners, report.n_runners) = describe_runner(node, *runner);
    FOR_EACH(finding, node->findings.items, node->findings.count)
        add_finding(node, finding, viewer, &report);
    FOR_EACH(notice, node->config->notices, node->config->n_notices)
        string_list_addf(&report.notices, "%s", *notice);
    add_overrides(node, &report);

    json_t *json = fields_write(node_report_fields, &report);
    fields_release(node_report_fields, &report);
    return json;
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
