/* The workers of all runners on the node, known to us or not. For children only. */
#pragma once

#include "common/file.h"
#include "probes/facts.h"

struct workers {
    struct worker {
        struct process_id id;
        const struct runner *runner; /* NULL if we do not know of its job */
        char directory[PATH_SIZE];   /* its runner's; empty if that cannot be read */
        bool is_in_hook;             /* in ours, or past the completed one, so it runs no step */
    } * items;
    size_t count;
};

int workers_load(struct workers *workers, const struct world *world);
void workers_done(struct workers *workers);
/* Whether the process descends from a worker that is in one of our hooks. */
bool workers_have_hook(const struct workers *workers, pid_t pid);
