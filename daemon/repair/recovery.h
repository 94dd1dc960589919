/* Carries out a repair, for `runner-health repair` or unattended for [recovery].
 *
 * node/policy/repair-plan.h chooses each action, and all take the same way: drain the node, save
 * the evidence, act, and measure again. A reset pauses every GPU process on the node, so nothing is
 * done while a job or anyone's process could be harmed. An action is saved before it begins, so
 * neither a restart nor a reboot makes us repeat it. */
#pragma once

#include "daemon/state/evidence.h"

struct recovery;

/* What an operator asks of a repair. */
struct repair_wish {
    char gpu[PCI_ADDRESS_SIZE]; /* empty for the whole node */
    bool may_reboot;
};

struct recovery *recovery_new(struct node *node, const struct store *store,
                              struct recorder *recorder, struct evidence *evidence);
void recovery_free(struct recovery *recovery);

void recovery_update(struct recovery *recovery);
void recovery_give_attempts_back(struct recovery *recovery);
json_t *recovery_report(const struct recovery *recovery);

/* The three functions below return the reply of /v1/repair. This one changes nothing. */
json_t *recovery_preview(const struct recovery *recovery, const struct repair_wish *wish);
/* Begins an operator's repair, or joins the repair that is under way. */
json_t *recovery_begin(struct recovery *recovery, const struct repair_wish *wish);
/* Returns NULL unless `id` is of the latest repair. An operator's repair that nobody follows in
 * this way ends before its next action, so an interrupted command leaves no node drained. */
json_t *recovery_follow(struct recovery *recovery, uint64_t id);

json_t *recovery_save(const struct recovery *recovery);
void recovery_load(struct recovery *recovery, const json_t *object, bool same_boot);
