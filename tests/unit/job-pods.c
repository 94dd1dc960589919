/* Job pods: what their template asks for, whose they are, and whether the node has room. */
#include "node/world/job-pods.h"

#include "node/world/room.h"
#include "probes/pod/job-pods.h"
#include "tests/unit/unit.h"

#define N_GPUS 4
#define JOB_START_USEC 1000

struct bed {
    struct world world;
    struct pod_facts facts;
    struct sample sample;
    struct findings findings;
};

static int set_up(void **state) {
    struct bed *bed = *state = xcalloc(1, sizeof(*bed));
    struct world *world = &bed->world;

    bed->sample.facts = bed->sample.last_facts = &bed->facts;
    world->samples[PROBE_pods] = &bed->sample;
    for (; world->n_gpus < N_GPUS; world->n_gpus++) {
        struct kfd_node *node = &world->live.nodes[world->live.count++];

        PRINT_STRING(node->address, "0000:%02zx:00.0", world->n_gpus % N_GPUS);
        COPY_STRING(node->device, node->address);
        world->gpus[world->n_gpus] = (struct gpu){.node = node, .n_partitions = 1};
        COPY_STRING(world->gpus[world->n_gpus].address, node->address);
    }
    return 0;
}

static int tear_down(void **state) {
    struct bed *bed = *state;

    FOR_EACH(runner, bed->world.runners, bed->world.n_runners)
        runner_free(*runner);
    findings_done(&bed->findings);
    free(bed);
    return 0;
}

/* Gives the pod the GPUs in the mask. A NULL label has not been read yet. */
static struct pod *add_pod(struct bed *bed, const char *namespace, const char *name, unsigned gpus,
                           const char *label) {
    struct pod_facts *facts = &bed->facts;
    struct pod_labels *labels = &bed->world.cluster.labels;
    struct pod *pod = &facts->pods[facts->count];

    PRINT_STRING(pod->uid, "uid-%zu", facts->count);
    COPY_STRING(pod->namespace, namespace);
    COPY_STRING(pod->name, name);
    pod->made_wall_usec = JOB_START_USEC + 1;
    for (size_t i = 0; i < N_GPUS; i++)
        if (gpus & BIT(i)) {
            facts->allotted[facts->n_allotted].pod = facts->count;
            COPY_STRING(facts->allotted[facts->n_allotted].device, bed->world.gpus[i].address);
            facts->n_allotted++;
        }
    if (label) {
        COPY_STRING(labels->items[labels->count].uid, pod->uid);
        COPY_STRING(labels->items[labels->count].runner_pod, label);
        labels->count++;
    }
    facts->count++;
    return pod;
}

static struct runner *add_runner(struct bed *bed, const char *name, uint32_t n_wanted) {
    struct runner *runner = xcalloc(1, sizeof(*runner));

    COPY_STRING(runner->pod, add_pod(bed, "arc", name, 0, NULL)->uid);
    variables_set(&runner->variables, CONTAINER_HOOKS_VARIABLE, "/home/runner/k8s/index.js");
    runner->listener.pid = 1;
    runner->job_pods =
        (struct job_pods){.are_used = true, .are_pinned = true, .n_wanted = n_wanted};
    return bed->world.runners[bed->world.n_runners++] = runner;
}

static void begin_job(struct runner *runner, enum job_state state) {
    runner_add_job(runner, job_make((struct process_id){.pid = 2}, JOB_START_USEC))->state = state;
}

static void fail_gpu(struct bed *bed, size_t index, bool is_latched) {
    struct finding *finding = findings_add(&bed->findings, STATUS_FAIL, "gpu", "it fails");

    COPY_STRING(finding->gpu, bed->world.gpus[index].address);
    finding->latched = is_latched;
}

static void offer_first(struct bed *bed, size_t count) {
    bed->facts.has_kubelet = true;
    bed->facts.n_offered = count;
    for (size_t i = 0; i < count; i++)
        COPY_STRING(bed->facts.offered[i], bed->world.gpus[i].address);
}

