/* One remedy at work for one runner: what is new, what is tried again, and what is said. */
#pragma once

#include "common/backoff.h"
#include "daemon/cleanup/cleanup.h"
#include "daemon/cleanup/remedies/remedy.h"

struct cleanup {
    struct node *node;
    const struct store *store;
    struct recorder *recorder;
    leftover_observer *on_leftover;
    void *userdata;
    struct image_book images;
};

struct remedy_run {
    const struct remedy *remedy;
    struct cleanup *cleanup;
    struct runner *runner;

    struct targets due; /* from the last plan, until they have been dealt with */
    struct task *task;
    struct remedy_input input; /* valid only while the child is being started */
    uint64_t started_usec, finished_usec;
    struct backoff backoff;
    uint64_t n_cleaned;
    uint64_t remark_digest, planned_inputs;
    struct kept_list *kept; /* by its last child; NULL if that spared nothing */

    struct known_target *known;
    size_t n_known;
    json_t *saved; /* NULL when that is out of date */
};

/* Asks for the samples that the remedy plans from, and returns whether they are there. One that is
 * taken in the background is asked for only after the remedy's own work. */
bool remedy_run_look(struct remedy_run *run, uint64_t since_usec);
/* These return whether anything is due. The second plans only if that could have changed. */
bool remedy_run_plan(struct remedy_run *run);
bool remedy_run_has_news(struct remedy_run *run);
/* Acts on what is due, or only notes it where we may not act. */
void remedy_run_start(struct remedy_run *run);
/* Whether its child is running, and a hook should wait for that. */
bool remedy_run_is_pressing(const struct remedy_run *run);

/* Adds to `list` what it would act on now, or else what is set aside for `clean`. */
void remedy_run_list(const struct remedy_run *run, bool set_aside, json_t *list);
/* Adds what it leaves on that full disk. */
void remedy_run_explain(const struct remedy_run *run, const struct place *place,
                        struct kept_list *list);
/* Makes what was set aside due. */
void remedy_run_take_up(struct remedy_run *run);

/* What has been reported and is still there, so that the next daemon does not count it again. */
json_t *remedy_run_save(struct remedy_run *run);
void remedy_run_load(struct remedy_run *run, const json_t *saved);
void remedy_run_done(struct remedy_run *run);
