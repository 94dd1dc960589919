/* Hands workspaces back for `runner-health clean`: the operator's word stands in for proof, so
 * files of any age are given back to the runner's user. A single child serves all the runners that
 * a request names, and what it changed goes into the history even if the caller has left. */
#pragma once

#include "common/inquiry.h"
#include "daemon/state/recorder.h"

struct handbacks;

struct handbacks *handbacks_new(struct node *node, struct recorder *recorder);
void handbacks_free(struct handbacks *handbacks);

/* Begins with one runner or, if `only` is NULL, with all. The answer will be the reply to `clean`,
 * and repeats `leftovers`. Returns why the handback cannot begin, or NULL. */
const char *handbacks_begin(struct handbacks *handbacks, const struct runner *only, bool dry_run,
                            json_t *leftovers, struct answer *answer);
