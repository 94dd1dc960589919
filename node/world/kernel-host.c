#include "node/world/kernel-host.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/cgroup.h"
#include "model/actions.h"

/* Fills in what the holder lacks. Returns false if the process that the kernel meant is gone. */
static bool identify(int pid, struct moment moment, struct memory_holder *holder) {
    struct process process, worker;

    /* A start time is only as exact as the time of the boot, from which it counts. */
    if (process_read(pid, &process) < 0 ||
        process_start_wall_usec(process.id) > moment.wall_usec + USEC_PER_SEC)
        return false;
    if (process_find_ancestor(pid, WORKER_NAME, &worker, NULL) >= 0)
        holder->worker = worker.id;
    if (!*holder->cgroup)
        process_read_cgroup(pid, holder->cgroup, sizeof(holder->cgroup));
    return true;
}

static void add_holder(struct memory_kill *kill, const struct memory_holder *holder) {
    FOR_EACH(known, kill->holders, kill->n_holders)
        if (process_id_equal(known->worker, holder->worker) &&
            streq(known->cgroup, holder->cgroup)) {
            known->bytes += holder->bytes;
            return;
        }
    if (kill->n_holders < MEMORY_HOLDERS_MAX)
        kill->holders[kill->n_holders++] = *holder;
}

static int compare_tasks(const void *a, const void *b) {
    const struct oom_task *first = a, *second = b;

    return (first->pages < second->pages) - (first->pages > second->pages);
}

/* The largest processes go first, so that only small ones find the list full. */
static void find_holders(struct memory_kill *kill, struct oom_report *report) {
    identify(kill->pid, kill->moment, &kill->holders[0]);
    qsort(report->tasks, report->n_tasks, sizeof(report->tasks[0]), compare_tasks);
    FOR_EACH(task, report->tasks, report->n_tasks) {
        struct memory_holder holder = {.bytes = task->pages * (uint64_t)getpagesize()};

        if (task->pid != kill->pid && identify(task->pid, kill->moment, &holder))
            add_holder(kill, &holder);
    }
}

/* With memory.oom.group the rest of the cgroup is killed too, each with a line and no summary. */
static bool is_part_of_last_kill(const struct host_events *events, const struct oom_report *report,
                                 struct moment moment) {
    return events->n_kills > 0 && report->pid == 0 &&
           moment.usec <
               events->kills[(events->n_kills - 1) % MEMORY_KILLS_KEPT].moment.usec + USEC_PER_SEC;
}

bool host_events_take(struct host_events *events, struct oom_report *report, const char *message,
                      struct moment moment) {
    struct memory_kill kill;

    if (disk_error_parse(message, events->failing_disk, sizeof(events->failing_disk)))
        events->disk_error_wall_usec = moment.wall_usec;
    if (!oom_report_take(report, message, &kill) || is_part_of_last_kill(events, report, moment))
        return false;
    kill.moment = moment;
    find_holders(&kill, report);
    events->kills[events->n_kills++ % MEMORY_KILLS_KEPT] = kill;
    *report = (struct oom_report){0};
    return true;
}
