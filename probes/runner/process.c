/* The live listener: the identity and environment that it passes on, and its job's worker. */
#include "probes/probe.h"
#include "probes/sysfs.h"

static int read_variables(struct process_id process, struct variables *ret) {
    _cleanup_text_ struct text block = {0};

    probe_note("/proc/%d/environ", (int)process.pid);
    int r = process_read_file((pid_t)process.pid, "environ", &block);
    if (r < 0)
        return r;
    variables_import_block(ret, &block);
    return 0;
}

static int observe(const struct subject *subject, void *facts) {
    const struct runner *runner = subject->runner;
    struct runner_process_facts *live = facts;
    struct process worker;

    /* A worker carries on when its listener is killed. */
    if (process_is_alive(runner_worker(runner)))
        live->worker = runner_worker(runner);
    else if (process_is_alive(runner->listener) &&
             process_find_child((pid_t)runner->listener.pid, WORKER_NAME, &worker) >= 0)
        live->worker = worker.id;

    /* Only a worker's environment shows what the listener took from .env. */
    if (live->worker.pid > 0)
        read_variables(live->worker, &live->of_worker);
    if (runner->stand_in.pid == 0)
        return 0;

    int r = read_variables(runner->stand_in, &live->inherited);
    if (r >= 0)
        r = process_read_credentials((pid_t)runner->stand_in.pid, &live->credentials);
    if (!process_is_alive(runner->stand_in))
        return 0;
    live->stand_in = runner->stand_in;
    return r;
}

const struct probe probe_runner_process = {
    .name = "runner-process",
    .per = PER_RUNNER,
    .shapes = true,
    .after = PROBE_BIT(listeners),
    .observe = observe,
};
