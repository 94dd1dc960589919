#include "common/fields.h"

#include "tests/unit/unit.h"

enum colour {
    COLOUR_NONE,
    COLOUR_RED,
};

struct item {
    char *name;
    uint64_t uptime_usec;
};

struct whole {
    bool flag;
    unsigned small;
    uint64_t large, wall_usec, digest;
    int status;
    double ratio;
    char label[8];
    enum colour colour;
    struct process_id process;
    json_t *extra;
    struct item first, *list, pair[2];
    size_t n_list, n_pair;
};

static const char *const colour_names[] = {[COLOUR_RED] = "red"};

static const struct field item_fields[] = {
    FIELD(struct item, "name", name, .flags = FIELD_OMIT_EMPTY),
    FIELD(struct item, "uptime", uptime_usec, .flags = FIELD_THIS_BOOT | FIELD_NULL_IF_EMPTY),
    {0},
};

static const struct field number_fields[] = {
    FIELD(struct whole, "small", small),
    FIELD(struct whole, "large", large),
    FIELD(struct whole, "status", status),
    FIELD(struct whole, "ratio", ratio),
    {0},
};

static const struct field whole_fields[] = {
    FIELD(struct whole, "flag", flag),
    FIELD_GROUP("numbers", number_fields),
    FIELD_DATE(struct whole, "date", wall_usec),
    FIELD_HEX(struct whole, "digest", digest),
    FIELD(struct whole, "label", label),
    FIELD_ENUM(struct whole, "colour", colour, colour_names),
    FIELD(struct whole, "process", process),
    FIELD(struct whole, "extra", extra),
    FIELD_STRUCT(struct whole, "first", first, item_fields),
    FIELD_LIST(struct whole, "list", list, n_list, item_fields),
    FIELD_ARRAY(struct whole, "pair", pair, n_pair, item_fields),
    {0},
};

#define FULL                                                                                 \
    "{'flag': true, 'numbers': {'small': 7, 'large': 5000000000, 'status': -2, 'ratio': "    \
    "0.5}, 'date': '2026-01-02T03:04:05Z', 'digest': 'ffffffffffffffff', 'label': 'short', " \
    "'colour': 'red', 'process': {'pid': 3, 'start_ticks': 4}, 'extra': {'a': [1]}, "        \
    "'first': {'name': 'a', 'uptime': 1}, 'list': [{'name': 'b', 'uptime': 2}, {'uptime': "  \
    "null}, {'uptime': 3}], 'pair': [{'name': 'c', 'uptime': 4}]}"

/* Single quotes keep the cases readable. */
static json_t *parse(const char *text) {
    _cleanup_free_ char *copy = xstrdup(text);

    for (char *quote = copy; (quote = strchr(quote, '\''));)
        *quote = '"';
    return must(json_loads(copy, 0, NULL));
}

static void load(struct whole *whole, const char *text, bool same_boot) {
    _cleanup_json_ json_t *object = parse(text);

    fields_load(whole_fields, whole, object, same_boot);
}

static void assert_is_full(struct whole *whole) {
    _cleanup_json_ json_t *expected = parse(FULL), *written = fields_write(whole_fields, whole);

    assert_true(json_equal(written, expected));
    fields_release(whole_fields, whole);
}

static void test_every_type_is_written_as_it_was_read(void **state) {
    struct whole whole = {0};

    load(&whole, FULL, true);
    assert_int_equal(whole.large, 5000000000);
    assert_true(whole.digest == UINT64_MAX);
    assert_int_equal(whole.colour, COLOUR_RED);
    assert_int_equal(whole.n_list, 3);
    assert_string_equal(whole.pair[0].name, "c");
    assert_is_full(&whole);
    assert_int_equal(whole.n_list, 0);
    assert_null(whole.first.name);
}

static void test_a_value_of_the_wrong_type_changes_nothing(void **state) {
    struct whole whole = {0};

    load(&whole, FULL, true);
    load(&whole,
         "{'flag': 0, 'numbers': {'small': -1, 'large': '1', 'status': 1e300, 'ratio': []}, "
         "'date': 'soon', 'digest': 1, 'label': null, 'colour': 'blue', 'process': 1, 'extra': "
         "null, 'first': [], 'list': {'name': 'x'}, 'pair': 1, 'unknown': 1}",
         true);
    assert_is_full(&whole);
}

static void test_a_reboot_drops_what_belongs_to_the_boot(void **state) {
    struct whole whole = {0};

    load(&whole, FULL, false);
    assert_string_equal(whole.list[0].name, "b");
    assert_int_equal(whole.first.uptime_usec + whole.list[0].uptime_usec, 0);
    assert_int_equal(whole.pair[0].uptime_usec, 0);
    fields_release(whole_fields, &whole);
}

static void test_what_does_not_fit_is_cut(void **state) {
    struct whole whole = {0};

    load(&whole, "{'numbers': {'small': 1e12}, 'label': '0123456789', 'pair': [{}, {}, {}]}", true);
    assert_int_equal(whole.small, UINT32_MAX);
    assert_string_equal(whole.label, "0123456");
    assert_int_equal(whole.n_pair, 2);
    fields_release(whole_fields, &whole);
}

static void test_a_map_keeps_each_key_in_its_item(void **state) {
    static const struct field item[] = {FIELD(struct whole, "small", small), {0}};
    struct map {
        struct whole *items;
        size_t count;
    } map = {0};
    static const struct field fields[] = {
        FIELD_MAP(struct map, "map", items, count, item, label),
        {0},
    };
    _cleanup_json_ json_t *object = parse("{'map': {'a': {'small': 1}, '': {'small': 2}}}");

    fields_read(fields, &map, object);
    assert_int_equal(map.count, 2);
    assert_string_equal(map.items[0].label, "a");
    assert_int_equal(map.items[1].small, 2);

    _cleanup_json_ json_t *written = fields_write(fields, &map);
    assert_true(json_equal(written, object));
    fields_release(fields, &map);
    assert_null(map.items);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_type_is_written_as_it_was_read),
        cmocka_unit_test(test_a_value_of_the_wrong_type_changes_nothing),
        cmocka_unit_test(test_a_reboot_drops_what_belongs_to_the_boot),
        cmocka_unit_test(test_what_does_not_fit_is_cut),
        cmocka_unit_test(test_a_map_keeps_each_key_in_its_item),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
