/* Carries out a repair's action: a hive's reset, a reboot, or the operator's command. Each may take
 * the node down, so it is saved before it begins, and its end may fall to a later daemon. */
#pragma once

#include "daemon/repair/state.h"

/* Makes the plan's action the repair's latest, and does nothing else. */
void action_choose(struct recovery *recovery, const struct repair_plan *plan);
/* Chooses the action and counts the attempt. The node must be drained. */
void action_commit(struct recovery *recovery, const struct repair_plan *plan);
/* The work of each pass in STEP_RUNNING, and in STEP_SETTLING. */
void action_run(struct recovery *recovery);
void action_await_effect(struct recovery *recovery);
/* Takes up an action that was under way when the last daemon ended. */
void action_resume(struct recovery *recovery, bool same_boot);
