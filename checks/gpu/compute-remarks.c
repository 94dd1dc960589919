#include "checks/gpu/compute-remarks.h"

#include "common/quantity.h"

#define SLOW_PERCENT 70

/* Of the others that have the same setup; 0 if there are none. */
static uint64_t siblings_median(const struct compute *compute, const struct gpu_record *record,
                                enum test_speed speed) {
    uint64_t sorted[GPUS_MAX];
    size_t count = 0;

    FOR_EACH(other, compute->gpus, compute->n_gpus) {
        if (other == record || other->speeds_setup != record->speeds_setup ||
            !other->speeds[speed] || count == GPUS_MAX)
            continue;

        size_t place = count++;
        for (; place > 0 && sorted[place - 1] > other->speeds[speed]; place--)
            sorted[place] = sorted[place - 1];
        sorted[place] = other->speeds[speed];
    }
    return count > 0 ? sorted[count / 2] : 0;
}

/* It must be slow by both measures, where it has both, since slots and links differ by design. */
static void add_slowness(const struct compute *compute, const struct gpu_record *record,
                         enum test_speed speed, struct text *remarks) {
    uint64_t median = siblings_median(compute, record, speed), best = record->best_speeds[speed],
             usual = median && best ? MIN(median, best) : MAX(median, best);

    if (record->speeds[speed] && record->speeds[speed] * 100 < usual * SLOW_PERCENT)
        text_join(remarks, "; ", "its %s speed is %.1f GB/s, against %s %.1f",
                  test_speed_name(speed), (double)record->speeds[speed] / 1000,
                  usual == median ? "its siblings'" : "its own best of", (double)usual / 1000);
}

char *compute_remarks(const struct compute *compute, const struct gpu_record *record) {
    struct text remarks = {0};

    if (record->fluke_wall_usec)
        text_addf(&remarks, "it gave wrong results once, at %s", DATE(record->fluke_wall_usec));
    for (enum test_speed speed = 0; speed < SPEED_COUNT; speed++)
        add_slowness(compute, record, speed, &remarks);
    return text_take(&remarks);
}
