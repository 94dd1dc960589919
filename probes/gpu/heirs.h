/* Finds the heirs of a KFD process that has exited.
 *
 * A child that is forked without exec, as a data loader's worker is, shares its parent's /dev/kfd
 * and render nodes. The parent's VRAM and its record in KFD then stay, under the dead pid, until
 * the last such child ends. The child has no record, so only its descriptors give it away. */
#pragma once

#include "probes/facts.h"

/* Starts as {0}. */
struct heirs {
    bool is_listed;
    size_t count;
    /* One render node that one heir has open. */
    struct heir {
        pid_t pid;
        int fd;
        uint32_t render_minor;
    } * items;
};

/* The first call looks at every process. Later calls do nothing. */
void heirs_list(struct heirs *heirs);
void heirs_done(struct heirs *heirs);

#define HEIR_NO_FIT UINT64_MAX

/* By how many bytes the memory behind this descriptor differs from a dead process's holding. The
 * children of one parent share the descriptor, and so all have the same answer. */
uint64_t heir_misfit(const struct world *world, const struct heir *heir,
                     const struct holding *holding);
