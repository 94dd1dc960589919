/* Parsing the value of each type of setting.
 *
 * Common spellings are all accepted. A value that could be read in two ways is refused, with a
 * message that says what a right one looks like. */
#include <ctype.h>
#include <inttypes.h>

#include "common/address.h"
#include "common/quantity.h"
#include "common/unicode.h"
#include "common/version.h"
#include "config/github-url.h"
#include "config/gpu-list.h"
#include "config/list.h"
#include "config/settings.h"

static uint64_t share_of(uint64_t total, uint64_t permyriad) {
    return (uint64_t)((long double)total * (long double)permyriad / 10000);
}

bool limit_is_below(const struct limit *limit, uint64_t value, uint64_t total) {
    return (limit->has_amount || limit->has_share) &&
           (!limit->has_amount || value < limit->amount) &&
           (!limit->has_share ||
            value < MAX(share_of(total, limit->permyriad), limit->permyriad > 0));
}

bool limit_is_above(const struct limit *limit, uint64_t value, uint64_t total) {
    return (limit->has_amount || limit->has_share) &&
           (!limit->has_amount || value > limit->amount) &&
           (!limit->has_share || value > share_of(total, limit->permyriad));
}

static int find_word(const char *words, const char *word) {
    size_t length = strlen(word);

    for (int index = 0;; index++) {
        size_t word_length = strcspn(words, "|");
        if (word_length == length && strncasecmp(words, word, length) == 0)
            return index;
        if (!words[word_length])
            return -EINVAL;
        words += word_length + 1;
    }
}

static int parse_bool(const char *value) {
    if (find_word("yes|true|on|1|y", value) >= 0)
        return true;
    return find_word("no|false|off|0|n", value) >= 0 ? false : -EINVAL;
}

/* Where the choices include a yes and a no, every spelling of those is taken. */
static int parse_choice(const char *choices, const char *value) {
    int index = find_word(choices, value), truth = parse_bool(value);

    if (index < 0 && truth >= 0)
        index = find_word(choices, truth ? "yes" : "no");
    if (index < 0 && truth >= 0)
        index = find_word(choices, truth ? "on" : "off");
    return index;
}

char *setting_choice(const struct setting *setting, int index) {
    const char *word = setting->choices;

    for (; index > 0; index--)
        word = strchr(word, '|') + 1;
    return xstrndup(word, strcspn(word, "|"));
}

static int parse_limit(const char *value, bool in_bytes, struct limit *ret) {
    _cleanup_free_ char *copy = xstrdup(value);
    struct limit limit = {0};

    /* "1,5%" may be a decimal comma, and "50,000" a thousands separator. */
    for (const char *comma = strchr(value, ','); comma; comma = strchr(comma + 1, ','))
        if (comma > value && isdigit((unsigned char)comma[-1]) && isdigit((unsigned char)comma[1]))
            return -EINVAL;

    for (char *rest = find_word("none|off", value) >= 0 ? NULL : copy, *part;
         (part = strsep(&rest, ","));) {
        part = trim(part);
        if (ends_with(part, "%")) {
            if (limit.has_share || parse_percent(part, &limit.permyriad) < 0 ||
                limit.permyriad > 10000)
                return -EINVAL;
            limit.has_share = true;
        } else {
            if (limit.has_amount || (in_bytes ? parse_bytes(part, &limit.amount)
                                              : parse_u64(part, 10, &limit.amount)) < 0)
                return -EINVAL;
            limit.has_amount = true;
        }
    }
    *ret = limit;
    return 0;
}

static bool is_not_arch(const char *item, void *userdata) {
    const char *digits = after_prefix(item, "gfx");

    return !digits || strlen(digits) < 3 || digits[strspn(digits, "0123456789abcdef")];
}

static bool is_not_step(const char *item, void *userdata) {
    return !streq(item, "reset") && !streq(item, "reboot");
}

static bool is_not_image(const char *item, void *userdata) {
    return !is_made_of(item, ":/@._-*?[]!^") || strchr("-:", *item) || strstr(item, "://");
}

/* True if the list has traces of a syntax that we do not read, such as bars or curly quotes. */
static bool has_odd_marks(const char *list) {
    return strpbrk(list, "|`") || strstr(list, "\xe2\x80") || ends_with(list, "\\") ||
           (*list == '(' && ends_with(list, ")")) || !strchr(list, '[') != !strchr(list, ']');
}

static bool has_odd_separator(const char *list) {
    return strpbrk(list, "{}") || has_odd_marks(list);
}

