#include "daemon/jobs/job-log.h"

#include "daemon/jobs/job-causes.h"
#include "node/view/job-variables.h"
#include "node/view/versions.h"

#define FINDINGS_SHOWN_MAX 20

/* examples/workflow-rerun.yml knows the jobs to re-run by these words, so they never change. */
#define NODE_HAD_FAULT "The node had a fault during this job."
#define MAY_BE_EITHER "The cause may be the node or the change"

#define GPUS_NOT_WATCHED                                                                        \
    "  we saw no pod of this job with a GPU on this node; another node reports a fault as the " \
    "Event GpuFault on the job's pod"

json_t *job_log_new(const struct runner *runner, enum verdict verdict) {
    return must(json_pack("{sb so ss s[] s[] s{} s{}}", "proceed", true, "runner",
                          json_text(runner ? runner->name : NULL), "verdict", verdict_name(verdict),
                          "log", "annotations", "env", "container_env"));
}

void job_log_line(json_t *reply, const char *format, ...) {
    _cleanup_free_ char *line = XFORMAT(format);
    json_array_append_new(json_object_get(reply, "log"), json_text(line));
}

void job_log_annotate(json_t *reply, const char *level, const char *title, const char *format,
                      ...) {
    _cleanup_free_ char *text = XFORMAT(format);
    json_array_append_new(
        json_object_get(reply, "annotations"),
        json_pack("{ss ss so}", "level", level, "title", title, "text", json_text(text)));
}

#define ROW "  %-12s  %-8s %-8s %-19s %-20s %s"

static void log_gpu(json_t *reply, struct world *world, struct gpu *gpu,
                    const struct selection *selected) {
    struct subject subject = subject_of_gpu(world, gpu);
    const struct gpu_vram_facts *vram = facts_gpu_vram(&subject);
    _cleanup_text_ struct text minors = {0};
    const struct gpu_record *record = compute_find(&world->compute, gpu->address);
    char memory[72] = "-", test[72] = "-";

    FOR_EACH(index, selected->nodes, selected->count)
        if (streq(world->live.nodes[*index].address, gpu->address))
            text_join(&minors, ",", "%u", world->live.nodes[*index].render_minor);
    if (vram && vram->counted)
        PRINT_STRING(memory, "%s of %s", BYTES(vram->used_bytes), BYTES(vram->total_bytes));
    if (record && record->last.outcome != TEST_PENDING)
        PRINT_STRING(test, "%s %s ago", test_outcome_name(record->last.outcome),
                     format_age(record->last.began.wall_usec).string);
    job_log_line(reply, ROW, gpu->address, gpu_product(gpu->device_id).string,
                 gpu_arch(gpu->node->gfx_version).string, memory, test, text_string(&minors));
}

void job_log_gpus(json_t *reply, struct node *node, const struct runner *runner) {
    const struct selection *selected = &runner->scope.selected;
    struct world *world = node_world(node);
    uint64_t shown = 0;

    if (selected->count > 0)
        job_log_line(reply, ROW, "GPU", "Product", "Arch", "VRAM in use", "Last test",
                     "Render nodes");
    FOR_EACH(index, selected->nodes, selected->count) {
        int gpu = world_find_gpu(world, world->live.nodes[*index].address);

        if (gpu < 0 || (shown & BIT(gpu)))
            continue;
        shown |= BIT(gpu);
        log_gpu(reply, world, &world->gpus[gpu], selected);
    }
    job_log_line(reply, "  Driver: amdgpu %s. ROCm on the host: %s.",
                 node_driver_version(node) ?: "not known", node_rocm_version(node) ?: "none");

    struct versions versions = versions_gather(world, runner);
    _cleanup_free_ char *described = versions_describe(&versions);
    job_log_line(reply, "  Versions: %s.", described);
}

void job_log_findings(json_t *reply, const struct node *node, const struct runner *runner) {
    size_t count = 0;

    for (enum status status = STATUS_FAIL; status >= STATUS_WARN; status--)
        FOR_EACH(finding, node_findings(node)->items, node_findings(node)->count) {
            if (finding->status != status || !finding_counts_against(finding, runner) ||
                count++ >= FINDINGS_SHOWN_MAX)
                continue;

            _cleanup_free_ char *description = finding_describe(finding);
            job_log_line(reply, "  %s %s", status_name(status), description);
        }
    if (count > FINDINGS_SHOWN_MAX)
        job_log_line(reply, "  and %zu more", count - FINDINGS_SHOWN_MAX);
}

/* Returns the opening of the warning for a job that may have failed, or NULL if it needs none. A
 * job's own hang or its own files can fail a check, so such a fault is not the node's for certain.
 */
