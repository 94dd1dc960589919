/* Private to enroll and unenroll. */
#pragma once

#include "cli/edit.h"
#include "cli/survey.h"

#define OUR_MARK "# Written by `runner-health enroll`; `runner-health unenroll` removes it.\n"

struct enrolment {
    const struct arguments *arguments;
    struct survey survey;
    struct runner *runner;
    const struct account_facts *account;
    char name[RUNNER_NAME_SIZE];
    struct unit_id unit;
    char *hook_folder, *socket_path;
    json_t *changes;
    json_t *limits; /* what we cannot protect of it, in words */
    bool env_changed;
};

void enrolment_done(struct enrolment *enrolment);
/* Returns whether there is a daemon. */
bool enrolment_tell_daemon(const struct enrolment *enrolment, const char *route);

void enrolment_find_limits(struct enrolment *enrolment);
bool enrolment_needs_restart(const struct enrolment *enrolment);
/* What --json prints of it. */
json_t *enrolment_describe(const struct enrolment *enrolment, bool enrolled);
/* Prints each string of the array on a line. */
void print_lines(const char *indent, const json_t *lines);

/* Each returns an exit status. */
int enrolment_find_runner(struct enrolment *enrolment);
int enrolment_edit_env(struct enrolment *enrolment, bool adding);
/* All of enroll but the reload and the report. */
int enrolment_carry_out(struct enrolment *enrolment);
int enrolment_summarise(const struct enrolment *enrolment, bool enrolled, bool has_daemon);
int enrolment_write_section(struct enrolment *enrolment);
int enrolment_remove_section(struct enrolment *enrolment);
int enrolment_edit_gate(struct enrolment *enrolment, const struct unit_id *unit, bool adding);
/* `changed` says whether something was changed already. */
int enroll_all(const struct arguments *arguments, bool changed);
