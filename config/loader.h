/* Builds a config line by line. Its files and its saved form are both read through this, so both
 * get the same checks. The header is private to config/. */
#pragma once

#include "config/config.h"

/* Where the reading of a file, or of a saved config, has got to. The functions that take a loader
 * return NULL, or an allocated message that stops the reading. Their `origin` is FILE:LINE. */
struct loader {
    struct config *config;
    char kind[NAME_SIZE]; /* the first word of the current header; empty before any */
    struct section *section;
    bool is_restoring; /* the lists in a saved config have been added up already */
};

char *loader_take_header(struct loader *loader, const char *kind, const char *label,
                         const char *origin);
char *loader_take_value(struct loader *loader, const char *key, const char *value,
                        const char *origin);
char *loader_take_remark(struct loader *loader, const char *key, const char *remark,
                         const char *origin);
/* Works out the node's settings, and makes the checks that need every line to have been read. */
char *config_complete(struct config *config);
