/* What the records of a period add up to. The history's reader counts a summary, and `history` and
 * `history --nodes` read it back from JSON by the same table. */
#pragma once

#include <math.h>

#include "model/history-record.h"
#include "model/identity.h"
#include "model/versions.h"

struct result_counts {
    uint64_t of[JOB_RESULT_COUNT];
};

/* The jobs that were given one part, wherever it was then. */
struct gpu_summary {
    char address[PCI_ADDRESS_SIZE]; /* where it was last seen */
    struct gpu_identity identity;
    bool has_left;
    struct result_counts results;
    uint64_t n_jobs_lost;
};

struct runner_summary {
    char *name;
    struct result_counts results;
    uint64_t seconds_out;
    double availability;
};

/* The outages that one check caused. Enforced and observed ones are counted apart. */
struct outage_summary {
    char *check;
    bool is_enforced;
    uint64_t times, seconds, minutes;
};

/* The jobs of one workflow that left something behind. */
struct leak_summary {
    char *repository, *workflow;
    uint64_t n_jobs, n_leftovers;
};

struct history_summary {
    char node[256];
    uint64_t since_wall_usec, until_wall_usec; /* 0 for an open end */
    uint64_t n_jobs, n_jobs_by_outcome[JOB_OUTCOME_COUNT];
    struct result_counts results;
    struct versions versions; /* as they are now, whatever the period */
    uint64_t n_faults_caught;
    double availability; /* the mean of all runners, or NAN if there are none */

    /* Each list has its worst item first. */
    struct runner_summary *runners;
    size_t n_runners;
    struct outage_summary *outages;
    size_t n_outages;
    struct leak_summary *leaks;
    size_t n_leaks;
    struct gpu_summary *gpus;
    size_t n_gpus;
};

#define HISTORY_SUMMARY_EMPTY \
    { .availability = NAN }

extern const struct field history_summary_fields[];

/* Whether the job did not succeed, and a fault of the GPU at this address had a part in that. */
bool job_is_lost_to_gpu(const struct job_record *job, const char *address);

/* A summary while it is being counted. */
struct tally;

/* The stays must outlast the tally. */
struct tally *tally_new(uint64_t since_wall_usec, uint64_t until_wall_usec,
                        const struct gpu_stays *stays);
/* Makes the runner count even if it has no record. */
void tally_add_runner(struct tally *tally, const char *name);
/* Call this for every record, whatever the filter says, since availability is a share of all the
 * time. `is_of_runner` is false if the filter asks for another runner. */
void tally_add_time(struct tally *tally, const struct history_record *record, bool is_of_runner);
/* Call this for the records that the filter lets through. */
void tally_add_match(struct tally *tally, const struct history_record *record);
/* Frees the tally. */
struct history_summary tally_finish(struct tally *tally);
