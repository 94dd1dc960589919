/* The history's file, up to its summary and its words. */
#include <assert.h>

#include "node/storage/history.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    _cleanup_json_ json_t *history = NULL;
    const json_t *object;
    size_t i;

    fuzz_write("history.jsonl", data, size);
    struct gpu_stay stays[] = {
        {.identity.unique_id = 1, .address = "0000:05:00.0", .until_wall_usec = BIT(50)},
        {.identity.unique_id = 1, .address = "0000:26:00.0", .since_wall_usec = BIT(50)},
    };
    struct history_filter filter = {.since_wall_usec = size % 3 == 0 ? BIT(51) : 0,
                                    .until_wall_usec = UINT64_MAX,
                                    .limit = 3,
                                    .stays = {.items = stays, .count = ELEMENTSOF(stays)}};

    COPY_STRING(filter.gpu, size % 4 == 0 ? stays[1].address : "");
    int r = history_read(fuzz_folder(), &filter, NULL, &history);
    assert(r == 0);
    json_array_foreach(json_object_get(history, "records"), i, object) {
        _cleanup_record_ struct history_record record = {0};

        r = history_record_from_json(object, &record);
        assert(r == 0);
        json_decref(history_record_describe(&record));
    }
    return 0;
}
