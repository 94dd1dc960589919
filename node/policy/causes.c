#include "node/policy/causes.h"

#include <inttypes.h>

#include "common/quantity.h"

/* A shorter wait is a burst, such as any start of a program makes. */
#define STARVED_MIN_USEC (10 * USEC_PER_SEC)
/* The runner's log and a saved cause give their times in whole seconds. */
#define SLACK_USEC USEC_PER_SEC

/* How the memory under a limit was divided. */
struct shares {
    uint64_t own_bytes, other_jobs_bytes, unknown_bytes;
    uint64_t largest_foreign_bytes;
};

static bool is_own(enum party party) {
    return party == PARTY_JOB || party == PARTY_RUNNER;
}

static struct shares add_up(const struct traced_kill *traced) {
    struct shares shares = {0};

    for (size_t i = 0; i < traced->kill->n_holders; i++) {
        uint64_t bytes = traced->kill->holders[i].bytes;

        if (is_own(traced->holders[i])) {
            shares.own_bytes += bytes;
            continue;
        }
        if (traced->holders[i] == PARTY_OTHER_JOB)
            shares.other_jobs_bytes += bytes;
        else
            shares.unknown_bytes += bytes;
        shares.largest_foreign_bytes = MAX(shares.largest_foreign_bytes, bytes);
    }
    return shares;
}

/* Much of the node's memory may be in no process, as with files in /dev/shm. So there the job's
 * share is set against all memory, and not against what processes held. */
static enum blame blame_kill(const struct traced_kill *traced, const struct shares *shares) {
    uint64_t all_bytes = shares->own_bytes + shares->other_jobs_bytes + shares->unknown_bytes;

    if (traced->kill->is_of_node)
        all_bytes = MAX(all_bytes, traced->node_bytes);
    if ((is_own(traced->limit) && shares->other_jobs_bytes == 0) ||
        shares->own_bytes > all_bytes / 2)
        return BLAME_JOB;
    if (is_own(traced->holders[0]) && shares->own_bytes < shares->largest_foreign_bytes)
        return BLAME_NODE;
    return BLAME_EITHER;
}

static const char *describe_limit(const struct traced_kill *traced) {
    if (traced->kill->is_of_node)
        return "the node ran out of memory";
    if (traced->limit == PARTY_JOB)
        return "the job's container ran out of memory at its own limit";
    if (traced->limit == PARTY_RUNNER)
        return "the runner ran out of memory at the limit that its operator set";
    return "a cgroup ran out of memory at its limit";
}

void causes_judge_kill(struct causes *causes, const struct traced_kill *traced) {
    const struct memory_kill *kill = traced->kill;
    struct shares shares = add_up(traced);
    _cleanup_text_ struct text text = {0};

    /* A process that cannot be traced may have been the job's, if the job was under that limit. */
    if (traced->holders[0] == PARTY_OTHER_JOB ||
        (!kill->is_of_node && shares.own_bytes == 0 && !is_own(traced->holders[0])))
        return;

    text_addf(&text, "%s, and the kernel killed ", describe_limit(traced));
    if (is_own(traced->holders[0]))
        text_addf(&text, "the job's process %d (%s)", kill->pid, kill->name);
    else
        text_addf(&text, "a process that we could not trace to a job");
    text_addf(&text, "; this job held %s", BYTES(shares.own_bytes));
    if (shares.other_jobs_bytes)
        text_addf(&text, ", other jobs %s", BYTES(shares.other_jobs_bytes));
    if (shares.unknown_bytes)
        text_addf(&text, ", other processes %s", BYTES(shares.unknown_bytes));
    causes_add(causes, &(struct cause){.kind = CAUSE_MEMORY_KILL,
                                       .blame = blame_kill(traced, &shares),
                                       .first_wall_usec = kill->moment.wall_usec,
                                       .last_wall_usec = kill->moment.wall_usec,
                                       .text = text.data});
}

void pressure_series_add(struct pressure_series *series, const struct pressure_point *point) {
    struct pressure_point *points = series->points;

    /* The last point stays only if it lies far enough from the one before. */
    if (series->count >= 2 &&
        usec_between(points[series->count - 2].wall_usec, points[series->count - 1].wall_usec) <
            series->spacing_usec)
        series->count--;
    if (series->count == PRESSURE_POINTS_MAX) {
        series->count /= 2;
        for (size_t i = 0; i < series->count; i++)
            points[i] = points[2 * i];
        series->spacing_usec = usec_between(points[0].wall_usec, point->wall_usec) / series->count;
    }
    points[series->count++] = *point;
}

static uint64_t distance_usec(uint64_t a_usec, uint64_t b_usec) {
    return MAX(a_usec, b_usec) - MIN(a_usec, b_usec);
}

static const struct pressure_point *find_nearest(const struct pressure_series *series,
                                                 uint64_t wall_usec) {
    const struct pressure_point *nearest = series->points;

    FOR_EACH(point, series->points, series->count)
        if (distance_usec(point->wall_usec, wall_usec) <
            distance_usec(nearest->wall_usec, wall_usec))
            nearest = point;
    return nearest;
}

