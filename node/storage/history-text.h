/* A record of the history in words. */
#pragma once

#include "common/json.h"

/* An array of lines: a heading, and indented details. */
json_t *record_describe(const json_t *record);
