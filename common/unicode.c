#include "common/unicode.h"

#define MALFORMED UINT32_MAX

/* Returns the bytes used. A malformed sequence uses its longest valid prefix, at least one byte. */
static size_t next_utf8(const uint8_t *bytes, size_t size, uint32_t *ret) {
    uint8_t lead = bytes[0];
    size_t length = 2U + (lead >= 0xe0) + (lead >= 0xf0);
    uint8_t low = 0x80, high = 0xbf;
    uint32_t code = lead & (0x7fU >> length);

    *ret = lead < 0x80 ? lead : MALFORMED;
    if (lead < 0xc2 || lead > 0xf4)
        return 1;
    /* After these leads, a narrower range for the second byte rules out overlong forms, surrogates
     * and codes beyond U+10FFFF. */
    if (lead == 0xe0)
        low = 0xa0;
    else if (lead == 0xf0)
        low = 0x90;
    else if (lead == 0xed)
        high = 0x9f;
    else if (lead == 0xf4)
        high = 0x8f;
    for (size_t i = 1; i < length; i++, low = 0x80, high = 0xbf) {
        if (i >= size || bytes[i] < low || bytes[i] > high)
            return i;
        code = code << 6 | (bytes[i] & 0x3fU);
    }
    *ret = code;
    return length;
}

static bool is_printable(uint32_t code) {
    bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
    bool breaks_or_reorders =
        (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);

    return code != MALFORMED && !control && !breaks_or_reorders;
}

char *unicode_clean(char *string) {
    for (size_t at = 0, size = strlen(string); at < size;) {
        uint32_t code = (uint8_t)string[at];
        size_t length = code < 0x80 ? 1 : next_utf8((const uint8_t *)string + at, size - at, &code);

        if (!is_printable(code))
            memset(string + at, '?', length);
        at += length;
    }
    return string;
}

size_t unicode_width(const char *string) {
    size_t width = 0;

    for (; *string; string++)
        width += (*string & 0xc0) != 0x80;
    return width;
}
