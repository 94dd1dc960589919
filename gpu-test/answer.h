/* Keeps the answer current. Each step is announced before it begins, since ROCr waits without limit
 * and only the parent has a deadline. */
#pragma once

#include "common/macro.h"
#include "model/gpu-test.h"

/* Maps the standard input. Returns NULL unless a parent of this version made it. */
struct test_exchange *answer_open(void);

struct test_answer *answer_get(void);
void answer_begin_stage(enum test_stage stage);
void answer_begin_step(void);
/* Of several speeds of one kind, the lowest is kept. */
void answer_note_speed(enum test_speed speed, uint64_t megabytes_per_second);

/* Gives the final answer and exits. Any thread may call this. ROCr is not shut down, since that
 * would wait for a hung queue. */
__attribute__((noreturn)) void conclude(enum test_outcome outcome, const char *format, ...)
    _printf_(2, 3);
