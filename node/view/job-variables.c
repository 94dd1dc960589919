#include "node/view/job-variables.h"

#include <inttypes.h>

#include "node/private.h"

const char *node_driver_version(struct node *node) {
    struct subject subject = subject_of_node(&node->world);

    return driver_version(facts_pci(&subject));
}

const char *node_rocm_version(struct node *node) {
    struct subject subject = subject_of_node(&node->world);
    const struct rocm_facts *rocm = facts_rocm(&subject);

    return rocm && *rocm->version ? rocm->version : NULL;
}

static bool has_minor(const struct world *world, const struct selection *selection,
                      uint32_t render_minor) {
    FOR_EACH(index, selection->nodes, selection->count)
        if (world->live.nodes[*index].render_minor == render_minor)
            return true;
    return false;
}

/* Adds the groups that may open the GPUs. They are given by number, since a group's name means
 * something else inside a container, or nothing. */
static void add_groups(const struct subject *subject, struct text *flag) {
    const struct docker_info_facts *engine = subject->runner->engine;
    const struct access_facts *access = facts_gpu_access(subject);
    struct credentials added = {0};

    /* Under rootless Podman a number names a group of the container's own namespace, so the host's
     * groups can only be kept as a whole. */
    if (engine->podman && engine->rootless) {
        text_addf(flag, " --group-add=keep-groups");
        return;
    }
    for (size_t i = 0; access && i < access->count; i++) {
        const struct device_access *device = &access->devices[i];
        int64_t gid = engine->rootless ? docker_translate_gid(engine, device->gid) : device->gid;

        if (gid > 0 && (i == 0 || has_minor(subject->world, &subject->runner->scope.selected,
                                            device->render_minor)))
            credentials_add_group(&added, (gid_t)gid);
    }
    FOR_EACH(gid, added.groups, added.n_groups)
        text_addf(flag, " --group-add=%u", *gid);
}

/* A container that has only the selected render nodes numbers them from 0. */
static json_t *list_indices(const struct selection *selection, bool has_only_these) {
    _cleanup_text_ struct text list = {0};

    for (size_t i = 0; i < selection->count; i++) {
        size_t rank = 0;

        FOR_EACH(other, selection->nodes, selection->count)
            rank += *other < selection->nodes[i];
        text_join(&list, ",", "%zu", has_only_these ? rank : selection->nodes[i]);
    }
    return json_text(list.length > 0 ? list.data : "-1");
}

/* A privileged pod sees every GPU, so its steps must be confined to its own unless the operator's
 * variables do that. Steps in a job pod see only that pod's GPUs. */
static bool must_be_confined(const struct runner *runner) {
    const struct variables *own = &runner->variables;

    return runner->scope.sees_others && !runner->job_pods.are_used &&
           !variables_get(own, ROCR_VARIABLE) && !variables_get(own, HIP_VARIABLE) &&
           !variables_get(own, CUDA_VARIABLE);
}

/* Returns the visibility variables that the operator has set, renumbered. They are of one kind
 * only, since Ray raises an error on ROCr's variable, and verl on both kinds together. ROCr's is
 * added where nothing else would keep a container to its own GPUs. */
static json_t *visibility_variables(const struct runner *runner, bool has_only_own) {
    static const char *const of_hip[] = {HIP_VARIABLE, CUDA_VARIABLE};
    const struct selection *selected = &runner->scope.selected;
    bool has_rocr = variables_get(&runner->variables, ROCR_VARIABLE) || must_be_confined(runner);
    json_t *variables = must(json_object());

    if (runner->job_pods.are_used)
        return variables;
    FOR_EACH(name, of_hip, ELEMENTSOF(of_hip))
        if (!has_rocr && variables_get(&runner->variables, *name))
            json_object_set_new(variables, *name, list_indices(selected, has_only_own));
    if (has_rocr ||
        (!has_only_own && json_object_size(variables) == 0 && runner->scope.source != SCOPE_ALL))
        json_object_set_new(variables, ROCR_VARIABLE, list_indices(selected, has_only_own));
    return variables;
}