/* Returns whether tasks were starved of this kind between the two points. */
static bool judge_wait(struct causes *causes, enum pressure_kind kind,
                       const struct pressure_point *first, const struct pressure_point *last) {
    /* From half of the time on, work takes twice as long as it would, which breaks timeouts. A wait
     * for memory is thrashing, which does harm sooner. */
    static const struct {
        enum cause_kind cause;
        const char *name;
        uint64_t min_percent;
    } waits[PRESSURE_KINDS] = {
        [PRESSURE_CPU] = {.cause = CAUSE_CPU_WAIT, .name = "CPU", .min_percent = 50},
        [PRESSURE_MEMORY] = {.cause = CAUSE_MEMORY_WAIT, .name = "memory", .min_percent = 25},
        [PRESSURE_IO] = {.cause = CAUSE_IO_WAIT, .name = "I/O", .min_percent = 50},
    };
    uint64_t span_usec = usec_between(first->wall_usec, last->wall_usec), n_others = 0;
    uint64_t waited_usec = usec_between(first->waited_usec[kind], last->waited_usec[kind]);
    _cleanup_text_ struct text text = {0};

    if (span_usec < STARVED_MIN_USEC)
        return false;

    uint64_t percent = MIN(waited_usec, span_usec) * 100 / span_usec;
    if (percent < waits[kind].min_percent)
        return false;
    for (const struct pressure_point *point = first; point <= last; point++)
        n_others = MAX(n_others, point->n_other_jobs);
    text_addf(&text, "the node's tasks waited for %s %" PRIu64 "%% of the time, beside ",
              waits[kind].name, percent);
    if (n_others > 0)
        text_addf(&text, "%" PRIu64 " other job%s", n_others, plural(n_others));
    else
        text_addf(&text, "no other job");
    causes_add(causes, &(struct cause){.kind = waits[kind].cause,
                                       .blame = n_others > 0 ? BLAME_EITHER : BLAME_JOB,
                                       .first_wall_usec = first->wall_usec,
                                       .last_wall_usec = last->wall_usec,
                                       .text = text.data});
    return true;
}

void causes_judge_pressure(struct causes *causes, const struct pressure_series *series,
                           struct period failing_step) {
    if (series->count == 0)
        return;
    for (enum pressure_kind kind = 0; kind < PRESSURE_KINDS; kind++)
        if (!judge_wait(causes, kind, find_nearest(series, failing_step.from_wall_usec),
                        find_nearest(series, failing_step.until_wall_usec)))
            judge_wait(causes, kind, series->points, &series->points[series->count - 1]);
}

static bool is_wait(const struct cause *cause) {
    return cause->kind == CAUSE_CPU_WAIT || cause->kind == CAUSE_MEMORY_WAIT ||
           cause->kind == CAUSE_IO_WAIT;
}

/* A shortage of memory stalls Docker and the listener too. */
static bool may_come_of_shortage(const struct cause *cause) {
    return cause->kind == CAUSE_DOCKER || cause->kind == CAUSE_SERVICE_LOST;
}

static bool is_during(const struct cause *cause, struct period period) {
    return period.until_wall_usec && cause->last_wall_usec + SLACK_USEC >= period.from_wall_usec &&
           cause->first_wall_usec <= period.until_wall_usec + SLACK_USEC;
}

/* A wait is the weakest of causes, and often comes of another: a job that uses up the memory makes
 * every task wait for it. So waits count only where nothing else was seen. */
struct explanation causes_explain(const struct causes *causes, struct period failing_step) {
    struct explanation explanation = {.blame = BLAME_JOB};
    bool has_event = false, has_own_kill = false;

    FOR_EACH(cause, causes->items, causes->count)
        has_event |= !is_wait(cause);
    FOR_EACH(cause, causes->items, causes->count)
        explanation.is_of_step |= is_during(cause, failing_step) && is_wait(cause) != has_event;
    FOR_EACH(cause, causes->items, MIN(causes->count, CAUSES_MAX)) {
        if (explanation.is_of_step && !is_during(cause, failing_step))
            continue;
        explanation.causes[explanation.count++] = cause;
        explanation.has_fault |= cause->kind == CAUSE_GPU_HANG || cause->kind == CAUSE_DOCKER ||
                                 cause->kind == CAUSE_DISK_FULL || cause->kind == CAUSE_DISK_ERROR;
        has_own_kill |= cause->kind == CAUSE_MEMORY_KILL && cause->blame == BLAME_JOB;
    }
    FOR_EACH(cause, explanation.causes, explanation.count)
        if (is_wait(*cause) != has_event && !(has_own_kill && may_come_of_shortage(*cause)))
            explanation.blame = MAX(explanation.blame, (*cause)->blame);
    explanation.has_only_waits = explanation.count > 0 && !has_event;
    return explanation;
}
