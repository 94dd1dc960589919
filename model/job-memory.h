/* What we remember of the last runs on each GPU and each runner, over days and reboots.
 *
 * Names of repositories, workflows and people are private, and need only be compared, so the memory
 * has their digests alone. node/policy/remember.c writes it, and the checks gpu.hangs and
 * runner.results report what that has decided. */
#pragma once

#include "model/identity.h"

#define RUNS_KEPT 12
#define SHARERS_MAX 16

/* Where a job came from. Zeroed, it stands for all jobs of which we cannot tell. */
struct job_origin {
    uint32_t project; /* the repository */
    /* The repository, the workflow and the job's name, or 0 if the job failed in its set-up. */
    uint32_t work;
    /* Jobs with one source may share one bug or one ill will, so they count once. A source is a run
     * with all its attempts or, if a stranger can start such runs, the account that did. */
    uint32_t source;
};

struct run_note {
    struct job_origin origin;
    uint32_t runner; /* the digest of its id */
    bool went_badly; /* on a GPU the job hung, and on a runner it failed */
    uint64_t wall_usec;
};

/* The jobs that had a GPU when it hung. Any of them may have caused that. */
struct sharers {
    struct job_origin items[SHARERS_MAX];
    size_t count;
};

/* The hangs of a GPU's present series that hit several jobs at once. */
struct shared_hangs {
    uint32_t count;
    uint64_t first_wall_usec, last_wall_usec;
    struct sharers common; /* those of the first hang whose source was there at every later one */
};

/* The last runs of one GPU or runner, and what was decided after the latest. */
struct run_list {
    /* A GPU is known by its identity, and by its address only if it has none. */
    struct gpu_identity identity;
    char address[PCI_ADDRESS_SIZE];
    uint32_t runner;

    struct run_note notes[RUNS_KEPT]; /* oldest first */
    size_t count;
    uint32_t n_bad_sources;  /* in its present series of hangs or failures */
    uint32_t n_hangs_in_row; /* a GPU's jobs since its last good one, counting each attempt */
    struct shared_hangs shared;
    uint64_t unexplained_since_wall_usec; /* 0 while the work may explain that series */
};

struct run_lists {
    struct run_list *items;
    size_t count;
};

struct job_memory {
    struct run_lists gpus, runners;
    bool changed; /* since it was last saved */
};

extern const struct field job_origin_fields[], job_memory_fields[];

/* Never returns 0. `digest` is that of the names before this one, or 0. */
uint32_t digest_name(uint32_t digest, const char *name);

/* Returns the runs of the part that is at the address now, or NULL. */
struct run_list *memory_find_gpu(const struct job_memory *memory, const struct gpu_stays *stays,
                                 const char *address);
/* A runner is known by its id, so an ephemeral one keeps its runs under each new name. */
struct run_list *memory_find_runner(const struct job_memory *memory, const char *id);

/* Returns since when the runner has been a suspect, or 0 if it is none. A suspect keeps failing
 * work that its siblings pass. That is a reason to test the runner, and never to take it out. */
uint64_t memory_suspect_since(const struct job_memory *memory, const char *runner_id);
