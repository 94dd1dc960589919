/* Changes to a runner's .env, and to the render nodes. A child places the watches, since the path
 * of a runner's folder may lead to a disk that hangs. */
#pragma once

#include "daemon/triggers/trigger.h"

struct file_triggers {
    struct trigger of_runners; /* first, and the owner of `fd` */
    struct trigger of_devices;
    int fd;
    struct task *task;
    uint64_t watched, being_watched; /* digests of the runners */
    uint64_t retry_usec;
    struct file_watches {
        int of_devices, of_runners[RUNNERS_MAX]; /* 0 or less for none */
    } watches;
};

void file_triggers_init(struct file_triggers *files, struct node *node);
void file_triggers_update(struct file_triggers *files);
void file_triggers_done(struct file_triggers *files);
