/* The form of the node's report: its structs, and the table that gives their keys in JSON.
 *
 * node/view/report.c writes the report by this table and the commands read it by the same one, so
 * the two cannot disagree about a key. */
#pragma once

#include "common/string-list.h"
#include "config/settings.h"
#include "model/finding.h"

/* A number with this value is written as null. */
#define REPORT_NOT_MEASURED UINT64_MAX

struct report_minors {
    uint32_t *items;
    size_t count;
};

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
    char *name, *directory, *unit, *pod, *namespace, *container;
    enum verdict verdict;
    uint64_t since_wall_usec;
    bool held, enrolled, ephemeral, busy;
    struct report_hold hold;
    struct string_list gpus;
    struct report_minors render_minors;
    json_t *env;
    uint64_t listener_pid;
    /* The daemon's API adds these two to the JSON. */
    char *state;
    bool restart_pending;
};

struct report_gpu {
    char *address, *arch, *product, *device_id, *uuid, *hive;
    uint32_t compute_units;
    uint64_t memory_bytes;
    struct report_minors render_minors;
    uint64_t vram_total_bytes, vram_used_bytes;
    char *test_result, *test_kind; /* unset if the GPU was never tested */
    uint64_t test_wall_usec;
    bool out, withheld;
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
    char *check, *gpu, *reason;
    uint64_t until_wall_usec;
};

struct report {
    uint32_t version;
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
    /* The daemon's API adds these to the JSON. */
    struct string_list problems;
    char *recovery_state, *recovery_waiting, *recovery_obstacle;

    /* A command that reads a report notes the JSON as it came, and whether the daemon sent it. */
    json_t *json;
    bool from_daemon;
};

/* Converts an enum verdict. A word that this release does not know reads as VERDICT_UNKNOWN. */
extern const struct field_type field_reported_verdict;
extern const struct field node_report_fields[];
