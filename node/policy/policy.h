/* Turns samples into lasting judgements: confirmation, recovery, back-off, latches, holds and
 * ignores. Pure: the time is an argument, and nothing here does I/O. */
#pragma once

#include "common/json.h"
#include "config/settings.h"
#include "model/finding.h"

/* The history of one check on one subject. It exists from the first failing sample. */
struct track {
    char *check, *subject, *message, *advice;
    char runner[RUNNER_NAME_SIZE];
    char gpu[PCI_ADDRESS_SIZE];
    uint32_t partitions;

    enum {
        TRACK_CLEAR,
        TRACK_SUSPECT,
        TRACK_FAILED
    } state;
    enum latch {
        LATCH_NONE,
        LATCH_HELD,      /* until `clear`, or a reboot with clean probes */
        LATCH_REBOOTED,  /* and now it waits for those probes */
        LATCH_PERMANENT, /* it came back after such a reboot: until `clear` */
    } latch;
    uint64_t reprieved_wall_usec; /* when a reboot last ended a latch */
    uint64_t since_wall_usec;

    uint64_t suspected_usec, latchable_usec, good_usec, cleared_usec, last_sample_usec;
    unsigned n_good, n_episodes;
    bool provisional, seen;
};

/* An operator's hold on a runner or, with an empty name, on the node. */
struct hold {
    char runner[RUNNER_NAME_SIZE];
    char *reason;
    uint64_t since_wall_usec;
};

struct ignore {
    char *check, *reason;
    uint64_t until_wall_usec;
};

struct policy {
    struct track *tracks;
    struct hold *holds;
    struct ignore *ignores;
    size_t n_tracks, n_holds, n_ignores;
};

void policy_done(struct policy *policy);

/* Sets each finding's status from its `measured` one and its history, and adds a finding for each
 * latch that no check has spoken of. */
void policy_apply(struct policy *policy, const struct settings *settings, struct findings *findings,
                  struct moment now);
void policy_note_reboot(struct policy *policy);
/* Ends the faults of one check, or of all if it is NULL. Returns how many were latched. */
size_t policy_clear(struct policy *policy, const char *check);

void policy_hold(struct policy *policy, const char *runner, const char *reason, uint64_t wall_usec);
bool policy_release(struct policy *policy, const char *runner);
/* The runner's own hold, else the node's. An empty name asks for the node's alone. */
const struct hold *policy_find_hold(const struct policy *policy, const char *runner);

/* A time that has passed ends the ignore. */
void policy_ignore(struct policy *policy, const char *check, const char *reason,
                   uint64_t until_wall_usec);
const struct ignore *policy_find_ignore(const struct policy *policy, const char *check,
                                        uint64_t wall_usec);

json_t *policy_save(const struct policy *policy);
void policy_load(struct policy *policy, const json_t *saved);

/* What the findings that touch a runner, or all of them, add up to. */
struct standing {
    enum verdict verdict;
    bool in_doubt; /* a failure awaits its second sample, or a probe its first */
    bool blind;    /* if it is unknown, then only through our own troubles */
    bool held;
    bool held_back;                       /* it may not return yet, though it seems well */
    uint64_t since_usec, since_wall_usec; /* of the verdict */
};

enum placement {
    PLACE_IN,
    PLACE_AS_IS, /* not sick enough to stop, nor well enough to start */
    PLACE_OUT,
};

/* `runner` is an index into each finding's set of runners, or -1 for the whole node. */
void standing_update(struct standing *standing, const struct findings *findings, int runner,
                     bool held, struct moment now);
enum placement standing_placement(const struct standing *standing, const struct settings *settings,
                                  uint64_t now_usec);
/* The same, as if the runner were enrolled and the mode were enforce. */
enum placement standing_deserves(const struct standing *standing, const struct settings *settings,
                                 uint64_t now_usec);
