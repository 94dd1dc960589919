/* A request that an operator writes on the Node, and the stream of a watch that brings it. */
#include <assert.h>

#include "clients/kubernetes.h"
#include "daemon/api/request-words.h"
#include "tests/fuzz/fuzz.h"

static bool has_request(const json_t *node, void *userdata) {
    return node_annotation(node, REQUEST_ANNOTATION) != NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    _cleanup_free_ char *text = xstrndup((const char *)data, size);
    _cleanup_text_ struct text stream = {0};
    _cleanup_json_ json_t *body = NULL;
    struct watch watch = {.is_wanted = has_request};
    enum verb verb;

    _cleanup_free_ char *refusal = request_words_parse(text, &verb, &body);
    assert(refusal || !json_object_get(body, "gpu") || *json_get_string(body, "gpu"));

    for (size_t at = 0; at < size; at += 7) {
        text_add(&stream, (const char *)data + at, MIN(7, size - at));
        if (watch_take_events(&watch, &stream))
            break;
    }
    json_decref(watch.found);
    json_decref(watch.status);
    return 0;
}
