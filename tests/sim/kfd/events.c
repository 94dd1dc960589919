/* KFD's events, with the ages of interface 1.14: kfd_wait_on_events(). */
#include <errno.h>
#include <time.h>

#include "tests/sim/kfd/kfd.h"

#define EVENTS_MAX 4096

static struct event {
    bool is_used, is_set, resets_itself;
    uint32_t type, gpu_id;
    uint64_t age;
} events[EVENTS_MAX];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

void events_raise(uint32_t id) {
    pthread_mutex_lock(&lock);
    events[id % EVENTS_MAX].is_set = true;
    events[id % EVENTS_MAX].age++;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

void events_raise_type(const struct gpu *gpu, uint32_t type) {
    for (uint32_t id = 0; id < EVENTS_MAX; id++)
        if (events[id].is_used && events[id].type == type) {
            events[id].gpu_id = gpu->id;
            events_raise(id);
        }
}

static bool take_event(struct kfd_event_data *data) {
    struct event *event = &events[data->event_id % EVENTS_MAX];
    uint64_t *age = (void *)data; /* where later headers have last_event_age */
    bool has_age = event->type == KFD_IOC_EVENT_SIGNAL && *age;

    if (!event->is_set && !(has_age && *age != event->age))
        return false;
    event->is_set &= !event->resets_itself;
    if (has_age)
        *age = event->age;
    if (event->type == KFD_IOC_EVENT_MEMORY)
        data->memory_exception_data = (struct kfd_hsa_memory_exception_data){
            .failure.NotPresent = 1, .va = 0xdead000, .gpu_id = event->gpu_id};
    if (event->type == KFD_IOC_EVENT_HW_EXCEPTION)
        data->hw_exception_data =
            (struct kfd_hsa_hw_exception_data){.memory_lost = 1, .gpu_id = event->gpu_id};
    return true;
}

static int wait_for_events(struct kfd_ioctl_wait_events_args *call) {
    uint64_t end_nsec = now_nsec() + call->timeout * UINT64_C(1000000);
    struct timespec end = {(time_t)(end_nsec / 1000000000), (long)(end_nsec % 1000000000)};
    bool is_ready = false;

    do
        for (unsigned i = 0; i < call->num_events; i++)
            is_ready |= take_event(&AT(struct kfd_event_data, call->events_ptr)[i]);
    while (!is_ready && pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &end) == 0);
    call->wait_result = is_ready ? KFD_IOC_WAIT_RESULT_COMPLETE : KFD_IOC_WAIT_RESULT_TIMEOUT;
    return 0;
}

static int create_event(struct kfd_ioctl_create_event_args *call) {
    for (uint32_t id = 1; id < EVENTS_MAX; id++) {
        if (events[id].is_used)
            continue;
        events[id] = (struct event){true, false, call->auto_reset, call->event_type, .age = 1};
        call->event_id = call->event_slot_index = call->event_trigger_data = id;
        call->event_page_offset = call->event_type == KFD_IOC_EVENT_SIGNAL ? UINT64_C(2) << 62 : 0;
        return 0;
    }
    return ENOSPC;
}

int events_answer(unsigned long request, void *argument) {
    const uint32_t *id = argument;
    int error = 0;

    if (request == AMDKFD_IOC_SET_EVENT) {
        events_raise(*id);
        return 0;
    }
    pthread_mutex_lock(&lock);
    if (request == AMDKFD_IOC_CREATE_EVENT)
        error = create_event(argument);
    else if (request == AMDKFD_IOC_WAIT_EVENTS)
        error = wait_for_events(argument);
    else if (request == AMDKFD_IOC_DESTROY_EVENT)
        events[*id].is_used = false;
    else
        events[*id].is_set = false;
    pthread_mutex_unlock(&lock);
    return error;
}
