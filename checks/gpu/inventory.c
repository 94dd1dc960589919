/* gpu.inventory: whether every GPU is still there. A GPU that is gone leaves no file to read, so
 * the GPUs are compared with those that we remember and those that the config expects. */
#include <inttypes.h>

#include "checks/check.h"
#include "checks/gpu/story.h"

static const struct pci_gpu *find_on_bus(const struct pci_facts *pci, const char *address) {
    FOR_EACH(gpu, pci->gpus, pci->count)
        if (streq(gpu->address, address))
            return gpu;
    return NULL;
}

/* Counts the GPUs that are present, and those that we know to be missing. */
static size_t count_known(const struct world *world) {
    size_t count = 0;

    FOR_EACH(gpu, world->gpus, world->n_gpus)
        count += gpu->node || (!gpu->excused && (gpu->remembered || !gpu->has_other_use));
    return count;
}

static const char *describe_absence(const struct gpu *gpu, const struct pci_gpu *on_bus) {
    if (!on_bus)
        return "is gone from the PCI bus";
    if (!*on_bus->driver)
        return "is on the PCI bus, but no driver has taken it";
    return gpu->has_other_use ? "is bound to another driver" : "is on the PCI bus, but not in KFD";
}

static struct finding *report_absent(const struct subject *subject, const struct pci_gpu *on_bus,
                                     struct findings *findings) {
    const struct gpu *gpu = subject->gpu;
    size_t present = world_count_live_gpus(subject->world),
           expected = subject->settings->gpu.count ?: count_known(subject->world);
    const char *where = describe_absence(gpu, on_bus);
    struct finding *finding =
        REPORT(findings, subject, STATUS_FAIL, "this %s %s; %zu of %zu GPUs are present",
               gpu_product(gpu->device_id).string, where, present, expected);

    finding_advise(finding, "Look for its address in `dmesg`, and reboot. " POWER_CYCLE_ADVICE
                            " To go on without it, run "
                            "`runner-health clear --accept`.");
    if (present >= expected)
        finding->status = STATUS_WARN;
    /* The driver starts GPUs in turn, so a GPU that we have not seen yet may be on its way. A
     * change of partition mode takes a GPU out of KFD for a while, and leaves it bound to the
     * driver. */
    finding->ends_soon = on_bus && gpu->seen && streq(on_bus->driver, "amdgpu");
    finding->may_pass = finding->ends_soon || (on_bus && !gpu->seen);
    finding->latch_after_usec = finding->may_pass ? subject->settings->daemon.latch_after_usec : 0;
    finding->points_at_hardware = true;
    if (finding->ends_soon)
        finding_advise(finding, "A change of partition mode ends by itself. If it stays so, look "
                                "for its address in `dmesg`, and reboot.");

    const struct kernel_event *failure = story_read(subject).latest[KERNEL_INIT_FAILED];
    if (on_bus && failure) {
        finding->points_at_hardware =
            start_explain(&subject->world->kernel, failure).points_at_hardware;
        finding_advise(finding,
                       "The driver could not start it, and gpu.kernel has the cause. To go "
                       "on without it, run `runner-health clear --accept`.");
    }
    return finding;
}

static bool arch_is_listed(const char *list, const char *arch) {
    _cleanup_free_ char *padded_list = xasprintf(",%s,", list), *padded = xasprintf(",%s,", arch);

    return !*list || strstr(padded_list, padded);
}

static struct finding *report_present(const struct subject *subject, struct findings *findings) {
    const struct sample *sample = subject_sample(subject, PROBE_gpu_bus);
    const struct gpu_bus_facts *bus = facts_gpu_bus(subject);
    const struct gpu *gpu = subject->gpu;
    struct short_text arch = gpu_arch(gpu->node->gfx_version),
                      product = gpu_product(gpu->device_id);
    const char *expected = subject->settings->gpu.arch;

    if (bus && bus->off_bus) {
        struct finding *finding =
            REPORT(findings, subject, STATUS_FAIL,
                   "this %s has fallen off the PCI bus: its configuration space reads all ones",
                   product.string);

        /* A bus reset makes a GPU look gone for a moment. */
        finding->may_pass = true;
        finding->latch_after_usec = 2 * subject->settings->daemon.interval_usec;
        finding->points_at_hardware = true;
        finding->cure = CURE_PERSON;
        return finding_advise(
            finding, "Power-cycle the node. If it happens again, reseat or replace the GPU.");
    }
    if (!*arch.string && *expected)
        return REPORT(findings, subject, STATUS_UNKNOWN,
                      "the driver is too old to give the architecture");
    if (!arch_is_listed(expected, arch.string))
        return finding_advise(
            REPORT(findings, subject, STATUS_FAIL, "this %s is %s, but [gpu] arch is %s",
                   product.string, arch.string, expected),
            "Correct the setting, or take this node out of the pool that expects %s.", expected);
    /* A capture may lack the configuration space. */
    if (!bus && !(sample && sample->error == -ENOENT))
        return report_missing(subject, sample, gpu->address, findings);
    return REPORT(findings, subject, STATUS_OK, "%s%s%s, %zu partition%s of %u compute units",
                  product.string, *arch.string ? ", " : "", arch.string, gpu->n_partitions,
                  plural(gpu->n_partitions), gpu->node->compute_units);
}

