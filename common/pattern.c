#include "common/pattern.h"

#include <string.h>

#include "common/text.h"

/* A pattern has at most one '~', so this recurses once. */
/* NOLINTNEXTLINE(misc-no-recursion) */
const char *pattern_match(const char *text, const char *pattern) {
    for (; *pattern; pattern++) {
        size_t length = *text == *pattern;

        for (const char *rest; *pattern == '~' && *text; text++)
            if ((rest = pattern_match(text, pattern + 1)))
                return rest;
        if (*pattern == '*')
            length = strcspn(text, (char[]){' ', pattern[1], '\0'});
        else if (*pattern == '#' || *pattern == '+')
            length = *pattern == '+' && *text == '0' ? 0 : strspn(text, DIGITS);
        if (length == 0 || *pattern == '~')
            return NULL;
        text += length;
    }
    return text;
}
