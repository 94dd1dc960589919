#include "common/decode.h"

#include <iconv.h>

#define REPLACEMENT "\xef\xbf\xbd"

/* The first matching mark wins, and that of UTF-32LE starts like that of UTF-16LE. */
static struct encoding {
    const char *name, *mark;
    size_t mark_size, unit_size;
    iconv_t converter;
} encodings[] = {
    {"UTF-32LE", "\xff\xfe\0\0", 4, 4}, {"UTF-32BE", "\0\0\xfe\xff", 4, 4},
    {"UTF-16LE", "\xff\xfe", 2, 2},     {"UTF-16BE", "\xfe\xff", 2, 2},
    {"UTF-8", "\xef\xbb\xbf", 3, 1},    {"UTF-8", "", 0, 1},
};

static int load(struct encoding *encoding) {
    iconv_t converter = encoding->converter ?: iconv_open("UTF-8", encoding->name);

    if ((intptr_t)converter == -1)
        return negative_errno();
    encoding->converter = converter;
    return 0;
}

int decode_init(void) {
    int r = 0;

    FOR_EACH(encoding, encodings, ELEMENTSOF(encodings))
        r = r ?: load(encoding);
    return r;
}

static bool is_cut_short(iconv_t converter, char *bytes, size_t size) {
    char scratch[16], *end = scratch;

    return iconv(converter, &bytes, &size, &end, &(size_t){sizeof(scratch)}) == (size_t)-1 &&
           errno == EINVAL;
}

void decode_text(const char *data, size_t size, struct text *ret) {
    struct encoding *encoding = encodings;

    while (size < encoding->mark_size || memcmp(data, encoding->mark, encoding->mark_size) != 0)
        encoding++;
    /* A missing converter is fatal, as a lack of memory is. */
    if (load(encoding) < 0)
        abort();

    char *rest = (char *)data + encoding->mark_size;
    text_add(ret, "", 0);
    for (size_t n_left = size - encoding->mark_size; n_left > 0;) {
        char chunk[4096], *end = chunk;
        int error =
            iconv(encoding->converter, &rest, &n_left, &end, &(size_t){sizeof(chunk)}) == (size_t)-1
                ? errno
                : 0;

        text_add(ret, chunk, (size_t)(end - chunk));
        if (error == 0 || error == E2BIG)
            continue;
        /* A character that breaks off becomes a single U+FFFD, however many bytes it has. */
        size_t n_bad = MIN(encoding->unit_size, n_left);

        while (n_bad < n_left &&
               is_cut_short(encoding->converter, rest, MIN(n_bad + encoding->unit_size, n_left)))
            n_bad = MIN(n_bad + encoding->unit_size, n_left);

        text_add(ret, REPLACEMENT, strlen(REPLACEMENT));
        rest += n_bad;
        n_left -= n_bad;
    }
}
