/* host.tuning: how the host is set up for its GPUs, and whether GPUs of one model have the same
 * firmware. */
#include "checks/check.h"
#include "checks/gpu/activity.h"
#include "common/file.h"

/* AMD's advice is for Instinct GPUs. Display cards of one model differ from maker to maker. */
static const struct gpu_setup_facts *setup_of(struct world *world, struct gpu *gpu) {
    struct subject subject = subject_of_gpu(world, gpu);

    return gpu->node && !gpu_can_draw(&subject) ? facts_gpu_setup(&subject) : NULL;
}

static bool warn_of_iommu(struct world *world, struct findings *findings) {
    FOR_EACH(gpu, world->gpus, world->n_gpus) {
        const struct gpu_setup_facts *setup = setup_of(world, gpu);

        if (!setup || !after_prefix(setup->iommu_mode, "DMA") || gpu_is_virtual(gpu->device_id) ||
            world_count_live_gpus(world) < 2)
            continue;
        finding_advise(findings_add(findings, STATUS_WARN, "iommu",
                                    "the IOMMU translates the GPUs' addresses (mode %s), so jobs "
                                    "on several GPUs may hang",
                                    setup->iommu_mode),
                       "Add iommu=pt to the kernel's command line, and reboot.");
        return true;
    }
    return false;
}

/* Returns the firmware version that most GPUs of the same model have. */
static const char *usual_firmware(struct world *world, const struct gpu *like, size_t part) {
    const char *usual = "";
    size_t most = 0;

    FOR_EACH(gpu, world->gpus, world->n_gpus) {
        const struct gpu_setup_facts *setup =
            gpu->device_id == like->device_id ? setup_of(world, gpu) : NULL;
        size_t count = 0;

        if (!setup || !*setup->firmware[part] || streq(setup->firmware[part], usual))
            continue;
        FOR_EACH(other, world->gpus, world->n_gpus) {
            const struct gpu_setup_facts *others = setup_of(world, other);

            count += other->device_id == like->device_id && others &&
                     streq(others->firmware[part], setup->firmware[part]);
        }
        usual = count > most ? setup->firmware[part] : usual;
        most = MAX(most, count);
    }
    return usual;
}

static bool warn_of_firmware(struct world *world, struct gpu *gpu, struct findings *findings) {
    const struct gpu_setup_facts *setup = setup_of(world, gpu);

    for (size_t part = 0; setup && part < FIRMWARE_PARTS; part++) {
        const char *own = setup->firmware[part],
                   *usual = *own ? usual_firmware(world, gpu, part) : own;

        if (streq(own, usual))
            continue;
        struct finding *finding = findings_add(
            findings, STATUS_WARN, gpu->address,
            "its firmware differs from the other %s GPUs': %s is %s, and not %s",
            gpu_product(gpu->device_id).string, path_basename(firmware_file(part)), own, usual);
        COPY_STRING(finding->gpu, gpu->address);
        finding_advise(finding, "Give them all the same firmware, as after a replaced part.");
        return true;
    }
    return false;
}

static bool all_have_same_firmware(struct world *world) {
    const struct gpu_setup_facts *first = NULL;

    FOR_EACH(gpu, world->gpus, world->n_gpus) {
        const struct gpu_setup_facts *setup = setup_of(world, gpu);

        first = first ?: setup;
        if (setup && memcmp(setup->firmware, first->firmware, sizeof(first->firmware)) != 0)
            return false;
    }
    return true;
}

static void judge(const struct subject *subject, struct findings *findings) {
    struct world *world = subject->world;
    bool applies = false, warns = warn_of_iommu(world, findings),
         differ = !all_have_same_firmware(world);

    FOR_EACH(gpu, world->gpus, world->n_gpus) {
        applies |= setup_of(world, gpu) != NULL;
        warns |= differ && warn_of_firmware(world, gpu, findings);
    }
    if (applies && facts_numa(subject)->is_balancing)
        finding_advise(findings_add(findings, STATUS_WARN, "numa_balancing",
                                    "automatic NUMA balancing is on, and pauses a job's GPU queues "
                                    "whenever it moves a page"),
                       "Set the sysctl kernel.numa_balancing to 0.");
    else if (!warns)
        REPORT(findings, subject, applies ? STATUS_OK : STATUS_SKIP,
               applies ? "NUMA balancing, the IOMMU and the GPUs' firmware are as AMD advises"
                       : "this node has no Instinct GPU");
}

const struct check check_host_tuning = {
    .manual =
        {
            .summary = "The host is set up as AMD advises for Instinct GPUs.",
            .reads = "The sysctl `kernel.numa_balancing`, and each GPU's IOMMU mode and firmware "
                     "versions.",
            .limits = "Never fails. Warns of automatic NUMA balancing, and of an IOMMU in "
                      "translation mode on bare metal with several GPUs. Warns of a GPU whose "
                      "firmware differs from the others of its model. Radeons are left out.",
            .clears = "By itself, once the setting is right.",
            .action = "Set `kernel.numa_balancing = 0`, boot with `iommu=pt`, or update the odd "
                      "GPU's firmware.",
        },
    .per = PER_NODE,
    .needs = PROBE_BIT(numa),
    .uses = PROBE_BIT(gpu_setup),
    .judge = judge,
};
