/* Turns a struct into a JSON object and back, by a table with one row for each member.
 *
 * A key is spelled once, in its row, so the writer and the reader cannot disagree. The compiler
 * picks each row's type from the member. A table ends with an empty row.
 *
 * Reading is tolerant, since another release may have written the object: unknown keys are skipped,
 * and a member keeps its value if its key is missing or has the wrong type. */
#pragma once

#include "common/json.h"

enum field_flag {
    FIELD_THIS_BOOT = 1 << 0,     /* meaningless after a reboot, so not read then */
    FIELD_OMIT_EMPTY = 1 << 1,    /* false, 0, "", [] and null are not written */
    FIELD_NULL_IF_EMPTY = 1 << 2, /* they are written as null */
};

struct field;

/* How one kind of member is converted. A module may define its own. */
struct field_type {
    json_t *(*write)(const struct field *field, const void *member);
    /* `value` is never NULL, but may be of any type. */
    void (*read)(const struct field *field, void *member, const json_t *value, bool same_boot);
    void (*release)(const struct field *field, void *member); /* optional */
};

struct field {
    const char *key;
    const struct field_type *type;
    size_t offset, size;
    unsigned flags;

    const struct field *table; /* describes a nested struct, or each item of a list */
    size_t item_size;
    ptrdiff_t count_distance;    /* from a list's member to its count, in bytes */
    size_t key_offset, key_size; /* of the char array in each item of a map that holds its key */
    const char *const *names;    /* an enum's names, by value */
    size_t n_names;
};

extern const struct field_type field_bool, field_unsigned, field_signed, field_real, field_chars,
    field_string, field_json, field_process, field_date, field_hex, field_enum, field_struct,
    field_list, field_array, field_map;

#define MEMBER_OF(owner, member) (((owner *)NULL)->member)

/* A row with the given field_type. Further members of the row may follow, such as `.flags = ...`,
 * here and in the macros below. */
#define FIELD_AS(field_type, owner, name, member, ...)                          \
    {                                                                           \
        .key = (name), .type = (field_type), .offset = offsetof(owner, member), \
        .size = sizeof(__typeof__(MEMBER_OF(owner, member))), __VA_ARGS__       \
    }

/* clang-format off */
#define FIELD_TYPE_OF(member)                  \
    _Generic(&(member),                        \
        bool *: &field_bool,                   \
        uint32_t *: &field_unsigned,           \
        uint64_t *: &field_unsigned,           \
        int32_t *: &field_signed,              \
        int64_t *: &field_signed,              \
        double *: &field_real,                 \
        char (*)[]: &field_chars,              \
        char **: &field_string,                \
        json_t **: &field_json,                \
        struct process_id *: &field_process)
/* clang-format on */

/* A member of one of the types above. A `char *` or `json_t *` is owned by the struct. */
#define FIELD(owner, name, member, ...) \
    FIELD_AS(FIELD_TYPE_OF(MEMBER_OF(owner, member)), owner, name, member, __VA_ARGS__)

/* Wall-clock microseconds, written as an ISO 8601 date. */
#define FIELD_DATE(owner, name, member, ...) FIELD_AS(&field_date, owner, name, member, __VA_ARGS__)

/* A uint64_t that may use all its bits. It is written as text, since jansson's integers are signed.
 */
#define FIELD_HEX(owner, name, member, ...) FIELD_AS(&field_hex, owner, name, member, __VA_ARGS__)

/* An enum, written as its entry in `name_array`. A NULL entry is written as null. */
#define FIELD_ENUM(owner, name, member, name_array, ...)              \
    FIELD_AS(&field_enum, owner, name, member, .names = (name_array), \
             .n_names = ELEMENTSOF(name_array), __VA_ARGS__)

#define FIELD_STRUCT(owner, name, member, fields, ...) \
    FIELD_AS(&field_struct, owner, name, member, .table = (fields), __VA_ARGS__)

/* More members of the same struct, written as a nested object. */
#define FIELD_GROUP(name, fields, ...) \
    { .key = (name), .type = &field_struct, .table = (fields), __VA_ARGS__ }

#define FIELD_ITEMS(field_type, owner, name, member, count, fields, ...)                 \
    FIELD_AS(field_type, owner, name, member, .table = (fields),                         \
             .item_size = sizeof(__typeof__(MEMBER_OF(owner, member)[0])),               \
             .count_distance =                                                           \
                 (ptrdiff_t)offsetof(owner, count) - (ptrdiff_t)offsetof(owner, member), \
             __VA_ARGS__)

/* Structs in an array that ARRAY_APPEND() grows, with a size_t count. Reading appends. */
#define FIELD_LIST(...) FIELD_ITEMS(&field_list, __VA_ARGS__)
/* Structs in an array of fixed size, with a size_t count. Reading drops what does not fit. */
#define FIELD_ARRAY(...) FIELD_ITEMS(&field_array, __VA_ARGS__)
/* Like FIELD_LIST, but written as an object. Each item's key is in its char array `key`, which the
 * item's own table leaves out. */
#define FIELD_MAP(owner, name, member, count, fields, key, ...)                       \
    FIELD_ITEMS(&field_map, owner, name, member, count, fields,                       \
                .key_offset = offsetof(__typeof__(MEMBER_OF(owner, member)[0]), key), \
                .key_size = sizeof(MEMBER_OF(owner, member)[0].key), __VA_ARGS__)

json_t *fields_write(const struct field *table, const void *owner);
/* Sets the keys in an object that may have others already. */
void fields_write_into(json_t *object, const struct field *table, const void *owner);

/* `object` may be NULL. Unless `same_boot`, rows with FIELD_THIS_BOOT are skipped. */
void fields_load(const struct field *table, void *owner, const json_t *object, bool same_boot);

/* For an object that was not saved, such as a request or a reply. */
static inline void fields_read(const struct field *table, void *owner, const json_t *object) {
    fields_load(table, owner, object, true);
}

/* Frees the strings, JSON values and lists that the table names, and zeroes those members. */
void fields_release(const struct field *table, void *owner);
