#include "hook/output.h"

#include <stdio.h>

#include "common/alloc.h"
#include "common/unicode.h"

int complain(int status, const char *format, ...) {
    _cleanup_free_ char *message = unicode_clean(XFORMAT(format));
    fflush(stdout);
    fprintf(stderr, "runner-health: %s\n", message);
    return status;
}

void print_json(const json_t *value) {
    json_dumpf(value, stdout, JSON_INDENT(2));
    putchar('\n');
}
