/* The saved form of the image book, as earlier releases wrote it. */
#include "daemon/cleanup/remedies/image-book.h"

#include "tests/unit/unit.h"

#define USES "\"image_uses\": {\"engine\": {\"pulled\": 30, \"made\": 20, \"loaded\": 10}}"
#define ORIGINS                                                                              \
    "\"image_origins\": {\"engine\": {\"pulled\": 7, \"made\": {\"tags\": 9, \"n_tags\": 2," \
    "\"begun_usec\": 15, \"ended_usec\": 16, \"by_job\": true}}}"

static void assert_origins(const struct image_page *page) {
    struct image_origin pulled = image_page_find(page, "pulled").origin,
                        made = image_page_find(page, "made").origin;

    assert_int_equal(pulled.kind, ORIGIN_PULLED);
    assert_int_equal(pulled.tags_digest, 7);
    assert_false(pulled.is_by_job);
    assert_int_equal(made.kind, ORIGIN_MADE);
    assert_int_equal(made.tags_digest, 9);
    assert_true(made.is_by_job);
    assert_int_equal(image_page_find(page, "loaded").origin.kind, ORIGIN_UNKNOWN);
}

static void load_and_save(struct image_book *book, const char *text) {
    _cleanup_json_ json_t *loaded = json_loads(text, 0, NULL), *saved = json_object();

    image_book_load(book, loaded);
    image_book_save(book, saved);
    assert_true(json_equal(loaded, saved));
    assert_int_equal(book->count, 1);
}

static void test_book_is_saved_as_it_was_loaded(void **state) {
    struct image_book book = {0};

    load_and_save(&book, "{" USES ", " ORIGINS "}");
    assert_true(book.pages->is_complete);
    assert_int_equal(image_page_find(book.pages, "loaded").used_wall_usec, 10);
    assert_null(image_page_find(book.pages, "other").id);
    assert_origins(book.pages);
    image_book_done(&book);
}

/* On a full disk, the state is saved without the uses. */
static void test_origins_outlive_the_uses(void **state) {
    struct image_book book = {0};

    load_and_save(&book, "{\"image_uses\": {}, " ORIGINS "}");
    assert_false(book.pages->is_complete);
    assert_int_equal(image_page_find(book.pages, "made").used_wall_usec, 0);
    assert_origins(book.pages);
    image_book_done(&book);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_book_is_saved_as_it_was_loaded),
        cmocka_unit_test(test_origins_outlive_the_uses),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
