/* What the commands share. */
#include "cli/cli.h"

#include <stdio.h>

#include "common/file.h"
#include "common/http.h"
#include "common/unicode.h"
#include "common/units.h"

/* A change may be answered only after a full measurement. */
#define READ_TIMEOUT_USEC (10 * USEC_PER_SEC)
#define CHANGE_TIMEOUT_USEC (40 * USEC_PER_SEC)

int complain(int status, const char *format, ...) {
    _cleanup_free_ char *message = unicode_clean(XFORMAT(format));
    fflush(stdout);
    fprintf(stderr, "runner-health: %s\n", message);
    return status;
}

void print_json(const json_t *value) {
    json_dumpf(value, stdout, JSON_INDENT(2));
    putchar('\n');
}

int exit_status_of(const char *verdict) {
    if (streq(verdict, "healthy"))
        return EXIT_HEALTHY;
    return streq(verdict, "unhealthy") ? EXIT_UNHEALTHY : EXIT_UNKNOWN;
}

int load_config(const char *path, struct config **ret) {
    _cleanup_free_ char *error = NULL;

    return config_load(path, ret, &error) < 0 ? complain(EXIT_USAGE, "%s", error) : 0;
}

int try_daemon(const struct arguments *arguments, const char *route, const json_t *body,
               json_t **ret) {
    _cleanup_(http_reply_done) struct http_reply reply = {0};
    _cleanup_free_ char *url = xasprintf("http://localhost%s", route);
    _cleanup_free_ char *content = body ? must(json_dumps(body, 0)) : NULL;

    if (access(arguments->socket_path, W_OK) < 0)
        return negative_errno();

    int r = http_perform(
        &(struct http_request){.url = url,
                               .unix_socket = arguments->socket_path,
                               .json_body = content,
                               .timeout_usec = body ? CHANGE_TIMEOUT_USEC : READ_TIMEOUT_USEC,
                               .max_size = 64 * MIB},
        &reply);
    if (r < 0)
        return r;
    *ret = json_loads(text_string(&reply.body), 0, NULL);
    return *ret ? (int)reply.status : -EBADMSG;
}

int call_daemon(const struct arguments *arguments, const char *route, const json_t *body,
                json_t **ret) {
    _cleanup_json_ json_t *reply = NULL;
    int status = try_daemon(arguments, route, body, &reply);

    if (status < 0)
        return complain(EXIT_UNKNOWN,
                        "the daemon does not answer at %s: %s. Start it, or use `runner-health "
                        "check`, which needs none.",
                        arguments->socket_path, error_text(status));
    if (status != 200)
        return complain(status / 100 == 4 ? EXIT_USAGE : EXIT_UNKNOWN, "%s",
                        json_get_string(reply, "error"));
    *ret = TAKE_PTR(reply);
    return 0;
}
