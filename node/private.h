/* The members of the node. Only files in node/ may include this header, and `make lint` checks
 * that. The daemon and the commands use the functions of node.h. */
#pragma once

#include "checks/ledger.h"
#include "node/compute/tester.h"
#include "node/node.h"
#include "node/policy/policy.h"
#include "node/sampling/sampler.h"
#include "node/world/identities.h"
#include "node/world/kernel-log.h"

/* The call of a check that made a finding. */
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
    struct tester tester;
    struct absent_gpus absent_gpus;
    struct hardware_json *hardware_json; /* private to saved.c */

    struct findings findings;
    struct origin *origins;
    size_t n_origins;
    struct standing standing;
    struct placement placement;
    struct moment now; /* of the current pass */

    bool is_ready; /* see node_is_ready() */
    enum recovery_needs recovery_needs;
    bool is_drained; /* see node_is_drained() */
    bool paused;     /* see node_is_paused() */
    bool must_reshape;
    uint64_t n_reshapes;
    struct pod_waiter {
        char pod[POD_UID_SIZE];
        struct process_id process;
    } * pod_waiters; /* until the next update */
    size_t n_pod_waiters;

    sd_event *event;
    sd_event_handler_t run_pass;
    sd_event_source *pass_source;
    uint64_t wake_usec;
    uint64_t traced_holders; /* a digest of the VRAM holders last looked up */
};
