/* A measurement of the node in this process, for the commands that work without a daemon.
 *
 * A survey runs the daemon's own probes and checks, so both come to the same verdict. */
#pragma once

#include "cli/cli.h"
#include "node/node.h"

struct survey {
    sd_event *event;
    struct node *node;

    /* The caller may set the next four members before survey_run(). */
    const char *recording_path;
    bool needs_whole_config; /* the part that the daemon publishes will not do */
    /* Called after each pass until it sets `done`. By default a survey ends once all is measured.
     */
    void (*on_pass)(void *survey);
    bool (*is_saved)(void *survey, uint64_t *mark);

    struct text kernel_transcript; /* filled only with a `recording_path` */
    const char *state_dir;         /* NULL if there is none */
    char **directories, **sites;
    size_t n_directories, n_sites;
    uint64_t measured_usec;
    bool done;
};

/* Measures the node. On failure it complains, and returns an exit status. */
int survey_run(const struct arguments *arguments, struct survey *survey);
/* True if the folder has a runner's program or its registration. */
bool looks_like_runner(const char *folder);
void survey_done(struct survey *survey);