/* Returns NULL unless each selected GPU has a UUID of its own. A GPU's partitions may share one. */
static json_t *list_uuids(const struct topology *live, const struct selection *selection) {
    _cleanup_text_ struct text list = {0};

    FOR_EACH(index, selection->nodes, selection->count) {
        const struct kfd_node *own = &live->nodes[*index];

        FOR_EACH(other, live->nodes, live->count)
            if (!own->unique_id || (other != own && other->unique_id == own->unique_id))
                return NULL;
        text_join(&list, ",", "GPU-%016" PRIx64, own->unique_id);
    }
    return json_text(list.data);
}

/* --privileged or --device /dev/dri may give the container every render node, which changes what an
 * index means. UUIDs are right either way, but only in ROCr's variable, since vLLM reads HIP's as
 * numbers. Otherwise the container gets every render node, and the host's indices. */
static void add_gpus(const struct subject *subject, struct text *flag) {
    const struct runner *runner = subject->runner;
    const struct topology *live = &subject->world->live;
    const struct selection *selected = &runner->scope.selected;
    bool has_all = selected->count == live->count;
    _cleanup_json_ json_t *visibility = visibility_variables(runner, has_all);
    json_t *uuids =
        !has_all && json_object_get(visibility, ROCR_VARIABLE) ? list_uuids(live, selected) : NULL;
    const json_t *value;
    const char *name;

    text_addf(flag, "--device=/dev/kfd");
    /* Only a device cgroup hides a GPU from KFD. A rootless engine has none, and ROCr fails to
     * start if it cannot open the render node of a GPU that KFD shows. */
    if (has_all || (uuids && !runner->engine->rootless))
        FOR_EACH(index, selected->nodes, selected->count)
            text_addf(flag, " --device=/dev/dri/renderD%u", live->nodes[*index].render_minor);
    else
        text_addf(flag, " --device=/dev/dri");
    add_groups(subject, flag);
    if (uuids)
        json_object_set_new(visibility, ROCR_VARIABLE, uuids);
    json_object_foreach(visibility, name, value)
        text_addf(flag, " --env=%s=%s", name, json_string_value(value));
}

static json_t *gpu_flag(const struct subject *subject, bool with_job) {
    const struct runner *runner = subject->runner;
    _cleanup_text_ struct text flag = {0};

    if (runner->scope.selected.count > 0)
        add_gpus(subject, &flag);
    text_join(&flag, " ", "--label=" RUNNER_LABEL "=%s", runner->name);
    if (with_job && runner_worker(runner).pid > 0)
        text_addf(&flag, " --label=" JOB_LABEL "=%" PRId64 "-%" PRIu64, runner_worker(runner).pid,
                  runner_worker(runner).start_ticks);
    if (*runner->settings.job.docker_flags)
        text_addf(&flag, " %s", runner->settings.job.docker_flags);
    return json_text(flag.data);
}

static void set_text(json_t *variables, const char *name, const char *value) {
    if (!is_empty(value))
        json_object_set_new(variables, name, json_text(value));
}

/* If a runner's GPUs differ, the variables describe the first of them, and the smallest memory. */
static void describe_gpus(const struct world *world, const struct selection *selected,
                          json_t *variables) {
    const struct kfd_node *first = &world->live.nodes[selected->nodes[0]];
    uint64_t memory_bytes = UINT64_MAX;

    FOR_EACH(index, selected->nodes, selected->count)
        memory_bytes = MIN(memory_bytes, world->live.nodes[*index].memory_bytes);
    set_text(variables, "RUNNER_GPU_ARCH", gpu_arch(first->gfx_version).string);
    set_text(variables, "RUNNER_GPU_PRODUCT", gpu_product(first->device_id).string);
    if (first->wavefront)
        json_object_set_new(variables, "RUNNER_GPU_WAVEFRONT", json_textf("%u", first->wavefront));
    set_text(variables, "RUNNER_GPU_FP8", gpu_fp8(first->gfx_version));
    if (memory_bytes)
        json_object_set_new(variables, "RUNNER_GPU_VRAM_BYTES",
                            json_textf("%" PRIu64, memory_bytes));
}

/* A job's pod is made after the started hook, so its GPUs are not chosen yet. They can be described
 * only if they will be this node's, and those are all of one kind. */
