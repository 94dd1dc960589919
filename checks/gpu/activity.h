/* What a GPU is doing, as several checks must know it. Each takes a GPU's subject. */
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
/* The first of its holders that passes the test, or NULL. A NULL test passes all. */
const struct holding *gpu_find_holder(const struct subject *subject,
                                      bool (*test)(const struct holding *holding));

/* The process has ended or cannot be woken, and the driver has not let go of it yet. */
bool holding_is_stuck(const struct holding *holding);
/* Memory alone keeps no GPU busy. */
bool holding_can_work(const struct holding *holding);
/* Whether the driver may still be clearing a process away. With no GPU in the subject, on any. */
bool gpu_is_in_teardown(const struct subject *subject);

/* Whether it is a display card, and not an Instinct. */
bool gpu_can_draw(const struct subject *subject);
/* METRIC_ABSENT if it is not known, or is also that of other guests' partitions. */
uint64_t gpu_busy_percent(const struct subject *subject);
/* Whether a runner that names this GPU, and does not merely see all, has a job that passes. */
bool gpu_has_own_job(const struct subject *subject, bool (*test)(const struct job *job));
