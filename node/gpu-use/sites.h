/* Runs the operator's site commands when they are due. A command with `when = idle` has one site
 * for each GPU. It occupies that GPU while it runs, and is ended when a job arrives. */
#pragma once

#include "node/node.h"

/* Makes the world's list agree with the config and the GPUs. */
void sites_update(struct node *node);
/* Call after judging. Starts the commands that are due, and ends those in a job's way. */
void sites_run(struct node *node);
void sites_done(struct node *node);
/* Whether a command is running, or due to be started. */
bool sites_are_busy(const struct node *node);
/* Whether "site.NAME" is configured. */
bool site_exists(const struct config *config, const char *check);
