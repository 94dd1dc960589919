/* A runner's .env, read exactly as Runner.Listener reads it: nothing is trimmed, and there are no
 * comments, quotes or escapes. */
#pragma once

#include "common/quantity.h"

/* The runner reads a file of any size. Our limit is far above any real file. */
#define ENVFILE_MAX_BYTES MIB

struct env_line {
    unsigned number;
    const char *name;  /* the whole line, if it sets nothing */
    const char *value; /* NULL if the line sets nothing; empty if it removes the variable */
};

/* Ways in which a line does not do what it seems to. */
enum env_oddity {
    ENV_PLAIN,
    ENV_NO_ASSIGNMENT,
    ENV_EXPORT,
    ENV_ODD_NAME,
    ENV_QUOTES,
    ENV_COMMENT,
    ENV_PADDED_VALUE,
    ENV_EXPANSION,
    ENV_EMPTY_LIST,
};

/* Calls `visit` for each line. A line on which the runner fails to start ends the walk with
 * -EILSEQ, and its number in *ret_fatal_line. */
int envfile_parse(const char *data, size_t size,
                  void (*visit)(const struct env_line *line, void *userdata), void *userdata,
                  unsigned *ret_fatal_line);

enum env_oddity env_line_oddity(const struct env_line *line);
