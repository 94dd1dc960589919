#pragma once

#include "common/json.h"

/* Prints a report for people. With a runner's name, only what touches it. */
void display_report(const json_t *report, const char *runner, bool all_findings);
