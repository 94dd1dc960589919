/* Additions to jansson. The writers accept any bytes, since much of our text comes from jobs and
 * devices. The readers are lenient, and suit a look at one or two keys. To read or write a whole
 * struct, use fields.h. */
#pragma once

#include <jansson.h>

#include "common/procfs.h"

#define _cleanup_json_ _cleanup_(json_decrefp)

/* Makes a JSON string of any bytes, cleaned by unicode_clean(). NULL gives null. */
json_t *json_text(const char *string);
json_t *json_textf(const char *format, ...) _printf_(1, 2);
/* Like json_text(), but an empty string gives null too. */
json_t *json_text_or_null(const char *string);
/* Like json_text(), but keeps the line breaks. */
json_t *json_lines(const char *string);
json_t *json_u64(uint64_t value);
/* Makes an ISO 8601 date in UTC. 0 gives null. */
json_t *json_date(uint64_t wall_usec);

/* Each getter returns a member, or "", 0 or false if that is missing or of another type. */
const char *json_get_string(const json_t *object, const char *key);
uint64_t json_get_u64(const json_t *object, const char *key);
uint64_t json_get_date(const json_t *object, const char *key);
bool json_get_bool(const json_t *object, const char *key);

/* Returns a copy of a member that is an object, and otherwise an empty object. */
json_t *json_copy_object(const json_t *object, const char *key);
void json_add_u64(json_t *object, const char *key, uint64_t amount);

bool json_array_has_string(const json_t *array, const char *string);

/* The first object in `array` whose member `key` is the string `value`, or NULL. */
json_t *json_array_find(const json_t *array, const char *key, const char *value);

json_t *process_id_to_json(struct process_id id);
struct process_id process_id_from_json(const json_t *object);
