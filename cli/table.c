#include "cli/table.h"

#include <stdio.h>
#include <unistd.h>

#include "common/unicode.h"

#define WRAP_COLUMNS 80

static bool wants_colour(void) {
    return isatty(STDOUT_FILENO) && is_empty(getenv("NO_COLOR")) &&
           !streq_ptr(getenv("TERM"), "dumb");
}

static void print_styled(const char *style, const char *text) {
    if (style && wants_colour())
        printf("\033[%sm%s\033[0m", style, text);
    else
        fputs(text, stdout);
}

void print_coloured(const char *word) {
    static const char *const styles[][2] = {
        {"ok", "32"},     {"healthy", "32"},     {"warn", "33"},      {"unknown", "35"},
        {"fail", "1;31"}, {"unhealthy", "1;31"}, {"latched", "1;31"},
    };
    const char *style = NULL;

    for (size_t i = 0; i < ELEMENTSOF(styles); i++)
        if (streq(styles[i][0], word))
            style = styles[i][1];
    print_styled(style, word);
}

struct table table_new(const char *const *headings) {
    struct table table = {0};

    for (; headings[table.n_columns]; table.n_columns++)
        table_add(&table, "%s", headings[table.n_columns]);
    return table;
}

void table_add(struct table *table, const char *format, ...) {
    *ARRAY_APPEND(table->cells, table->n_cells) = unicode_clean(XFORMAT(format));
}

static void print_rows(const struct table *table) {
    size_t widths[TABLE_COLUMNS_MAX] = {0};

    for (size_t i = 0; i < table->n_cells; i++)
        widths[i % table->n_columns] =
            MAX(widths[i % table->n_columns], unicode_width(table->cells[i]));
    putchar('\n');
    for (size_t i = 0; i < table->n_cells; i++) {
        size_t column = i % table->n_columns;

        if (i < table->n_columns)
            print_styled("1", table->cells[i]);
        else
            print_coloured(table->cells[i]);
        if (column + 1 == table->n_columns)
            putchar('\n');
        else
            printf("%*s", (int)(widths[column] - unicode_width(table->cells[i]) + 2), "");
    }
}

void table_finish(struct table *table) {
    if (table->n_columns > 0 && table->n_cells > table->n_columns)
        print_rows(table);
    FOR_EACH(cell, table->cells, table->n_cells)
        free(*cell);
    free(table->cells);
}

void print_wrapped(const char *indent, const char *text) {
    size_t room = WRAP_COLUMNS - strlen(indent);

    while (*text) {
        size_t length = strlen(text);

        if (length > room) {
            const char *space = memrchr(text, ' ', room + 1);
            length = space ? (size_t)(space - text) : strcspn(text, " ");
        }
        printf("%s%.*s\n", indent, (int)length, text);
        text += length + strspn(text + length, " ");
    }
}
