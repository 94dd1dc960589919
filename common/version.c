#include "common/version.h"

#include <ctype.h>

#include "common/text.h"

enum {
    LESS = 1,
    EQUAL = 2,
    GREATER = 4,
};

unsigned comparison_parse(const char **cursor) {
    static const struct {
        const char *text;
        unsigned comparison;
    } operators[] = {
        {"<=", LESS | EQUAL}, {">=", GREATER | EQUAL}, {"!=", LESS | GREATER}, {"==", EQUAL},
        {"<", LESS},          {">", GREATER},          {"=", EQUAL},
    };

    FOR_EACH(each, operators, ELEMENTSOF(operators))
        if (after_prefix(*cursor, each->text)) {
            *cursor += strlen(each->text);
            return each->comparison;
        }
    return EQUAL;
}

bool comparison_holds(unsigned comparison, int sign) {
    if (sign == 0)
        return comparison & EQUAL;
    return comparison & (sign < 0 ? LESS : GREATER);
}

static unsigned long take_number(const char **cursor) {
    const char *start = *cursor;

    *cursor += strspn(start, DIGITS);
    return *cursor > start ? strtoul(start, NULL, 10) : 0;
}

/* Compares only as many parts as the bound has, and moves *bound past it. */
static int compare_with_bound(const char *version, const char **bound, int *ret_sign) {
    *bound += strspn(*bound, " ");
    for (*ret_sign = 0; isdigit((unsigned char)**bound); (*bound)++) {
        unsigned long own = take_number(&version), wanted = take_number(bound);

        *ret_sign = *ret_sign ?: (own > wanted) - (own < wanted);
        version += *version == '.';
        if (**bound != '.' || !isdigit((unsigned char)(*bound)[1])) {
            *bound += strspn(*bound, " ");
            return 0;
        }
    }
    return -EINVAL;
}

int version_in_range(const char *version, const char *range) {
    bool holds = true;

    do {
        int sign, upper_sign, span_sign;

        range += strspn(range, ", ");

        const char *start = range;
        unsigned comparison = comparison_parse(&range);
        bool is_bare = range == start;
        if (compare_with_bound(version, &range, &sign) < 0)
            return -EINVAL;
        if (!is_bare || (*range != '-' && !after_prefix(range, ".."))) {
            holds &= comparison_holds(comparison, sign);
            continue;
        }

        /* "6.2.0-66" is a build number, and must not pass for a span up to version 66. */
        const char *upper = range += *range == '-' ? 1 : 2;
        if (compare_with_bound(version, &range, &upper_sign) < 0 ||
            (upper[-1] == '-' && !memchr(upper, '.', (size_t)(range - upper))) ||
            compare_with_bound(start, &upper, &span_sign) < 0 || span_sign > 0)
            return -EINVAL;
        holds &= sign >= 0 && upper_sign <= 0;
    } while (*range && strchr(",<>=!", *range));
    return *range ? -EINVAL : holds;
}
