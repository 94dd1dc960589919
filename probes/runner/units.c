/* Asks systemd which services start a runner, as whom, and with what environment. */
#include "probes/probe.h"
#include "probes/sysfs.h"

#define STOCK_PREFIX "actions.runner."

static void read_string_list(sd_bus *bus, const char *unit, const char *property,
                             void (*take)(struct runner_unit *, const char *),
                             struct runner_unit *target) {
    _cleanup_message_ sd_bus_message *reply = NULL;
    const char *item;

    if (bus_get(bus, unit, SYSTEMD_SERVICE, property, "as", &reply) < 0 ||
        sd_bus_message_enter_container(reply, 'a', "s") < 0)
        return;
    while (sd_bus_message_read(reply, "s", &item) > 0)
        take(target, item);
}

static void take_group(struct runner_unit *unit, const char *group) {
    size_t length = strlen(unit->supplementary_groups);

    print_string(unit->supplementary_groups + length, sizeof(unit->supplementary_groups) - length,
                 "%s ", group);
}

static void take_variable(struct runner_unit *unit, const char *assignment) {
    variables_import(&unit->variables, assignment);
}

/* Reads only lines of NAME=value, with optional quotes. Once a listener runs, its own environment
 * is used instead. */
static void take_environment_file(struct runner_unit *unit, const char *path) {
    _cleanup_text_ struct text content = {0};

    if (file_read(path, ENVFILE_MAX_BYTES, &content, NULL) < 0)
        return;
    for (char *rest = content.data, *line; (line = strsep(&rest, "\n"));) {
        char *name = trim(strsep(&line, "="));
        if (!line || !variable_matters(name))
            continue;

        char *value = trim(line);
        size_t length = strlen(value);
        if (length >= 2 && strchr("\"'", *value) && value[length - 1] == *value) {
            value[length - 1] = '\0';
            value++;
        }
        variables_set(&unit->variables, name, value);
    }
}

static void read_environment(sd_bus *bus, struct runner_unit *unit) {
    _cleanup_message_ sd_bus_message *reply = NULL;
    const char *path;
    int optional;

    read_string_list(bus, unit->id.name, "Environment", take_variable, unit);
    if (bus_get(bus, unit->id.name, SYSTEMD_SERVICE, "EnvironmentFiles", "a(sb)", &reply) < 0 ||
        sd_bus_message_enter_container(reply, 'a', "(sb)") < 0)
        return;
    while (sd_bus_message_read(reply, "(sb)", &path, &optional) > 0)
        take_environment_file(unit, path);
}

static bool take_directory(struct runner_unit *unit, const char *folder) {
    _cleanup_free_ char *real = realpath(folder, NULL);
    _cleanup_free_ char *listener = xasprintf("%s/bin/" LISTENER_NAME, folder);

    return *folder == '/' && real && access(listener, F_OK) == 0 &&
           COPY_STRING(unit->directory, real);
}

/* The folder of the program that the unit starts, or else its working directory. */
static void find_directory(sd_bus *bus, struct runner_unit *unit) {
    _cleanup_message_ sd_bus_message *reply = NULL;
    char working[PATH_SIZE];
    const char *program;

    if (bus_get(bus, unit->id.name, SYSTEMD_SERVICE, "ExecStart", "a(sasbttttuii)", &reply) >= 0 &&
        sd_bus_message_enter_container(reply, 'a', NULL) > 0 &&
        sd_bus_message_enter_container(reply, 'r', NULL) > 0 &&
        sd_bus_message_read(reply, "s", &program) > 0) {
        _cleanup_free_ char *folder = path_dirname(program), *above = path_dirname(folder);

        if (take_directory(unit, folder) ||
            (streq(path_basename(folder), "bin") && take_directory(unit, above)))
            return;
    }
    if (bus_get_string(bus, unit->id.name, SYSTEMD_SERVICE, "WorkingDirectory", working,
                       sizeof(working)) >= 0)
        take_directory(unit, working + strspn(working, "!-"));
}

static bool has_gate(sd_bus *bus, const char *unit) {
    _cleanup_message_ sd_bus_message *reply = NULL;
    const char *word;

    if (bus_get(bus, unit, SYSTEMD_SERVICE, "ExecCondition", "a(sasbttttuii)", &reply) < 0 ||
        sd_bus_message_enter_container(reply, 'a', NULL) <= 0)
        return false;
    while (sd_bus_message_enter_container(reply, 'r', NULL) > 0 &&
           sd_bus_message_skip(reply, "s") >= 0 &&
           sd_bus_message_enter_container(reply, 'a', "s") > 0) {
        while (sd_bus_message_read(reply, "s", &word) > 0)
            if (strstr(word, "runner-health"))
                return true;
        if (sd_bus_message_exit_container(reply) < 0 ||
            sd_bus_message_skip(reply, "bttttuii") < 0 || sd_bus_message_exit_container(reply) < 0)
            break;
    }
    return false;
}

