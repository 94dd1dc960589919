/* Logs to the journal when standard error leads there, and to standard error otherwise. Every
 * message passes through unicode_clean(), so text from a job cannot forge a line of the log. */
#pragma once

#include <syslog.h>

#include "common/macro.h"

/* `fields` holds journal fields as name, value, name, value, ..., NULL. It may be NULL. */
void log_fields(int priority, const char *const *fields, const char *format, ...) _printf_(3, 4);

#define LOG_FIELDS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define log_error(...) log_fields(LOG_ERR, NULL, __VA_ARGS__)
#define log_warning(...) log_fields(LOG_WARNING, NULL, __VA_ARGS__)
#define log_info(...) log_fields(LOG_INFO, NULL, __VA_ARGS__)
