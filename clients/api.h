/* What the clients of outside services share: reading secrets, and describing a failure. They all
 * block, so the daemon calls them only in children. They never log, but return a struct trouble,
 * which a child can hand to its parent and a command can print. */
#pragma once

#include "common/http.h"
#include "common/json.h"

/* Why a call failed. The text is shown to users, so it must never hold a secret. */
struct trouble {
    char text[400];
    uint64_t wait_usec; /* how long the service wants to be left alone; else 0 */
    bool wait_doubles;  /* the service named no time, so each further refusal doubles the wait */
    bool is_final;      /* the request was dropped, since asking again would not help */
};

/* Sets the text, and returns `error` for the caller to return in turn. */
int trouble_set(struct trouble *trouble, int error, const char *format, ...) _printf_(3, 4);
/* Cuts the text off where the secret begins, since a server may echo what it was sent. */
void trouble_hide(struct trouble *trouble, const char *secret);

/* Reads a secret from a text file in UTF-8 or UTF-16, without the white space around it. */
int secret_read(const char *path, char **ret, struct trouble *trouble);
/* Like secret_read(), for a token. That goes into a header, so it must be a single word. */
int token_read(const char *path, char **ret, struct trouble *trouble);
/* Reads a key for signing. A text file is read as a secret is, and any other byte for byte. */
int key_read(const char *path, struct text *ret, struct trouble *trouble);

/* The wait that Retry-After asks for, in seconds or as a date; 0 if the reply has no such header.
 */
uint64_t reply_retry_usec(const struct http_reply *reply);
