/* The container test's requests to an engine. They block, so they are for a child that runs as the
 * runner's user.
 *
 * The image is imported from a tar of one file, our static hook program, so nothing is pulled. The
 * image, the network and the container have a name that follows from the host and the runner. A
 * later run therefore finds what a killed one has left, and nothing piles up. */
#pragma once

#include "probes/facts.h"

struct container_plan {
    struct text image;          /* see container_image_make() */
    const char *gpu_flag;       /* NULL to give the container no devices */
    uint64_t open_by_wall_usec; /* the devices are opened only before this time */
};

/* Reads the program into a tar. Call it before the child enters a runner's mounts. */
int container_image_make(struct text *ret);
/* Runs the test, and removes what it has made. */
void container_test_perform(const struct subject *subject, const struct container_plan *plan,
                            struct container_result *ret);
/* Only removes what earlier runs have left. Returns whether all of that is gone. */
bool container_test_tidy(const struct subject *subject);
/* How long either of those can take. */
uint64_t container_test_limit_usec(const struct settings *settings);
/* Whether a container's or a network's name is that of a test. */
bool container_test_owns(const char *name);
