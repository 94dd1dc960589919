/* Has the evidence saved when a GPU's fault latches, and before a reset or a reboot.
 *
 * A child does the saving, since it reads from a driver that is known to be sick. A child that does
 * not return is given up, and what it had written by then counts. */
#pragma once

#include "daemon/state/recorder.h"

struct evidence;

struct evidence *evidence_new(struct node *node, struct recorder *recorder);
void evidence_free(struct evidence *evidence);

/* Asks for evidence that is gathered at or after `since_usec`. Call this in each pass, with the
 * same time, for as long as it returns -EINPROGRESS. A save that is under way ends first, each
 * takes at most 10 seconds, and a pass follows its end. Returns 0 once the evidence is on the disk,
 * and otherwise the reason why it could not be saved. `reason`, such as "before a reset", goes to a
 * vendor, so it must name no job. */
int evidence_save(struct evidence *evidence, const char *reason, uint64_t since_usec);
/* The path of the file for which evidence_save() has last returned 0. */
const char *evidence_path(const struct evidence *evidence);
