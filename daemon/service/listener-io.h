/* The sockets and pipes of a paused listener, which reads none of them. For children only. */
#pragma once

#include "common/procfs.h"

/* Unread bytes may be the offer of a job, which it could acquire the moment that it goes on. */
bool listener_may_have_offer(pid_t pid);

/* A worker's output goes through pipes to its listener, and with ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT
 * that is its whole log. Once they are full, it could not report its job's result. */
struct worker_pipes {
    int fds[2];
};

struct worker_pipes worker_pipes_open(struct process_id worker);
/* Throws away what would soon block the worker. Its file in _diag has the same lines. */
void worker_pipes_relieve(const struct worker_pipes *pipes);
void worker_pipes_close(struct worker_pipes *pipes);
