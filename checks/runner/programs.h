/* The part of runner.service that judges the runner's own programs. */
#pragma once

#include "checks/check.h"

/* Returns whether it has added a finding. */
bool report_lost_programs(const struct subject *subject, struct findings *findings);
