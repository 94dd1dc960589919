#include "daemon/jobs/job-log.h"

#include "node/view/job-variables.h"

#define FINDINGS_SHOWN_MAX 20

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

/* Returns the first sentence of the job's step summary, or NULL if the job needs no summary. */
static const char *headline(const struct job_record *job) {
    if (job->outcome == JOB_OUTCOME_FAULT)
        return "The node had a fault during this job. If the job failed, that may be why, and a "
               "re-run should help.";
    if (job->outcome == JOB_OUTCOME_REFUSED)
        return "The node was unhealthy, so this job was refused. Your change is not at fault: "
               "re-run the job.";
    if (job->leftovers.total > 0)
        return "The node had no fault during this job, but the job left something behind.";
    if (job->n_events > 0)
        return "The node had no fault during this job. Its GPUs reported the following.";
    return NULL;
}

void job_log_record(json_t *reply, const struct history_record *record) {
    _cleanup_json_ json_t *lines = history_record_describe(record);
    const json_t *line;
    size_t i;

    json_array_foreach(lines, i, line)
        job_log_line(reply, "%s", json_string_value(line));
    json_object_set_new(reply, "record", history_record_to_json(record));
    if (record->is_enforced && headline(&record->job))
        json_object_set_new(
            reply, "summary",
            json_pack("{ss sO}", "headline", headline(&record->job), "lines", lines));
}