static uint64_t lacked_by(struct bed *bed, const struct runner *runner) {
    room_update(&bed->world, &bed->findings);
    return runner->job_pods.lacked_gpus;
}

static unsigned gpus_of(struct bed *bed, struct runner *runner) {
    unsigned mask = 0;

    runner->scope = (struct scope){0};
    job_pods_update(&bed->world, runner);
    for (size_t i = 0; i < N_GPUS; i++)
        mask |= (unsigned)runner_uses_gpu(runner, i, 0) << i;
    return mask;
}

static void test_count_in_a_template(void **state) {
    static const struct {
        const char *text;
        uint32_t count;
    } cases[] = {
        {"limits: {amd.com/gpu: 2}", 2},
        {"requests:\n  amd.com/gpu: '8' # all\nlimits:\n  amd.com/gpu: \"8\"\n", 8},
        {"{\"limits\":{\"cpu\":9,\"amd.com/cpx_nps4\":16}}", 16},
        {"# amd.com/gpu: 8\namd.com/gpu: 1 # was amd.com/gpu: 4\n#", 1},
        {"nodeSelector: {amd.com/gpu.cu-count: 104, beta.amd.com/gpu: 3}", 0},
        {"tolerations: [{key: amd.com/gpu, operator: Exists}]", 0},
        {"limits: {amd.com/gpu: 1, amd.com/nic: 2, amd.com/vnic: 8}", 1},
        {"amd.com/gpu: 2000m", 0},
        {"amd.com/gpu: -1", 0},
        {"amd.com/gpu: 99999999999999999999999", 0},
        {"amd.com/gpu:", 0},
        {"", 0},
    };

    FOR_EACH(each, cases, ELEMENTSOF(cases))
        assert_int_equal(pod_template_count_gpus(each->text), each->count);
}

static void test_label_counts_only_for_a_pod_that_the_job_can_have_made(void **state) {
    struct bed *bed = *state;
    struct runner *runner = add_runner(bed, "a", 1);

    add_pod(bed, "arc", "a-workflow", BIT(0), "a");
    add_pod(bed, "other", "a-workflow", BIT(1), "a");
    add_pod(bed, "arc", "b-workflow", BIT(2), "b");
    add_pod(bed, "arc", "older", BIT(3), "a")->made_wall_usec = JOB_START_USEC - 1;
    assert_int_equal(gpus_of(bed, runner), 0);
    begin_job(runner, JOB_WAITING);
    assert_int_equal(gpus_of(bed, runner), 0);
    runner->jobs->state = JOB_RUNNING;
    assert_int_equal(gpus_of(bed, runner), BIT(0));
}

static void test_gpu_stays_the_jobs_until_another_pod_has_it(void **state) {
    struct bed *bed = *state;
    struct runner *runner = add_runner(bed, "a", 2);

    begin_job(runner, JOB_RUNNING);
    add_pod(bed, "arc", "a-workflow", BIT(0) | BIT(1), "a");
    assert_int_equal(gpus_of(bed, runner), BIT(0) | BIT(1));
    bed->facts.n_allotted = 0;
    assert_int_equal(gpus_of(bed, runner), BIT(0) | BIT(1));
    add_pod(bed, "other", "next", BIT(1), NULL);
    assert_int_equal(gpus_of(bed, runner), BIT(0));
    runner->jobs->state = JOB_RECORDED;
    assert_int_equal(gpus_of(bed, runner), 0);
}

static void test_runners_share_the_fit_gpus_and_a_job_comes_first(void **state) {
    struct bed *bed = *state;
    struct runner *first = add_runner(bed, "a", 2), *second = add_runner(bed, "b", 2),
                  *third = add_runner(bed, "c", 2), *unpinned = add_runner(bed, "d", 4);

    unpinned->job_pods.are_pinned = false;
    assert_int_equal(lacked_by(bed, third), 0);
    fail_gpu(bed, 3, true);
    assert_int_equal(lacked_by(bed, first), 0);
    assert_int_equal(lacked_by(bed, second), BIT(3));
    assert_int_equal(lacked_by(bed, unpinned), 0);
    begin_job(third, JOB_WAITING);
    assert_int_equal(lacked_by(bed, third), 0);
    assert_int_equal(lacked_by(bed, first), BIT(3));
}

