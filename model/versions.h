/* The versions of the software under a job, which are the first thing to compare when one node
 * fails where others pass. node/view/versions.h gathers them. */
#pragma once

#include "common/fields.h"

#define VERSION_TEXT_SIZE 256

enum version_kind {
    VERSION_KERNEL,
    VERSION_DRIVER,
    VERSION_FIRMWARE,
    VERSION_DOCKER,
    VERSION_KIND_COUNT,
};

/* Each text is safe to show, and empty if the version is not known. Where GPUs or engines differ,
 * the text has all their versions, as in "27.1.1/28.0.4". */
struct versions {
    char of[VERSION_KIND_COUNT][VERSION_TEXT_SIZE];
};

extern const struct field versions_fields[];

const char *version_kind_name(enum version_kind kind);
/* Returns a line such as "kernel 6.8.0, driver 6.12.12, firmware (VBIOS 113-M3000100-102, SMC
 * 0x00556f00), Docker 28.0.4". What is not known is left out. */
char *versions_describe(const struct versions *versions);
