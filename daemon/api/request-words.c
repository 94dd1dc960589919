#include "daemon/api/request-words.h"

#include "common/text.h"

static const char *const verb_names[] = {[VERB_HOLD] = "hold",
                                         [VERB_RELEASE] = "release",
                                         [VERB_CLEAR] = "clear",
                                         [VERB_REPAIR] = "repair"};

static const struct word_option {
    const char *name, *key;
    enum {
        TAKES_NOTHING,
        TAKES_WORD,
        TAKES_SENTENCE, /* all the words up to the next option, so that it needs no quotes */
    } takes;
    uint64_t verbs; /* a mask */
} options[] = {
    {.name = "--gpu", .key = "gpu", .takes = TAKES_WORD, .verbs = UINT64_MAX},
    {.name = "--reason", .key = "reason", .takes = TAKES_SENTENCE, .verbs = BIT(VERB_HOLD)},
    {.name = "--accept", .key = "accept", .verbs = BIT(VERB_CLEAR)},
    {.name = "--reboot", .key = "reboot", .verbs = BIT(VERB_REPAIR)},
    {.name = "--dry-run", .key = "dry_run", .verbs = BIT(VERB_REPAIR)},
};

/* Returns the next word, or NULL at the end. */
static char *take_word(char **rest) {
    if (*rest)
        *rest += strspn(*rest, WHITESPACE);
    return is_empty(*rest) ? NULL : strsep(rest, WHITESPACE);
}

/* Whether a word follows that is no option. A dash that stands alone belongs to a sentence. */
static bool has_plain_word(const char *rest) {
    const char *word = rest ? rest + strspn(rest, WHITESPACE) : "";

    return *word && (*word != '-' || strcspn(word, WHITESPACE) == 1);
}

static json_t *unquote(const char *text) {
    size_t length = strlen(text);

    if (length >= 2 && strchr("\"'", *text) && text[length - 1] == *text)
        return json_textf("%.*s", (int)length - 2, text + 1);
    return json_text(text);
}

static char *find_verb(const char *word, enum verb *ret) {
    struct nearest nearest = {.word = word};

    for (size_t i = 0; i < ELEMENTSOF(verb_names); i++) {
        *ret = (enum verb)i;
        if (streq(word, verb_names[i]))
            return NULL;
        nearest_offer(&nearest, verb_names[i]);
    }
    return nearest_explain(&nearest, "request", "begin with hold, release, clear or repair");
}

/* `attached` is what followed an equals sign, or NULL. An empty value is refused, since an unset
 * shell variable must not turn a request for one GPU into one for the whole node. */
static char *take_value(const struct word_option *option, const char *attached, char **rest,
                        json_t *body) {
    _cleanup_text_ struct text value = {0};

    if (json_object_get(body, option->key))
        return xasprintf("%s may be given only once", option->name);
    if (option->takes == TAKES_NOTHING) {
        json_object_set_new(body, option->key, json_true());
        return attached ? xasprintf("%s takes no value", option->name) : NULL;
    }
    text_addf(&value, "%s", attached ?: "");
    while (has_plain_word(*rest) &&
           (option->takes == TAKES_SENTENCE || (!attached && value.length == 0)))
        text_join(&value, " ", "%s", take_word(rest));
    json_object_set_new(body, option->key, unquote(text_string(&value)));
    return *json_get_string(body, option->key) ? NULL : xasprintf("%s needs a value", option->name);
}

static char *take_option(enum verb verb, char *word, char **rest, json_t *body) {
    struct nearest nearest = {.word = strsep(&word, "=")};
    _cleanup_text_ struct text known = {0};

    FOR_EACH(option, options, ELEMENTSOF(options)) {
        if (!(option->verbs & BIT(verb)))
            continue;
        if (streq(option->name, nearest.word))
            return take_value(option, word, rest, body);
        nearest_offer(&nearest, option->name);
        text_join(&known, ", ", "%s", option->name);
    }

    _cleanup_free_ char *hint = xasprintf("%s takes %s", verb_names[verb], text_string(&known));
    return nearest_explain(&nearest, "option", hint);
}

char *request_words_parse(const char *text, enum verb *ret_verb, json_t **ret_body) {
    _cleanup_free_ char *copy = xstrdup(text);
    json_t *body = *ret_body = must(json_object());
    char *rest = copy;

    if (strlen(text) > REQUEST_WORDS_MAX)
        return xasprintf("a request has at most %d bytes", REQUEST_WORDS_MAX);

    char *refusal = find_verb(take_word(&rest) ?: "", ret_verb);
    for (char *word; !refusal && (word = take_word(&rest));) {
        if (*word == '-')
            refusal = take_option(*ret_verb, word, &rest, body);
        else if (*ret_verb == VERB_CLEAR && !json_object_get(body, "check"))
            json_object_set_new(body, "check", json_text(word));
        else
            refusal =
                xasprintf("\"%.80s\" is not expected here; name one GPU with --gpu ADDRESS", word);
    }
    return refusal;
}
