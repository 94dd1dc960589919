/* A listener's log, which any job of its user can write. */
#include <assert.h>

#include "common/text.h"
#include "probes/runner/listener-story.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    _cleanup_free_ char *log = xstrndup((const char *)data, size);
    struct listener_story story = listener_story_parse(log);

    assert(!story.has_conflict || story.lacks_session);
    return 0;
}
