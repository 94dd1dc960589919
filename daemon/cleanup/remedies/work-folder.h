/* A runner's workspace, and what in it is the runner's own. Where it is, a job may have had a say
 * in. For children only. */
#pragma once

#include "probes/facts.h"

/* An O_PATH descriptor. -EXDEV if nothing but the runner's own word says that it is the runner's.
 */
int work_folder_open(const struct subject *subject);

/* The runner keeps a repository's checkout in NAME/NAME, with its jobs' other files beside that. */
struct checkouts {
    struct checkout {
        char name[CHECKOUT_NAME_SIZE];
        bool
            is_on_record; /* as used by a job: with us, or with the runner. Else it only looks so */
        uint64_t born_wall_usec, used_wall_usec;
    } * items;
    size_t count;
};

struct checkouts checkouts_list(const struct runner *runner, int work_fd);
void checkouts_done(struct checkouts *checkouts);

/* Whether a name at the top of the workspace is one of the folders that the runner itself keeps. */
bool work_folder_is_runners_own(const char *name);
