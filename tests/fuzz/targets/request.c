/* The bytes that a caller sends, through the server and its routes. */
#include "common/file.h"
#include "daemon/api/routes.h"
#include "daemon/api/socket.h"
#include "daemon/jobs/job-record.h"
#include "node/private.h"
#include "tests/fuzz/fuzz.h"

static void handle(struct request *request, void *api) {
    _cleanup_record_ struct history_record record = {0};
    struct job_description description = {0};
    _cleanup_free_ char *error = NULL;

    /* Only a real worker's request would get this far. */
    fields_read(job_description_fields, &description, request->body);
    job_record_introduce(&record.job, &description);
    /* That route would start a child. */
    if (streq(request->path, "/v1/history"))
        history_filter_parse(request->body, 0, &(struct history_filter){0}, &error);
    else
        routes_handle(request, api);
}

static void on_request(void *userdata) {
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    _cleanup_(sd_event_unrefp) sd_event *event = NULL;
    _cleanup_free_ char *path = xasprintf("%s/socket", fuzz_folder());
    struct daemon daemon;
    int ends[2];
    bool made;

    fuzz_daemon_start(&daemon, NULL);
    if (sd_event_new(&event) < 0 ||
        server_new(event, socket_listen(path, &made), path, (struct server_owner){on_request},
                   &daemon.server) < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) < 0 ||
        file_write_all(ends[0], (const char *)data, size) < 0)
        abort();

    server_adopt(daemon.server, ends[1]);
    for (int pass = 0; pass < 3; pass++) {
        sd_event_run(event, 0);
        daemon.parts.node->now = moment_now();
        server_dispatch(daemon.server, handle, &daemon.parts);
    }
    daemon_done(&daemon);
    close(ends[0]);
    return 0;
}
