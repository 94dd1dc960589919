/* The kernel's machine code, for each architecture. */
#pragma once

#include <stddef.h>

struct code {
    const char *arch;
    const char *start, *end;
};

/* Returns NULL if we have no code for the architecture. */
const struct code *code_find(const char *arch);
