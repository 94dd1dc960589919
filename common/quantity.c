#include "common/quantity.h"

#include <ctype.h>
#include <sys/param.h>

#include "common/text.h"

struct unit {
    const char *names; /* each followed by a space */
    uint64_t factor;
};

static const struct unit byte_units[] = {
    {"TiB tb t ", TIB}, {"GiB gb g ", GIB}, {"MiB mb m ", MIB},
    {"KiB kb k ", KIB}, {"B bytes ", 1},    {0},
};

static const struct unit time_units[] = {
    {"d day days ", USEC_PER_DAY},
    {"h hr hour hours ", USEC_PER_HOUR},
    {"min m mins minute minutes ", USEC_PER_MINUTE},
    {"s sec secs second seconds ", USEC_PER_SEC},
    {"ms msec ", USEC_PER_MSEC},
    {0},
};

static const struct unit percent_units[] = {{"% ", 100}, {0}};

static uint64_t unit_factor(const struct unit *unit, const char *word, size_t length) {
    for (; unit->names; unit++)
        for (const char *name = unit->names; *name; name = strchr(name, ' ') + 1)
            if (strncasecmp(name, word, length) == 0 && name[length] == ' ')
                return unit->factor;
    return 0;
}

/* Reads one number and its unit, and moves *cursor past them. */
static int parse_quantity(const char **cursor, const struct unit *units, uint64_t *ret) {
    const char *at = *cursor;
    long double value = 0, scale = 1;

    if (!isdigit((unsigned char)*at))
        return -EINVAL;
    for (; isdigit((unsigned char)*at); at++)
        value = value * 10 + (*at - '0');
    if (*at == '.' && isdigit((unsigned char)at[1]))
        for (at++; isdigit((unsigned char)*at); at++) {
            value = value * 10 + (*at - '0');
            scale *= 10;
        }
    at += strspn(at, " \t");

    size_t length = strcspn(at, " \t0123456789");
    uint64_t factor = unit_factor(units, at, length);
    if (factor == 0)
        return -EINVAL;
    value = value * (long double)factor / scale;
    if (!(value < (long double)BIT(60)))
        return -ERANGE;
    *ret = (uint64_t)value;
    *cursor = at + length + strspn(at + length, " \t");
    return 0;
}

static int parse_single(const char *string, const struct unit *units, uint64_t *ret) {
    uint64_t value;
    int r = parse_quantity(&string, units, &value);

    if (r < 0)
        return r;
    if (*string)
        return -EINVAL;
    *ret = value;
    return 0;
}

int parse_bytes(const char *string, uint64_t *ret) {
    return parse_single(streq(string, "0") ? "0B" : string, byte_units, ret);
}

int parse_percent(const char *string, uint64_t *ret_permyriad) {
    return parse_single(string, percent_units, ret_permyriad);
}

int parse_duration(const char *string, uint64_t *ret_usec) {
    bool bare = string[strspn(string, "0123456789.")] == '\0';
    _cleanup_free_ char *with_unit = xasprintf("%s%s", string, bare ? "s" : "");
    uint64_t total_usec = 0;

    for (const char *cursor = with_unit; *cursor;) {
        uint64_t usec;
        int r = parse_quantity(&cursor, time_units, &usec);
        if (r < 0)
            return r;
        total_usec += usec;
        if (total_usec >= BIT(60))
            return -ERANGE;
    }
    *ret_usec = total_usec;
    return 0;
}

int parse_date(const char *string, uint64_t *ret_wall_usec) {
    struct tm parts = {0}, zone = {0};
    const char *rest = strptime(string, "%Y-%m-%d", &parts);
    uint64_t fraction_usec = 0;

    if (rest && *rest)
        rest = strptime(rest, "T%H:%M:%S", &parts);
    if (rest && *rest == '.')
        for (uint64_t unit = USEC_PER_SEC / 10; *++rest >= '0' && *rest <= '9'; unit /= 10)
            fraction_usec += unit * (uint64_t)(*rest - '0');
    if (rest && *rest)
        rest = strptime(rest, "%z", &zone);
    if (!rest || *rest)
        return -EINVAL;

    time_t seconds = timegm(&parts) - zone.tm_gmtoff;
    *ret_wall_usec = seconds < 0 ? 0 : (uint64_t)seconds * USEC_PER_SEC + fraction_usec;
    return 0;
}

static struct short_text format_quantity(uint64_t value, const struct unit *unit) {
    struct short_text text;

    while (unit[1].names && value < unit->factor)
        unit++;

    double scaled = (double)value / (double)unit->factor;
    int decimals = scaled < 10 && value % unit->factor != 0;
    PRINT_STRING(text.string, "%.*f %.*s", decimals, scaled, (int)strcspn(unit->names, " "),
                 unit->names);
    return text;
}

struct short_text format_bytes(uint64_t bytes) {
    return format_quantity(bytes, byte_units);
}

struct short_text format_duration(uint64_t usec) {
    return format_quantity(usec, time_units);
}

struct short_text format_date(uint64_t wall_usec) {
    struct short_text text = {""};
    time_t seconds = (time_t)(wall_usec / USEC_PER_SEC);
    struct tm parts;

    if (gmtime_r(&seconds, &parts))
        strftime(text.string, sizeof(text.string), "%Y-%m-%dT%H:%M:%SZ", &parts);
    return text;
}

struct short_text format_age(uint64_t wall_usec) {
    uint64_t seconds = usec_between(wall_usec, clock_usec(CLOCK_REALTIME)) / USEC_PER_SEC;

    return format_duration(MAX(seconds, 1) * USEC_PER_SEC);
}
