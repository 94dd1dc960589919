#include "daemon/cleanup/remedies/workers.h"

#include "probes/runner/listeners.h"

static void recognise(struct worker *worker, const struct world *world) {
    FOR_EACH(runner, world->runners, world->n_runners) {
        const struct job *job = runner_find_job(*runner, worker->id);

        if (!job)
            continue;
        worker->runner = *runner;
        worker->is_in_hook = job_is_waiting(job) || job_is_over(job);
    }
}

int workers_load(struct workers *workers, const struct world *world) {
    _cleanup_closedir_ DIR *proc = procfs_open_directory(".");

    if (!proc)
        return negative_errno();
    for (struct process process; process_next(proc, &process);) {
        if (!streq(process.name, WORKER_NAME))
            continue;
        struct worker *worker = ARRAY_APPEND(workers->items, workers->count);

        worker->id = process.id;
        runner_program_directory((pid_t)process.id.pid, WORKER_NAME, worker->directory);
        recognise(worker, world);
    }
    return file_take_shortage();
}

void workers_done(struct workers *workers) {
    free(workers->items);
}

bool workers_have_hook(const struct workers *workers, pid_t pid) {
    struct process ancestor;

    if (workers->count == 0 || process_find_ancestor(pid, WORKER_NAME, &ancestor, NULL) < 0)
        return false;
    FOR_EACH(worker, workers->items, workers->count)
        if (worker->is_in_hook && process_id_equal(worker->id, ancestor.id))
            return true;
    return false;
}