static void describe_job_pod(const struct world *world, const struct job_pods *pods,
                             json_t *variables) {
    struct selection all = {0};

    if (pods->n_wanted > 0)
        json_object_set_new(variables, "RUNNER_GPU_COUNT", json_textf("%u", pods->n_wanted));
    if (job_pods_need_here(pods) == 0 || !world->live_known || world->live.count == 0)
        return;
    for (; all.count < world->live.count; all.count++) {
        if (world->live.nodes[all.count].device_id != world->live.nodes[0].device_id)
            return;
        all.nodes[all.count] = (uint8_t)all.count;
    }
    describe_gpus(world, &all, variables);
}

json_t *job_hardware_variables(const struct node *node, const struct runner *runner) {
    const struct selection *selected = &runner->scope.selected;
    json_t *variables = must(json_object());

    if (runner->job_pods.are_used) {
        describe_job_pod(&node->world, &runner->job_pods, variables);
        return variables;
    }
    if (node->world.live_known)
        json_object_set_new(variables, "RUNNER_GPU_COUNT", json_textf("%zu", selected->count));
    if (node->world.live_known && selected->count > 0)
        describe_gpus(&node->world, selected, variables);
    return variables;
}

json_t *job_variables(struct node *node, struct runner *runner, bool with_job) {
    struct subject subject = subject_of_runner(&node->world, runner);
    json_t *variables = must(json_object());

    /* Part of a topology would shift the numbering, and hand out a neighbour's GPUs. */
    if (node->world.live_known)
        json_object_set_new(variables, "GPU_FLAG", gpu_flag(&subject, with_job));
    json_object_update_new(variables, job_hardware_variables(node, runner));
    if (node->world.live_known && must_be_confined(runner))
        json_object_set_new(variables, ROCR_VARIABLE, list_indices(&runner->scope.selected, false));
    /* A job pod that is not pinned may run on a node with other versions. */
    if (!runner->job_pods.are_used || runner->job_pods.are_pinned) {
        set_text(variables, "RUNNER_GPU_DRIVER", node_driver_version(node));
        set_text(variables, "RUNNER_ROCM_VERSION", node_rocm_version(node));
    }

    FOR_EACH_VARIABLE(name, &runner->variables)
        if (json_object_get(variables, name) || streq(name, "RUNNER_ROCM_VERSION"))
            set_text(variables, name, variable_value(name));
    return variables;
}

json_t *job_container_variables(struct node *node, struct runner *runner) {
    json_t *variables =
        runner_is_tended(runner) ? job_variables(node, runner, false) : must(json_object());

    json_object_del(variables, "GPU_FLAG");
    /* While the GPUs' numbering is not known, the hook passes on the runner's own variables. If
     * only the config says which GPUs are the runner's, its job gets none, which is better than a
     * neighbour's. */
    if (!node->world.live_known) {
        if (runner->scope.source == SCOPE_CONFIG)
            json_object_set_new(variables, ROCR_VARIABLE, json_text("-1"));
        return variables;
    }

    /* The host's engine has every GPU, and so has a pod's privileged sidecar. The runner's own GPUs
     * are all that there are only if this daemon itself runs inside the pod. */
    _cleanup_json_ json_t *visibility = visibility_variables(
        runner, runner->scope.source == SCOPE_POD && !runner_has_own_view(runner));
    json_object_update(variables, visibility);
    return variables;
}

json_t *job_pod_files(struct node *node, struct runner *runner) {
    _cleanup_json_ json_t *visibility = visibility_variables(runner, false);
    _cleanup_text_ struct text devices = {0}, isolation = {0};
    const json_t *value;
    const char *name;

    if (!*runner->pod || !node->world.live_known)
        return NULL;
    FOR_EACH(index, runner->scope.selected.nodes, runner->scope.selected.count)
        text_join(&devices, " ", "--device /dev/dri/renderD%u",
                  node->world.live.nodes[*index].render_minor);
    json_object_foreach(visibility, name, value)
        text_addf(&isolation, "%s=%s\n", name, json_string_value(value));
    return json_pack("{ss+ ss}", POD_DEVICES_FILE, text_string(&devices), "\n", POD_ISOLATION_FILE,
                     text_string(&isolation));
}
