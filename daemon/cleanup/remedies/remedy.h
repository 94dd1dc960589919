/* A remedy clears away one kind of leftover. When it runs, observe mode, retries and the log are
 * the business of remedy-run.c, not its own. */
#pragma once

#include <stdatomic.h>

#include "checks/ownership.h"
#include "common/json.h"
#include "node/view/viewer.h"

/* More wait for the next run. */
#define TARGETS_MAX 1024

struct target {
    char id[256];   /* the same from one plan to the next */
    char what[200]; /* for people */
    const char *proof;
    struct job job;       /* that left it; with no worker if that is not known */
    const char *why_kept; /* if it is only to be reported: why it is left */

    /* For the remedy's own use. */
    struct process_id process;
    uint64_t number;
    size_t place;
    bool on_gpu, in_doomed_container, stop_only, only_below_fail;
};

struct targets {
    struct target *items;
    size_t count;
};

/* Returns NULL if there is no room. */
struct target *targets_add(struct targets *targets, struct claim claim, const char *id,
                           const char *what_format, ...) _printf_(4, 5);

struct outcome {
    enum outcome_kind {
        OUTCOME_NONE, /* it was not reached, or is in use: try again later, and say nothing */
        OUTCOME_NEEDLESS,
        OUTCOME_CLEANED,
        OUTCOME_FAILED,
    } kind;
    char text[200];
};

void outcome_set(struct outcome *outcome, enum outcome_kind kind, const char *format, ...)
    _printf_(3, 4);

#define NOT_ENOUGH "all that may go would not free enough"

struct kept_item {
    uint64_t place_digest;
    char what[200];
    char why[120];                /* with the setting that would free it, if there is one */
    char owner[RUNNER_NAME_SIZE]; /* whose user alone may see `what`; empty if anyone may */
    uint64_t bytes, n_files;      /* 0 where they were not counted */
    bool awaits_job;              /* then `why` names that job */
};

/* Holds no pointers. Where there are too many, the smallest are left out. */
struct kept_list {
    size_t count;
    struct kept_item items[32];
};

void kept_list_add(struct kept_list *list, const struct place *place, struct kept_item item);
bool kept_list_awaits_job(const struct kept_list *list);
/* Sentences about that place, for this viewer. Empty if there is nothing to say. */
char *kept_list_describe(struct kept_list *list, const struct place *place,
                         const struct world *world, const struct viewer *viewer);

#define NOTES_MAX 128
/* Shared with the child. */
struct work {
    atomic_bool unhurried;   /* no hook need wait for the rest */
    atomic_bool is_harmless; /* the rest takes nothing from a job that starts meanwhile */
    struct kept_list kept;
    char remark[256]; /* a warning about the whole, for the journal */
    size_t n_notes;
    /* What was done to things that no plan could name, since it takes a walk to find them. */
    struct note {
        struct process_id job;         /* its worker, if that job is among its runner's latest */
        char runner[RUNNER_NAME_SIZE]; /* empty for a line that goes only to the journal */
        char what[300], outcome[80];
        const char *proof; /* a literal, which is at the same address in the parent */
    } notes[NOTES_MAX];
    struct outcome outcomes[]; /* one for each target */
};

/* Returns NULL if there is no room. */
struct note *work_add_note(struct work *work);
/* One runner, as a remedy sees it. */
struct remedy_input {
    struct subject subject;
    bool may_act;
    const json_t *image_uses, *image_origins; /* see image-book.h */
    const char *state_dir;
};

enum remedy_phase {
    PHASE_END,        /* what may still be running */
    PHASE_TIDY,       /* what that may have had in use */
    PHASE_BACKGROUND, /* making room; one remedy at a time on the node */
};

struct remedy {
    const char *name;
    enum remedy_phase phase;
    uint64_t needs; /* the probes that it plans from */
    bool as_runner;
    bool by_path;          /* root reaches the runner's files, so they must be on the host */
    bool holds_jobs;       /* though in the background, the runners with a full disk wait for it */
    uint64_t timeout_usec; /* beyond the grace period */

    bool (*is_on)(const struct settings *settings);
    /* Pure. */
    void (*plan)(const struct remedy_input *input, struct targets *targets);
    /* In a child. NULL for one that only reports. */
    int (*apply)(const struct remedy_input *input, const struct targets *targets,
                 struct work *work);
    /* Optional, and pure: adds what it leaves on a full disk, beyond what its child has told. */
    void (*explain)(const struct remedy_input *input, const struct place *place,
                    struct kept_list *list);
};

/* The table of remedies. Each is defined in this folder as remedy_<symbol>. */
#define REMEDY_LIST(REMEDY) \
    REMEDY(processes)       \
    REMEDY(containers)      \
    REMEDY(networks)        \
    REMEDY(shm)             \
    REMEDY(workspace)       \
    REMEDY(docker_config)   \
    REMEDY(images)          \
    REMEDY(space)

#define REMEDY_ENUMERATOR(symbol) REMEDY_##symbol,
enum remedy_id {
    REMEDY_LIST(REMEDY_ENUMERATOR) REMEDY_COUNT
};
#undef REMEDY_ENUMERATOR

#define REMEDY_DECLARATION(symbol) extern const struct remedy remedy_##symbol;
REMEDY_LIST(REMEDY_DECLARATION)
#undef REMEDY_DECLARATION
