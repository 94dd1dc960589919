/* A timer of the event loop that is made on first use, so that callers only ever say when it is
 * due. */
#pragma once

#include <systemd/sd-event.h>

#include "common/clock.h"

/* Makes or moves a one-shot timer on the monotonic clock. USEC_NEVER switches it off. */
static inline int timer_set(sd_event *event, sd_event_source **timer, uint64_t usec,
                            sd_event_time_handler_t handler, void *userdata) {
    /* sd-event's default accuracy, 250 ms, would show in the hooks. */
    if (!*timer)
        return sd_event_add_time(event, timer, CLOCK_MONOTONIC, usec, USEC_PER_MSEC, handler,
                                 userdata);

    int r = sd_event_source_set_time(*timer, usec);
    return r < 0 ? r : sd_event_source_set_enabled(*timer, SD_EVENT_ONESHOT);
}
