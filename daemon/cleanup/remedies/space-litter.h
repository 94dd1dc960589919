/* The part of space.c that judges, weighs and removes one piece of litter: an entry at the top of a
 * temporary folder, or a checkout.
 *
 * Half a tree is worse than none, so litter goes whole or not at all, and one file that must stay
 * keeps all of it. A file may go only if its birth and owner fit a finished job. These functions
 * block, so only children call them. */
#pragma once

#include "daemon/cleanup/remedies/kept-paths.h"
#include "daemon/cleanup/remedies/remedy.h"
#include "daemon/cleanup/remedies/space-heaps.h"

/* When a finished job ran, and as which users it could write. */
struct past_job {
    const struct runner *runner;
    uint64_t start_wall_usec, end_wall_usec;
    uint64_t latest_end_wall_usec; /* of this job and all that began before it */
    struct process_id worker;      /* unset for a job that is known only from the history */
    struct container_users container_users;
};

struct job_times {
    struct past_job *past; /* of tended runners, sorted by their starts */
    size_t n_past;
};

/* Loads the runners' latest jobs and those in the history. */
void job_times_load(struct job_times *times, const struct remedy_input *input);
void job_times_done(struct job_times *times);

bool job_times_had_job_at(const struct job_times *times, const struct runner *runner,
                          uint64_t wall_usec);
/* An entry's name starts with this prefix while it is being removed. */
#define DOOMED_PREFIX ".runner-health-removing-"

struct litter_rules {
    const struct job_times *times;
    const struct kept_paths *kept;
    const struct uses *uses;
};

struct litter {
    const struct heap *heap;
    char name[NAME_MAX + 1];
    uint64_t used_wall_usec; /* of a checkout; 0 for a temporary entry */

    /* litter_survey() fills in the remaining members. `why_kept` is NULL if the entry may go. */
    const char *why_kept;
    const struct past_job *maker; /* may be NULL for a checkout */
    uint64_t inode, born_wall_usec;
    uint64_t n_files, all_bytes; /* a file with several names counts in shares */
    struct amount {
        uint64_t bytes, inodes;
    } own; /* what removing the entry frees for certain */
    /* The list has each name of a file with several, which is freed only with its last name. */
    struct hard_link {
        uint64_t inode, bytes, n_names;
    } * links;
    size_t n_links;
};

/* Walks the entry to weigh it and to find any reason why it must stay. Changes nothing. */
void litter_survey(struct litter *litter, const struct litter_rules *rules);
void litter_done(struct litter *litter);

/* Renames the entry, so that not even after a crash does a job find half of it under its name. */
int litter_set_aside(struct litter *litter);
/* Removes an entry that has been set aside. Follows no link, and enters no mount. Returns whether
 * all of it is gone. */
bool litter_remove(struct litter *litter, const struct litter_rules *rules);
