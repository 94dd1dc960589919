#pragma once

#include <jansson.h>

#include "common/procfs.h"

#define _cleanup_json_ _cleanup_(json_decrefp)

/* A JSON string of any bytes, made safe by unicode_clean(). NULL gives null. */
json_t *json_text(const char *string);
json_t *json_textf(const char *format, ...) _printf_(1, 2);
/* Likewise, and null for an empty one. */
json_t *json_text_or_null(const char *string);
json_t *json_u64(uint64_t value);
/* An ISO 8601 date in UTC. 0 gives null. */
json_t *json_date(uint64_t wall_usec);

/* A member, or "", 0 or false if it is missing or of another type. */
const char *json_get_string(const json_t *object, const char *key);
uint64_t json_get_u64(const json_t *object, const char *key);
uint64_t json_get_date(const json_t *object, const char *key);
bool json_get_bool(const json_t *object, const char *key);

/* A copy of a member that is an object; else an empty one. */
json_t *json_copy_object(const json_t *object, const char *key);
void json_add_u64(json_t *object, const char *key, uint64_t amount);

bool json_array_has_string(const json_t *array, const char *string);

/* The first object in `array` whose member `key` is the string `value`, or NULL. */
json_t *json_array_find(const json_t *array, const char *key, const char *value);

json_t *process_id_to_json(struct process_id id);
struct process_id process_id_from_json(const json_t *object);
