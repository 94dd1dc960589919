/* Version ranges, against the order of plain numbers. */
#include "common/text.h"
#include "common/version.h"
#include "tests/unit/unit.h"

static void expect(const char *version, bool is_within, char *range) {
    assert_int_equal(version_in_range(version, range), is_within);
    free(range);
}

static void test_random_versions_and_bounds(void **state) {
    uint64_t seed = 16;

    for (unsigned round = 0; round < 20000; round++) {
        /* A major and a minor, which reaches 14 so that text order would differ. */
        unsigned own = roll_dice(&seed, 45), low = roll_dice(&seed, 45),
                 high = low + roll_dice(&seed, 20);
        _cleanup_free_ char *version =
                                xasprintf("%u.%u.%u", 5 + own / 15, own % 15, roll_dice(&seed, 12)),
                            *from = xasprintf("%u.%u", 5 + low / 15, low % 15),
                            *to = xasprintf("%u.%u", 5 + high / 15, high % 15);

        expect(version, own == low, xstrdup(from));
        expect(version, own != low, xasprintf("!=%s", from));
        expect(version, own > low, xasprintf(">%s", from));
        expect(version, own <= low, xasprintf("<=%s", from));
        expect(version, own >= low && own <= high, xasprintf("%s-%s", from, to));
        expect(version, own >= low && own <= high, xasprintf("%s..%s", from, to));
        expect(version, own >= low && own < high, xasprintf(">=%s, <%s", from, to));
        expect(version, own / 15 == low / 15, xasprintf("%u", 5 + low / 15));
    }
}

static void test_malformed_ranges(void **state) {
    static const char *const ranges[] = {"six", "6.2-", ">=", "6.2 6.x", "~6.2"};

    FOR_EACH(range, ranges, ELEMENTSOF(ranges))
        assert_int_equal(version_in_range("6.2.4", *range), -EINVAL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_random_versions_and_bounds),
        cmocka_unit_test(test_malformed_ranges),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
