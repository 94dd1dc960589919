/* What the clients of outside services share. All of it blocks, and none of it logs. */
#pragma once

#include "common/http.h"
#include "common/json.h"

/* Why a call failed. It never holds a secret. */
struct trouble {
    char text[400];
    uint64_t wait_usec; /* how long the service wants to be left alone; else 0 */
    bool wait_doubles;  /* it named no time, so each further refusal means longer */
    bool is_final;      /* the request was dropped, since asking again would not help */
};

/* Returns `error`. */
int trouble_set(struct trouble *trouble, int error, const char *format, ...) _printf_(3, 4);
/* A server may echo what it was sent. */
void trouble_hide(struct trouble *trouble, const char *secret);

/* Reads a file of text, however it was saved, without the space around it. */
int secret_read(const char *path, char **ret, struct trouble *trouble);
/* The same for one that goes into a header, and so must be one word. */
int token_read(const char *path, char **ret, struct trouble *trouble);
/* A key for signing. One that is not text is taken byte for byte. */
int key_read(const char *path, struct text *ret, struct trouble *trouble);

/* From Retry-After, in seconds or as a date; 0 if there is none. */
uint64_t reply_retry_usec(const struct http_reply *reply);
