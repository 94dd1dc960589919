#include "model/versions.h"

#include "common/text.h"

const struct field versions_fields[] = {
    FIELD(struct versions, "kernel", of[VERSION_KERNEL], .flags = FIELD_NULL_IF_EMPTY),
    FIELD(struct versions, "driver", of[VERSION_DRIVER], .flags = FIELD_NULL_IF_EMPTY),
    FIELD(struct versions, "firmware", of[VERSION_FIRMWARE], .flags = FIELD_NULL_IF_EMPTY),
    FIELD(struct versions, "docker", of[VERSION_DOCKER], .flags = FIELD_NULL_IF_EMPTY),
    {0},
};

const char *version_kind_name(enum version_kind kind) {
    static const char *const names[VERSION_KIND_COUNT] = {
        [VERSION_KERNEL] = "kernel",
        [VERSION_DRIVER] = "driver",
        [VERSION_FIRMWARE] = "firmware",
        [VERSION_DOCKER] = "Docker",
    };

    return names[kind];
}

char *versions_describe(const struct versions *versions) {
    struct text text = {0};

    text_add(&text, "", 0);
    for (enum version_kind kind = 0; kind < VERSION_KIND_COUNT; kind++)
        if (*versions->of[kind])
            text_join(&text, ", ", kind == VERSION_FIRMWARE ? "%s (%s)" : "%s %s",
                      version_kind_name(kind), versions->of[kind]);
    return text_take(&text);
}
