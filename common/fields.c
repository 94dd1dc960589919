#include "common/fields.h"

#include <inttypes.h>

#include "common/quantity.h"

static json_t *write_bool(const struct field *field, const void *member) {
    return json_boolean(*(const bool *)member);
}

static void read_bool(const struct field *field, void *member, const json_t *value,
                      bool same_boot) {
    if (json_is_boolean(value))
        *(bool *)member = json_is_true(value);
}

const struct field_type field_bool = {.write = write_bool, .read = read_bool};

/* Other programs write large whole numbers as reals. Returns false if the value is no number. */
static bool to_integer(const json_t *value, json_int_t *ret) {
    double real = json_real_value(value);

    if (json_is_integer(value))
        *ret = json_integer_value(value);
    else if (json_is_real(value) && real > -0x1p63 && real < 0x1p63)
        *ret = (json_int_t)real;
    else
        return false;
    return true;
}

static json_t *write_unsigned(const struct field *field, const void *member) {
    return json_u64(field->size == sizeof(uint64_t) ? *(const uint64_t *)member
                                                    : *(const uint32_t *)member);
}

static void read_unsigned(const struct field *field, void *member, const json_t *value,
                          bool same_boot) {
    json_int_t number;

    if (!to_integer(value, &number) || number < 0)
        return;
    if (field->size == sizeof(uint64_t))
        *(uint64_t *)member = (uint64_t)number;
    else
        *(uint32_t *)member = (uint32_t)MIN(number, UINT32_MAX);
}

const struct field_type field_unsigned = {.write = write_unsigned, .read = read_unsigned};

static json_t *write_signed(const struct field *field, const void *member) {
    return json_integer(field->size == sizeof(int64_t) ? *(const int64_t *)member
                                                       : *(const int32_t *)member);
}

static void read_signed(const struct field *field, void *member, const json_t *value,
                        bool same_boot) {
    json_int_t number;

    if (!to_integer(value, &number))
        return;
    if (field->size == sizeof(int64_t))
        *(int64_t *)member = number;
    else
        *(int32_t *)member = (int32_t)MAX(INT32_MIN, MIN(number, INT32_MAX));
}

const struct field_type field_signed = {.write = write_signed, .read = read_signed};

/* JSON has no NaN and no infinity, and jansson gives NULL for them. */
static json_t *write_real(const struct field *field, const void *member) {
    return json_real(*(const double *)member) ?: json_null();
}

static void read_real(const struct field *field, void *member, const json_t *value,
                      bool same_boot) {
    if (json_is_number(value))
        *(double *)member = json_number_value(value);
}

const struct field_type field_real = {.write = write_real, .read = read_real};

static json_t *write_chars(const struct field *field, const void *member) {
    return json_text(member);
}

static void read_chars(const struct field *field, void *member, const json_t *value,
                       bool same_boot) {
    if (json_is_string(value))
        copy_string(member, field->size, json_string_value(value));
}

const struct field_type field_chars = {.write = write_chars, .read = read_chars};

static json_t *write_string(const struct field *field, const void *member) {
    return json_text(*(char *const *)member);
}

static void read_string(const struct field *field, void *member, const json_t *value,
                        bool same_boot) {
    if (json_is_string(value))
        replace_string(member, xstrdup(json_string_value(value)));
}

static void release_string(const struct field *field, void *member) {
    replace_string(member, NULL);
}

const struct field_type field_string = {
    .write = write_string, .read = read_string, .release = release_string};

/* A copy, so that a later change to the member does not alter what was written. */
static json_t *write_json(const struct field *field, const void *member) {
    return json_deep_copy(*(json_t *const *)member) ?: json_null();
}

static void release_json(const struct field *field, void *member) {
    json_decref(TAKE_PTR(*(json_t **)member));
}

static void read_json(const struct field *field, void *member, const json_t *value,
                      bool same_boot) {
    if (json_is_null(value))
        return;
    release_json(field, member);
    *(json_t **)member = json_deep_copy(value);
}

const struct field_type field_json = {
    .write = write_json, .read = read_json, .release = release_json};

static json_t *write_process(const struct field *field, const void *member) {
    return process_id_to_json(*(const struct process_id *)member);
}

static void read_process(const struct field *field, void *member, const json_t *value,
                         bool same_boot) {
    if (json_is_object(value))
        *(struct process_id *)member = process_id_from_json(value);
}

const struct field_type field_process = {.write = write_process, .read = read_process};

static json_t *write_date(const struct field *field, const void *member) {
    return json_date(*(const uint64_t *)member);
}

static void read_date(const struct field *field, void *member, const json_t *value,
                      bool same_boot) {
    if (json_is_string(value))
        parse_date(json_string_value(value), member);
}

const struct field_type field_date = {.write = write_date, .read = read_date};

static json_t *write_hex(const struct field *field, const void *member) {
    return json_textf("%016" PRIx64, *(const uint64_t *)member);
}

static void read_hex(const struct field *field, void *member, const json_t *value, bool same_boot) {
    if (json_is_string(value))
        parse_u64(json_string_value(value), 16, member);
}

const struct field_type field_hex = {.write = write_hex, .read = read_hex};

static json_t *write_enum(const struct field *field, const void *member) {
    unsigned index = *(const unsigned *)member;

    return json_text(index < field->n_names ? field->names[index] : NULL);
}

