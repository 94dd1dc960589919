#include "common/bus.h"
#include "common/cgroup.h"
#include "common/file.h"
#include "common/quantity.h"
#include "common/unicode.h"
#include "probes/gpu/models.h"
#include "tests/unit/unit.h"

#define ID "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

static void test_sizes(void **state) {
    static const char *const same[] = {"20G", "20 GB", "20GiB", "20gib", "20480M", "20.0 G"};
    static const char *const bad[] = {"",        "20",   "G",     "-1G",      "1,5G",
                                      "20 GiBs", "1e3M", "2G 1M", "99999999T"};
    uint64_t bytes;

    FOR_EACH(text, same, ELEMENTSOF(same)) {
        assert_int_equal(parse_bytes(*text, &bytes), 0);
        assert_int_equal(bytes, 20 * GIB);
    }
    FOR_EACH(text, bad, ELEMENTSOF(bad))
        assert_true(parse_bytes(*text, &bytes) < 0);
    assert_string_equal(BYTES(297771008), "284 MiB");
    assert_string_equal(BYTES(1536 * MIB), "1.5 GiB");
}

static void test_durations(void **state) {
    static const char *const same[] = {"90",     "90s", "1.5min", "1m30s", "1 minute 30 seconds",
                                       "90000ms"};
    static const char *const bad[] = {"", "s", "-1s", "1w", "1.s", "1,5s", "1m30", "99999999999d"};
    uint64_t usec;

    FOR_EACH(text, same, ELEMENTSOF(same)) {
        assert_int_equal(parse_duration(*text, &usec), 0);
        assert_int_equal(usec, 90 * USEC_PER_SEC);
    }
    FOR_EACH(text, bad, ELEMENTSOF(bad))
        assert_true(parse_duration(*text, &usec) < 0);
}

static void test_architectures(void **state) {
    assert_string_equal(gpu_arch(90010).string, "gfx90a");
    assert_string_equal(gpu_arch(90012).string, "gfx90c");
    assert_string_equal(gpu_arch(110501).string, "gfx1151");
    assert_string_equal(gpu_fp8(110000), "none");
}

static void test_cgroups(void **state) {
    static const char *const containers[] = {
        "/system.slice/docker-" ID ".scope",
        "/docker/" ID,
        "/machine.slice/libpod-" ID ".scope/container",
        "/user.slice/user-1000.slice/user@1000.service/user.slice/docker-" ID ".scope",
    };
    char id[CONTAINER_ID_SIZE];
    struct unit_id unit;

    FOR_EACH(cgroup, containers, ELEMENTSOF(containers)) {
        assert_true(cgroup_container_id(*cgroup, id));
        assert_string_equal(id, ID);
        assert_false(unit_from_cgroup(*cgroup, &unit));
    }
    assert_false(cgroup_container_id("/machine.slice/libpod-conmon-" ID ".scope", id));
    assert_false(unit_from_cgroup("/user.slice/user-1000.slice/session-3.scope", &unit));

    assert_true(
        unit_from_cgroup("/system.slice/system-gha.slice/gha@a.service/forged.service", &unit));
    assert_true(unit_id_equal(&unit, &(struct unit_id){"gha@a.service"}));
    assert_true(
        unit_from_cgroup("/user.slice/user-7.slice/user@7.service/app.slice/gha.service", &unit));
    assert_true(unit_id_equal(&unit, &(struct unit_id){"gha.service", true, 7}));
}

static void test_text_is_made_safe(void **state) {
    char text[] = "a\n\033[0m\xff\xc2\x9b\xe2\x80\xa8\xed\xa0\x80 gr\xc3\xbc\xc3\x9f\xe2\x82";

    assert_string_equal(unicode_clean(text), "a??[0m????????? gr\xc3\xbc\xc3\x9f??");
}

static void test_paths_are_compared_as_paths(void **state) {
    static const char *const simplified[][2] = {{"/a//b/", "/a/b"},
                                                {"/a/./b/../c", "/a/c"},
                                                {"/../..", "/"},
                                                {"/a/..b/.c", "/a/..b/.c"},
                                                {"a/./b", "a/./b"}};

    for (size_t i = 0; i < ELEMENTSOF(simplified); i++) {
        _cleanup_free_ char *path = xstrdup(simplified[i][0]);

        assert_string_equal(path_simplify(path), simplified[i][1]);
    }
    assert_true(path_is_within("/a/./b/c", "/a/b/") && path_is_within("/a", "/") &&
                path_equal("/a/", "//a"));
    assert_false(path_is_within("/a/bc", "/a/b") || path_is_within("/a/b/../c", "/a/b") ||
                 path_is_within("/a", ""));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_sizes),
        cmocka_unit_test(test_durations),
        cmocka_unit_test(test_architectures),
        cmocka_unit_test(test_cgroups),
        cmocka_unit_test(test_paths_are_compared_as_paths),
        cmocka_unit_test(test_text_is_made_safe),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
