#include "daemon/api/exporter.h"

#include "common/file.h"
#include "common/log.h"

#include "daemon/api/socket.h"

#define RETRY_USEC (5 * USEC_PER_SEC)

static void on_request(void *node) {
    node_wake(node);
}

void exporter_update(struct exporter *exporter, struct node *node) {
    const char *address = node_world(node)->settings->metrics.listen;
    bool is_new = !streq_ptr(exporter->address, address);

    if (is_new) {
        exporter_done(exporter);
        *exporter = (struct exporter){.address = xstrdup(address)};
    }
    if (*address && !exporter->server && node_now(node).usec >= exporter->backoff.due_usec) {
        int fd = socket_listen_tcp(address);

        exporter->error =
            fd < 0 ? fd
                   : server_new(node_event(node), fd, NULL,
                                (struct server_owner){.on_request = on_request, .userdata = node},
                                &exporter->server);
        backoff_note_failure(&exporter->backoff, node_now(node).usec, RETRY_USEC, RETRY_USEC);
        if (exporter->error < 0 && is_new)
            log_error("cannot serve metrics on %s: %s", address, error_text(exporter->error));
    }
}

void exporter_add_problems(const struct exporter *exporter, json_t *problems) {
    if (exporter->error < 0)
        json_array_append_new(problems, json_textf("metrics cannot be served on %s: %s",
                                                   exporter->address, error_text(exporter->error)));
}

void exporter_done(struct exporter *exporter) {
    server_free(TAKE_PTR(exporter->server));
    free(TAKE_PTR(exporter->address));
}
