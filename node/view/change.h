/* The daemon's answer to an operator's change, and its words. The command line prints them, and the
 * daemon writes them on the Node for a request that came from there. */
#pragma once

#include "common/string-list.h"
#include "model/finding.h"

/* Each route fills only the members that concern it. */
struct change {
    enum verdict verdict;
    bool held, released;
    char *cause, *check, *until;
    uint64_t cleared;
    struct string_list runners, problems;
};

extern const struct field change_fields[];

/* What a reader needs of the reply of /v1/repair. */
struct repair_progress {
    uint64_t id;
    bool is_done, is_repaired;
    char *waiting;
    struct string_list lines;
};

extern const struct field repair_progress_fields[];

/* `runner` and `gpu` are what the operator named, or NULL. */
char *change_describe_hold(const char *runner, const char *gpu);
char *change_describe_release(const struct change *change, const char *runner, const char *gpu);
char *change_describe_clear(const struct change *change);
