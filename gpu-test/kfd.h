/* The three of KFD's ioctls whose answers we look at. They are from linux/kfd_ioctl.h, which
 * Debian's kernel headers cannot compile. */
#pragma once

#include <stdint.h>
#include <sys/ioctl.h>

#define KFD_EVENT_HW_EXCEPTION 3

struct kfd_aperture {
    uint64_t ranges[6];
    uint32_t gpu_id;
};

struct kfd_apertures {
    struct kfd_aperture *items;
    uint32_t count;
};

struct kfd_new_event {
    uint64_t page_offset;
    uint32_t trigger, type, resets_itself, node, id, slot;
};

/* KFD's event, as it is filled in for KFD_EVENT_HW_EXCEPTION. */
struct kfd_event {
    uint32_t reset_type, reset_cause, has_lost_memory, gpu_id;
    uint64_t others[3];
    uint32_t id;
};

struct kfd_wait {
    struct kfd_event *events;
    uint32_t count, wants_all, timeout_msec, result;
};

#define KFD_CREATE_EVENT _IOWR('K', 0x08, struct kfd_new_event)
#define KFD_WAIT_EVENTS _IOWR('K', 0x0c, struct kfd_wait)
#define KFD_GET_APERTURES _IOWR('K', 0x14, struct kfd_apertures)
