/* Runs one remedy for one runner, and does what is the same for all remedies. It remembers which
 * targets have had their turn, so that each is reported once and a failure is retried less and less
 * often. In observe mode it starts no child, and only reports. The header is private to
 * daemon/cleanup/. */
#pragma once

#include "common/backoff.h"
#include "daemon/cleanup/cleanup.h"
#include "daemon/cleanup/remedies/remedy.h"

struct cleanup {
    struct node *node;
    struct world *world;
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

    struct targets due; /* the targets of the last plan that await their turn */
    struct task *task;
    struct remedy_input input; /* valid only while the child is being started */
    uint64_t started_usec, finished_usec;
    struct backoff backoff;
    uint64_t n_cleaned;
    uint64_t remark_digest, planned_inputs;
    struct kept_list *kept; /* what its last child left on a full disk; or NULL */

    struct known_target *known;
    size_t n_known;
};

/* Asks for the samples that the remedy plans from, and returns whether they are there. A slow,
 * background probe is asked for only by a background remedy, and only after that has done work. */
bool remedy_run_look(struct remedy_run *run, uint64_t since_usec);
/* Both plan, and return whether anything is due. remedy_run_has_news() skips the plan if its inputs
 * have not changed. */
bool remedy_run_plan(struct remedy_run *run);
bool remedy_run_has_news(struct remedy_run *run);
/* Starts a child for the targets that are due, or only reports them if we may not act. */
void remedy_run_start(struct remedy_run *run);
/* Whether the remedy's child is running, and hooks should wait for it. */
bool remedy_run_is_pressing(const struct remedy_run *run);

/* Adds to `list` the targets that are due now or, with `set_aside`, those that wait for `clean`. */
void remedy_run_list(const struct remedy_run *run, bool set_aside, json_t *list);
/* Adds what the remedy leaves on that full disk. */
void remedy_run_explain(const struct remedy_run *run, const struct place *place,
                        struct kept_list *list);
/* Makes the targets due that were set aside in observe mode. */
void remedy_run_take_up(struct remedy_run *run);

/* The state keeps the targets that were reported and are still there, so that the next daemon
 * neither counts them again nor cleans what was set aside. */
json_t *remedy_run_save(const struct remedy_run *run);
void remedy_run_load(struct remedy_run *run, const json_t *saved);
void remedy_run_done(struct remedy_run *run);
