#include "config/list.h"

#define QUOTES "\"'"

static void end_item(struct text *item, struct text *list) {
    const char *word = item->length ? trim(item->data) : "";

    if (*word)
        text_join(list, ",", "%s", word);
    text_done(item);
}

/* True if one pair of brackets encloses the whole list, unlike those of a pattern such as "[ab]*".
 */
static bool is_in_brackets(const char *typed) {
    int depth = 0;

    for (const char *at = typed; *at && *typed == '['; at++) {
        depth += (*at == '[') - (*at == ']');
        if (depth == 0)
            return at[1] == '\0';
    }
    return false;
}

int list_normalise(const char *typed, bool splits_at_spaces, char **ret) {
    _cleanup_free_ char *inside =
        is_in_brackets(typed) ? xstrndup(typed + 1, strlen(typed) - 2) : xstrdup(typed);
    _cleanup_text_ struct text list = {0}, item = {0};
    char quote = '\0';

    for (const char *at = inside; *at; at++) {
        if (*at == quote) {
            if (at[1] && !strchr(",; ", at[1]))
                return -EINVAL;
            quote = '\0';
        } else if (strchr(QUOTES, *at)) {
            if (quote || (at > inside && !strchr(",; ", at[-1])))
                return -EINVAL;
            quote = *at;
        } else if (!strchr(",;", *at) && !(*at == ' ' && splits_at_spaces)) {
            text_add(&item, at, 1);
            continue;
        }
        end_item(&item, &list);
    }
    if (quote)
        return -EINVAL;
    end_item(&item, &list);
    *ret = text_take(&list);
    return 0;
}

bool list_any(const char *list, bool (*visit)(const char *item, void *userdata), void *userdata) {
    _cleanup_free_ char *copy = xstrdup(list);

    for (char *rest = copy, *item; (item = strsep(&rest, ","));) {
        if (*item && visit(item, userdata))
            return true;
        for (char *words = strchr(item, ' ') ? item : NULL, *word; (word = strsep(&words, " "));)
            if (*word && visit(word, userdata))
                return true;
    }
    return false;
}
