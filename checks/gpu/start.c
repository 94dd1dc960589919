#include "checks/gpu/start.h"

#include "common/pattern.h"

#define FIRMWARE_ADVICE                                                                     \
    "Install the firmware package that belongs to this driver, rebuild the initramfs, and " \
    "reboot."
#define ADDRESS_SPACE_ADVICE                                                                 \
    "The GPU got no PCI address space. Turn on Above 4G Decoding in the BIOS, or boot with " \
    "pci=realloc. In a virtual machine, give the guest a larger 64-bit MMIO window."
#define DRIVER_ADVICE "This driver does not know the GPU. Install a newer one, and reboot."

/* Causes that lie in the node's setup, and so come back at every boot. */
static const struct {
    const char *pattern, *advice;
} setup_causes[] = {
    {"firmware: failed to load ", FIRMWARE_ADVICE},
    {"Direct firmware load for ", FIRMWARE_ADVICE},
    {"Failed to get gpu_info firmware", FIRMWARE_ADVICE},
    {"amdgpu requires firmware installed", FIRMWARE_ADVICE},
    {"BAR ~ failed to assign", ADDRESS_SPACE_ADVICE},
    {"BAR ~ no space", ADDRESS_SPACE_ADVICE},
    {"Problem resizing BAR", ADDRESS_SPACE_ADVICE},
    {"Failed to add ~ ip block(", DRIVER_ADVICE},
    {"Unsupported A0 hardware", DRIVER_ADVICE},
    {"Unable to locate a BIOS ROM",
     "The driver cannot read the GPU's video BIOS. In a virtual machine, pass its ROM through. "
     "Otherwise turn on Above 4G Decoding in the BIOS, and reseat the GPU."},
    {"skipped device * PCI rejects atomics",
     "ROCm needs PCIe atomics. Move the GPU to a slot of the CPU, or have the hypervisor pass "
     "them through."},
};

/* These say only that a start has failed, at a stage before the GPU was asked to do anything. */
static const char *const early_failures[] = {
    "early_init of IP block",
    "sw_init of IP block",
    "amdgpu_device_ip_init failed",
    "discovery failed",
    "amdgpu_discovery_init failed",
    "Fatal error during GPU init",
    "probe ",
};

/* NULL if the line names no such cause. */
static const char *find_setup_advice(const struct kernel_event *event) {
    FOR_EACH(cause, setup_causes, ELEMENTSOF(setup_causes))
        if (pattern_match(event->line, cause->pattern))
            return cause->advice;
    return NULL;
}

static bool is_early(const struct kernel_event *failure) {
    FOR_EACH(prefix, early_failures, ELEMENTSOF(early_failures))
        if (after_prefix(failure->line, *prefix))
            return true;
    return false;
}

static bool leads_to(const struct kernel_event *event, const struct kernel_event *failure) {
    return (event->kind == KERNEL_ERROR || event->kind == KERNEL_WARNING ||
            event->kind == KERNEL_FIRMWARE_SILENT) &&
           streq(event->address, failure->address) && event->first_usec <= failure->first_usec &&
           usec_between(event->last_usec, failure->first_usec) <= KERNEL_START_USEC;
}

/* A healthy start logs errors too, such as for firmware that is optional. So an error is taken for
 * the cause only if the failure's own line names none. Silent firmware explains any failure. */
static const struct kernel_event *find_cause(const struct kernel_history *history,
                                             const struct kernel_event *failure) {
    const struct kernel_event *first = NULL;

    FOR_EACH(event, history->events, history->count) {
        if (!leads_to(event, failure))
            continue;
        if (is_early(failure) && find_setup_advice(event))
            return event;
        if (!first && (is_early(failure) || event->kind == KERNEL_FIRMWARE_SILENT))
            first = event;
    }
    return first ?: failure;
}

struct start_failure start_explain(const struct kernel_history *history,
                                   const struct kernel_event *failure) {
    const struct kernel_event *cause = find_cause(history, failure);
    const char *advice = find_setup_advice(cause);

    return (struct start_failure){
        .cause = cause,
        .advice = advice ?: "Power-cycle the node once. If it happens again, it needs a person.",
        .points_at_hardware = !advice};
}
