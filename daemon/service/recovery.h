/* Runs the operator's reset or reboot command when a fault has latched. A reset takes a whole hive
 * and ends every process that has /dev/kfd open, so the command waits until no runner on the node
 * can have a job. */
#pragma once

#include "daemon/state/recorder.h"

struct recovery;

struct recovery *recovery_new(struct node *node, const struct store *store,
                              struct recorder *recorder);
void recovery_free(struct recovery *recovery);

void recovery_update(struct recovery *recovery);
void recovery_give_attempts_back(struct recovery *recovery);
json_t *recovery_report(const struct recovery *recovery);

json_t *recovery_save(const struct recovery *recovery);
void recovery_load(struct recovery *recovery, const json_t *object, bool same_boot);
