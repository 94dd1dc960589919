/* Builds the daemon's reply to a hook: the lines, annotations and summary for the job's log.
 *
 * The reply holds plain text. The hook escapes it, so that no name can become a workflow command.
 */
#pragma once

#include "node/node.h"

/* Returns a reply that lets the job go on, and has no lines yet. */
json_t *job_log_new(const struct runner *runner, enum verdict verdict);
void job_log_line(json_t *reply, const char *format, ...) _printf_(2, 3);
void job_log_annotate(json_t *reply, const char *level, const char *title, const char *format, ...)
    _printf_(4, 5);

void job_log_gpus(json_t *reply, struct node *node, const struct runner *runner);
/* Lists the failures and then the warnings that count against the runner. */
void job_log_findings(json_t *reply, const struct node *node, const struct runner *runner);
/* Puts the job's record in the log. Unless the job has passed, this also says what we saw that may
 * have made it fail, in the log, in the step summary and in a warning. */
void job_log_record(json_t *reply, const struct runner *runner, const struct job *job,
                    const struct history_record *record);
/* Warns of a fault, which may be NULL, where there is no record to go by. */
void job_log_fault(json_t *reply, const struct runner *runner, const char *fault);
