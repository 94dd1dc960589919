#pragma once

#include "daemon/cleanup/remedies/kept-paths.h"
#include "daemon/cleanup/remedies/remedy.h"
#include "daemon/cleanup/remedies/space-heaps.h"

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

bool job_times_had_job_at(const struct job_times *times, const struct runner *runner,
                          uint64_t wall_usec);
/* An entry's name starts with this while it is being removed. */
#define DOOMED_PREFIX ".runner-health-removing-"

struct litter_rules {
    const struct job_times *times;
    const struct kept_paths *kept;
    const struct uses *uses;
};

struct litter {
    const struct heap *heap;
    char name[NAME_MAX + 1];
    uint64_t used_wall_usec; /* of a checkout */

    /* What litter_survey() finds. */
    const char *why_kept;         /* NULL if it may go */
    const struct past_job *maker; /* may be NULL for a checkout */
    uint64_t inode, born_wall_usec;
    uint64_t n_files, all_bytes; /* for people; a file with several names counts in shares */
    struct amount {
        uint64_t bytes, inodes;
    } own; /* what its removal frees for certain */
    /* Each name of a file that has several, and is freed only with the last. */
    struct hard_link {
        uint64_t inode, bytes, n_names;
    } * links;
    size_t n_links;
};

void litter_survey(struct litter *litter, const struct litter_rules *rules);
void litter_done(struct litter *litter);

/* Renames it, so that no job can ever find a part of it under its name. */
int litter_set_aside(struct litter *litter);
/* After that. It follows no link, and enters no mount. Returns whether all is gone. */
bool litter_remove(struct litter *litter, const struct litter_rules *rules);
