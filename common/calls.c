#include "common/calls.h"

const struct field patience_fields[] = {
    FIELD(struct patience, "patience_ms", patience_msec),
    FIELD(struct patience, "waited_ms", waited_msec),
    {0},
};

const struct field wait_notice_fields[] = {
    FIELD(struct wait_notice, "waiting", reason),
    {0},
};

const struct field wait_request_fields[] = {
    FIELD(struct wait_request, "gate", is_gate),
    FIELD(struct wait_request, "runs_as_root", runs_as_root),
    {0},
};

const struct field wait_reply_fields[] = {
    FIELD(struct wait_reply, "proceed", proceed),
    FIELD(struct wait_reply, "verdict", verdict),
    FIELD(struct wait_reply, "cause", cause, .flags = FIELD_OMIT_EMPTY),
    FIELD(struct wait_reply, "files", files, .flags = FIELD_OMIT_EMPTY),
    {0},
};
