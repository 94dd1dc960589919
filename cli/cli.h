/* What the commands of runner-health share: their arguments, the config, and the way to the daemon.
 *
 * A command reads each reply once into a struct, and prints and decides from that. With --json it
 * prints the reply as it came, so that members which this release does not know are not lost. */
#pragma once

#include "common/product.h"
#include "common/string-list.h"
#include "config/config.h"
#include "hook/output.h"

/* The command line. The table of options in main.c says which option sets which member. */
struct arguments {
    const char *operand; /* the one word after the command, or NULL */
    char **operands;     /* every word after the command, and then NULL */
    bool json, help, version;
    const char *config_path, *socket_path, *sysroot, *state_dir;
    char **runners;
    size_t n_runners;
    const char *only, *reason, *duration, *name, *unit, *user_unit, *require, *gpu, *mode;
    const char *since, *until, *repository, *workflow, *run, *type, *outcome, *result, *limit;
    const char *github, *kubernetes, *label, *count, *job;
    uint64_t timeout_usec;
    uint64_t answer_timeout_usec; /* for one request; 0 means the default */
    bool check, sample, watch, accept, all, ephemeral, dry_run, reboot, deep, nodes;
};

/* A command returns its exit status. */
typedef int command_function(const struct arguments *arguments);
command_function command_check, command_status, command_env, command_config, command_explain,
    command_capture, command_history, command_fleet, command_test;
command_function command_hold, command_release, command_restart, command_wait, command_clear,
    command_ignore, command_mode, command_clean, command_repair, command_reload;
command_function command_enroll, command_unenroll, command_retire, command_uninstall;

/* The two loaders complain on failure, and return an exit status. */
int load_config(const char *path, struct config **ret);
/* For commands that any user may run. If the user cannot read the config, this takes the part of it
 * that the daemon has published. */
int load_visible_config(const struct arguments *arguments, struct config **ret);

/* Sends a GET, or a POST if there is a body. On failure it complains, and returns an exit status.
 */
int call_daemon(const struct arguments *arguments, const char *route, const json_t *body,
                json_t **ret);
/* Sends the same request but prints nothing. Returns the HTTP status or a negative errno. */
int try_daemon(const struct arguments *arguments, const char *route, const json_t *body,
               json_t **ret);

/* Reads a reply, which may be NULL, like fields_read(). A string that is null or missing becomes
 * empty, so that every `char *` in the struct can be printed. */
void reply_read(const struct field *table, void *owner, const json_t *reply);

/* Something that a job left behind, as the replies to `clean` and to a preview list it. */
struct listed_leftover {
    char *runner, *what;
};
extern const struct field listed_leftover_fields[];

void print_lines(const char *prefix, const struct string_list *lines);