static void judge_gpu(const struct subject *subject, struct findings *findings) {
    const struct pci_facts *pci = facts_pci(subject);
    const struct gpu *gpu = subject->gpu;
    const struct pci_gpu *on_bus = find_on_bus(pci, gpu->address);
    bool bus_known = pci->bus_listed && !pci->mishap.error;
    struct finding *finding;

    if (gpu->node && (on_bus || !bus_known))
        finding = report_present(subject, findings);
    else if (gpu->excused && !gpu->node)
        finding = REPORT(findings, subject, STATUS_SKIP, "the node was accepted without this GPU");
    else if (gpu->has_other_use && !gpu->remembered)
        finding = REPORT(findings, subject, STATUS_SKIP, "not used for compute (driver: %s)",
                         on_bus && *on_bus->driver ? on_bus->driver : "none");
    else if (facts_topology(subject)->n_denied > 0)
        finding = REPORT(findings, subject, STATUS_SKIP, "hidden from us by a device cgroup");
    else if (bus_known && subject->world->live_known)
        finding = report_absent(subject, on_bus, findings);
    else
        return;
    COPY_STRING(finding->gpu, gpu->address);
}

static const struct finding *judge_count(const struct subject *subject, struct findings *findings) {
    uint64_t expected = subject->settings->gpu.count;
    size_t present = world_count_live_gpus(subject->world);

    if (present > expected)
        return finding_advise(REPORT(findings, subject, STATUS_WARN,
                                     "%zu GPUs are present, but [gpu] count is %" PRIu64, present,
                                     expected),
                              "Correct the setting.");
    if (present == expected)
        return REPORT(findings, subject, STATUS_OK, "%zu of %zu GPUs are present", present,
                      present);

    /* If we know which GPUs are missing, each has a finding of its own, which counts only against
     * its runners. */
    bool explained = count_known(subject->world) >= expected;
    return finding_advise(
        REPORT(findings, subject, explained ? STATUS_WARN : STATUS_FAIL,
               "%zu of %" PRIu64 " GPUs are present", present, expected),
        "Look for the rest in `lspci -d 1002:` and `dmesg`, or correct [gpu] count.");
}

/* A runner's own settings may expect other GPUs than the node's config does. */
static void judge_expectations(const struct subject *subject, struct findings *findings) {
    const struct runner *runner = subject->runner;
    const struct settings *own = subject->settings, *root = subject->world->settings;

    bool has_own_arch = !streq(own->gpu.arch, root->gpu.arch);

    for (size_t i = 0; has_own_arch && i < runner->scope.selected.count; i++) {
        const struct kfd_node *node = &subject->world->live.nodes[runner->scope.selected.nodes[i]];
        struct short_text arch = gpu_arch(node->gfx_version);

        if (!*arch.string || arch_is_listed(own->gpu.arch, arch.string))
            continue;
        finding_advise(REPORT(findings, subject, STATUS_FAIL,
                              "%s is %s, but this runner expects %s", node->address, arch.string,
                              own->gpu.arch),
                       "Correct RUNNER_HEALTH_GPU_ARCH for this runner.");
        return;
    }
    if (own->gpu.count > 0 && own->gpu.count != root->gpu.count)
        judge_count(subject, findings);
}

static void judge(const struct subject *subject, struct findings *findings) {
    const struct topology_facts *kfd = facts_topology(subject);
    const struct pci_facts *pci = facts_pci(subject);
    struct world *world = subject->world;

    FOR_EACH(gpu, world->gpus, world->n_gpus) {
        struct subject of_gpu = subject_of_gpu(world, gpu);
        judge_gpu(&of_gpu, findings);
    }

    if (kfd->mishap.error || pci->mishap.error) {
        report_mishap(subject, kfd->mishap.error ? &kfd->mishap : &pci->mishap, findings);
        return;
    }
    if (subject->settings->gpu.count > 0 && kfd->n_denied == 0 &&
        (pci->bus_listed || subject->settings->gpu.count != world_count_live_gpus(world)))
        judge_count(subject, findings);
    else if (!pci->bus_listed)
        REPORT(findings, subject, STATUS_UNKNOWN, "there is no PCI bus to compare KFD's GPUs with");
    if (kfd->n_denied > 0)
        return;
    FOR_EACH(runner, world->runners, world->n_runners) {
        struct subject of_runner = subject_of_runner(world, *runner);
        size_t first = findings->count;

        judge_expectations(&of_runner, findings);
        if (findings->count > first)
            findings->items[first].runner = *runner;
    }
}

const struct check check_gpu_inventory = {
    .manual =
        {
            .summary = "Every GPU that the node should have is on the bus and in KFD, with the "
                       "right architecture.",
            .reads = "The PCI bus, KFD's topology, the first 8 bytes of each GPU's PCI "
                     "configuration space, and the GPUs remembered from before.",
            .limits =
                "Fails if the GPUs differ from `[gpu] count` or `[gpu] arch`. Without a count, it "
                "expects every GPU that it has seen before. It adds to that list only while the "
                "bus and KFD agree, and never removes a GPU by itself. It leaves out a GPU that "
                "has always been bound to another driver, such as vfio-pci.",
            .clears = "It latches when a GPU has gone, or stays off the bus for two intervals. It "
                      "also latches when a GPU is bound to amdgpu but stays out of KFD for "
                      "`[daemon] latch_after`.",
            .action = "Reboot, and look for the GPU's address in the kernel log. To run with fewer "
                      "GPUs, use `runner-health clear --accept`.",
        },
    .per = PER_NODE,
    .traits = TRAIT_OF_GPUS,
    .required = true,
    .needs = PROBE_BIT(pci) | PROBE_BIT(topology),
    .uses = PROBE_BIT(gpu_bus),
    .exemption = exempt_without_gpus,
    .judge = judge,
};
