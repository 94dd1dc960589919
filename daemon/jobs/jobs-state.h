/* Saves the runners' jobs, and loads them after a restart.
 *
 * The saved times and marks are the proof on which cleanup deletes things. So a job that ended
 * while there was no daemon is taken to have ended when it was last seen. */
#pragma once

#include "model/world.h"

json_t *jobs_save(const struct world *world);
void jobs_load(struct world *world, const json_t *saved, bool same_boot);
