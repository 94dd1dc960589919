/* Decides whether the work can explain a GPU's hangs or a runner's failures.
 *
 * A broken branch fails everywhere, and a pull request can choose its names, its result and the GPU
 * that it hangs. So bad runs count only by their sources, and against the same work on the
 * siblings. The decision is made when a job ends and is then kept, since the siblings' runs that it
 * rests on will be forgotten. Nothing here does I/O. docs/figures.md has what each limit costs. */
#pragma once

#include "model/world.h"

/* The names that the runner gave our started hook, before any of the job's steps had run. */
struct job_names {
    const char *repository, *workflow, *job, *run_id, *event, *actor;
};

struct job_origin origin_from_names(const struct job_names *names);

/* Takes a job that has ended, with its final record, into world->memory. */
void remember_job(struct world *world, const struct runner *runner, const struct job *job,
                  const struct job_record *record, uint64_t wall_usec);

/* Marks the kernel's events that came under a job, which gpu.kernel then leaves to gpu.hangs.
 * Returns whether it marked any. */
bool mark_events_of_jobs(struct world *world);

/* Forgets the runs of the GPU at that address, or of every GPU if it is empty. */
void forget_runs_of_gpu(struct world *world, const char *address);
void forget_runs_of_runners(struct world *world);
