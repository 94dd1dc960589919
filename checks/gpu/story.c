#include "checks/gpu/story.h"

#include "checks/gpu/activity.h"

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
    /* A line without an address may be ended by one with, and the other way round. */
    if (!subject->gpu || !*event->address)
        return story->open && (event->kind == KERNEL_RESET_DONE || event->kind == KERNEL_CONTAINED);
    if (event->kind == KERNEL_FATAL_INTERRUPT)
        return shares_hive(subject, event->address);
    /* The GPU that began a reset, or failed in one, must report its own end. */
    if (story->open && story->open->kind != KERNEL_HANG &&
        streq(story->open->address, subject->gpu->address))
        return false;
    return is_reset && shares_hive(subject, event->address);
}

static void open_episode(const struct subject *subject, const struct kernel_event *event,
                         struct story *story) {
    const struct kernel_event *open = story->open;

    if (story_is_in_reset(story) ||
        (open && open->kind == KERNEL_DOWN && event->kind == KERNEL_HANG))
        return;
    /* Only a sign of a fault counts. An operator's reset has none before it. */
    if (!open || usec_between(open->last_usec, event->first_usec) > HANG_QUIET_USEC) {
        story->open_counts = event->kind != KERNEL_RESET_ASKED &&
                             event_is_recent(subject, event, subject->settings->kernel.window_usec);
        story->n_episodes += story->open_counts;
    }
    story->open = event;
}

static void follow(const struct subject *subject, const struct kernel_event *event,
                   struct story *story) {
    /* A reset starts the GPU's blocks again, and tries once more if one fails. */
    if (event->kind == KERNEL_INIT_FAILED && story->open && story->open->kind != KERNEL_HANG)
        return;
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
        story->open = NULL;
        story->last_done = event;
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
