/* Opens a runner's workspace and lists its checkouts, for the remedies that work there as root.
 *
 * The workspace's path comes from the runner's registration, which a job can rewrite. A job could
 * thus aim root at any folder, so the path is checked and never simply followed. These functions
 * block, so only children call them. */
#pragma once

#include "probes/facts.h"

/* Returns an O_PATH descriptor. -EXDEV means that the folder cannot be shown to be this
 * runner's. */
int work_folder_open(const struct subject *subject);

/* The runner checks a repository out in NAME/NAME. A checkout here is the outer folder, which also
 * holds what jobs put beside the inner one. */
struct checkouts {
    struct checkout {
        char name[CHECKOUT_NAME_SIZE];
        bool is_on_record; /* we or the runner know that a job has used it */
        uint64_t born_wall_usec, used_wall_usec;
    } * items;
    size_t count;
};

struct checkouts checkouts_list(const struct runner *runner, int work_fd);
void checkouts_done(struct checkouts *checkouts);

/* Whether a name at the top of the workspace is one of the runner's own folders, such as _temp. */
bool work_folder_is_runners_own(const char *name);
