#include "daemon/triggers/trigger.h"

#include <unistd.h>

#include "common/timer.h"
#include "node/world/samples.h"

/* A job can cause most of these events, as fast as it likes. */
#define PACE_USEC (250 * USEC_PER_MSEC)
#define REST_USEC (50 * USEC_PER_MSEC)

/* Each pull has an echo one pace later, since an event can come before its change is complete. */
static int on_pace(sd_event_source *source, uint64_t usec, void *userdata) {
    struct trigger *trigger = userdata;
    struct bitset runners = trigger->runners;

    if (!trigger->is_pulled && !trigger->has_echo)
        return 0;
    FOR_EACH_BIT(index, &trigger->echo_runners)
        bitset_add(&runners, index);
    node_renew(trigger->node, trigger->probes, &runners);
    trigger->has_echo = trigger->is_pulled;
    trigger->echo_runners = trigger->runners;
    trigger->is_pulled = false;
    trigger->runners = (struct bitset){0};
    return timer_set(trigger->node->event, &trigger->pace_timer, now_usec() + PACE_USEC, on_pace,
                     trigger);
}

void trigger_pull(struct trigger *trigger, const struct runner *runner) {
    for (size_t i = 0; i < trigger->node->world.n_runners; i++)
        if (!runner || runner == trigger->node->world.runners[i])
            bitset_add(&trigger->runners, i);
    trigger->is_pulled = true;
    if (!trigger->pace_timer || sd_event_source_get_enabled(trigger->pace_timer, NULL) <= 0)
        timer_set(trigger->node->event, &trigger->pace_timer, now_usec(), on_pace, trigger);
}

static int on_rested(sd_event_source *source, uint64_t usec, void *userdata) {
    const struct trigger *trigger = userdata;

    return trigger->source ? sd_event_source_set_enabled(trigger->source, SD_EVENT_ON) : 0;
}

static int on_ready(sd_event_source *source, int fd, uint32_t events, void *userdata) {
    struct trigger *trigger = userdata;

    if (timer_set(trigger->node->event, &trigger->rest_timer, now_usec() + REST_USEC, on_rested,
                  trigger) >= 0)
        sd_event_source_set_enabled(source, SD_EVENT_OFF);
    trigger->drain(trigger, fd);
    return 0;
}

void trigger_watch(struct trigger *trigger, int fd, uint32_t events) {
    if (fd < 0)
        return;
    if (sd_event_add_io(trigger->node->event, &trigger->source, fd, events, on_ready, trigger) < 0)
        close(fd);
    else
        sd_event_source_set_io_fd_own(trigger->source, true);
}

void trigger_unwatch(struct trigger *trigger) {
    trigger->source = sd_event_source_disable_unref(trigger->source);
}

void trigger_done(struct trigger *trigger) {
    trigger_unwatch(trigger);
    sd_event_source_disable_unref(trigger->rest_timer);
    sd_event_source_disable_unref(trigger->pace_timer);
}
