/* Text for people: aligned columns, wrapped paragraphs, and colour.
 *
 * Colour is used only on a terminal. A cell may hold text from a job, so control characters are
 * taken out of every cell. */
#pragma once

#include "common/text.h"

#define TABLE_COLUMNS_MAX 8

struct table {
    size_t n_columns;
    char **cells;
    size_t n_cells;
};

/* Cells fill rows from left to right; the first row is the heading. */
void table_add(struct table *table, const char *format, ...) _printf_(2, 3);
/* Starts a table. A NULL ends the headings. */
struct table table_new(const char *const *headings);
#define TABLE(...) table_new((const char *const[]){__VA_ARGS__, NULL})
/* Prints the table after an empty line, unless it has no rows, and frees it. */
void table_finish(struct table *table);

/* Prints a word, in the colour that it has as a status or a verdict. */
void print_coloured(const char *word);
/* Prints a paragraph within 80 columns. */
void print_wrapped(const char *indent, const char *text);
