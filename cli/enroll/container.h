/* What is particular to enrolling a runner in a container. */
#pragma once

#include "cli/enroll/enrolment.h"

/* The id under which the world's one runner is running, if that is not the id that was given. */
char *enrolment_find_other_id(struct world *world);
/* A runner that is out has no listener, and only the daemon's state leads into its container. */
void enrolment_recall_wrapper(struct enrolment *enrolment);
/* Whether its container's own variables name our hooks. */
bool enrolment_has_hooks_from_container(const struct enrolment *enrolment);

/* These return an exit status. The first refuses a runner that could not run our hooks, or that we
 * could not take out safely. */
int enrolment_check_container(const struct enrolment *enrolment);
/* Runs `step` through the container's mounts, so that no link of a job's leads to the host. */
int enrolment_run_in_container(struct enrolment *enrolment, int (*step)(struct enrolment *, bool),
                               bool argument);
