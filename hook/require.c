#include "hook/require.h"

#include <stdio.h>

#include "common/alloc.h"
#include "common/product.h"
#include "common/quantity.h"
#include "common/version.h"
#include "hook/output.h"
#include "hook/workflow.h"

#define UNMET_TITLE "Job requirement not met"

static const struct key {
    const char *name, *variable;
    enum {
        WORD,
        NUMBER,
        SIZE,
        VERSION,
        FRAMEWORK
    } type;
} keys[] = {
    {"arch", "RUNNER_GPU_ARCH", WORD},
    {"product", "RUNNER_GPU_PRODUCT", WORD},
    {"fp8", "RUNNER_GPU_FP8", WORD},
    {"gpus", "RUNNER_GPU_COUNT", NUMBER},
    {"wavefront", "RUNNER_GPU_WAVEFRONT", NUMBER},
    {"vram", "RUNNER_GPU_VRAM_BYTES", SIZE},
    {"rocm", "RUNNER_ROCM_VERSION", VERSION},
    {"driver", "RUNNER_GPU_DRIVER", VERSION},
    {"framework", "RUNNER_ROCM_VERSION", FRAMEWORK},
};

/* Each test returns 1 if the condition holds, 0 if not, and -EINVAL if it cannot be read. */
static int test_word(const char *actual, const char *condition) {
    bool negated = after_prefix(condition, "!="), listed = false;

    if (!negated && *condition != '=')
        return -EINVAL;

    _cleanup_free_ char *words = xstrdup(condition + strspn(condition, "!="));
    for (char *rest = words, *word; (word = strsep(&rest, "|"));) {
        if (!*trim(word))
            return -EINVAL;
        listed |= strcasecmp(trim(word), actual) == 0;
    }
    return listed != negated;
}

static int test_number(const struct key *key, const char *actual, const char *condition) {
    unsigned comparison = comparison_parse(&condition);
    uint64_t have = 0, wanted;

    condition += strspn(condition, " ");
    if ((key->type == SIZE ? parse_bytes(condition, &wanted) : parse_u64(condition, 10, &wanted)) <
        0)
        return -EINVAL;
    parse_u64(actual, 10, &have);
    /* A "192 GB" part has a few MiB less, which its firmware keeps. */
    if (key->type == SIZE && have < wanted && wanted - have < wanted / 100)
        have = wanted;
    return comparison_holds(comparison, (have > wanted) - (have < wanted));
}

/* The ROCm release, as major.minor, for which a framework was built; NULL if its version does not
 * say. It reads "2.3.0+rocm6.0.2", vLLM's "0.9.2+rocm641" and torch.version.hip's
 * "6.4.43482-0f2d6". */
static char *framework_release(const char *version) {
    const char *tag = strcasestr(version, "rocm"), *number = tag ? tag + strlen("rocm") : version;
    size_t major = strspn(number, DIGITS),
           minor = major && number[major] == '.' ? strspn(number + major + 1, DIGITS) : 0;

    if (minor > 0)
        return tag || (number[major + 1 + minor] == '.' &&
                       strspn(number + major + minor + 2, DIGITS) >= 5)
                   ? xstrndup(number, major + 1 + minor)
                   : NULL;
    return tag && (major == 2 || major == 3) ? xasprintf("%c.%c", number[0], number[1]) : NULL;
}

static int test_framework(const char *host, const char *condition, char **ret_reason) {
    const char *version = condition + strspn(condition, "= ");
    _cleanup_free_ char *release = framework_release(version);

    if (*condition != '=' || !*version)
        return -EINVAL;
    if (release && *host && version_in_range(host, release) > 0)
        return true;
    if (release)
        *ret_reason = xasprintf("the framework (%s) was built for ROCm %s, and the host has %s",
                                version, release, *host ? host : "no ROCm");
    else if (strstr(version, "+cu") || strstr(version, "+cpu"))
        *ret_reason = xasprintf("the framework (%s) is not a ROCm build", version);
    else
        *ret_reason = xasprintf(
            "the framework's version (%s) names no ROCm release; give torch.version.hip instead",
            version);
    return false;
}

static int test(const struct key *key, const char *condition, const json_t *variables,
                char **ret_reason) {
    const char *actual = json_get_string(variables, key->variable);
    uint64_t bytes;

    if (key->type == FRAMEWORK)
        return test_framework(actual, condition, ret_reason);

    int r;
    if (key->type == WORD)
        r = test_word(actual, condition);
    else if (key->type == VERSION)
        r = version_in_range(actual, condition + (*condition == '=' && condition[1] != '='));
    else
        r = test_number(key, actual, condition);
    if (r < 0 || (r > 0 && *actual))
        return r;

    bool is_size = key->type == SIZE && parse_u64(actual, 10, &bytes) >= 0;
    const char *shown = *actual ? actual : "none";
    *ret_reason = xasprintf("the job needs %s%s, and this runner has %s", key->name, condition,
                            is_size ? BYTES(bytes) : shown);
    return false;
}

static int test_one(const char *requirement, const json_t *variables, json_t *unmet) {
    size_t length = strcspn(requirement, "<>=! ");
    _cleanup_free_ char *name = xstrndup(requirement, length), *reason = NULL;
    const char *condition = requirement + length + strspn(requirement + length, " ");
    struct nearest nearest = {.word = name};
    _cleanup_text_ struct text known = {0};

    FOR_EACH(key, keys, ELEMENTSOF(keys)) {
        nearest_offer(&nearest, key->name);
        text_join(&known, ", ", "%s", key->name);
        if (strcasecmp(key->name, name) != 0)
            continue;
        if (!*condition || !strchr("<>=!", *condition) ||
            test(key, condition, variables, &reason) < 0)
            return complain(EXIT_USAGE,
                            "--require: cannot read \"%s\"; write it like arch=gfx942, gpus>=2, "
                            "vram>=128G or rocm>=6.0",
                            requirement);
        if (reason)
            json_array_append_new(unmet, json_text(reason));
        return 0;
    }
    if (!*nearest.best)
        return complain(EXIT_USAGE, "--require: there is no \"%s\"; there are %s", name,
                        known.data);
    return complain(EXIT_USAGE, "--require: there is no \"%s\"; did you mean \"%s\"?", name,
                    nearest.best);
}

int require(const char *list, const json_t *variables, bool as_json) {
    _cleanup_json_ json_t *unmet = json_array(), *result = NULL;
    _cleanup_free_ char *copy = xstrdup(list);
    const json_t *reason;
    size_t i;

    /* In "rocm>=6.0,<7" the second part has the key of the first. */
    _cleanup_free_ char *requirement = xstrdup("");
    for (char *rest = copy, *part; (part = strsep(&rest, ","));) {
        part = trim(part);
        replace_string(&requirement,
                       xasprintf("%.*s%s",
                                 strspn(part, "<>=!") ? (int)strcspn(requirement, "<>=!") : 0,
                                 requirement, part));
        if (test_one(requirement, variables, unmet) != 0)
            return EXIT_USAGE;
    }

    result = json_pack("{sb sO sO}", "met", json_array_size(unmet) == 0, "unmet", unmet, "env",
                       variables);
    if (as_json)
        print_json(result);
    json_array_foreach(as_json ? NULL : unmet, i, reason) {
        if (is_empty(getenv("GITHUB_ACTIONS")))
            complain(0, "%s", json_string_value(reason));
        else
            workflow_annotate("error", UNMET_TITLE, json_string_value(reason));
    }
    return json_array_size(unmet) == 0 ? EXIT_HEALTHY : EXIT_UNHEALTHY;
}
