/* runner-health: the operator's command. */
#pragma once

#include "common/json.h"
#include "common/product.h"
#include "config/config.h"
#include "hook/output.h"

struct arguments {
    const char *operand; /* the one word after the command, or NULL */
    char **operands;     /* all of them, for `history --nodes`; NULL ends them */
    bool json, help, version;
    const char *config_path, *socket_path, *sysroot, *state_dir;
    char **runners;
    size_t n_runners;
    const char *only, *reason, *duration, *name, *unit, *user_unit, *require, *gpu, *mode;
    const char *since, *until, *repository, *workflow, *run, *type, *outcome, *limit;
    const char *github, *kubernetes, *label, *count;
    uint64_t timeout_usec;
    uint64_t answer_timeout_usec; /* for one request; 0 for the usual */
    bool check, sample, watch, accept, all, ephemeral, dry_run, deep, nodes;
};

/* Each returns an exit status. */
typedef int command_function(const struct arguments *arguments);
command_function command_check, command_status, command_env, command_config, command_explain,
    command_capture, command_history, command_fleet, command_test;
command_function command_hold, command_release, command_restart, command_wait, command_clear,
    command_ignore, command_mode, command_clean, command_reload;
command_function command_enroll, command_unenroll, command_retire;

int exit_status_of(const char *verdict);
/* Both complain on failure, and return an exit status. The second is for commands that any user
 * may run: where the config is closed to that user, it takes what the daemon has published of it.
 */
int load_config(const char *path, struct config **ret);
int load_visible_config(const struct arguments *arguments, struct config **ret);

/* A GET, or with a body a POST. On failure it complains, and returns an exit status. */
int call_daemon(const struct arguments *arguments, const char *route, const json_t *body,
                json_t **ret);
/* The same without a word: the HTTP status or a negative errno. */
int try_daemon(const struct arguments *arguments, const char *route, const json_t *body,
               json_t **ret);
