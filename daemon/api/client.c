/* One connection: who is at its other end, and its answer. */
#include "common/cgroup.h"
#include "common/quantity.h"
#include "daemon/api/server-private.h"

/* Callers that do not read can make us keep this much, in answers that no socket buffer takes. */
#define UNSENT_MAX_BYTES (32 * MIB)
#define SMALL_ANSWER_BYTES (64 * KIB)

void client_reset(struct client *client) {
    free(client->request.method);
    free(client->request.path);
    json_decref(client->request.body);
    json_decref(client->request.result);
    answer_done(&client->request.answer);
    client->request = (struct request){0};
    text_done(&client->upload);
    free(TAKE_PTR(client->answer));
    client->server->unsent_bytes -= client->answer_size;
    client->answer_size = 0;
    client->state = CLIENT_READING;
}

void client_remove(struct client *client) {
    struct server *server = client->server;
    size_t count = 0;

    FOR_EACH(each, server->clients, server->n_clients)
        if (*each != client)
            server->clients[count++] = *each;
    server->n_clients = count;
    client->quota->n_connections--;
    client_reset(client);
    free(client);
}

/* A job that has sudo in its pod is not the node's operator. */
bool peer_is_operator(const struct ucred *peer) {
    char cgroup[1024], pod[POD_UID_SIZE], own_pod[POD_UID_SIZE];

    if (peer->uid != 0 && peer->uid != geteuid())
        return false;
    /* One that is outside our pid namespace is above us. */
    if (peer->pid == 0)
        return true;
    return process_read_cgroup(peer->pid, cgroup, sizeof(cgroup)) >= 0 &&
           (!cgroup_pod_uid(cgroup, pod) ||
            (process_read_pod_uid(getpid(), own_pod) && streq(pod, own_pod)));
}

bool quota_is_exempt(const struct quota *quota) {
    return quota->job.pid == 0 && (quota->uid == 0 || quota->uid == geteuid());
}

void request_reply_text(struct request *request, enum http_status status, const char *content_type,
                        char *text) {
    struct client *client = (struct client *)((char *)request - offsetof(struct client, request));

    size_t size = strlen(text);

    if (size > SMALL_ANSWER_BYTES && client->server->unsent_bytes + size > UNSENT_MAX_BYTES &&
        !quota_is_exempt(client->quota)) {
        replace_string(&text,
                       xstrdup("{\"error\":\"too many large answers are waiting to be read\"}\n"));
        size = strlen(text);
        status = HTTP_TOO_MANY;
        content_type = JSON_CONTENT_TYPE;
    }
    client->server->unsent_bytes += size;
    client->answer_size = size;
    client->answer = text;
    client->content_type = content_type;
    client->status = status;
    if (client_is_suspended(client))
        MHD_resume_connection(client->connection);
    client->state = CLIENT_ANSWERED;
}

void request_reply(struct request *request, enum http_status status, json_t *body) {
    _cleanup_free_ char *text = must(json_dumps(body, JSON_COMPACT));

    json_decref(body);
    request_reply_text(request, status, JSON_CONTENT_TYPE, xasprintf("%s\n", text));
}

void request_refuse(struct request *request, enum http_status status, const char *format, ...) {
    _cleanup_free_ char *message = XFORMAT(format);
    request_reply(request, status, json_pack("{so}", "error", json_text(message)));
}
