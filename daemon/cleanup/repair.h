/* `runner-health clean`: repairs workspaces on the operator's word, whatever their age. One child
 * at a time does that for all the runners that a request names. */
#pragma once

#include "daemon/state/recorder.h"

struct repairs;

struct repairs *repairs_new(struct node *node, struct recorder *recorder);
void repairs_free(struct repairs *repairs);

/* For one runner or, with NULL, all. Returns why it cannot begin, or NULL. */
const char *repairs_begin(struct repairs *repairs, const struct runner *only, bool dry_run,
                          uint64_t *ret_ticket);
/* -EINPROGRESS until it is there, and -ECANCELED if a later repair has taken its place. */
int repairs_take_answer(struct repairs *repairs, uint64_t ticket, json_t **ret);
