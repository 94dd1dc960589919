/* Starts runner-health-gpu-test, and reads its answer. */
#pragma once

#include "common/task.h"
#include "model/world.h"

struct helper {
    int fd; /* of the memory file that it shares with us */
    struct task *task;
};

/* The setup of a test of this GPU, as struct test_result has it. 0 until that is known. */
uint64_t helper_setup(const struct subject *subject);
/* Why there is none to start, or NULL. */
char *helper_find_lack(const struct subject *subject);

/* `peers` is a mask of the world's GPUs. `spec` needs only its deadline and callbacks, and on_done
 * is called whatever happens. */
void helper_start(sd_event *event, const struct subject *subject, enum test_kind kind,
                  uint64_t peers, struct task_spec spec, struct helper *helper);
/* As it stands, made safe to use. */
struct test_answer helper_read(const struct helper *helper);
void helper_done(struct helper *helper);
