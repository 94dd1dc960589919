/* A list of strings that owns them, and that common/fields.h writes as a JSON array. */
#pragma once

#include "common/fields.h"

/* Starts as {0}. */
struct string_list {
    char **items;
    size_t count;
};

/* The string is made safe to print by unicode_clean(). */
void string_list_addf(struct string_list *list, const char *format, ...) _printf_(2, 3);
bool string_list_has(const struct string_list *list, const char *string);
void string_list_done(struct string_list *list);
#define _cleanup_string_list_ _cleanup_(string_list_done)

json_t *string_list_to_json(const struct string_list *list);

/* Reading appends, and skips the items that are not strings. */
extern const struct field_type field_string_list;
#define FIELD_STRING_LIST(...) FIELD_AS(&field_string_list, __VA_ARGS__)
