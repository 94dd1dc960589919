/* A remedy clears away one kind of leftover, and each has a module of its name in this folder.
 *
 * A remedy has two halves. plan() is pure: it reads samples and names targets, each with the proof
 * that it may go. apply() acts on those targets in a child, where it may block. Observe mode,
 * retries and the log are the same for all remedies, and are left to remedy-run.c. */
#pragma once

#include <stdatomic.h>

#include "checks/ownership.h"
#include "daemon/cleanup/remedies/image-book.h"
#include "daemon/cleanup/remedies/tuning-notes.h"
#include "node/view/viewer.h"

/* Targets beyond this number wait for the next run. */
#define TARGETS_MAX 1024

/* A thing that a plan wants cleared away, or only reported. */
struct target {
    char id[256];   /* the same from one plan to the next */
    char what[200]; /* a description for the log */
    const char *proof;
    struct job job;       /* the job that left it; its worker is unset if that is unknown */
    const char *why_kept; /* if set, the target is reported and not touched */

    /* The remaining members pass from a remedy's plan() to its apply(). */
    struct process_id process;
    /* A target whose number has changed counts as a new one, and is tried again at once. */
    uint64_t number;
    size_t place; /* an index into the runner's places */
    struct tuning_change tuning;
    bool on_gpu, in_doomed_container, stop_only, only_below_fail;
};

struct targets {
    struct target *items;
    size_t count;
};

/* Returns NULL if the list is full. */
struct target *targets_add(struct targets *targets, struct claim claim, const char *id,
                           const char *what_format, ...) _printf_(4, 5);

struct outcome {
    enum outcome_kind {
        OUTCOME_NONE,     /* not reached, or in use: tried again later, and not logged */
        OUTCOME_NEEDLESS, /* there was nothing to do */
        OUTCOME_CLEANED,
        OUTCOME_FAILED,
    } kind;
    char text[200];
};

void outcome_set(struct outcome *outcome, enum outcome_kind kind, const char *format, ...)
    _printf_(3, 4);

#define NOT_ENOUGH "all that may go would not free enough"

/* Something that stays on a full disk, and why. `status` shows these, so that the operator knows
 * what to remove or which setting to change. */
struct kept_item {
    uint64_t place_digest;
    char what[200];
    char why[120];                /* names the setting that would free it, if there is one */
    char owner[RUNNER_NAME_SIZE]; /* the runner whose user may see `what`; empty if anyone may */
    uint64_t bytes, n_files;      /* 0 where they were not counted */
    bool awaits_job;              /* if set, `why` names the job that must end first */
};

/* The list has no pointers, so that a child can fill it in shared memory. A full list drops its
 * smallest items. */
struct kept_list {
    size_t count;
    struct kept_item items[32];
};

void kept_list_add(struct kept_list *list, const struct place *place, struct kept_item item);
bool kept_list_awaits_job(const struct kept_list *list);
/* Returns sentences about the largest items on that place's disk, without the names that the viewer
 * may not see. The text is empty if there are no items. */
char *kept_list_describe(struct kept_list *list, const struct place *place,
                         const struct world *world, const struct viewer *viewer);

#define NOTES_MAX 128
/* What a remedy's child tells the daemon, in memory that they share. */
struct work {
    atomic_bool unhurried;   /* no hook need wait for the remaining work */
    atomic_bool is_harmless; /* the remaining work takes nothing from a job that starts now */
    struct kept_list kept;
    char remark[256]; /* a warning about the whole run, for the journal */
    size_t n_notes;
    /* Notes say what was done to things that no plan could name, since only a walk finds them. */
    struct note {
        struct process_id job;         /* the job's worker, if the runner still has that job */
        char runner[RUNNER_NAME_SIZE]; /* empty for a line that goes only to the journal */
        char what[300], outcome[80];
        const char *proof; /* a literal, which is at the same address in the parent */
    } notes[NOTES_MAX];
    struct outcome outcomes[]; /* one for each target */
};

/* Returns NULL if all notes are taken. */
struct note *work_add_note(struct work *work);
/* All that a remedy is told about the runner that it works for. */
struct remedy_input {
    const struct node *node;
    struct subject subject;
    bool may_act;                    /* false in observe mode, or if the remedy is switched off */
    const struct image_page *images; /* what the book has on its engine; may be NULL */
    const char *state_dir;
};

/* A sweep runs its remedies in this sequence. */
enum remedy_phase {
    PHASE_END,        /* ends what may still be running */
    PHASE_TIDY,       /* removes or mends what that may have had in use */
    PHASE_BACKGROUND, /* makes room on a disk; one remedy at a time on the node */
};

struct remedy {
    const char *name;
    enum remedy_phase phase;
    uint64_t needs;        /* the probes that it plans from */
    bool as_runner;        /* the child runs as the runner's user, and not as root */
    bool by_path;          /* root opens the runner's files, so the runner must be on the host */
    bool holds_jobs;       /* hooks on a full disk wait for it, even in the background */
    uint64_t timeout_usec; /* added to [cleanup] grace */

    bool (*is_on)(const struct settings *settings);
    /* Optional, and pure. Chooses the GPUs whose samples the remedy plans from. Such a remedy plans
     * in every pass, since a hold or any job may change its plan. */
    bool (*watches_gpu)(const struct subject *of_runner, const struct gpu *gpu);
    /* Lists the targets. The daemon itself calls this, so it must do no I/O. */
    void (*plan)(const struct remedy_input *input, struct targets *targets);
    /* Acts on the targets, in a child. NULL for a remedy that only reports. */
    int (*apply)(const struct remedy_input *input, const struct targets *targets,
                 struct work *work);
    /* Optional, and pure. Adds what stays on a full disk, beyond what the child has listed. */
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
    REMEDY(tuning)          \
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
