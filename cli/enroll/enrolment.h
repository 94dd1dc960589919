/* A runner that is being enrolled or unenrolled, and what enroll.c and unenroll.c both do with it.
 *
 * The runner is found by measuring the node with the daemon's own code, so the command and the
 * daemon agree on its name, its user and its unit. */
#pragma once

#include "cli/survey.h"

struct enrolment {
    const struct arguments *arguments;
    struct survey survey;
    struct runner *runner;
    const struct account_facts *account;
    char name[RUNNER_NAME_SIZE];
    struct unit_id unit;
    char *hook_folder;
    char *socket_path; /* NULL for the default */
    struct string_list changes;
    struct string_list limits; /* sentences on what enrolment cannot do for this runner */
    bool env_changed;
};

void enrolment_done(struct enrolment *enrolment);

/* Finds the runner that the operand names. On failure it complains, and returns an exit status. */
int enrolment_find_runner(struct enrolment *enrolment);
/* Says whether `path`, as that process sees it, is the file that the host has at `ours`. */
bool is_same_file_for(struct process_id process, const char *path, const char *ours);

/* Posts the runner's name to a route. Returns whether there is a daemon. */
bool enrolment_tell_daemon(const struct enrolment *enrolment, const char *route);
/* True if the running listener has read another .env than the one that is there now. */
bool enrolment_needs_restart(const struct enrolment *enrolment);
/* Returns what --json prints of the enrolment. */
json_t *enrolment_describe(const struct enrolment *enrolment, bool enrolled);
/* Prints what was changed, and what the operator must still do. Returns an exit status. */
int enrolment_summarise(const struct enrolment *enrolment, bool enrolled, bool has_daemon);
