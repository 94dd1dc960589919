#include "clients/api.h"

#include <stdio.h>

#include "common/decode.h"
#include "common/file.h"
#include "common/quantity.h"

#define SECRET_MAX_BYTES (64 * KIB)
#define RETRY_MAX_USEC USEC_PER_HOUR
/* A message that was cut to fit may end in part of a secret, so we search for only this much of it.
 */
#define TELLING_LENGTH 8

int trouble_set(struct trouble *trouble, int error, const char *format, ...) {
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(trouble->text, sizeof(trouble->text), format, arguments);
    va_end(arguments);
    return error;
}

void trouble_hide(struct trouble *trouble, const char *secret) {
    _cleanup_free_ char *start = xstrndup(secret ?: "", TELLING_LENGTH);
    char *found = *start ? strstr(trouble->text, start) : NULL;

    if (found)
        copy_string(found, sizeof(trouble->text) - (size_t)(found - trouble->text), "(hidden)");
}

int secret_read(const char *path, char **ret, struct trouble *trouble) {
    _cleanup_text_ struct text raw = {0}, content = {0};
    int r = file_read(path, SECRET_MAX_BYTES, &raw, NULL);

    if (r < 0)
        return trouble_set(trouble, r, "cannot read %s: %s", path, error_text(r));
    decode_text(raw.data, raw.length, &content);
    if (content.length == 0 || !*trim(content.data))
        return trouble_set(trouble, -ENODATA, "%s is empty", path);
    *ret = xstrdup(trim(content.data));
    return 0;
}

int token_read(const char *path, char **ret, struct trouble *trouble) {
    _cleanup_free_ char *token = NULL;
    int r = secret_read(path, &token, trouble);

    if (r < 0)
        return r;
    for (const char *letter = token; *letter; letter++)
        if (*letter <= ' ' || *letter > '~' || *letter == '"' || *letter == '\'')
            return trouble_set(trouble, -EBADMSG,
                               "%s must hold the token alone, on one line and without quotes",
                               path);
    *ret = TAKE_PTR(token);
    return 0;
}

/* A short binary key can pass for UTF-16, so a UTF-16 file counts as text only if it is all ASCII.
 */
static bool is_text(const struct text *raw, const struct text *decoded) {
    bool is_utf8 = ends_with(raw->data, decoded->data) && strlen(raw->data) == raw->length;

    for (size_t i = 0; i < decoded->length; i++) {
        unsigned char letter = (unsigned char)decoded->data[i];

        if (letter > '~' ? !is_utf8 : letter < ' ' && !(letter && strchr(WHITESPACE, letter)))
            return false;
    }
    return true;
}

int key_read(const char *path, struct text *ret, struct trouble *trouble) {
    _cleanup_text_ struct text raw = {0}, decoded = {0};
    int r = file_read(path, SECRET_MAX_BYTES, &raw, NULL);

    if (r < 0)
        return trouble_set(trouble, r, "cannot read %s: %s", path, error_text(r));
    decode_text(raw.data, raw.length, &decoded);
    if (is_text(&raw, &decoded))
        text_addf(ret, "%s", trim(decoded.data));
    else
        text_add(ret, raw.data, raw.length);
    return ret->length > 0 ? 0 : trouble_set(trouble, -ENODATA, "%s is empty", path);
}

uint64_t reply_retry_usec(const struct http_reply *reply) {
    struct tm date = {0};
    char value[64];
    uint64_t seconds;

    if (!http_reply_header(reply, "Retry-After", value, sizeof(value)))
        return 0;
    if (parse_u64(value, 10, &seconds) >= 0)
        return MIN(seconds, RETRY_MAX_USEC / USEC_PER_SEC) * USEC_PER_SEC;
    if (!strptime(value, "%a, %d %b %Y %T GMT", &date))
        return 0;
    return MIN(
        usec_between(clock_usec(CLOCK_REALTIME), (uint64_t)MAX(timegm(&date), 0) * USEC_PER_SEC),
        RETRY_MAX_USEC);
}
