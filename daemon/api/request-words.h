/* Reads a request that an operator has written on the Node, such as "hold --gpu 05:00.0". It has
 * the words of the command line, and becomes the body that the command would send to the socket. */
#pragma once

#include "common/json.h"

#define REQUEST_WORDS_MAX 1000

enum verb {
    VERB_HOLD,
    VERB_RELEASE,
    VERB_CLEAR,
    VERB_REPAIR,
};

/* Returns why the text is refused, or NULL. The caller frees that and, either way, *ret_body. */
char *request_words_parse(const char *text, enum verb *ret_verb, json_t **ret_body);
