/* The three files that enrolment writes for a runner: the hooks in its .env, its section in conf.d,
 * and the gate in its unit's drop-in folder.
 *
 * What we write is marked as ours, so that unenroll removes that and leaves the operator's lines.
 */
#pragma once

#include "cli/enroll/enrolment.h"

/* True if the container's own variables name our hooks, so that its .env need not. */
bool enrolment_has_hooks_from_container(const struct enrolment *enrolment);

/* The functions below complain on failure, and return an exit status. */
int enrolment_edit_env(struct enrolment *enrolment, bool adding);
int enrolment_write_section(struct enrolment *enrolment);
int enrolment_remove_section(struct enrolment *enrolment);
/* The gate is a drop-in that keeps the unit from starting while its runner is out. */
int enrolment_edit_gate(struct enrolment *enrolment, const struct unit_id *unit, bool adding);
