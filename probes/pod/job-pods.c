#include "probes/pod/job-pods.h"

#include <ctype.h>

const struct pod_label *pod_labels_find(const struct pod_labels *labels, const char *uid) {
    FOR_EACH(label, labels->items, labels->count)
        if (streq(label->uid, uid))
            return label;
    return NULL;
}

bool pod_is_runner(const struct world *world, const struct pod *pod) {
    FOR_EACH(runner, world->runners, world->n_runners)
        if (*pod->uid && streq((*runner)->pod, pod->uid))
            return true;
    return false;
}

/* Returns the runner's own pod, if the runner's latest job can have made `pod`. */
static const struct pod *find_maker(const struct world *world, const struct pod *pod,
                                    const struct runner *runner) {
    const struct job *job = runner->n_jobs > 0 ? runner->jobs : NULL;

    /* Not every filesystem records when the pod's folder was made. */
    if (!runner->job_pods.are_used || !job || job->state == JOB_RECORDED || job_is_starting(job) ||
        (pod->made_wall_usec && pod->made_wall_usec < job->start_wall_usec))
        return NULL;

    const struct pod *own = pods_find(last_pods(world), runner->pod);
    return own && own != pod && streq(own->namespace, pod->namespace) ? own : NULL;
}

bool pod_may_do_a_job(const struct world *world, const struct pod *pod) {
    FOR_EACH(runner, world->runners, world->n_runners)
        if (find_maker(world, pod, *runner))
            return true;
    return false;
}

bool pod_does_job_of(const struct world *world, const struct pod *pod,
                     const struct runner *runner) {
    const struct pod_label *label = pod ? pod_labels_find(&world->cluster.labels, pod->uid) : NULL;
    const struct pod *maker = label ? find_maker(world, pod, runner) : NULL;

    return maker && streq(label->runner_pod, maker->name);
}

static size_t count_free_offers(const struct pod_facts *facts) {
    size_t count = 0;

    FOR_EACH(offered, facts->offered, facts->n_offered) {
        bool is_taken = false;

        FOR_EACH(allotment, facts->allotted, facts->n_allotted)
            is_taken |= streq(allotment->device, *offered);
        count += !is_taken;
    }
    return count;
}

bool pods_may_get(const struct world *world, const struct kfd_node *node) {
    const struct pod_facts *facts = last_pods(world);

    for (size_t i = 0; facts && i < facts->n_offered; i++)
        if (streq(facts->offered[i], node->device))
            return !pods_find_owner(facts, node);
    return false;
}

static bool offers_kept_gpu(const struct world *world) {
    FOR_EACH(node, world->live.nodes, world->live.count) {
        int index = world_find_gpu(world, node->address);

        if (index >= 0 && world->gpus[index].is_kept_from_pods && pods_may_get(world, node))
            return true;
    }
    return false;
}

bool job_pod_awaits_offer(const struct world *world, const struct runner *runner) {
    const struct job *job = runner_live_job(runner);
    uint32_t n_needed = job_pods_need_here(&runner->job_pods);
    size_t n_expected = 0;

    if (n_needed == 0 || (job && !job_is_starting(job)) || !pods_have_plugin(world) ||
        !world->samples[PROBE_pods]->facts)
        return false;
    /* An idle runner is not worth replacing for the few seconds that this lasts. */
    if (job && world->cluster.is_polled && offers_kept_gpu(world))
        return true;
    FOR_EACH(gpu, world->gpus, world->n_gpus)
        if (gpu->node && !gpu->is_kept_from_pods)
            n_expected += gpu->n_partitions;
    /* A fault that is ending no longer keeps a job waiting, but its GPU is still withheld. */
    return (last_pods(world)->n_offered < n_expected || (job && runner->job_pods.lacked_gpus)) &&
           count_free_offers(last_pods(world)) < n_needed;
}

/* Reads what follows the resource's prefix, such as `gpu: 2` or `gpu": "2"`. The names of AMD's
 * node labels, such as gpu.vram, do not fit. */
static uint32_t read_count(const char *at) {
    char *end;

    at += strspn(at, "abcdefghijklmnopqrstuvwxyz_" DIGITS);
    at += strspn(at, "\"' \t");
    if (*at != ':')
        return 0;
    at += 1 + strspn(at + 1, "\"' \t");
    if (!isdigit((unsigned char)*at))
        return 0;

    unsigned long count = strtoul(at, &end, 10);
    return strchr("\"',}" WHITESPACE, *end) && count <= KFD_NODES_MAX ? (uint32_t)count : 0;
}

/* The template is YAML, of which we need one number, so this only searches for its key. The key may
 * be under both limits and requests, and in init containers, so the largest value counts. A count
 * that is too low costs no more than not knowing. */
uint32_t pod_template_count_gpus(const char *text) {
    uint32_t count = 0;

    for (const char *at = text; *at; at++) {
        bool begins_word = at == text || strchr("\"'{," WHITESPACE, at[-1]);
        const char *name = begins_word ? after_gpu_resource_prefix(at) : NULL;

        if (name)
            count = MAX(count, read_count(name));
        else if (begins_word && *at == '#')
            at += strcspn(at, "\n") - 1;
    }
    return count;
}
