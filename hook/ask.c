#include "hook/ask.h"

#include "common/calls.h"
#include "common/file.h"
#include "common/http-local.h"
#include "common/quantity.h"

/* A report or the history can be large. The answer to a POST cannot. */
#define POST_REPLY_MAX_BYTES MIB
#define GET_REPLY_MAX_BYTES (64 * MIB)

int ask_daemon(const char *socket_path, const char *route, const json_t *body,
               uint64_t timeout_usec, json_t **ret) {
    uint64_t deadline_usec = now_usec() + timeout_usec;
    _cleanup_free_ char *content = body ? must(json_dumps(body, JSON_COMPACT)) : NULL;
    _cleanup_(http_reply_done) struct http_reply reply = {0};
    _cleanup_close_ int fd = http_local_connect(socket_path, timeout_usec);
    struct http_local_request request = {body ? "POST" : "GET", route, content,
                                         usec_between(now_usec(), deadline_usec),
                                         body ? POST_REPLY_MAX_BYTES : GET_REPLY_MAX_BYTES};
    int r = fd < 0 ? fd : http_local_perform(fd, &request, &reply);

    if (r < 0)
        return r;
    _cleanup_json_ json_t *object = json_loads(text_string(&reply.body), 0, NULL);
    if (!json_is_object(object))
        return -EBADMSG;
    *ret = TAKE_PTR(object);
    return (int)reply.status;
}

const char *ask_explain_failure(int status, const json_t *reply) {
    return status < 0 ? error_text(status) : json_get_string(reply, "error");
}

char *ask_read_wait_reason(const json_t *reply) {
    struct wait_notice notice = {0};

    fields_read(wait_notice_fields, &notice, reply);
    return notice.reason;
}
