/* The one way to block: a function that runs in a child, with a deadline on the child's exit.
 * A thread would not do, since one stuck in the GPU driver keeps its whole process from exiting. */
#pragma once

#include <systemd/sd-event.h>

#include "common/procfs.h"

#define TASK_KEPT_FDS_MAX 3

struct task;

struct task_spec {
    /* Optional: whom to run as, and the process through whose mounts and network to look. */
    const struct credentials *credentials;
    struct process_id mounts_of;

    /* The size of a zeroed mapping that parent and child share. It must hold no pointers. */
    size_t shared_size;
    uint64_t timeout_usec;

    /* Optional: descriptors that the child keeps. One below 3 stands for none. */
    int kept_fds[TASK_KEPT_FDS_MAX];

    /* In the child: `prepare` (optional) before it changes identity, then `run`. */
    int (*prepare)(void *userdata);
    int (*run)(void *shared, void *userdata);

    /* In the parent. on_late (optional): the deadline passed and the child was sent SIGKILL.
     * on_exit: it is gone, with run's result, or -ECANCELED if a signal ended it. That may be
     * long after on_late, or never. The task is freed when on_exit returns. */
    void (*on_late)(struct task *task, void *userdata);
    void (*on_exit)(struct task *task, int result, void *userdata);
    void *userdata;
};

/* Makes the event loop, with the signal set-up that tasks need. */
int task_event_new(sd_event **ret);

int task_start(sd_event *event, const struct task_spec *spec, struct task **ret);
void *task_shared(const struct task *task);
pid_t task_pid(const struct task *task);
void task_set_deadline(struct task *task, uint64_t usec);
/* Kills the child, and forgets the task without waiting for it. */
void task_abandon(struct task *task);
