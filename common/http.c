#include "common/http.h"

/* libcurl's type-checking macros would hide the functions whose addresses we load. */
#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>

#include "common/clock.h"
#include "common/file.h"
#include "common/library.h"
#include "common/product.h"

#define STREAM_PROBE_SEC 15L

/* clang-format off */
#define SYMBOLS(X) \
    X(curl_global_init) \
    X(curl_easy_init) \
    X(curl_easy_cleanup) \
    X(curl_easy_setopt) \
    X(curl_easy_perform) \
    X(curl_easy_getinfo) \
    X(curl_slist_append) \
    X(curl_slist_free_all)
/* clang-format on */

static struct { SYMBOLS(LIBRARY_MEMBER) } loaded;

static void handle_done(CURL **curl) {
    loaded.curl_easy_cleanup(*curl);
}

static void lines_done(struct curl_slist **lines) {
    loaded.curl_slist_free_all(*lines);
}

struct sink {
    struct text *text;
    size_t *room;
    const struct http_request *stream; /* set if its on_body is to be called */
    bool has_enough;
};

static size_t collect(char *data, size_t size, size_t count, void *userdata) {
    struct sink *sink = userdata;

    size *= count;
    if (size > *sink->room)
        return 0;
    text_add(sink->text, data, size);
    *sink->room -= size;
    if (sink->stream) {
        size_t length = sink->text->length;

        sink->has_enough = sink->stream->on_body(sink->text, sink->stream->userdata);
        *sink->room += length - sink->text->length;
    }
    return sink->has_enough ? 0 : size;
}

static int translate_error(CURL *curl, CURLcode code) {
    long os_error = 0;

    switch (code) {
    case CURLE_OUT_OF_MEMORY:
        return -ENOMEM;
    case CURLE_OPERATION_TIMEDOUT:
        return -ETIMEDOUT;
    case CURLE_WRITE_ERROR:
        return -EFBIG;
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_RESOLVE_PROXY:
        return -EHOSTUNREACH;
    case CURLE_URL_MALFORMAT:
        return -EINVAL;
    case CURLE_GOT_NOTHING:
    case CURLE_RECV_ERROR:
    case CURLE_SEND_ERROR:
    case CURLE_PARTIAL_FILE:
        return -ECONNRESET;
    case CURLE_SSL_CERTPROBLEM:
    case CURLE_SSL_CACERT_BADFILE:
    case CURLE_PEER_FAILED_VERIFICATION:
        return -EKEYREJECTED;
    case CURLE_COULDNT_CONNECT:
        loaded.curl_easy_getinfo(curl, CURLINFO_OS_ERRNO, &os_error);
        return os_error > 0 ? -(int)os_error : -ECONNREFUSED;
    default:
        return -EPROTO;
    }
}

/* We open the socket ourselves to notice a lack of descriptors, which libcurl would report as a
 * server that cannot be reached. */
static curl_socket_t open_socket(void *userdata, curlsocktype purpose,
                                 struct curl_sockaddr *address) {
    int fd = socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);

    if (fd < 0)
        file_note_shortage(negative_errno());
    return fd;
}

int http_load(void) {
    static const struct library_symbol symbols[] = {SYMBOLS(LIBRARY_ROW)};
    static bool is_loaded;

    is_loaded = is_loaded || (library_load("libcurl.so.4", symbols, ELEMENTSOF(symbols)) >= 0 &&
                              loaded.curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK);
    return is_loaded ? 0 : -ELIBACC;
}

static int perform(const struct http_request *request, struct http_reply *ret) {
    _cleanup_(http_reply_done) struct http_reply reply = {0};
    _cleanup_(lines_done) struct curl_slist *headers = NULL;
    _cleanup_(handle_done) CURL *curl = must(loaded.curl_easy_init());
    size_t room = request->max_size;
    struct sink header_sink = {.text = &reply.headers, .room = &room},
                body_sink = {.text = &reply.body, .room = &room};

    loaded.curl_easy_setopt(curl, CURLOPT_URL, request->url);
    loaded.curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    /* To libcurl, an empty proxy means none, and no proxy means the environment's. */
    if (!request->proxy || *request->proxy)
        loaded.curl_easy_setopt(curl, CURLOPT_PROXY, request->proxy ?: "");
    loaded.curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
    loaded.curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    loaded.curl_easy_setopt(curl, CURLOPT_USERAGENT, "runner-health/" PRODUCT_VERSION);
    loaded.curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    loaded.curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS,
                            (long)MAX(request->timeout_usec / USEC_PER_MSEC, 1));
    loaded.curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, collect);
    loaded.curl_easy_setopt(curl, CURLOPT_HEADERDATA, &header_sink);
    loaded.curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
    loaded.curl_easy_setopt(curl, CURLOPT_WRITEDATA, &body_sink);
    loaded.curl_easy_setopt(curl, CURLOPT_SSLCERT, request->cert_file);
    loaded.curl_easy_setopt(curl, CURLOPT_SSLKEY, request->key_file);
    if (!is_empty(request->ca_file))
        loaded.curl_easy_setopt(curl, CURLOPT_CAINFO, request->ca_file);
    if (request->skip_verification) {
        loaded.curl_easy_setopt(curl, CURLOPT_SSL_VERIFYPEER, 0L);
        loaded.curl_easy_setopt(curl, CURLOPT_SSL_VERIFYHOST, 0L);
    }
    /* A stream has a long deadline and long silences, so a dead server must show in other ways. */
    if (request->on_body) {
        body_sink.stream = request;
        loaded.curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, STREAM_PROBE_SEC);
        loaded.curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
        loaded.curl_easy_setopt(curl, CURLOPT_TCP_KEEPIDLE, STREAM_PROBE_SEC);
        loaded.curl_easy_setopt(curl, CURLOPT_TCP_KEEPINTVL, STREAM_PROBE_SEC / 3);
    }
    if (request->json_body) {
        _cleanup_free_ char *type =
            xasprintf("Content-Type: %s", request->content_type ?: "application/json");

        headers =
            must(loaded.curl_slist_append(must(loaded.curl_slist_append(NULL, type)), "Expect:"));
        loaded.curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request->json_body);
        if (request->body_size > 0)
            loaded.curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE, (long)request->body_size);
    }
    for (const char *const *line = request->headers; line && *line; line++)
        headers = must(loaded.curl_slist_append(headers, *line));
    loaded.curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);

    CURLcode code = loaded.curl_easy_perform(curl);
    if (code != CURLE_OK && !body_sink.has_enough)
        return translate_error(curl, code);
    loaded.curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &reply.status);
    *ret = reply;
    reply = (struct http_reply){0};
    return 0;
}

int http_perform(const struct http_request *request, struct http_reply *ret) {
    return http_load() ?: perform(request, ret);
}

const char *http_error_text(int error) {
    switch (error) {
    case -EKEYREJECTED:
        return "its certificate is not trusted";
    case -EHOSTUNREACH:
        return "its host cannot be found or reached";
    case -EFBIG:
        return "its reply is too large";
    case -EBADMSG:
        return "its reply is not what we expect";
    default:
        return strerror(-error);
    }
}

char *http_escape(const char *string) {
    struct text escaped = {0};

    for (const char *letter = string; *letter; letter++)
        text_addf(&escaped, is_made_of((char[]){*letter, '\0'}, "-._~") ? "%c" : "%%%02X",
                  (unsigned char)*letter);
    return text_take(&escaped);
}
