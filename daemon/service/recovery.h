/* The operator's reset or reboot command, for latched faults. A reset takes a whole hive and ends
 * every process that has /dev/kfd open, so it waits until no runner on the node can have a job. */
#pragma once

#include "common/task.h"
#include "node/node.h"

struct daemon;

struct recovery {
    enum {
        RECOVERY_IDLE,
        RECOVERY_DRAINING,
        RECOVERY_SAVING,
        RECOVERY_RUNNING,
        RECOVERY_SETTLING,
    } step;
    uint64_t n_attempts, attempted_wall_usec; /* saved */
    uint64_t step_usec;
    struct task *task;
    bool succeeded;
    json_t *request;      /* the cause and the GPUs, for the command */
    const char *obstacle; /* why it does not run, or NULL */
};

void recovery_update(struct daemon *daemon);
/* Whether the runner must not run, whatever its own health. */
bool recovery_wants_out(const struct recovery *recovery, const struct runner *runner);
json_t *recovery_report(const struct daemon *daemon);

json_t *recovery_save(const struct recovery *recovery);
void recovery_load(struct daemon *daemon, const json_t *saved, bool same_boot);
void recovery_done(struct recovery *recovery);
