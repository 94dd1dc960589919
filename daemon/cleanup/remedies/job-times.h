/* Which job ran when, and as whom: all that can tell who made a temporary file. It reaches as far
 * back as the history does. For children only. */
#pragma once

#include "common/file.h"
#include "daemon/cleanup/remedies/remedy.h"

enum ground {
    GROUND_SHM,
    GROUND_TMP,
    GROUND_TMPDIR, /* which a job may have chosen, so only its own user's files count there */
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
    struct past_job *past; /* of enforced runners, in the order of their starts */
    size_t n_past;
    struct live_job {
        uint64_t start_wall_usec;
        uid_t uid;
        char directory[PATH_SIZE];
    } * live; /* of any runner, known to us or not */
    size_t n_live;
};

int job_times_load(struct job_times *times, const struct remedy_input *input);
void job_times_done(struct job_times *times);

/* The finished job that made the file, if its runner lets it be removed; else NULL. With `only`,
 * just that runner's jobs count. */
const struct past_job *job_times_find_maker(const struct job_times *times,
                                            const struct statx *status, enum ground ground,
                                            const struct runner *only);
bool job_times_had_job_at(const struct job_times *times, const struct runner *runner,
                          uint64_t wall_usec);
/* Whether a job that still runs may have made or used it. */
bool job_times_may_be_live(const struct job_times *times, const struct statx *status);
bool job_times_has_live_job(const struct job_times *times, const char *directory);
