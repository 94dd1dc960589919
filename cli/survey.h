/* One measurement of the node in this process, by the daemon's own code. */
#pragma once

#include "cli/cli.h"
#include "node/node.h"

struct survey {
    sd_event *event;
    struct node *node;
    char **directories;
    size_t n_directories;
    uint64_t measured_usec;
    bool done;
};

/* On failure it complains, and returns an exit status. */
int survey_run(const struct arguments *arguments, struct survey *survey);
void survey_done(struct survey *survey);