static const char *warning_for(const struct explanation *explanation, bool had_fault) {
    bool is_either = explanation->count > 0 && explanation->blame == BLAME_EITHER;
    bool is_own_fault = explanation->has_fault && explanation->blame == BLAME_JOB;

    if (had_fault && is_either && explanation->has_fault)
        return NODE_HAD_FAULT " " MAY_BE_EITHER ", so if the job failed, re-run it once.";
    if ((had_fault && !is_own_fault) || explanation->blame == BLAME_NODE)
        return NODE_HAD_FAULT " If the job failed, that may be why, and a re-run should help.";
    if (is_either)
        return MAY_BE_EITHER ", so if the job failed, re-run it once.";
    /* The kernel's counts are of the whole node, and do not tell whose tasks made the load. */
    if (explanation->has_only_waits)
        return "The node was overloaded, perhaps by this job, so a re-run may not help.";
    if (explanation->count > 0)
        return "The likely cause is the job's own use of the node, so a re-run may not help.";
    return NULL;
}

/* Jobs may rely on us to remove their containers and to hand back their files. A process that we
 * had to end, and whatever is still there, is worth a word to the job's author. */
static bool has_left_trouble(const struct leftovers *leftovers) {
    FOR_EACH(leftover, leftovers->items, leftovers->count)
        if (leftover->action != LEFTOVER_CLEANED || streq_ptr(leftover->kind, "processes"))
            return true;
    return false;
}

/* Returns the opening of the job's step summary, or NULL if the job needs no summary. The opening
 * is read as Markdown, so it holds no text from outside. */
static const char *headline(const struct job_record *job, const char *warning) {
    bool has_passed = job->result == JOB_RESULT_SUCCEEDED;

    if (job->outcome == JOB_OUTCOME_REFUSED)
        return "This job was refused for the cause below. Your change is not at fault: re-run the "
               "job.";
    if (has_passed && job->outcome == JOB_OUTCOME_FAULT)
        return NODE_HAD_FAULT " The job passed all the same.";
    if (warning && !has_passed)
        return warning;
    if (has_left_trouble(&job->leftovers))
        return warning ? "This job left something behind."
                       : "We saw no fault during this job, but the job left something behind.";
    if (job->n_events > 0)
        return warning ? "This job's GPUs reported the following."
                       : "We saw no fault during this job. Its GPUs reported the following.";
    return has_passed ? NULL : "We saw no fault during this job.";
}

/* The record's own lines have every cause. These say which of them fit the failure, or else what
 * our silence covers. */
static void add_explanation(json_t *lines, const struct job *job,
                            const struct explanation *explanation, bool has_warning) {
    _cleanup_free_ char *watched = job_causes_describe_watch(job);

    FOR_EACH(cause, explanation->causes, explanation->is_of_step ? explanation->count : 0)
        json_array_append_new(lines,
                              json_textf("  during the failing step: %s", (*cause)->text ?: ""));
    if (!has_warning)
        json_array_append_new(lines, json_textf("  we saw no fault, and watched %s", watched));
}

static void warn(json_t *reply, const char *opening, const struct explanation *explanation,
                 const char *fault) {
    _cleanup_text_ struct text causes = {0};

    FOR_EACH(cause, explanation->causes, explanation->count)
        text_join(&causes, ". Also: ", "%s", (*cause)->text ?: "");
    if (fault)
        text_join(&causes, ". Also: ", "%s", fault);
    job_log_annotate(reply, "warning", WARNING_TITLE, "%s Cause: %s.", opening, causes.data);
}

void job_log_fault(json_t *reply, const struct runner *runner, const char *fault) {
    struct explanation none = {0};

    if (fault && runner_is_tended(runner))
        warn(reply, warning_for(&none, true), &none, fault);
}

void job_log_record(json_t *reply, const struct runner *runner, const struct job *job,
                    const struct history_record *record) {
    const struct job_record *facts = &record->job;
    _cleanup_json_ json_t *lines = history_record_describe(record);
    const char *fault = facts->outcome == JOB_OUTCOME_FAULT ? facts->cause : job->fault;
    struct explanation explanation = job_causes_explain(facts);
    const char *warning = job_was_refused(job) ? NULL : warning_for(&explanation, fault);
    const json_t *line;
    size_t i;

    if (facts->result == JOB_RESULT_SUCCEEDED) {
        /* A fault that is none of the causes, such as a memory error, may have spoilt results. */
        job_log_fault(reply, runner, explanation.has_fault ? NULL : fault);
    } else if (!job_was_refused(job)) {
        add_explanation(lines, job, &explanation, warning);
        if (runner->job_pods.are_used && facts->n_gpus == 0)
            json_array_append_new(lines, json_text(GPUS_NOT_WATCHED));
        if (warning && runner_is_tended(runner))
            warn(reply, warning, &explanation, fault);
    }
    json_array_foreach(lines, i, line)
        job_log_line(reply, "%s", json_string_value(line));
    json_object_set_new(reply, "record", history_record_to_json(record));
    if (runner_is_tended(runner) && headline(facts, warning))
        json_object_set_new(
            reply, "summary",
            json_pack("{ss sO}", "headline", headline(facts, warning), "lines", lines));
}