static void read_enum(const struct field *field, void *member, const json_t *value,
                      bool same_boot) {
    for (unsigned index = 0; json_is_string(value) && index < field->n_names; index++)
        if (streq_ptr(field->names[index], json_string_value(value))) {
            *(unsigned *)member = index;
            return;
        }
}

const struct field_type field_enum = {.write = write_enum, .read = read_enum};

static json_t *write_struct(const struct field *field, const void *member) {
    return fields_write(field->table, member);
}

static void read_struct(const struct field *field, void *member, const json_t *value,
                        bool same_boot) {
    fields_load(field->table, member, value, same_boot);
}

static void release_struct(const struct field *field, void *member) {
    fields_release(field->table, member);
}

const struct field_type field_struct = {
    .write = write_struct, .read = read_struct, .release = release_struct};

static size_t *count_of(const struct field *field, const void *member) {
    return (size_t *)((char *)member + field->count_distance);
}

static json_t *write_items(const struct field *field, const char *items, size_t count) {
    json_t *array = json_array();

    for (size_t i = 0; i < count; i++)
        json_array_append_new(array, fields_write(field->table, items + i * field->item_size));
    return array;
}

static void release_items(const struct field *field, char *items, size_t *count) {
    for (size_t i = 0; i < *count; i++)
        fields_release(field->table, items + i * field->item_size);
    *count = 0;
}

static json_t *write_list(const struct field *field, const void *member) {
    return write_items(field, *(char *const *)member, *count_of(field, member));
}

static void read_list(const struct field *field, void *member, const json_t *value,
                      bool same_boot) {
    size_t *count = count_of(field, member), i;
    char **items = member;
    const json_t *item;

    json_array_foreach(value, i, item) {
        *items = array_grow(*items, *count, field->item_size);
        fields_load(field->table, *items + (*count)++ * field->item_size, item, same_boot);
    }
}

static void release_list(const struct field *field, void *member) {
    release_items(field, *(char **)member, count_of(field, member));
    free(TAKE_PTR(*(char **)member));
}

const struct field_type field_list = {
    .write = write_list, .read = read_list, .release = release_list};

static json_t *write_map(const struct field *field, const void *member) {
    json_t *object = json_object();

    for (size_t i = 0; i < *count_of(field, member); i++) {
        const char *item = *(char *const *)member + i * field->item_size;

        json_object_set_new(object, item + field->key_offset, fields_write(field->table, item));
    }
    return object;
}

static void read_map(const struct field *field, void *member, const json_t *value, bool same_boot) {
    size_t *count = count_of(field, member);
    char **items = member;
    const json_t *written;
    const char *key;

    json_object_foreach((json_t *)value, key, written) {
        *items = array_grow(*items, *count, field->item_size);

        char *item = *items + (*count)++ * field->item_size;
        copy_string(item + field->key_offset, field->key_size, key);
        fields_load(field->table, item, written, same_boot);
    }
}

const struct field_type field_map = {.write = write_map, .read = read_map, .release = release_list};

static json_t *write_array(const struct field *field, const void *member) {
    return write_items(field, member, *count_of(field, member));
}

static void read_array(const struct field *field, void *member, const json_t *value,
                       bool same_boot) {
    size_t *count = count_of(field, member), i;
    const json_t *item;

    json_array_foreach(value, i, item)
        if (*count < field->size / field->item_size)
            fields_load(field->table, (char *)member + (*count)++ * field->item_size, item,
                        same_boot);
}

static void release_array(const struct field *field, void *member) {
    release_items(field, member, count_of(field, member));
}

const struct field_type field_array = {
    .write = write_array, .read = read_array, .release = release_array};

static bool is_empty_value(const json_t *value) {
    switch (json_typeof(value)) {
    case JSON_STRING:
        return json_string_length(value) == 0;
    case JSON_ARRAY:
        return json_array_size(value) == 0;
    case JSON_OBJECT:
        return json_object_size(value) == 0;
    default:
        return !json_is_true(value) && json_number_value(value) == 0;
    }
}

void fields_write_into(json_t *object, const struct field *table, const void *owner) {
    for (const struct field *field = table; field->key; field++) {
        _cleanup_json_ json_t *value =
            field->type->write(field, (const char *)owner + field->offset);
        bool is_blank = is_empty_value(value);

        if (is_blank && (field->flags & FIELD_OMIT_EMPTY))
            continue;
        if (is_blank && (field->flags & FIELD_NULL_IF_EMPTY))
            json_object_set_new(object, field->key, json_null());
        else
            json_object_set(object, field->key, value);
    }
}

json_t *fields_write(const struct field *table, const void *owner) {
    json_t *object = json_object();

    fields_write_into(object, table, owner);
    return object;
}

void fields_load(const struct field *table, void *owner, const json_t *object, bool same_boot) {
    for (const struct field *field = table; field->key; field++) {
        const json_t *value = json_object_get(object, field->key);

        if (value && (same_boot || !(field->flags & FIELD_THIS_BOOT)))
            field->type->read(field, (char *)owner + field->offset, value, same_boot);
    }
}

void fields_release(const struct field *table, void *owner) {
    for (const struct field *field = table; field->key; field++)
        if (field->type->release)
            field->type->release(field, (char *)owner + field->offset);
}
