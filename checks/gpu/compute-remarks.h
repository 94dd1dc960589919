/* What is amiss with a GPU that has passed. */
#pragma once

#include "checks/check.h"

/* Empty if nothing is. */
char *compute_remarks(const struct compute *compute, const struct gpu_record *record);
