/* What a hook writes into its job's log. The hook escapes it. */
#pragma once

#include "node/node.h"

/* A reply that lets the job go on, and says nothing yet. */
json_t *job_log_new(const struct runner *runner, enum verdict verdict);
void job_log_line(json_t *reply, const char *format, ...) _printf_(2, 3);
void job_log_annotate(json_t *reply, const char *level, const char *title, const char *format, ...)
    _printf_(4, 5);

void job_log_gpus(json_t *reply, struct node *node, const struct runner *runner);
/* Those findings that touch the runner and are not well. */
void job_log_findings(json_t *reply, const struct node *node, const struct runner *runner);
/* A job's record, in the log and, if there is something to say, in the step summary. */
void job_log_record(json_t *reply, const struct history_record *record);
