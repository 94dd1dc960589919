/* What a request's body may say. The body is read into this struct once, and each route uses the
 * members that docs/api.md lists for it. A member that is missing is empty, 0 or false. */
#pragma once

#include "common/calls.h"
#include "model/world.h"

/* Names a runner, a GPU or a check. Leaving the name out means all of them, so a value of the wrong
 * type must not be taken for a missing one. */
struct name_argument {
    bool is_given, is_text;
    char text[256];
};

struct arguments {
    struct name_argument runner, gpu, check;
    struct patience patience;
    struct wait_request wait;

    /* From an operator's commands. */
    char reason[HOLD_REASON_SIZE];
    char duration[256];
    bool accept, dry_run, reboot, deep;
    uint64_t id; /* of the operator test or the repair that the caller follows */

    /* From a hook. The job's record takes the rest of its description from the body. */
    char runner_name[256], workspace[PATH_SIZE];
    char repository[PATH_SIZE], run_id[256];
    enum hook_origin {
        HOOK_ORIGIN_UNKNOWN,
        HOOK_FROM_RUNNER,
        HOOK_FROM_STEP, /* one of the job's own steps ran the hook */
    } origin;
};

void arguments_read(struct arguments *arguments, const json_t *body);
