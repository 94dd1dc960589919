/* data/env-cases.json holds what the runner's own loader made of each input. */
#include "config/envfile.h"

#include "common/json.h"
#include "tests/unit/unit.h"

static void apply_line(const struct env_line *line, void *variables) {
    if (line->value && *line->value)
        json_object_set_new(variables, line->name, json_string(line->value));
    else if (line->value)
        json_object_del(variables, line->name);
}

static void read_input(const json_t *recorded, struct text *ret) {
    const json_t *text = json_object_get(recorded, "text");

    text_add(ret, text ? json_string_value(text) : "", json_string_length(text));
    for (const char *hex = json_get_string(recorded, "hex"); *hex; hex += 2)
        text_add(ret, &(char){(char)strtol((char[]){hex[0], hex[1], '\0'}, NULL, 16)}, 1);
}

static void test_every_recorded_case(void **state) {
    _cleanup_json_ json_t *file = json_load_file("tests/data/env-cases.json", 0, NULL);
    const json_t *recorded;
    size_t i;

    assert_int_equal(json_array_size(json_object_get(file, "cases")), 80);
    json_array_foreach(json_object_get(file, "cases"), i, recorded) {
        _cleanup_json_ json_t *variables =
            json_deep_copy(json_object_get(recorded, "inherited")) ?: json_object();
        _cleanup_text_ struct text input = {0};
        unsigned fatal_line;

        read_input(recorded, &input);
        int r = envfile_parse(input.data, input.length, apply_line, variables, &fatal_line);
        if (json_object_get(recorded, "error")
                ? r != -EILSEQ
                : r < 0 || !json_equal(variables, json_object_get(recorded, "vars")))
            fail_msg("case %s", json_get_string(recorded, "name"));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_every_recorded_case)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
