/* Words that the daemon and the hook must agree on: the names of the Actions runner's processes,
 * and how our annotations on its jobs begin. */
#pragma once

#define LISTENER_NAME "Runner.Listener"
#define WORKER_NAME "Runner.Worker"

/* The titles never change, so that a fleet can count its refused jobs by them. */
#define REFUSAL_TITLE "Runner node unhealthy"
#define WARNING_TITLE "Runner node warning"

/* The opening of a refusal. Each takes the runner's name. */
#define REFUSED_FOR_FAULT "The node of runner %s is at fault, not your change. Re-run the job."
#define REFUSED_FOR_HOLD                                                                        \
    "An operator has taken runner %s out of service. Your change is not the cause. Re-run the " \
    "job."
