/* Writes to a job's log, summary and environment. The runner obeys commands that it finds in those,
 * and our text can quote other jobs, so everything is escaped here. */
#pragma once

#include "common/json.h"

void workflow_print(const char *format, ...) _printf_(1, 2);
void workflow_annotate(const char *level, const char *title, const char *text);

/* Appends to GITHUB_ENV those variables that the runner's own environment does not set. */
int workflow_export(const json_t *variables);
/* Writes the file for `--env-file`. Returns its path, or NULL. */
char *workflow_write_env_file(const json_t *variables);
/* Appends the daemon's summary, if there is one, to the job's. */
void workflow_summarise(const json_t *summary);
