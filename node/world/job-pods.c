#include "node/world/job-pods.h"

#include "probes/facts.h"

/* The folder of the runner's image that has the hooks of containerMode: kubernetes-novolume. */
#define UNPINNED_HOOKS "/k8s-novolume/"

static struct job_pod_gpu *find_or_add_gpu(struct job_pods *pods, const char *address) {
    FOR_EACH(gpu, pods->gpus, pods->n_gpus)
        if (streq(gpu->address, address))
            return gpu;
    if (pods->n_gpus == ELEMENTSOF(pods->gpus))
        return NULL;

    struct job_pod_gpu *gpu = &pods->gpus[pods->n_gpus++];
    *gpu = (struct job_pod_gpu){0};
    COPY_STRING(gpu->address, address);
    return gpu;
}

/* The hooks delete a job's pod before the completed hook is called, and a fault may show only then.
 * So a GPU stays the job's until another pod has it. */
static void follow_gpus(const struct world *world, struct runner *runner,
                        const struct topology *topology) {
    FOR_EACH(node, topology->nodes, topology->count) {
        const struct pod *owner = pods_find_owner(last_pods(world), node);
        bool is_own = pod_does_job_of(world, owner, runner);
        struct job_pod_gpu *gpu = owner && (is_own || runner->job_pods.n_gpus > 0)
                                      ? find_or_add_gpu(&runner->job_pods, node->address)
                                      : NULL;

        if (gpu && is_own)
            gpu->partitions |= UINT32_C(1) << node->partition;
        else if (gpu)
            gpu->partitions &= ~(UINT32_C(1) << node->partition);
    }
}

void job_pods_update(struct world *world, struct runner *runner) {
    struct subject subject = subject_of_runner(world, runner);
    const struct runner_file_facts *files = last_runner_files(&subject);
    const char *hooks = variables_get(&runner->variables, CONTAINER_HOOKS_VARIABLE);
    const struct job *job = runner->n_jobs > 0 ? runner->jobs : NULL;
    struct job_pods *pods = &runner->job_pods;

    pods->are_used = runner_is_pod(runner) && runner_needs_no_gpu(runner) &&
                     (hooks || variables_get(&runner->variables, POD_TEMPLATE_VARIABLE));
    pods->are_pinned = pods->are_used && !(hooks && strstr(hooks, UNPINNED_HOOKS));
    pods->n_wanted = pods->are_used && files ? files->n_job_pod_gpus : 0;
    if (!job || job->state == JOB_RECORDED || !process_id_equal(job->worker, pods->worker))
        pods->n_gpus = 0;
    if (!job)
        return;

    pods->worker = job->worker;
    follow_gpus(world, runner, &world->remembered);
    follow_gpus(world, runner, &world->live);
    FOR_EACH(gpu, pods->gpus, pods->n_gpus) {
        int index = world_find_gpu(world, gpu->address);

        if (index >= 0)
            runner->scope.touched[index] |= gpu->partitions;
    }
}