static void test_pod_whose_label_is_unread_is_not_subtracted_twice(void **state) {
    struct bed *bed = *state;
    struct runner *busy = add_runner(bed, "a", 2), *idle = add_runner(bed, "b", 1);

    fail_gpu(bed, 3, true);
    begin_job(busy, JOB_RUNNING);
    add_pod(bed, "arc", "a-workflow", BIT(0) | BIT(1), NULL);
    assert_int_equal(lacked_by(bed, idle), 0);
    add_pod(bed, "other", "training", BIT(2), NULL);
    assert_int_equal(lacked_by(bed, idle), BIT(3));
    assert_int_equal(lacked_by(bed, busy), 0);
}

static void test_latch_is_not_blamed_for_what_a_passing_fault_takes(void **state) {
    struct bed *bed = *state;
    struct runner *runner = add_runner(bed, "a", 3);

    fail_gpu(bed, 0, true);
    fail_gpu(bed, 1, false);
    assert_int_equal(lacked_by(bed, runner), BIT(1));
    fail_gpu(bed, 2, true);
    assert_int_equal(lacked_by(bed, runner), BIT(0) | BIT(2));
}

static void test_job_waits_until_the_kubelet_offers_a_gpu_that_has_recovered(void **state) {
    struct bed *bed = *state;
    struct runner *runner = add_runner(bed, "a", 3);

    offer_first(bed, N_GPUS - 1);
    begin_job(runner, JOB_WAITING);
    assert_false(job_pod_awaits_offer(&bed->world, runner));
    add_pod(bed, "other", "training", BIT(0), NULL);
    assert_true(job_pod_awaits_offer(&bed->world, runner));

    /* A GPU that we withhold, and that the runner does not lack, is not waited for. */
    bed->world.gpus[N_GPUS - 1].is_kept_from_pods = true;
    assert_false(job_pod_awaits_offer(&bed->world, runner));
    /* That fault lets a job pass once it is ending, and the GPU is not back yet. */
    runner->job_pods.lacked_gpus = BIT(N_GPUS - 1);
    assert_true(job_pod_awaits_offer(&bed->world, runner));
    bed->world.gpus[N_GPUS - 1].is_kept_from_pods = false;
    runner->jobs->state = JOB_RUNNING;
    assert_false(job_pod_awaits_offer(&bed->world, runner));
}

static void test_no_job_pod_is_left_to_draw_a_failed_gpu(void **state) {
    struct bed *bed = *state;
    struct runner *runner = add_runner(bed, "a", 1);

    offer_first(bed, N_GPUS);
    fail_gpu(bed, 3, true);
    bed->world.gpus[3].is_kept_from_pods = true;
    begin_job(runner, JOB_WAITING);
    assert_int_equal(lacked_by(bed, runner), BIT(3));

    /* If the device plugin asks us, the job only waits for its next pulse. */
    bed->world.cluster.is_polled = true;
    assert_int_equal(lacked_by(bed, runner), 0);
    assert_true(job_pod_awaits_offer(&bed->world, runner));
    offer_first(bed, 3);
    assert_false(job_pod_awaits_offer(&bed->world, runner));
}

#define ON_BED(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_count_in_a_template),
        ON_BED(test_label_counts_only_for_a_pod_that_the_job_can_have_made),
        ON_BED(test_gpu_stays_the_jobs_until_another_pod_has_it),
        ON_BED(test_runners_share_the_fit_gpus_and_a_job_comes_first),
        ON_BED(test_pod_whose_label_is_unread_is_not_subtracted_twice),
        ON_BED(test_latch_is_not_blamed_for_what_a_passing_fault_takes),
        ON_BED(test_job_waits_until_the_kubelet_offers_a_gpu_that_has_recovered),
        ON_BED(test_no_job_pod_is_left_to_draw_a_failed_gpu),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
