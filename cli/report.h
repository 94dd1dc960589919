/* The node's report as the commands read it, from /v1/status or from a measurement of their own.
 *
 * The structs hold the members that some command prints or decides by. No string in them is NULL.
 */
#pragma once

#include "cli/cli.h"
#include "model/finding.h"

struct report_hold {
    enum {
        HELD_NOTHING,
        HELD_NODE,
        HELD_RUNNER,
        HELD_GPU,
    } of;
    char *gpu, *reason;
    uint64_t since_wall_usec;
    char *waiting;  /* what must end before the hold has taken effect */
    char *obstacle; /* why the hold cannot take effect */
};

struct report_runner {
    char *name, *directory;
    enum verdict verdict;
    uint64_t since_wall_usec;
    bool held, enrolled, busy;
    struct report_hold hold;
    struct string_list gpus;
    size_t n_render_minors;
    json_t *env;
    uint64_t listener_pid;
    /* Only the daemon knows these two. */
    char *state;
    bool restart_pending;
};

struct report_gpu {
    char *address, *arch, *product;
    size_t n_render_minors;
    uint64_t vram_total_bytes, vram_used_bytes;
    char *test_result; /* empty if the GPU was never tested */
    uint64_t test_wall_usec;
    bool withheld;
    struct string_list pods;
};

struct report_finding {
    char *check, *subject, *message, *advice;
    enum status status;
    struct string_list runners;
    bool latched;
    uint64_t since_wall_usec;
};

struct report_ignore {
    char *check, *gpu, *reason, *until;
};

struct report {
    json_t *json; /* the whole report as it came, for --json */
    enum verdict verdict;
    uint64_t since_wall_usec;
    enum mode mode;
    bool held;
    struct report_hold hold, *held_gpus;
    char *driver, *rocm;
    struct report_gpu *gpus;
    struct report_runner *runners, *removed_runners;
    struct report_finding *findings;
    struct report_ignore *ignores;
    size_t n_held_gpus, n_gpus, n_runners, n_removed_runners, n_findings, n_ignores;
    struct string_list notices;
    /* Only the daemon knows the rest. */
    bool from_daemon;
    struct string_list problems;
    char *recovery_state, *recovery_waiting, *recovery_obstacle;
};

/* Reads an enum verdict. A word that this release does not know reads as VERDICT_UNKNOWN. */
extern const struct field_type field_reported_verdict;
int exit_status_of(enum verdict verdict);

/* Takes over `json`, which may be NULL. */
void report_read(json_t *json, struct report *ret);
/* Asks the daemon for its report. Without one, this returns false and an empty report. */
bool report_try_fetch(const struct arguments *arguments, struct report *ret);
/* Asks the daemon for its report. On failure it complains, and returns an exit status. */
int report_fetch(const struct arguments *arguments, struct report *ret);
void report_done(struct report *report);
#define _cleanup_report_ _cleanup_(report_done)

/* Both return NULL if the report has no such entry. */
const struct report_runner *report_find_runner(const struct report *report, const char *name);
const struct report_hold *report_find_gpu_hold(const struct report *report, const char *address);
