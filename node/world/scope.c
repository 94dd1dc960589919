#include "node/world/scope.h"

#include "config/gpu-list.h"
#include "node/world/visibility.h"

static bool has_minor(const struct minors *minors, uint32_t render_minor) {
    FOR_EACH(minor, minors->items, minors->count)
        if (*minor == render_minor)
            return true;
    return false;
}

/* Selects what the kubelet has allotted to the pod, or else the render nodes that the runner has. A
 * privileged pod sees them all, and has none of its own if the device plugin gave it none. */
static void select_for_pod(const struct world *world, const struct runner *runner,
                           const struct runner_file_facts *files, const struct topology *topology,
                           struct selection *selection) {
    for (size_t i = 0; i < topology->count; i++)
        if (pod_has_gpu(last_pods(world), runner->pod, &topology->nodes[i]))
            selection->nodes[selection->count++] = (uint8_t)i;
    if (selection->count > 0 || !files)
        return;
    for (size_t i = 0; i < topology->count; i++)
        if (has_minor(files->named.count ? &files->named : &files->seen,
                      topology->nodes[i].render_minor))
            selection->nodes[selection->count++] = (uint8_t)i;
    if (*runner->pod && !files->named.count && files->seen.count >= world->live.count &&
        pods_have_plugin(world))
        selection->count = 0;
}

static bool sees_others(const struct runner_file_facts *files, const struct topology *topology,
                        const struct selection *own) {
    for (size_t i = 0; files && i < topology->count; i++)
        if (!selection_has(own, i) && has_minor(&files->seen, topology->nodes[i].render_minor))
            return true;
    return false;
}

static void select_visible(const struct world *world, const struct runner *runner,
                           const struct runner_file_facts *files, const struct topology *topology,
                           struct scope *scope) {
    const char *hip_name =
        variables_get(&runner->variables, HIP_VARIABLE) ? HIP_VARIABLE : CUDA_VARIABLE;
    const char *rocr = variables_get(&runner->variables, ROCR_VARIABLE),
               *hip = variables_get(&runner->variables, hip_name);
    /* A pod or a container must not be judged on every GPU just because its own are not known yet.
     */
    bool in_pod = runner_has_own_view(runner) || (files && files->in_pod);
    char ignored[ENTRY_SIZE];

    struct selection own = {0};

    if (in_pod)
        select_for_pod(world, runner, files, topology, &own);
    scope->sees_others = sees_others(files, topology, &own);
    /* ROCm numbers every GPU that it can open, and the visibility variables use those numbers. */
    bool counts_all = !in_pod || (scope->sees_others && (rocr || hip));
    for (size_t i = 0; i < topology->count; i++)
        if (counts_all || selection_has(&own, i))
            scope->visible.nodes[scope->visible.count++] = (uint8_t)i;
    if (rocr && !visibility_apply_rocr(rocr, topology, &scope->visible, scope->bad_entry))
        scope->bad_source = ROCR_VARIABLE;
    scope->n_before_hip = scope->visible.count;
    if (hip &&
        !visibility_apply_hip(hip, topology, &scope->visible,
                              scope->bad_source ? ignored : scope->bad_entry) &&
        !scope->bad_source)
        scope->bad_source = hip_name;

    if (in_pod)
        scope->source = SCOPE_POD;
    else
        scope->source = rocr || hip ? SCOPE_VARIABLES : SCOPE_ALL;
    scope->by_index = !in_pod && (rocr || hip) && !strcasestr(rocr ? rocr : hip, "GPU-");
    scope->selected = scope->sees_others && own.count > 0 ? own : scope->visible;
    scope->is_numbered = scope->by_index;
}

static bool same_partition(const struct kfd_node *a, const struct kfd_node *b) {
    return a->partition == b->partition && streq(a->address, b->address);
}

/* An index in the `gpus` setting counts in `numbering`, the remembered topology, so that it does
 * not shift when a GPU goes missing. */
static bool refers_to(const struct gpu_reference *reference, const struct topology *numbering,
                      const struct kfd_node *node) {
    switch (reference->kind) {
    case GPU_BY_ADDRESS:
        return streq(reference->address, node->address);
    case GPU_BY_MINOR:
        return reference->number == node->render_minor;
    default:
        return reference->number < numbering->count &&
               same_partition(&numbering->nodes[reference->number], node);
    }
}