static bool stops_on_oom(sd_bus *bus, const char *unit) {
    char policy[16];

    return bus_get_string(bus, unit, SYSTEMD_SERVICE, "OOMPolicy", policy, sizeof(policy)) >= 0 &&
           !streq(policy, "continue");
}

static int describe(struct unit_facts *found, const struct unit_id *id, bool is_named_by_config) {
    if (!*id->name || found->count == FOUND_RUNNERS_MAX)
        return 0;
    FOR_EACH(known, found->units, found->count)
        if (unit_id_equal(&known->id, id))
            return 0;

    /* A job may have written a user's unit, so its paths are followed with no more than its rights.
     */
    const struct credentials owner = {.uid = id->of_user ? id->uid : geteuid(), .gid = id->uid};
    _cleanup_(credentials_return) int borrowed = credentials_borrow(&owner);
    _cleanup_bus_ sd_bus *bus = NULL;
    struct runner_unit *unit = &found->units[found->count];

    probe_note("systemd's record of %s", id->name);
    memset(unit, 0, sizeof(*unit));
    unit->id = *id;
    int r = borrowed < 0 ? borrowed : bus_open(id, &bus);
    if (r >= 0)
        r = bus_get_service_state(bus, id->name, &unit->state);
    /* A user's manager comes and goes. */
    if (r < 0)
        return id->of_user ? 0 : r;

    find_directory(bus, unit);
    if (!*unit->directory && !is_named_by_config)
        return 0;
    bus_get_string(bus, id->name, SYSTEMD_SERVICE, "User", unit->user, sizeof(unit->user));
    bus_get_string(bus, id->name, SYSTEMD_SERVICE, "Group", unit->group, sizeof(unit->group));
    read_string_list(bus, id->name, "SupplementaryGroups", take_group, unit);
    read_environment(bus, unit);
    unit->has_gate = has_gate(bus, id->name);
    unit->stops_on_oom = stops_on_oom(bus, id->name);
    unit->choice = bus_get_unit_choice(bus, id->name);
    found->count++;
    return 0;
}

/* `fields` is the signature of one record of the reply, which starts with a unit's name or path. */
static int describe_listed(sd_bus *bus, struct unit_facts *found, const char *method,
                           const char *fields, const char *pattern) {
    _cleanup_message_ sd_bus_message *reply = NULL;
    int r = sd_bus_call_method(bus, SYSTEMD_NAME, SYSTEMD_PATH, SYSTEMD_MANAGER, method, NULL,
                               &reply, "asas", 0, 1, pattern);

    if (r >= 0)
        r = sd_bus_message_enter_container(reply, 'a', NULL);
    while (r >= 0 && sd_bus_message_enter_container(reply, 'r', fields) > 0) {
        struct unit_id id = {0};
        const char *name;

        r = sd_bus_message_read(reply, "s", &name);
        if (r >= 0 && COPY_STRING(id.name, path_basename(name)) && !ends_with(name, "@.service"))
            r = describe(found, &id, false);
        if (r >= 0)
            r = sd_bus_message_skip(reply, fields + 1);
        if (r >= 0)
            r = sd_bus_message_exit_container(reply);
    }
    return MIN(r, 0);
}

static int observe(const struct subject *subject, void *facts) {
    const struct listener_facts *running = facts_listeners(subject);
    _cleanup_bus_ sd_bus *bus = NULL;

    probe_note("systemd's list of units");
    int r = bus_open(&(struct unit_id){0}, &bus);
    if (r < 0)
        return r == -ENOMEDIUM ? 0 : r;

    FOR_EACH(runner, subject->world->runners, subject->world->n_runners) {
        const struct settings *settings = &(*runner)->settings;

        r = describe(facts, &(*runner)->unit,
                     *settings->runner.unit || *settings->runner.user_unit);
        if (r < 0)
            return r;
    }
    for (size_t i = 0; running && i < running->count; i++) {
        r = describe(facts, &running->listeners[i].unit, false);
        if (r < 0)
            return r;
    }

    /* A unit that is stopped and not enabled is not loaded, and shows only as a file. */
    r = describe_listed(bus, facts, "ListUnitsByPatterns", "ssssssouso", "*runner*.service");
    return r < 0 ? r
                 : describe_listed(bus, facts, "ListUnitFilesByPatterns", "ss",
                                   STOCK_PREFIX "*.service");
}

DEFINE_USED_SIZE(unit_facts, units, count)

const struct probe probe_units = {
    .name = "units",
    .per = PER_NODE,
    .rounds = 3,
    .shapes = true,
    .discovers = true,
    .after = PROBE_BIT(listeners),
    .observe = observe,
    .used_size = unit_facts_size,
};
