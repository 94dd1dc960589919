/* What a GPU is doing, and which processes hold it. Several checks and the schedulers must agree on
 * this, so it is worked out here alone. Each subject is a GPU's, unless a comment says otherwise.
 */
#pragma once

#include "checks/check.h"

/* The driver itself uses up to 290 MiB of an Instinct GPU. */
#define IDLE_VRAM_BYTES (512 * MIB)
/* A large job's teardown has been seen to take a quarter of an hour. */
#define SLOW_TEARDOWN_USEC USEC_PER_HOUR
/* A reset follows a hang within seconds, and a hung GPU repeats its lines as often. */
#define HANG_QUIET_USEC USEC_PER_MINUTE

/* Walks the holdings on the subject's GPU, or on all GPUs if the subject has none. */
#define FOR_EACH_HOLDING(item, subject) \
    for (const struct holding *item = NULL; ((item) = gpu_next_holding(subject, item));)

const struct holding *gpu_next_holding(const struct subject *subject,
                                       const struct holding *previous);
/* Returns the GPU's first holding that passes the test, or NULL. A NULL test passes all. */
const struct holding *gpu_find_holder(const struct subject *subject,
                                      bool (*test)(const struct holding *holding));

/* True if the process has ended or cannot be woken, and the driver has not let go of it yet. */
bool holding_is_stuck(const struct holding *holding);
/* False for a process that only holds memory, since that keeps no GPU busy. */
bool holding_can_work(const struct holding *holding);
/* True if a reset would harm the process: it has a queue or VRAM, and is not stuck in the driver.
 */
bool holding_forbids_reset(const struct holding *holding);
/* True if the driver may still be clearing a process off the GPU, or off any GPU if the subject has
 * none. */
bool gpu_is_in_teardown(const struct subject *subject);

/* True for a display card, and false for an Instinct. */
bool gpu_can_draw(const struct subject *subject);
/* Returns METRIC_ABSENT if the load is not known, or includes other guests' partitions. */
uint64_t gpu_busy_percent(const struct subject *subject);
/* True if a runner that names this GPU has a job that passes `test`. A runner that merely sees all
 * GPUs does not count. */
bool gpu_has_own_job(const struct subject *subject, bool (*test)(const struct job *job));
