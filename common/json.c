#include "common/json.h"

#include "common/quantity.h"
#include "common/unicode.h"

static void *allocate(size_t size) {
    return must(malloc(size));
}

/* Left to itself, jansson would silently drop a member when memory runs out, or report a good file
 * as damaged. */
__attribute__((constructor)) static void abort_without_memory(void) {
    json_set_alloc_funcs(allocate, free);
}

json_t *json_textf(const char *format, ...) {
    _cleanup_free_ char *string = XFORMAT(format);
    return must(json_string_nocheck(unicode_clean(string)));
}

json_t *json_text(const char *string) {
    return string ? json_textf("%s", string) : json_null();
}

json_t *json_text_or_null(const char *string) {
    return json_text(is_empty(string) ? NULL : string);
}

json_t *json_lines(const char *string) {
    _cleanup_free_ char *copy = string ? xstrdup(string) : NULL;
    _cleanup_text_ struct text text = {0};

    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));)
        text_addf(&text, "%s%s", unicode_clean(line), rest ? "\n" : "");
    return string ? must(json_string(text_string(&text))) : json_null();
}

json_t *json_u64(uint64_t value) {
    return must(json_integer((json_int_t)MIN(value, INT64_MAX)));
}

json_t *json_date(uint64_t wall_usec) {
    return wall_usec ? json_text(DATE(wall_usec)) : json_null();
}

const char *json_get_string(const json_t *object, const char *key) {
    const char *string = json_string_value(json_object_get(object, key));

    return string ? string : "";
}

uint64_t json_get_u64(const json_t *object, const char *key) {
    const json_t *member = json_object_get(object, key);
    double real = json_real_value(member);
    json_int_t value = real > 0 && real < 0x1p63 ? (json_int_t)real : json_integer_value(member);

    return value > 0 ? (uint64_t)value : 0;
}

uint64_t json_get_date(const json_t *object, const char *key) {
    uint64_t wall_usec = 0;

    parse_date(json_get_string(object, key), &wall_usec);
    return wall_usec;
}

bool json_get_bool(const json_t *object, const char *key) {
    return json_is_true(json_object_get(object, key));
}

json_t *json_copy_object(const json_t *object, const char *key) {
    const json_t *member = json_object_get(object, key);

    return must(json_is_object(member) ? json_deep_copy(member) : json_object());
}

void json_add_u64(json_t *object, const char *key, uint64_t amount) {
    json_object_set_new(object, key, json_u64(json_get_u64(object, key) + amount));
}

bool json_array_has_string(const json_t *array, const char *string) {
    for (size_t i = 0; i < json_array_size(array); i++)
        if (streq_ptr(json_string_value(json_array_get(array, i)), string))
            return true;
    return false;
}

json_t *json_array_find(const json_t *array, const char *key, const char *value) {
    for (size_t i = 0; i < json_array_size(array); i++)
        if (streq(json_get_string(json_array_get(array, i), key), value))
            return json_array_get(array, i);
    return NULL;
}

json_t *process_id_to_json(struct process_id id) {
    return must(
        json_pack("{sI sI}", "pid", (json_int_t)id.pid, "start_ticks", (json_int_t)id.start_ticks));
}

struct process_id process_id_from_json(const json_t *object) {
    return (struct process_id){.pid = (int64_t)json_get_u64(object, "pid"),
                               .start_ticks = json_get_u64(object, "start_ticks")};
}