static void select_configured(const struct gpu_list *list, const struct topology *numbering,
                              const struct topology *topology, struct scope *scope) {
    scope->source = SCOPE_CONFIG;
    scope->by_index = scope->is_numbered = false;
    scope->selected.count = 0;
    FOR_EACH(reference, list->items, list->count) {
        bool found = false;

        scope->is_numbered |= reference->kind != GPU_BY_ADDRESS;

        for (size_t i = 0; i < topology->count; i++) {
            if (!refers_to(reference, numbering, &topology->nodes[i]))
                continue;
            found = true;
            if (!selection_has(&scope->selected, i))
                scope->selected.nodes[scope->selected.count++] = (uint8_t)i;
        }
        if (found)
            continue;
        scope->bad_source = "its gpus setting";
        if (reference->kind == GPU_BY_ADDRESS)
            COPY_STRING(scope->bad_entry, reference->address);
        else
            PRINT_STRING(scope->bad_entry, "%s%u", reference->kind == GPU_BY_MINOR ? "renderD" : "",
                         reference->number);
    }
}

static void mark_touched(const struct world *world, const struct topology *topology,
                         const struct selection *selection, struct scope *scope) {
    FOR_EACH(index, selection->nodes, selection->count) {
        int gpu = world_find_gpu(world, topology->nodes[*index].address);
        if (gpu >= 0)
            scope->touched[gpu] |= UINT32_C(1) << topology->nodes[*index].partition;
    }
}

/* A GPU that KFD has never listed has no place in any numbering, so it may be anyone's. */
static void mark_unnumbered(const struct world *world, const struct gpu_list *list,
                            struct scope *scope) {
    for (size_t i = 0; i < world->n_gpus; i++) {
        const struct gpu *gpu = &world->gpus[i];
        bool may_be_ours = scope->source == SCOPE_ALL || scope->by_index;

        if (gpu->node || gpu->remembered)
            continue;
        FOR_EACH(reference, list->items, list->count)
            may_be_ours |=
                reference->kind == GPU_BY_INDEX || streq(reference->address, gpu->address);
        scope->touched[i] = may_be_ours ? UINT32_MAX : 0;
    }
}

void scope_update(struct world *world, struct runner *runner) {
    struct subject subject = subject_of_runner(world, runner);
    const struct topology *live = &world->live,
                          *remembered = world->remembered.count ? &world->remembered : live;
    struct scope *scope = &runner->scope, intended = {0};
    struct gpu_list list;

    *scope = (struct scope){0};
    select_visible(world, runner, last_runner_files(&subject), live, scope);
    select_visible(world, runner, last_runner_files(&subject), remembered, &intended);
    if (gpu_list_parse(runner->settings.runner.gpus, &list) >= 0) {
        select_configured(&list, remembered, live, scope);
        select_configured(&list, remembered, remembered, &intended);
    }

    scope->intended = intended.selected;
    scope->shifted = scope->selected.count < scope->intended.count;
    for (size_t i = 0; i < MIN(scope->selected.count, scope->intended.count); i++)
        scope->shifted |= !same_partition(&live->nodes[scope->selected.nodes[i]],
                                          &remembered->nodes[intended.selected.nodes[i]]);

    mark_touched(world, live, &scope->selected, scope);
    mark_touched(world, remembered, &intended.selected, scope);
    mark_unnumbered(world, &list, scope);
}

bool finding_touches(const struct world *world, const struct finding *finding,
                     const struct runner *runner) {
    if (finding->runner)
        return finding->runner == runner;
    if (finding->exempt == runner)
        return false;
    if ((finding->traits & TRAIT_OF_GPUS) && runner_needs_no_gpu(runner) &&
        runner->job_pods.n_gpus == 0 && !runner->job_pods.lacked_gpus)
        return false;

    int gpu = *finding->gpu ? world_find_gpu(world, finding->gpu) : -ENODEV;
    return gpu < 0 || runner_depends_on_gpu(runner, (size_t)gpu, finding->partitions);
}
