/* gpu.open: whether /dev/kfd and the render nodes answer. A device that is asleep or in use is not
 * opened, and counts as skipped. */
#include "checks/check.h"
#include "checks/gpu/story.h"

static bool is_any_gpu_in_reset(struct world *world) {
    FOR_EACH(gpu, world->gpus, world->n_gpus) {
        struct subject subject = subject_of_gpu(world, gpu);
        struct story story = story_read(&subject);

        if (story_is_in_reset(&story))
            return true;
    }
    return false;
}

/* Group changes help only with EACCES, which is gpu.access's to report. */
static const char *advice_for(int error, bool is_resetting) {
    if (error == -ENOENT)
        return "udev has not made the device node, or this container was not given it.";
    if (error == -EHWPOISON)
        return "A fatal hardware error is pending on one of the node's GPUs. "
               "Reboot. " POWER_CYCLE_ADVICE;
    if (is_resetting)
        return "A GPU is being reset. If that does not end, reboot. " POWER_CYCLE_ADVICE;
    if (error == -EINVAL || error == -EAGAIN)
        return "The kernel log shows no reset under way. KFD also says this in a suspend or a "
               "change of partition mode, and after a GPU has failed to resume. If it stays, "
               "reboot.";
    return "Look for the driver's errors in `dmesg`. If it stays, reboot.";
}

/* Returns NULL if the device answered. */
static struct finding *report_trouble(const struct subject *subject, enum probe_id probe,
                                      const char *name, struct findings *findings) {
    const struct sample *sample = subject_sample(subject, probe);

    if (!sample || !sample->facts)
        return report_missing(subject, sample, name, findings);

    const struct open_facts *device = sample->facts;
    if (device->outcome == OPEN_ANSWERED)
        return NULL;
    if (device->outcome == OPEN_ASLEEP)
        return findings_add(findings, STATUS_SKIP, name, "asleep, and opening it would wake it");
    if (device->outcome == OPEN_IN_USE)
        return findings_add(findings, STATUS_SKIP, name,
                            "it is in use, and opening it could pause that work");
    if (device->outcome == OPEN_NO_DEVICE)
        return findings_add(findings, STATUS_SKIP, name, "%s is a plain file below this sysroot",
                            device->path);

    struct finding *finding = findings_add(findings, STATUS_FAIL, name, "%s: %s failed: %s",
                                           device->path, device->step, strerror(-device->error));
    finding->may_pass = true;
    finding->ends_soon = is_any_gpu_in_reset(subject->world);
    return finding_advise(finding, "%s", advice_for(device->error, finding->ends_soon));
}

static void judge(const struct subject *subject, struct findings *findings) {
    const struct open_facts *device = facts_kfd_open(subject);

    if (!report_trouble(subject, PROBE_kfd_open, "/dev/kfd", findings))
        findings_add(findings, STATUS_OK, "/dev/kfd", "opens and answers (KFD interface %u.%u)",
                     device->version_major, device->version_minor);

    FOR_EACH(gpu, subject->world->gpus, subject->world->n_gpus) {
        struct subject of_gpu = subject_of_gpu(subject->world, gpu);
        if (!gpu->node)
            continue;

        struct finding *finding = report_trouble(&of_gpu, PROBE_gpu_open, gpu->address, findings);
        device = facts_gpu_open(&of_gpu);
        if (!finding)
            finding = REPORT(findings, &of_gpu, STATUS_OK,
                             "%zu render node%s answered libdrm (DRM %u.%u, %s of VRAM)",
                             gpu->n_partitions, plural(gpu->n_partitions), device->version_major,
                             device->version_minor, BYTES(device->vram_bytes));
        COPY_STRING(finding->gpu, gpu->address);
    }
}

const struct check check_gpu_open = {
    .manual =
        {
            .summary = "`/dev/kfd` and each render node open and answer. That shows a working "
                       "driver, and not that the GPU computes.",
            .reads = "KFD's version, from a child that exits at once, and libdrm's device and "
                     "memory queries on the render nodes that KFD names. A sleeping Radeon is not "
                     "woken. `/dev/kfd` is not opened while any process has a queue. A render node "
                     "is not opened while a process has a queue or 1 GiB on that GPU.",
            .limits = "Any error fails. A slow open is unknown, since `/dev/kfd` waits for every "
                      "exiting GPU process.",
            .clears = "By itself, when the device answers again.",
            .action = "Read the error and the kernel log. If it outlasts a GPU reset, reboot.",
        },
    .per = PER_NODE,
    .traits = TRAIT_OF_GPUS,
    .uses = PROBE_BIT(kfd_open) | PROBE_BIT(gpu_open),
    .exemption = exempt_without_gpus,
    .judge = judge,
};
