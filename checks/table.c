#include "checks/table.h"

#define CHECK_ROW(symbol, name, reach) [CHECK_##symbol] = &check_##symbol,
static const struct check *const table[CHECK_COUNT] = {CHECK_LIST(CHECK_ROW)};

const struct check *check_get(enum check_id id) {
    return table[id];
}