static bool are_absolute(char *paths) {
    /* Colons may separate the paths, as they do in $PATH. */
    for (char *colon; (colon = strstr(paths, ":/"));)
        *colon = ',';
    for (const char *comma = paths; (comma = strchr(comma, ',')); comma++)
        if (comma[1] != '/')
            return false;
    /* No shell expands the paths, so a variable would match nothing. */
    return *paths == '/' && !has_odd_separator(paths) && !strchr(paths, '$');
}

bool setting_is_list(const struct setting *setting) {
    enum value_type type = setting->type;

    return type == VALUE_ARCH || type == VALUE_GPUS || type == VALUE_TEMPLATES ||
           type == VALUE_LABELS || type == VALUE_IMAGES || type == VALUE_PROCESSES ||
           type == VALUE_PATHS || type == VALUE_NAMESPACES || type == VALUE_STEPS;
}

static bool normalise_path(char *path) {
    char *out = path;

    for (const char *in = path; *in; in++)
        if (in == path || *in != '/' || (in[1] != '/' && in[1] != '\0'))
            *out++ = *in;
    *out = '\0';
    return path[0] == '/';
}

static bool is_unit_name(const char *name) {
    return is_made_of(name, ":-_.\\@") && ends_with(name, ".service") &&
           !ends_with(name, "@.service");
}

static bool has_known_fields(const char *templates) {
    for (const char *at = templates; (at = strchr(at, '{')); at++)
        if (!after_prefix(at, "{arch}") && !after_prefix(at, "{product}") &&
            !after_prefix(at, "{count}"))
            return false;
    return true;
}

/* Returns NULL for a good value, and otherwise what was expected. */
static const char *check_string(enum value_type type, char *value) {
    struct gpu_list gpus;

    if (!*value)
        return NULL;
    switch (type) {
    case VALUE_ARCH:
        make_lower(value);
        return list_any(value, is_not_arch, NULL) ? "an architecture such as gfx942" : NULL;
    case VALUE_LABELS:
        return has_odd_separator(value) ? "labels with commas between them" : NULL;
    case VALUE_IMAGES:
        return list_any(value, is_not_image, NULL)
                   ? "a list of images, such as rocm/pytorch:*, ubuntu"
                   : NULL;
    case VALUE_PROCESSES:
        return has_odd_separator(value) ? "a list of process names, such as sccache, redis*" : NULL;
    case VALUE_PATHS:
        return are_absolute(value) ? NULL
                                   : "a list of absolute paths without variables, such as "
                                     "/dev/shm/data, /tmp/cache-*";
    case VALUE_STEPS:
        make_lower(value);
        return list_any(value, is_not_step, NULL) ? "reset, reboot, or both with a comma" : NULL;
    case VALUE_NAMESPACES:
        return value[strspn(value, "abcdefghijklmnopqrstuvwxyz-," DIGITS)]
                   ? "a list of namespaces, such as arc-runners, buildkite"
                   : NULL;
    case VALUE_URL:
        return (after_prefix(value, "https://") || after_prefix(value, "http://")) &&
                       !strchr(value, ' ')
                   ? NULL
                   : "an address that starts with https:// or http://";
    case VALUE_GITHUB_URL:
        return github_url_parse(value, &(struct github_url){0}) >= 0
                   ? NULL
                   : "like https://github.com/ORG, .../OWNER/REPO or .../enterprises/NAME";
    case VALUE_TEMPLATES:
        if (has_odd_marks(value))
            return "labels with commas between them";
        return has_known_fields(value) ? NULL
                                       : "labels with no fields but {arch}, {product} and {count}";
    case VALUE_ADDRESS:
        return address_parse(value, &(struct sockaddr_storage){0}) >= 0
                   ? NULL
                   : "an address and a port, such as 127.0.0.1:9835, [::1]:9835 or :9835";
    case VALUE_PATH:
        return normalise_path(value) ? NULL : "an absolute path";
    case VALUE_CONTAINER:
        return is_made_of(value, "._-") ? NULL : "a container's name, as `docker ps` shows it";
    case VALUE_UNIT:
        return is_unit_name(value) ? NULL : "the full name of a service, such as runner@a.service";
    case VALUE_VERSIONS:
        return version_in_range("0", value) >= 0
                   ? NULL
                   : "a version or a range, such as 6.4, 6.2-6.4 or \">=6.2, <7\"";
    case VALUE_GPUS:
        return gpu_list_parse(value, &gpus) >= 0
                   ? NULL
                   : "a list such as \"0-3\", \"0000:05:00.0, 0000:26:00.0\" or \"renderD128\"";
    default:
        return NULL;
    }
}

