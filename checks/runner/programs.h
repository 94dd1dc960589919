/* The part of runner.service that judges the runner's own programs. */
#pragma once

#include "checks/check.h"

/* Returns whether one that once ran is lost, which is then the finding about the runner. */
bool report_lost_programs(const struct subject *subject, struct findings *findings);
