/* The kernel's machine code, for each architecture. */
#pragma once

#include <stddef.h>

struct code {
    const char *arch;
    const char *start, *end;
};

/* NULL if there is none for it. */
const struct code *code_find(const char *arch);
