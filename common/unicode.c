#include "common/unicode.h"

#define MALFORMED UINT32_MAX
#define REPLACEMENT 0xfffd

static bool is_surrogate(uint32_t code) {
    return code >= 0xd800 && code <= 0xdfff;
}

/* Returns the bytes used. A malformed sequence uses its longest valid prefix, at least one byte. */
static size_t next_utf8(const uint8_t *bytes, size_t size, uint32_t *ret) {
    uint8_t lead = bytes[0];
    size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
    uint8_t low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    uint32_t code = lead & (0x7fU >> length);

    *ret = lead < 0x80 ? lead : MALFORMED;
    if (lead < 0xc2 || lead > 0xf4)
        return 1;
    for (size_t i = 1; i < length; i++, low = 0x80, high = 0xbf) {
        if (i >= size || bytes[i] < low || bytes[i] > high)
            return i;
        code = code << 6 | (bytes[i] & 0x3fU);
    }
    *ret = code;
    return length;
}

struct encoding {
    const char *mark;
    size_t mark_size;
    size_t unit_size;
    bool big_endian;
};

static uint32_t read_unit(const uint8_t *bytes, const struct encoding *encoding) {
    uint32_t unit = 0;

    for (size_t i = 0; i < encoding->unit_size; i++)
        unit = unit << 8 | bytes[encoding->big_endian ? i : encoding->unit_size - 1 - i];
    return unit;
}

static size_t next_wide(const uint8_t *bytes, size_t size, const struct encoding *encoding,
                        uint32_t *ret) {
    *ret = MALFORMED;
    if (size < encoding->unit_size)
        return size;

    uint32_t unit = read_unit(bytes, encoding);
    if (encoding->unit_size == 2 && unit >> 10 == 0xd800 >> 10 && size >= 4) {
        uint32_t second = read_unit(bytes + 2, encoding);
        if (second >> 10 == 0xdc00 >> 10) {
            *ret = 0x10000 + ((unit & 0x3ff) << 10 | (second & 0x3ff));
            return 4;
        }
    }
    if (!is_surrogate(unit) && unit <= 0x10ffff)
        *ret = unit;
    return encoding->unit_size;
}

static void add_utf8(struct text *text, uint32_t code) {
    size_t length = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    char bytes[4];

    for (size_t i = length - 1; i > 0; i--, code >>= 6)
        bytes[i] = (char)(0x80 | (code & 0x3f));
    bytes[0] = (char)(length == 1 ? code : (0xf00U >> length) | code);
    text_add(text, bytes, length);
}

void unicode_decode(const char *data, size_t size, struct text *ret) {
    /* UTF-32's little-endian mark starts like UTF-16's, so it goes first. */
    static const struct encoding encodings[] = {
        {"\xff\xfe\0\0", 4, 4, false}, {"\0\0\xfe\xff", 4, 4, true},  {"\xff\xfe", 2, 2, false},
        {"\xfe\xff", 2, 2, true},      {"\xef\xbb\xbf", 3, 1, false}, {"", 0, 1, false},
    };
    const struct encoding *encoding = encodings;

    while (size < encoding->mark_size || memcmp(data, encoding->mark, encoding->mark_size) != 0)
        encoding++;
    text_add(ret, "", 0);
    for (size_t at = encoding->mark_size; at < size;) {
        const uint8_t *bytes = (const uint8_t *)data + at;
        uint32_t code;

        at += encoding->unit_size == 1 ? next_utf8(bytes, size - at, &code)
                                       : next_wide(bytes, size - at, encoding, &code);
        add_utf8(ret, code == MALFORMED ? REPLACEMENT : code);
    }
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
