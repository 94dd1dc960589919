/* The state of a repair, which the files of this folder share, and the changes of its step. */
#pragma once

#include "daemon/repair/outlook.h"
#include "daemon/repair/recovery.h"

/* For a write to sysfs, a call of systemd, or a save of the state. */
#define BRIEF_USEC (10 * USEC_PER_SEC)
#define LINES_MAX 200

enum step {
    STEP_IDLE,
    STEP_MEASURING,
    STEP_RESTORING,
    STEP_QUEUED, /* waiting for the cluster's Lease */
    STEP_DRAINING,
    STEP_SAVING,
    STEP_RUNNING,
    STEP_SETTLING, /* waiting for the action's effect */
    STEP_RETURNING,
};

extern const char *const repair_step_names[STEP_RETURNING + 1];

/* The latest action, and the fault that it is meant to cure. */
struct action {
    enum repair_action kind;
    char check[CHECK_NAME_SIZE], cause[1024];
    char gpus[GPUS_MAX * PCI_ADDRESS_SIZE];  /* the sick ones */
    char hives[GPUS_MAX * PCI_ADDRESS_SIZE]; /* the first sick GPU of each */
    struct member {
        char address[PCI_ADDRESS_SIZE];
        uint64_t last_reset_usec; /* before ours, on the log's clock */
        struct tuning tuning;     /* to write back, since the driver forgets it in a reset */
    } members[GPUS_MAX];          /* of the hive that is reset */
    size_t n_members;
    bool takes_attempt; /* the action is its repair's first */
};

struct recovery {
    struct node *node;
    const struct store *store;
    struct recorder *recorder;
    struct evidence *evidence;
    uint64_t n_attempts, attempted_wall_usec;
    struct tried tried;
    bool has_failed_drain; /* until an action begins, or the faults have ended */

    /* The latest repair. It takes one attempt, however many actions it has. */
    uint64_t id;
    struct repair_terms terms;
    struct action action;
    struct string_list lines;
    enum step step;
    bool has_attempt, has_shown_plan, has_restored, is_repaired;
    bool command_succeeded;
    uint64_t followed_usec;
    uint64_t drain_usec; /* when the present drain began; 0 if there is none */

    /* The present step. */
    uint64_t step_usec, step_mark, settled_usec;
    uint64_t look_usec; /* the node counts as drained only by samples from this time on */
    unsigned n_looks;
    uint64_t blocked_usec; /* since when only a process keeps the node from being drained */
    bool has_evidence;
    struct task *task, *tuning_task;
    struct tuning_change tunings[GPUS_MAX];
    size_t n_tunings;
    const char *obstacle; /* why an unattended repair does not begin, or NULL */
    const char *delay;    /* what the repair waits for besides the runners, or NULL */

    /* When an unattended repair begins. */
    uint64_t stalled_usec, stalled_bytes, respite_until_usec;
};

/* Adds a line to what `runner-health repair` prints. */
#define TELL(recovery, ...)                                    \
    do {                                                       \
        if ((recovery)->lines.count < LINES_MAX)               \
            string_list_addf(&(recovery)->lines, __VA_ARGS__); \
    } while (0)

const struct settings *repair_settings(const struct recovery *recovery);
bool repair_needs_lease(const struct settings *settings);
enum recovery_needs repair_needs(const struct recovery *recovery);

/* Begins a new repair, in place of the latest. */
void repair_begin(struct recovery *recovery, const struct repair_terms *terms, enum step step);
/* Changes the step, and tells the node and the cluster what that step needs of them. */
void repair_go_to(struct recovery *recovery, enum step step);
/* Leaves the GPUs alone for at most `usec`, while an action takes effect. */
void repair_settle(struct recovery *recovery, uint64_t usec);
void repair_measure_again(struct recovery *recovery);
void repair_give_up(struct recovery *recovery, const char *reason);
void repair_forget_tried(struct recovery *recovery);
/* Writes an event of the latest action into the log, the history and the repair's lines. */
void repair_record(struct recovery *recovery, const char *event, const char *detail);
