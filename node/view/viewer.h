/* Who is looking at a report. Repositories and workflows may be private, so their names are shown
 * only to the operator and to the user whose runner had the job. */
#pragma once

#include "model/world.h"

struct viewer {
    bool is_restricted; /* false for the operator */
    uid_t uid;
    char pod[POD_UID_SIZE]; /* empty on the host */
    const struct runner
        *container_of; /* set inside a runner's container, where a uid proves nothing */
};

static inline bool viewer_owns(const struct viewer *viewer, const struct runner *runner) {
    if (viewer->container_of)
        return viewer->container_of == runner;
    return !viewer->is_restricted ||
           (streq(viewer->pod, runner->pod) &&
            (*runner->pod || (runner->has_credentials && runner->credentials.uid == viewer->uid)));
}
