/* One measurement of the node in this process, by the daemon's own code. */
#pragma once

#include "cli/cli.h"
#include "node/node.h"

struct survey {
    sd_event *event;
    struct node *node;
    /* The caller may set these. */
    const char *recording_path;
    bool needs_whole_config;
    /* In place of the usual end: called on each pass, until it sets `done`. */
    void (*on_pass)(void *survey);
    bool (*is_saved)(void *survey, uint64_t *mark);
    struct text kernel_transcript; /* filled while it records */

    char **directories, **sites;
    size_t n_directories, n_sites;
    uint64_t measured_usec;
    bool done;
};

/* On failure it complains, and returns an exit status. */
int survey_run(const struct arguments *arguments, struct survey *survey);
/* Whether the folder has a runner's program or its registration. */
bool looks_like_runner(const char *folder);
void survey_done(struct survey *survey);
