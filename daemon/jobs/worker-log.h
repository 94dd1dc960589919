/* Works out from a worker's log how its job ended, since the runner tells its hooks nothing of
 * that.
 *
 * The job can write to the log, and a new runner may word it otherwise. So the parser knows only a
 * few lines, each by its beginning, and text that it does not know leaves the result unknown. The
 * parser does no I/O, and takes a log of any size in pieces. */
#pragma once

#include "daemon/jobs/job-record.h"

/* Only this much of a line is looked at. */
#define WORKER_LINE_SIZE 512

/* A log as far as it has been fed. It starts zeroed, and holds no pointers. */
struct worker_log {
    /* The caller may read these four members. */
    unsigned n_workers; /* how many have begun in the text; all but the first are ignored */
    struct job_description description;
    struct failed_step failed_step;
    bool has_failed_set_up; /* the runner then calls no hook */

    char line[WORKER_LINE_SIZE];
    size_t line_length;
    bool is_in_message, is_in_github_context;
    char context_key[32];
    struct failed_step step; /* the step that is running */
    enum job_result result;  /* of the steps so far */
    bool has_ended;
};

/* A piece may end anywhere. A line counts once its newline has been fed. */
void worker_log_feed(struct worker_log *log, const char *data, size_t size);
/* Returns the job's result if the log has come as far as its completed hook or, with
 * `has_exited`, as far as its end. A log that breaks off earlier shows no success. */
enum job_result worker_log_result(const struct worker_log *log, bool has_exited);
