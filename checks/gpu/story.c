#include "checks/gpu/story.h"

#include "common/pattern.h"

#include "checks/gpu/activity.h"

/* Lines of a hang that lie closer than this, with no reset between, are one episode. A slow
 * teardown logs one for each queue that it gives up on. */
#define EPISODE_GAP_USEC (100 * USEC_PER_SEC)
/* The reset of a single ring has worked or failed within this time. */
#define RING_RESET_USEC (10 * USEC_PER_SEC)

static bool is_of_guest(const struct world *world, const char *address) {
    int index = world_find_gpu(world, address);

    return index >= 0 && gpu_is_virtual(world->gpus[index].device_id);
}

/* Returns whether `event` can end the trouble that `open` began, though only one of them may name a
 * GPU. After a long time, only a reset of the whole hive can do that. */
static bool may_end(const struct subject *subject, const struct kernel_event *open,
                    const struct kernel_event *event) {
    if (!open || (event->kind != KERNEL_RESET_DONE && event->kind != KERNEL_CONTAINED))
        return false;
    return usec_between(open->last_usec, event->first_usec) <= EPISODE_GAP_USEC ||
           (event->kind == KERNEL_RESET_DONE && !is_of_guest(subject->world, event->address));
}

/* On bare metal a reset takes in the whole hive, and only one GPU logs its beginning. */
static bool shares_hive(const struct subject *subject, const char *address) {
    const struct gpu *gpu = subject->gpu;
    int index = world_find_gpu(subject->world, address);
    const struct kfd_node *other = index >= 0 ? subject->world->gpus[index].node : NULL;

    return gpu->node && other && other->hive_id && other->hive_id == gpu->node->hive_id &&
           !gpu_is_virtual(gpu->device_id);
}

static bool concerns(const struct subject *subject, const struct kernel_event *event,
                     const struct story *story) {
    bool is_reset = event->kind >= KERNEL_RESET_BEGUN && event->kind <= KERNEL_RESET_DONE;

    if (streq(event->address, subject->gpu ? subject->gpu->address : ""))
        return true;
    if (!subject->gpu || !*event->address)
        return may_end(subject, story->open, event);
    if (event->kind == KERNEL_FATAL_INTERRUPT)
        return shares_hive(subject, event->address);
    /* The GPU that began a reset, or failed in one, must report its own end. */
    if (story->open && story->open->kind != KERNEL_HANG &&
        streq(story->open->address, subject->gpu->address))
        return false;
    return is_reset && shares_hive(subject, event->address);
}

/* A guest's GPU is stalled by other guests' hangs too. */
static bool may_be_neighbours(const struct subject *subject, const struct kernel_event *event) {
    const struct world *world = subject->world;

    return event->kind == KERNEL_HANG && !*event->address && world->n_gpus > 0 &&
           gpu_is_virtual(world->gpus[0].device_id);
}

static void open_episode(const struct subject *subject, const struct kernel_event *event,
                         struct story *story) {
    const struct kernel_event *open = story->open;

    if (story_is_in_reset(story) ||
        (open && open->kind == KERNEL_DOWN && event->kind == KERNEL_HANG))
        return;
    /* An episode needs a sign of a fault. An operator's reset has none before it, and is not
     * counted. Nor is a hang under a job, since gpu.hangs sets those against the work. */
    if (!open || usec_between(open->last_usec, event->first_usec) >
                     (event->kind == KERNEL_HANG ? EPISODE_GAP_USEC : HANG_QUIET_USEC)) {
        story->open_counts = event->kind != KERNEL_RESET_ASKED && !event->is_under_job &&
                             !may_be_neighbours(subject, event) &&
                             event_is_recent(subject, event, subject->settings->kernel.window_usec);
        story->n_episodes += story->open_counts;
    }
    story->open = event;
}

/* After a ring's timeout the driver resets that ring, and up to Linux 6.12 logs nothing if that
 * works. If it does not, the GPU's reset follows at once, or a line that says why none will. */
static bool was_contained_silently(const struct subject *subject, const struct kernel_event *hang) {
    const struct kernel_history *history = &subject->world->kernel;

    if (!hang->is_ring_timeout || event_is_recent(subject, hang, RING_RESET_USEC))
        return false;
    for (const struct kernel_event *later = hang + 1; later < history->events + history->count;
         later++)
        if (later->kind >= KERNEL_DOWN && later->kind <= KERNEL_RESET_ASKED &&
            usec_between(hang->last_usec, later->first_usec) <= HANG_QUIET_USEC)
            return false;
    return true;
}

static bool is_neighbours(const struct subject *subject, const struct kernel_event *event) {
    return subject->gpu && *event->address && !streq(event->address, subject->gpu->address);
}

/* Every GPU of a hive logs the end of its reset, but only one the beginning. */
static void end_reset(const struct subject *subject, const struct kernel_event *done,
                      struct story *story) {
    if (story->open)
        story->was_reset_by_neighbour = is_neighbours(subject, story->open);
    else if (!story->last_done ||
             usec_between(story->last_done->last_usec, done->first_usec) > EPISODE_GAP_USEC)
        story->was_reset_by_neighbour = is_neighbours(subject, done);
    story->open = NULL;
    story->last_done = done;
}

static void follow(const struct subject *subject, const struct kernel_event *event,
                   struct story *story) {
    /* A reset starts the GPU's blocks again, and tries once more if one fails. */
    if (event->kind == KERNEL_INIT_FAILED &&
        (story->latest[KERNEL_INIT_FAILED] || (story->open && story->open->kind != KERNEL_HANG)))
        return;
    if (was_contained_silently(subject, event)) {
        story->latest[KERNEL_CONTAINED] = event;
        return;
    }
    story->latest[event->kind] = event;

    switch (event->kind) {
    case KERNEL_HANG:
    case KERNEL_DOWN:
    case KERNEL_RESET_BEGUN:
    case KERNEL_RESET_ASKED:
        open_episode(subject, event, story);
        break;
    case KERNEL_CONTAINED:
        if (story->open && story->open->kind == KERNEL_HANG) {
            story->n_episodes -= story->open_counts;
            story->open = NULL;
        }
        break;
    case KERNEL_RESET_DONE:
        end_reset(subject, event, story);
        break;
    default:
        break;
    }
}

struct story story_read(const struct subject *subject) {
    const struct kernel_history *history = &subject->world->kernel;
    struct story story = {0};

    FOR_EACH(event, history->events, history->count)
        if (concerns(subject, event, &story))
            follow(subject, event, &story);
    return story;
}

#define FIRMWARE_ADVICE                                                                     \
    "Install the firmware package that belongs to this driver, rebuild the initramfs, and " \
    "reboot."
#define ADDRESS_SPACE_ADVICE                                                                 \
    "The GPU got no PCI address space. Turn on Above 4G Decoding in the BIOS, or boot with " \
    "pci=realloc. In a virtual machine, give the guest a larger 64-bit MMIO window."
#define DRIVER_ADVICE "This driver does not know the GPU. Install a newer one, and reboot."

/* The causes that lie in the node's setup, which a reboot does not cure. */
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

/* The lines that say only that a start has failed, before the GPU was asked to do anything. */
static const char *const early_failures[] = {
    "early_init of IP block",
    "sw_init of IP block",
    "amdgpu_device_ip_init failed",
    "discovery failed",
    "amdgpu_discovery_init failed",
    "Fatal error during GPU init",
    "probe ",
};

/* Returns NULL if the line names no cause in the node's setup. */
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
