/* A GPU's own record, as the commands show it: in `history --gpu`, and for a vendor in a capture.
 */
#pragma once

#include "model/world.h"

/* Reads which part has been where from the saved state. The list is empty if that cannot be read.
 * The caller frees its items. */
struct gpu_stays stays_read_saved(const char *state_folder);
/* Returns lines that give the identity of one part, and where it has been. */
char *stays_describe(const struct gpu_stays *part);

/* Returns the record of each part that the node has or once had. The text is made only of what is
 * known to be ours or the driver's, so it has no name of a job or a runner, and no command's
 * output.
 */
int gpu_records_for_vendor(const char *state_folder, const struct world *world, struct text *ret);
