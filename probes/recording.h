/* The recording behind `capture`: probes append all that they read below the sysroot to one file.
 * So a capture holds exactly what the probes need to run again elsewhere. */
#pragma once

#include "common/text.h"

/* The head of a record. The path follows, with its NUL, and then the content or the link's target.
 */
struct record {
    enum {
        RECORD_FILE,
        RECORD_FOLDER,
        RECORD_LINK
    } type;
    uint32_t mode; /* 0 if it is not known */
    uint32_t path_size, size;
};

/* A read that failed is kept as an empty file, beside one with this ending that holds the errno. */
#define RECORDED_ERROR_SUFFIX ".errno"

/* Nothing is recorded until this is called. */
int recording_open(const char *path);
bool recording_is_on(void);
void recording_add(struct record record, const char *path, const void *content);
void recording_add_text(const char *path, const char *format, ...) _printf_(2, 3);
