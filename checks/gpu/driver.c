/* gpu.driver: whether amdgpu and KFD are there at all. The other GPU checks are exempt when they
 * are not, so that one cause gives one finding. */
#include "checks/check.h"

static size_t count_for_compute(const struct pci_facts *pci) {
    size_t count = 0;

    FOR_EACH(gpu, pci->gpus, pci->count)
        count += !*gpu->driver || streq(gpu->driver, "amdgpu");
    return count;
}

static void judge_absence(const struct subject *subject, const struct pci_facts *pci, bool has_kfd,
                          struct findings *findings) {
    size_t count = count_for_compute(pci);
    struct finding *finding;

    if (pci->count == 0) {
        finding = REPORT(findings, subject, STATUS_FAIL,
                         "this machine has no AMD GPU: there is none on the PCI bus");
        finding_advise(
            finding,
            "If it should have some, check their seating and power, or their passthrough.");
        return;
    }
    if (count == 0) {
        finding = REPORT(findings, subject, STATUS_FAIL,
                         "every AMD GPU is bound to another driver (%s)", pci->gpus[0].driver);
        finding_advise(finding, "Bind the GPUs to amdgpu.");
        return;
    }

    if (!pci->module_loaded && !has_kfd) {
        finding = REPORT(
            findings, subject, STATUS_FAIL,
            "the amdgpu module is not loaded in kernel %s, though the PCI bus has %zu AMD GPU%s",
            pci->kernel, count, plural(count));
        finding_advise(finding, "Run `modprobe amdgpu`. After a kernel update, see `dkms status`.");
    } else {
        finding = REPORT(findings, subject, STATUS_FAIL,
                         "amdgpu is loaded, but KFD %s; the PCI bus has %zu AMD GPU%s",
                         has_kfd ? "lists no GPU" : "is missing", count, plural(count));
        finding_advise(finding, "See gpu.kernel, or look for the driver's errors in `dmesg`.");
    }
    /* Some hosts load the module well after boot. */
    finding->may_pass = true;
}

static void judge(const struct subject *subject, struct findings *findings) {
    const struct topology_facts *kfd = facts_topology(subject);
    const struct pci_facts *pci = facts_pci(subject);

    if (kfd->topology.count > 0 && *pci->module_version)
        REPORT(findings, subject, STATUS_OK, "amdgpu %s (DKMS) is loaded in kernel %s, with KFD",
               pci->module_version, pci->kernel);
    else if (kfd->topology.count > 0)
        REPORT(findings, subject, STATUS_OK, "amdgpu is loaded in kernel %s, with KFD",
               pci->kernel);
    else if (kfd->mishap.error)
        report_mishap(subject, &kfd->mishap, findings);
    else if (kfd->n_denied > 0)
        finding_advise(REPORT(findings, subject, STATUS_UNKNOWN,
                              "a device cgroup hides all %zu of KFD's GPUs from us", kfd->n_denied),
                       "Allow runner-health to read and write the render nodes.");
    else if (!pci->bus_listed)
        REPORT(findings, subject, STATUS_UNKNOWN,
               "KFD lists no GPU, and there is no PCI bus to look for one on");
    else if (pci->mishap.error)
        report_mishap(subject, &pci->mishap, findings);
    else
        judge_absence(subject, pci, kfd->present, findings);
}

const struct check check_gpu_driver = {
    .manual =
        {
            .summary = "The amdgpu driver is loaded, and its compute interface (KFD) has a GPU.",
            .reads = "`/sys/module/amdgpu`, `/sys/class/kfd` and the PCI bus.",
            .limits = "Fails if KFD lists no GPU. The finding says whether the hardware is "
                      "missing, the module is missing, or the driver started no GPU.",
            .clears =
                "By itself, once KFD lists a GPU. A job waits for a module that is still loading.",
            .action = "Load the module. After a kernel update, check that DKMS has rebuilt it.",
        },
    .per = PER_NODE,
    .traits = TRAIT_OF_GPUS,
    .required = true,
    .needs = PROBE_BIT(pci) | PROBE_BIT(topology),
    .judge = judge,
};
