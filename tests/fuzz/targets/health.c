/* What a peer may send to the health socket. */
#include <sys/socket.h>

#include "daemon/api/health-socket.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    _cleanup_(sd_event_unrefp) sd_event *event = NULL;
    _cleanup_text_ struct text reply = {0};
    struct grpc_server *server;
    int idle[2], line[2];

    text_addf(&reply, "a message");
    if (sd_event_new(&event) < 0 || socketpair(AF_UNIX, SOCK_STREAM, 0, idle) < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, line) < 0 ||
        grpc_server_new(event, idle[0], HEALTH_METHOD, &reply, &server) < 0)
        abort();
    grpc_server_adopt(server, line[0]);
    if (write(line[1], data, size) > 0)
        while (sd_event_run(event, 0) > 0)
            continue;
    grpc_server_free(server);
    close(idle[1]);
    close(line[1]);
    return 0;
}
