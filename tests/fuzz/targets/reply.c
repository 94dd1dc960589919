/* The daemon's reply, as the hook reads it and writes it out. */

#include "common/http-reply.h"
#include "hook/workflow.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    _cleanup_(http_reply_done) struct http_reply framed = {0};
    const json_t *item;
    size_t i;

    if (http_reply_parse((const char *)data, size, true, &framed) < 0)
        return 0;
    _cleanup_json_ json_t *reply = json_loads(text_string(&framed.body), 0, NULL);

    setenv("GITHUB_ENV", "/dev/null", true);
    setenv("GITHUB_STEP_SUMMARY", "/dev/null", true);
    json_array_foreach(json_object_get(reply, "log"), i, item)
        workflow_print("%s", json_string_value(item) ?: "");
    json_array_foreach(json_object_get(reply, "annotations"), i, item)
        workflow_annotate(json_get_string(item, "level"), json_get_string(item, "title"),
                          json_get_string(item, "text"));
    workflow_summarise(json_object_get(reply, "summary"));
    workflow_export(json_object_get(reply, "env"));
    return 0;
}
