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
    bool env_changed;
};

void enrolment_done(struct enrolment *enrolment);
/* Returns whether there is a daemon. */
bool enrolment_tell_daemon(const struct enrolment *enrolment, const char *route);

/* Each returns an exit status. */
int enrolment_find_runner(struct enrolment *enrolment);
int enrolment_edit_env(struct enrolment *enrolment, bool adding);
int enrolment_summarise(const struct enrolment *enrolment, bool enrolled, bool has_daemon);
int enrolment_write_section(struct enrolment *enrolment);
int enrolment_remove_section(struct enrolment *enrolment);
int enrolment_edit_gate(struct enrolment *enrolment, const struct unit_id *unit, bool adding);
