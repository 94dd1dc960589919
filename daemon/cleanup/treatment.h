/* One remedy's dealings with one runner: what is new, what is tried again, and what is said. */
#pragma once

#include "daemon/cleanup/remedies/remedy.h"
#include "daemon/daemon.h"

struct treatment {
    const struct remedy *remedy;
    struct daemon *daemon;
    char runner[RUNNER_NAME_SIZE];

    struct targets due; /* from the last plan, until they have been dealt with */
    struct task *task;
    struct patient patient; /* valid only while the child is being started */
    bool is_late;
    uint64_t started_usec, finished_usec, retry_usec;
    unsigned n_retries;
    uint64_t n_cleaned;
    uint64_t remark_digest;

    struct known_target *known;
    size_t n_known;
};

/* Asks for the samples that the remedy plans from, and returns whether they are there. One that is
 * taken in the background is asked for only after the remedy's own work. */
bool treatment_look(struct treatment *treatment, struct runner *runner, uint64_t since_usec);
/* Changes whenever a plan could. */
uint64_t treatment_inputs(const struct treatment *treatment, struct runner *runner);
/* Returns whether anything is due. */
bool treatment_plan(struct treatment *treatment, struct runner *runner);
/* Acts on what is due, or only notes it where we may not act. */
void treatment_start(struct treatment *treatment, struct runner *runner);
/* Whether its child is running, and a hook should wait for that. */
bool treatment_is_pressing(const struct treatment *treatment);
void treatment_done(struct treatment *treatment);
