/* Sizes, durations and dates, as people write and read them. */
#pragma once

#include "common/clock.h"

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)
#define TIB (UINT64_C(1) << 40)

/* "20G", "20 GB" and "20GiB" are all 20 x 2^30. Only 0 may lack a unit. */
int parse_bytes(const char *string, uint64_t *ret);
/* Accepts "500ms", "1.5s" or "1h 30min". A bare number is seconds. */
int parse_duration(const char *string, uint64_t *ret_usec);
/* The result is in hundredths of a percent, so "2.5%" is 250. */
int parse_percent(const char *string, uint64_t *ret_permyriad);

/* Accepts "2025-06-01", in UTC, or an RFC 3339 time such as "2025-06-01T12:00:00.5+02:00". */
int parse_date(const char *string, uint64_t *ret_wall_usec);

/* The formatters return their text by value, so that a call can stand in an argument list. */
struct short_text {
    char string[32];
};

struct short_text format_bytes(uint64_t bytes);
struct short_text format_duration(uint64_t usec);
struct short_text format_date(uint64_t wall_usec);
/* Formats the time since then, in whole seconds and at least one. */
struct short_text format_age(uint64_t wall_usec);

#define BYTES(bytes) (format_bytes(bytes).string)
#define DURATION(usec) (format_duration(usec).string)
#define DATE(wall_usec) (format_date(wall_usec).string)