bool url_has_login(const char *url) {
    const char *host = strstr(url, "://");

    return host && memchr(host + 3, '@', strcspn(host + 3, "/"));
}

static char *assign_string(const struct setting *setting, const char *value, char *field) {
    _cleanup_free_ char *copy = xstrdup(value);

    if (strlen(value) >= setting->size)
        return xasprintf("at most %zu bytes", setting->size - 1);
    if (strlen(value) < setting->min)
        return xstrdup("given");
    for (char *tab; (tab = strchr(copy, '\t'));)
        *tab = ' ';

    _cleanup_free_ char *clean = unicode_clean(xstrdup(copy));
    if (!streq(clean, copy) || strstr(copy, "\xef\xbf\xbd"))
        return xstrdup("UTF-8 text without control characters");

    if (setting_is_list(setting)) {
        bool splits_at_spaces = setting->type == VALUE_ARCH || setting->type == VALUE_GPUS ||
                                setting->type == VALUE_IMAGES;

        free(TAKE_PTR(copy));
        if (list_normalise(clean, splits_at_spaces, &copy) < 0)
            return xstrdup(
                "a list with commas between its items, and any quotes around whole items");
    }
    const char *expected = check_string(setting->type, copy);
    if (setting->type == VALUE_URL && !setting_is_hidden(setting) && url_has_login(copy))
        expected = "an address without a user or a password";
    if (expected)
        return xstrdup(expected);
    copy_string(field, setting->size, copy);
    return NULL;
}

static char *list_choices(const char *choices) {
    struct text list = {0};

    for (const char *last = strrchr(choices, '|'); *choices; choices++)
        if (*choices == '|')
            text_addf(&list, "%s", choices == last ? " or " : ", ");
        else
            text_add(&list, choices, 1);
    return text_take(&list);
}

/* Returns NULL on success, and otherwise what was expected. */
static char *assign(const struct setting *setting, const char *value, void *field) {
    uint64_t number;
    int r;

    switch (setting->type) {
    case VALUE_BOOL:
        r = parse_bool(value);
        if (r < 0)
            return xstrdup("yes or no");
        *(bool *)field = r;
        return NULL;
    case VALUE_CHOICE:
        r = parse_choice(setting->choices, value);
        if (r < 0)
            return list_choices(setting->choices);
        *(int *)field = r;
        return NULL;
    case VALUE_NUMBER:
        if (parse_u64(value, 10, &number) < 0 || number < setting->min || number > setting->max)
            return xasprintf("a whole number from %" PRIu64 " to %" PRIu64, setting->min,
                             setting->max);
        *(uint64_t *)field = number;
        return NULL;
    case VALUE_DURATION:
        if (setting->may_be_auto && strcasecmp(value, "auto") == 0)
            number = DURATION_AUTO;
        else if (parse_duration(value, &number) < 0 || number < setting->min ||
                 number > setting->max)
            return xasprintf("a time from %s to %s, %s %s", DURATION(setting->min),
                             DURATION(setting->max), setting->may_be_auto ? "or" : "such as",
                             setting->default_value);
        *(uint64_t *)field = number;
        return NULL;
    case VALUE_BYTES:
        if (parse_bytes(value, &number) < 0 || number < setting->min || number > setting->max)
            return xasprintf("a size from %s to %s", BYTES(setting->min), BYTES(setting->max));
        *(uint64_t *)field = number;
        return NULL;
    case VALUE_BYTE_LIMIT:
        return parse_limit(value, true, field) < 0
                   ? xstrdup("a size with its unit, a percentage, both (\"20GiB, 5%\") or none")
                   : NULL;
    case VALUE_COUNT_LIMIT:
        return parse_limit(value, false, field) < 0
                   ? xstrdup("a number, a percentage, both (\"50000, 2%\") or none")
                   : NULL;
    default:
        return assign_string(setting, value, field);
    }
}

int setting_assign(const struct setting *setting, const char *value, struct settings *settings,
                   char **ret_error) {
    _cleanup_free_ char *expected = assign(setting, value, (char *)settings + setting->offset);

    if (!expected)
        return 0;
    /* Any job can read the error, so a value that may be secret is left out. A token may have been
     * typed where the path of its file belongs. */
    if (setting_is_hidden(setting) || url_has_login(value) || ends_with(setting->key, "_file"))
        *ret_error = xasprintf("[%s] %s must be %s", setting->section, setting->key, expected);
    else
        *ret_error = xasprintf("[%s] %s must be %s, not \"%.80s\"", setting->section, setting->key,
                               expected, value);
    return -EINVAL;
}
