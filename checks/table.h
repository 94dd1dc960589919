/* Finds a check by its id. The table is apart from check.c, which the checks themselves use. */
#pragma once

#include "checks/check.h"

const struct check *check_get(enum check_id id);
