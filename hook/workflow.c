#include "hook/workflow.h"

#include <stdio.h>

#include "common/file.h"
#include "common/unicode.h"

#define ENV_FILE_NAME "runner-health.env"
#define NAME_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

/* The runner takes "::" for a command only at the start of a line, where our prefix stands. The
 * older "##[" counts anywhere, so we break it up. */
static void print_escaped(const char *text, const char *percent_encoded) {
    _cleanup_free_ char *clean = unicode_clean(xstrdup(text));

    for (const char *at = clean; *at; at++)
        if (strchr(percent_encoded, *at))
            printf("%%%02X", (unsigned)*at);
        else if (*at == '[' && at - clean >= 2 && after_prefix(at - 2, "##"))
            fputs(" [", stdout);
        else
            putchar(*at);
}

void workflow_print(const char *format, ...) {
    _cleanup_free_ char *line = XFORMAT(format);
    fputs("runner-health: ", stdout);
    print_escaped(line, "");
    putchar('\n');
}

void workflow_annotate(const char *level, const char *title, const char *text) {
    printf("::%s title=", streq(level, "error") ? "error" : "warning");
    print_escaped(title, "%:,");
    fputs("::", stdout);
    print_escaped(text, "%");
    putchar('\n');
}

/* Writes all of the text or none, because half a line on a full disk would fail the step. */
static int write_whole(const char *path, int flags, const struct text *text) {
    _cleanup_close_ int fd =
        open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK | O_NOCTTY | flags, 0644);
    if (fd < 0)
        return negative_errno();

    off_t size = lseek(fd, 0, SEEK_END);
    int r = file_write_all(fd, text_string(text), text->length);
    return r < 0 && ftruncate(fd, size) < 0 ? negative_errno() : r;
}

void workflow_summarise(const json_t *summary) {
    const char *path = getenv("GITHUB_STEP_SUMMARY");
    _cleanup_text_ struct text text = {0};
    const json_t *line;
    size_t i;

    if (!summary || is_empty(path))
        return;
    text_addf(&text, "\n### Runner node\n\n%s\n\n```text\n", json_get_string(summary, "headline"));
    /* Markdown is inert within a fence, and a line that starts with a bar cannot close one. */
    json_array_foreach(json_object_get(summary, "lines"), i, line) {
        _cleanup_free_ char *clean = unicode_clean(xstrdup(json_string_value(line) ?: ""));

        text_addf(&text, "| %s\n", clean);
    }
    text_addf(&text, "```\n");
    write_whole(path, O_APPEND, &text);
}

/* Only plain NAME=VALUE lines are written, since anything else in GITHUB_ENV would fail the step.
 * With `keep_own`, variables that are already set are left out. */
static int write_variables(const char *path, int flags, const json_t *variables, bool keep_own) {
    _cleanup_text_ struct text lines = {0};
    const json_t *value;
    const char *name;

    json_object_foreach((json_t *)variables, name, value) {
        const char *text = json_string_value(value);

        if (text && *name && !name[strspn(name, NAME_LETTERS)] && !strpbrk(text, "\r\n") &&
            !(keep_own && getenv(name)))
            text_addf(&lines, "%s=%s\n", name, text);
    }
    return write_whole(path, flags, &lines);
}

int workflow_export(const json_t *variables) {
    const char *path = getenv("GITHUB_ENV");

    return is_empty(path) || json_object_size(variables) == 0
               ? 0
               : write_variables(path, O_APPEND, variables, true);
}

char *workflow_write_env_file(const json_t *variables) {
    const char *folder = getenv("RUNNER_TEMP");
    _cleanup_free_ char *path = is_empty(folder) ? NULL : xasprintf("%s/" ENV_FILE_NAME, folder);

    return path && write_variables(path, O_TRUNC, variables, false) >= 0 ? TAKE_PTR(path) : NULL;
}
