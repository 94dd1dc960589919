/* Turns single findings into lasting judgements: confirmation, recovery, back-off, latches and
 * ignores. The time is an argument and nothing here does I/O, so tests can run through days at
 * once. */
#pragma once

#include "common/json.h"
#include "model/world.h"

/* The history of one check on one subject. It exists from the first failing sample. */
struct track {
    char *check, *subject; /* the subject is empty if it is the runner, whose name may change */
    const struct runner *runner;
    char *message, *advice;
    char *first_message; /* what is saved of a passing fault, whose figures keep changing */
    char gpu[PCI_ADDRESS_SIZE];
    uint32_t partitions;
    enum cure cure;

    enum {
        TRACK_CLEAR,
        TRACK_SUSPECT,
        TRACK_FAILED
    } state;
    enum latch {
        LATCH_NONE,
        LATCH_SET,       /* until `clear`, or a reboot with clean probes */
        LATCH_REBOOTED,  /* the node has rebooted, and the latch waits for those probes */
        LATCH_PERMANENT, /* a hardware fault came back after such a reboot: until `clear` */
    } latch;
    uint64_t reprieved_wall_usec; /* when a reboot last ended a latch */
    uint64_t since_wall_usec;

    uint64_t suspected_usec, latchable_usec, good_usec, cleared_usec, last_sample_usec;
    uint64_t latch_after_usec; /* how long after latchable_usec the fault latches */
    unsigned n_good, n_episodes;
    bool provisional, seen;
    bool is_inherited; /* loaded from the last daemon, so its first measurement decides */
};

static inline const char *track_subject(const struct track *track) {
    return *track->subject || !track->runner ? track->subject : track->runner->name;
}

/* Whether the track has a latch that no sample can end. */
static inline bool track_is_locked(const struct track *track) {
    return track->latch == LATCH_SET || track->latch == LATCH_PERMANENT;
}

struct ignore {
    char *check, *reason;
    char gpu[PCI_ADDRESS_SIZE]; /* empty for every subject */
    uint64_t until_wall_usec;
};

struct policy {
    struct track *tracks;

    struct ignore *ignores;
    size_t n_tracks, n_ignores;
};

void policy_done(struct policy *policy);

/* Sets each finding's status from its `measured` one and its history, and adds a finding for each
 * latch that no check has spoken of. While `is_partial`, some subjects may not have been found yet.
 */
void policy_apply(struct policy *policy, const struct settings *settings, struct findings *findings,
                  struct moment now, bool is_partial);
void policy_note_reboot(struct policy *policy);
/* Lifts the latches that a reset of this GPU can cure. Their faults still end only on good samples.
 */
void policy_note_reset(struct policy *policy, const char *gpu);
/* Ends the faults of one check, or of all if it is NULL, on one GPU, or on every subject if that is
 * empty. Returns how many were latched. */
size_t policy_clear(struct policy *policy, const char *check, const char *gpu);
/* Ends the faults of one check on every subject, except for the permanent latch of a GPU that is
 * still in the node. Returns how many were latched. */
size_t policy_accept(struct policy *policy, const char *check, const struct world *world);

bool policy_has_latch_of(const struct policy *policy, const struct runner *runner);
void policy_forget_runner(struct policy *policy, const struct runner *runner);

/* Sets an ignore. A time that has passed ends it. A time of 0 without a GPU also ends the check's
 * ignores of single GPUs. */
void policy_ignore(struct policy *policy, const char *check, const char *gpu, const char *reason,
                   uint64_t until_wall_usec);
const struct ignore *policy_find_ignore(const struct policy *policy, const char *check,
                                        const char *gpu, uint64_t wall_usec);
