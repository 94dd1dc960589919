/* Which job ran when, and as whom: all that can tell who made a temporary file. It reaches as far
 * back as the history does. For children only. */
#pragma once

#include "common/file.h"
#include "daemon/cleanup/remedies/remedy.h"

enum ground {
    GROUND_SHM,
    GROUND_TMP,
    GROUND_TMPDIR, /* which a job may have chosen, so no container's files count there */
    GROUND_CHECKOUT,
};

struct past_job {
    const struct runner *runner;
    uint64_t start_wall_usec, end_wall_usec;
    uint64_t latest_end_wall_usec; /* of this job and all that began before it */
    struct process_id worker;      /* none, if it is known only from the history */
    struct container_users container_users;
};

struct job_times {
    struct past_job *past; /* of tended runners, in the order of their starts */
    size_t n_past;
};

void job_times_load(struct job_times *times, const struct remedy_input *input);
void job_times_done(struct job_times *times);

/* Why the file is not one that a finished job made and whose runner lets it go. If it is, returns
 * NULL and sets *ret. */
const char *job_times_find_maker(const struct job_times *times, const struct statx *status,
                                 enum ground ground, const struct past_job **ret);
bool job_times_had_job_at(const struct job_times *times, const struct runner *runner,
                          uint64_t wall_usec);
/* The setting that keeps the runner's files there, as a reason; or NULL if they may go. */
const char *ground_find_veto(enum ground ground, const struct runner *runner);
