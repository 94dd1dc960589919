#include "daemon/api/exporter.h"

#include "common/file.h"
#include "common/log.h"
#include "daemon/api/routes.h"
#include "daemon/api/socket.h"

#define RETRY_USEC (5 * USEC_PER_SEC)

static void handle(struct request *request, void *daemon) {
    if (!streq(request->path, "/metrics"))
        request_refuse(request, HTTP_NOT_FOUND, "only /metrics is served here");
    else
        routes_handle(request, daemon);
}

void exporter_update(struct daemon *daemon) {
    struct exporter *exporter = &daemon->exporter;
    const char *address = daemon->node->world.settings->metrics.listen;
    bool is_new = !streq_ptr(exporter->address, address);

    if (is_new) {
        exporter_done(exporter);
        *exporter = (struct exporter){.address = xstrdup(address)};
    }
    if (*address && !exporter->server && daemon->node->now.usec >= exporter->retry_usec) {
        int fd = socket_listen_tcp(address);

        exporter->error =
            fd < 0 ? fd
                   : server_new(daemon->event, fd, NULL,
                                (struct server_owner){daemon_on_request, .userdata = daemon},
                                &exporter->server);
        exporter->retry_usec = daemon->node->now.usec + RETRY_USEC;
        if (exporter->error < 0 && is_new)
            log_error("cannot serve metrics on %s: %s", address, error_text(exporter->error));
    }
    if (exporter->server)
        server_dispatch(exporter->server, handle, daemon);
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
