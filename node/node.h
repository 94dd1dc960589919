/* The node: its world, its findings and its verdicts. `runner-health check` and the daemon both
 * run this. Callbacks only store a result and wake one pass, which does everything else. */
#pragma once

#include "checks/check.h"
#include "checks/ledger.h"
#include "common/cgroup.h"
#include "config/config.h"
#include "node/kernel-log.h"
#include "node/policy/policy.h"
#include "node/sampling/sampler.h"

#define POD_NAME_PREFIX "pod-"

/* A runner, with what the node must remember of it between samples. */
struct watched {
    struct runner runner;          /* first, so that a runner leads here */
    const struct section *section; /* NULL if it has none */
    bool wanted;
    bool registered_ephemeral;
    struct standing standing;

    struct variables inherited; /* by its listener, before .env */
    /* The .env that a listener read, which is what stays in force when the file changes. */
    struct {
        struct process_id listener;
        bool certain, confirmed_by_worker;
        uint64_t digest;
        struct variables variables;
    } read_env;
    struct process_id waiter;
    struct docker_info_facts engine; /* as it last described itself */
    uint64_t booked_usec;            /* its latest listing of images that the daemon has noted */
};

static inline struct watched *watched_of(const struct runner *runner) {
    return (struct watched *)runner;
}

struct node_options {
    const char *sysroot;
    const char *recording_path; /* for `capture` */
    char *const *directories;   /* if any, these are the only runners */
    size_t n_directories;
    uint64_t only_checks;    /* a mask of enum check_id; 0 for all */
    char *const *only_sites; /* if any, the only site checks, by name */
    size_t n_only_sites;
    bool periodic;
    uint64_t (*more_probes)(const struct subject *subject); /* optional: beyond the checks' own */
    void (*on_pass)(void *userdata);
    void *userdata;
};

/* One call of a check. */
struct origin {
    enum check_id check;
    struct subject subject;
};

struct node {
    struct node_options options;
    struct config *config;
    struct world world;
    struct sampler *sampler;
    struct policy policy;
    struct ledger ledger;
    struct kernel_log kernel_log;
    json_t *saved; /* see memory.h */
    uint64_t saved_reshape;

    struct findings findings;
    struct origin *origins;
    size_t n_origins;
    struct standing standing;
    struct moment now; /* of the current pass */

    bool resting; /* the daemon's wish, for a reset */
    bool paused;  /* the node is held or resting, so no GPU is touched */
    bool must_reshape, must_judge;
    bool hurried; /* a hook has just asked for samples */
    uint64_t n_reshapes;
    struct pod_waiter {
        char pod[POD_UID_SIZE];
        struct process_id process;
    } * pod_waiters; /* until the next update */
    size_t n_pod_waiters;

    sd_event *event;
    sd_event_source *pass_source, *timer;
    uint64_t wake_usec, judge_usec;
    uint64_t n_rounds, next_round_usec;
    uint64_t traced_holders; /* a digest of those for which the owners were last looked up */
};

/* Takes over the config. */
int node_new(sd_event *event, struct config *config, const struct node_options *options,
             struct node **ret);
void node_free(struct node *node);
DEFINE_CLEANUP(struct node *, node_free)
void node_set_config(struct node *node, struct config *config);

/* Ask for a pass: soon; soon and with the world updated; or, from within one, at a time. */
void node_wake(struct node *node);
void node_reshape(struct node *node);
void node_wake_at(struct node *node, uint64_t usec);

/* A pass that judges only if there is news, since a request alone changes no finding. */
void node_wake_for_request(struct node *node);

enum depth {
    DEPTH_QUICK, /* what a job can break */
    DEPTH_FULL,
    DEPTH_BACKGROUND, /* only the probes that the other two leave out */
};

/* These ask for samples that start at or after `since_usec`, and return whether they are all
 * there. Call them on each pass until then. A NULL runner means the whole node. */
bool node_measure(struct node *node, const struct runner *runner, enum depth depth,
                  uint64_t since_usec);
bool node_discover(struct node *node, uint64_t since_usec);
/* Likewise for the samples behind one finding. The time may lie ahead. */
void node_recheck(struct node *node, const struct finding *finding, uint64_t since_usec);

/* Makes a runner of the pod in which this process waits for its verdict. */
void node_note_pod_waiter(struct node *node, const char *pod, struct process_id process);

struct runner *node_find_runner(const struct node *node, const char *name);
/* Its index into each finding's set of runners; -1 for NULL. */
int node_runner_index(const struct node *node, const struct runner *runner);
const struct standing *node_standing(const struct node *node, const struct runner *runner);
/* The finding that best explains the verdict of a runner or the node; NULL if it is healthy. */
const struct finding *node_cause(const struct node *node, const struct runner *runner);
