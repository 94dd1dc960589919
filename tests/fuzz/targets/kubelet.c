/* The kubelet's replies. The first byte says whether the rest is a message or the whole stream. */
#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "tests/fuzz/fuzz.h"

static struct sockaddr_un address = {AF_UNIX};
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct text stream;
static int listener;

static void *serve(void *unused) {
    for (int fd; (fd = accept(listener, NULL, NULL)) >= 0; close(fd)) {
        char ignored[4096];

        pthread_mutex_lock(&lock);
        send(fd, stream.data, stream.length, MSG_NOSIGNAL);
        pthread_mutex_unlock(&lock);
        shutdown(fd, SHUT_WR);
        while (read(fd, ignored, sizeof(ignored)) > 0)
            continue;
    }
    abort();
}

static void start_server(void) {
    pthread_t thread;

    PRINT_STRING(address.sun_path, "%s/kubelet", fuzz_folder());
    listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        listen(listener, 4) < 0 || pthread_create(&thread, NULL, serve, NULL) != 0)
        abort();
}

/* HTTP/2: empty settings, status 200, the message with its prefix, and grpc-status 0. */
static void add_framed(const uint8_t *message, size_t size) {
    static const char head[] = "\0\0\0\4\0\0\0\0\0\0\0\1\1\4\0\0\0\1\x88",
                      tail[] = "\0\0\17\1\5\0\0\0\1\0\13grpc-status\1\60";
    const uint8_t frame[14] = {
        [1] = (size + 5) >> 8, [2] = size + 5, [8] = 1, [12] = size >> 8, [13] = size};

    text_add(&stream, head, sizeof(head) - 1);
    text_add(&stream, (const char *)frame, sizeof(frame));
    text_add(&stream, (const char *)message, size);
    text_add(&stream, tail, sizeof(tail) - 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct subject subject = subject_of_node(fuzz_gpu().world);
    struct settings settings = *subject.settings;

    if (size < 2)
        return 0;
    if (!*address.sun_path)
        start_server();
    pthread_mutex_lock(&lock);
    text_done(&stream);
    stream = (struct text){0};
    if (data[0] % 2)
        add_framed(data + 1, size - 1);
    else
        text_add(&stream, (const char *)data + 1, size - 1);
    pthread_mutex_unlock(&lock);

    COPY_STRING(settings.kubernetes.kubelet_socket, address.sun_path);
    COPY_STRING(settings.kubernetes.pod_logs, fuzz_folder());
    subject.settings = &settings;
    free(fuzz_probe(PROBE_pods, &subject));
    return 0;
}
