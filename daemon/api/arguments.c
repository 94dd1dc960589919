#include "daemon/api/arguments.h"

static void read_name(const struct field *field, void *member, const json_t *value,
                      bool same_boot) {
    struct name_argument *name = member;

    name->is_given = !json_is_null(value);
    name->is_text = json_is_string(value);
    COPY_STRING(name->text, json_string_value(value) ?: "");
}

static void read_origin(const struct field *field, void *member, const json_t *value,
                        bool same_boot) {
    if (json_is_boolean(value))
        *(enum hook_origin *)member = json_is_true(value) ? HOOK_FROM_STEP : HOOK_FROM_RUNNER;
}

static const struct field_type field_name = {.read = read_name},
                               field_origin = {.read = read_origin};

static const struct field argument_fields[] = {
    FIELD_AS(&field_name, struct arguments, "runner", runner),
    FIELD_AS(&field_name, struct arguments, "gpu", gpu),
    FIELD_AS(&field_name, struct arguments, "check", check),
    FIELD(struct arguments, "reason", reason),
    FIELD(struct arguments, "for", duration),
    FIELD(struct arguments, "accept", accept),
    FIELD(struct arguments, "dry_run", dry_run),
    FIELD(struct arguments, "deep", deep),
    FIELD(struct arguments, "id", id),
    FIELD(struct arguments, "reboot", reboot),
    FIELD(struct arguments, "runner_name", runner_name),
    FIELD(struct arguments, "workspace", workspace),
    FIELD(struct arguments, "repository", repository),
    FIELD(struct arguments, "run_id", run_id),
    FIELD_AS(&field_origin, struct arguments, "from_step", origin),
    {0},
};

void arguments_read(struct arguments *arguments, const json_t *body) {
    fields_read(argument_fields, arguments, body);
    fields_read(patience_fields, &arguments->patience, body);
    fields_read(wait_request_fields, &arguments->wait, body);
}
