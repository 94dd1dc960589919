/* `runner-health clean`: repairs workspaces on the operator's word, whatever their age. One child
 * at a time does that for all the runners that a request names. */
#pragma once

#include "common/task.h"
#include "node/node.h"

struct cleaner {
    struct task *task;
    json_t *runners; /* their names */
    bool dry_run;
    uint64_t ticket;
    json_t *answer; /* once the child is gone */
};

void cleaner_done(struct cleaner *cleaner);
