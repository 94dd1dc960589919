#include "common/string-list.h"

#include "common/unicode.h"

void string_list_addf(struct string_list *list, const char *format, ...) {
    *ARRAY_APPEND(list->items, list->count) = unicode_clean(XFORMAT(format));
}

bool string_list_has(const struct string_list *list, const char *string) {
    FOR_EACH(item, list->items, list->count)
        if (streq(*item, string))
            return true;
    return false;
}

void string_list_done(struct string_list *list) {
    FOR_EACH(item, list->items, list->count)
        free(*item);
    free(list->items);
    *list = (struct string_list){0};
}

json_t *string_list_to_json(const struct string_list *list) {
    json_t *array = must(json_array());

    FOR_EACH(item, list->items, list->count)
        json_array_append_new(array, json_text(*item));
    return array;
}

static json_t *write_list(const struct field *field, const void *member) {
    return string_list_to_json(member);
}

static void read_list(const struct field *field, void *member, const json_t *value,
                      bool same_boot) {
    const json_t *item;
    size_t i;

    json_array_foreach(value, i, item)
        if (json_is_string(item))
            string_list_addf(member, "%s", json_string_value(item));
}

static void release_list(const struct field *field, void *member) {
    string_list_done(member);
}

const struct field_type field_string_list = {
    .write = write_list, .read = read_list, .release = release_list};
