#include "checks/gpu/activity.h"

static bool gpu_has_holding(const struct subject *subject, const struct holding *holding) {
    FOR_EACH(node, subject->world->live.nodes, subject->world->live.count)
        if (node->gpu_id == holding->gpu_id)
            return !subject->gpu || streq(node->address, subject->gpu->address);
    return false;
}

const struct holding *gpu_next_holding(const struct subject *subject,
                                       const struct holding *previous) {
    const struct holder_facts *holders = facts_holders(subject);

    if (!holders)
        return NULL;
    for (const struct holding *holding = previous ? previous + 1 : holders->holdings;
         holding < holders->holdings + holders->count; holding++)
        if (gpu_has_holding(subject, holding))
            return holding;
    return NULL;
}

const struct holding *gpu_find_holder(const struct subject *subject,
                                      bool (*test)(const struct holding *holding)) {
    FOR_EACH_HOLDING(holding, subject)
        if (!test || test(holding))
            return holding;
    return NULL;
}

bool holding_is_stuck(const struct holding *holding) {
    return holding->exited || holding->state == 'Z' || holding->state == 'D';
}

bool holding_can_work(const struct holding *holding) {
    return holding->has_queue || holding->is_graphics || holding_is_stuck(holding);
}

bool holding_forbids_reset(const struct holding *holding) {
    return (holding->has_queue || holding->bytes > 0) &&
           (!holding_is_stuck(holding) || holding->waits_elsewhere);
}

bool gpu_is_in_teardown(const struct subject *subject) {
    const struct kernel_history *history = &subject->world->kernel;

    FOR_EACH(event, history->events, history->count)
        if (event->kind == KERNEL_HANG &&
            usec_between(event->last_usec, history->now_usec) < HANG_QUIET_USEC &&
            (!subject->gpu || !*event->address || streq(event->address, subject->gpu->address)))
            return true;
    return gpu_find_holder(subject, holding_is_stuck);
}

bool gpu_can_draw(const struct subject *subject) {
    const struct pci_facts *pci = facts_pci(subject);

    for (size_t i = 0; pci && i < pci->count; i++)
        if (streq(pci->gpus[i].address, subject->gpu->address))
            return pci->gpus[i].is_display;
    return false;
}

uint64_t gpu_busy_percent(const struct subject *subject) {
    const struct gpu_sensor_facts *sensors = facts_gpu_sensors(subject);
    const struct gpu *gpu = subject->gpu;
    const struct gpu_model *model = gpu_model_find(gpu->device_id);

    if (!sensors || (gpu_is_virtual(gpu->device_id) && gpu->node &&
                     gpu->node->compute_dies * gpu->n_partitions < model->dies))
        return METRIC_ABSENT;
    if (sensors->asleep)
        return 0;
    return sensors->metrics.values[METRIC_BUSY_PERCENT] <= 100
               ? sensors->metrics.values[METRIC_BUSY_PERCENT]
               : METRIC_ABSENT;
}

bool gpu_has_own_job(const struct subject *subject, bool (*test)(const struct job *job)) {
    const struct world *world = subject->world;

    FOR_EACH(runner, world->runners, world->n_runners)
        if ((*runner)->scope.source != SCOPE_ALL &&
            runner_uses_gpu(*runner, (size_t)(subject->gpu - world->gpus), 0) &&
            test(runner_live_job(*runner)))
            return true;
    return false;
}
