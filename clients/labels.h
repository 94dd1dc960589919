/* Sets of runner labels, and the templates for hardware labels. A set is a JSON array of strings,
 * which is the form that GitHub takes. Labels compare without regard to case, as they do there. */
#pragma once

#include "common/json.h"

#define FOR_EACH_LABEL(label, labels)                                                        \
    for (size_t label##_index = 0; label##_index < json_array_size(labels); label##_index++) \
        for (const char *(label) = json_string_value(json_array_get(labels, label##_index)); \
             (label); (label) = NULL)

/* Splits a list at its commas. */
json_t *labels_parse(const char *list);
bool labels_have(const json_t *labels, const char *label);
void labels_add(json_t *labels, const char *label);
void labels_remove(json_t *labels, const char *label);

/* Fills in {arch}, {product} and {count}. A template whose value is not known is left out. */
json_t *labels_expand(const char *templates, const json_t *job_variables);
/* Whether one of the templates would give this label for some hardware. */
bool label_fits_template(const char *templates, const char *label);
