#include "cli/cli.h"

#include <stdio.h>

#include "common/file.h"
#include "common/quantity.h"
#include "common/unicode.h"
#include "hook/ask.h"
#include "hook/published.h"

/* A change gets longer, since the daemon may take a full measurement before it answers. */
#define READ_TIMEOUT_USEC (10 * USEC_PER_SEC)
#define CHANGE_TIMEOUT_USEC (40 * USEC_PER_SEC)

int load_config(const char *path, struct config **ret) {
    _cleanup_free_ char *error = NULL;

    return config_load(path, ret, &error) < 0 ? complain(EXIT_USAGE, "%s", error) : 0;
}

int load_visible_config(const struct arguments *arguments, struct config **ret) {
    _cleanup_free_ char *error = NULL;
    int r = config_load(arguments->config_path, ret, &error);

    if (r == -EACCES) {
        _cleanup_json_ json_t *public = published_read(arguments->socket_path);

        if (!public)
            complain(0, "%s, and the daemon has published no settings; the defaults are used",
                     error);
        free(TAKE_PTR(error));
        r = config_restore(json_object_get(public, "config"), ret, &error);
    }
    return r < 0 ? complain(EXIT_USAGE, "%s", error) : 0;
}

int try_daemon(const struct arguments *arguments, const char *route, const json_t *body,
               json_t **ret) {
    uint64_t default_usec = body ? CHANGE_TIMEOUT_USEC : READ_TIMEOUT_USEC;

    return ask_daemon(arguments->socket_path, route, body,
                      arguments->answer_timeout_usec ?: default_usec, ret);
}

int call_daemon(const struct arguments *arguments, const char *route, const json_t *body,
                json_t **ret) {
    _cleanup_json_ json_t *reply = NULL;
    int status = try_daemon(arguments, route, body, &reply);

    if (status < 0)
        return complain(EXIT_UNKNOWN,
                        "the daemon does not answer at %s: %s. Start it, or use `runner-health "
                        "check`, which needs none.",
                        arguments->socket_path, error_text(status));
    if (status != 200)
        return complain(status / 100 == 4 ? EXIT_USAGE : EXIT_UNKNOWN, "%s",
                        json_get_string(reply, "error"));
    *ret = TAKE_PTR(reply);
    return 0;
}

/* A struct within a reply, whose strings have yet to be looked at. */
struct part {
    const struct field *table;
    char *owner;
};

void reply_read(const struct field *table, void *owner, const json_t *reply) {
    _cleanup_free_ struct part *parts = NULL;
    size_t n_parts = 0;

    fields_read(table, owner, reply);
    *ARRAY_APPEND(parts, n_parts) = (struct part){.table = table, .owner = owner};
    for (size_t at = 0; at < n_parts; at++)
        for (const struct field *field = parts[at].table; field->key; field++) {
            char *member = parts[at].owner + field->offset;

            if (field->type == &field_string && !*(char **)member)
                *(char **)member = xstrdup("");
            else if (field->table && field->item_size == 0)
                *ARRAY_APPEND(parts, n_parts) =
                    (struct part){.table = field->table, .owner = member};
            else if (field->type == &field_list)
                for (size_t i = 0; i < *(size_t *)(member + field->count_distance); i++)
                    *ARRAY_APPEND(parts, n_parts) = (struct part){
                        .table = field->table, .owner = *(char **)member + i * field->item_size};
        }
}

const struct field listed_leftover_fields[] = {
    FIELD(struct listed_leftover, "runner", runner),
    FIELD(struct listed_leftover, "what", what),
    {0},
};

void print_lines(const char *prefix, const struct string_list *lines) {
    FOR_EACH(line, lines->items, lines->count)
        printf("%s%s\n", prefix, *line);
}
