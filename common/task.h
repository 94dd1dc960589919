/* The one way to block: a function that runs in a child, with a deadline on the child's exit.
 * A thread would not do, since one stuck in the GPU driver keeps its whole process from exiting.
 *
 * The owner keeps one pointer, which is set for as long as the child exists. So it starts no second
 * child behind one that is stuck. Every child is reaped, even when its owner has gone.
 *
 * A child has a copy of its parent's tasks, and must neither end one nor start its own. */
#pragma once

#include <systemd/sd-event.h>

#include "common/procfs.h"

#define TASK_KEPT_FDS_MAX 3

struct task;

struct task_spec {
    /* Optional: whom to run as, and the process through whose mounts and network to look. */
    const struct credentials *credentials;
    struct process_id mounts_of;
    bool needs_mounts;          /* cancel the task if that process has gone */
    bool keeps_bus, needs_curl; /* set these up first, since other mounts hide them */

    /* The size of a zeroed mapping that parent and child share. It must hold no pointers. */
    size_t shared_size;
    uint64_t timeout_usec;
    /* If not 0, the child has processes of its own, which SIGKILL would orphan. It gets SIGTERM
     * instead, and this long to end them. */
    uint64_t grace_usec;

    /* Optional: descriptors that the child keeps. A number below 3 stands for none. */
    int kept_fds[TASK_KEPT_FDS_MAX];

    /* In the child: `prepare` (optional) before it changes identity, then `run`. */
    int (*prepare)(void *userdata);
    int (*run)(void *shared, void *userdata);

    /* In the parent, exactly once: with run's result; -ETIMEDOUT when the deadline has passed,
     * though the child may still be there; -ECANCELED if a signal ended it; or the reason why there
     * is no child, and only then is `shared` NULL. */
    void (*on_done)(void *shared, int result, void *userdata);
    /* Optional: a child that was late has gone at last. */
    void (*on_gone)(void *userdata);
    void *userdata;
};

/* Makes the event loop, with the signal set-up that tasks need. */
int task_event_new(sd_event **ret);

/* *slot is the owner's pointer, and must not move. If this fails, on_done has been called. */
int task_start(sd_event *event, const struct task_spec *spec, struct task **slot);
void *task_shared(const struct task *task);
pid_t task_pid(const struct task *task);
bool task_is_late(const struct task *task);
void task_set_deadline(struct task *task, uint64_t usec);
/* Ends the child, gently if it has a grace period. on_done follows. */
void task_cancel(struct task *task);
/* Ends the child without any further callback, so that the owner may be freed. NULL does nothing.
 */
void task_abandon(struct task *task);
