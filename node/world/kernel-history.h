/* Keeps the kernel's events in bounded room, however much the driver logs. Repeats are counted, and
 * a fresh start of the driver ends what was said before. Nothing here does I/O: kernel-log.c reads
 * the lines. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "model/kernel-events.h"

/* Returns whether a finding may have changed. */
bool kernel_history_add(struct kernel_history *history, struct kernel_event event);

json_t *kernel_history_save(const struct kernel_history *history);
void kernel_history_load(struct kernel_history *history, const json_t *saved);
