#pragma once

#include "checks/check.h"

const struct check *check_get(enum check_id id);
