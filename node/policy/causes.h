/* Decides what counts as a cause, whose doing it is, and which of a job's causes explain its
 * failure. daemon/jobs/job-causes.c gathers the facts.
 *
 * The texts go into a job's log, so they name no process, cgroup or job but the job's own. */
#pragma once

#include "model/cause.h"
#include "model/host-events.h"

/* Whose some memory or some limit is, as one job sees it. */
enum party {
    PARTY_UNKNOWN,
    PARTY_OTHER_JOB,
    PARTY_RUNNER, /* the job's own runner, whose service, container or pod the job runs in */
    PARTY_JOB,
};

/* A kill for memory, with each of its cgroups and workers traced to a party. */
struct traced_kill {
    const struct memory_kill *kill;
    enum party limit, holders[MEMORY_HOLDERS_MAX];
    uint64_t node_bytes; /* all of the node's memory, or 0 if that is not known */
};

/* Adds the kill as a cause, unless it is another's affair. */
void causes_judge_kill(struct causes *causes, const struct traced_kill *traced);

/* A span of the wall clock. Zeroed, it holds no time. */
struct period {
    uint64_t from_wall_usec, until_wall_usec;
};

/* Adds the latest point. A full series is thinned out, so it spans a job of any length. */
void pressure_series_add(struct pressure_series *series, const struct pressure_point *point);
/* Adds a cause for each thing that tasks waited for too much, during the failing step or else
 * during the whole series. */
void causes_judge_pressure(struct causes *causes, const struct pressure_series *series,
                           struct period failing_step);

/* The causes that best explain a job's failure. */
struct explanation {
    const struct cause *causes[CAUSES_MAX];
    size_t count;
    bool is_of_step; /* the causes were seen during the failing step */
    enum blame blame;
    bool has_fault; /* one of the causes is of a kind that fails a check too */
    bool has_only_waits;
};

/* Chooses the causes of the failing step or, if it has none, all causes. */
struct explanation causes_explain(const struct causes *causes, struct period failing_step);
