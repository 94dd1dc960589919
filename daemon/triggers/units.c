#include "daemon/triggers/units.h"

#include "daemon/triggers/engines.h"

#define RECONNECT_USEC USEC_PER_MINUTE

static bool may_be_runners(const struct world *world, const char *unit) {
    FOR_EACH(runner, world->runners, world->n_runners)
        if (streq((*runner)->unit.name, unit))
            return true;
    return strstr(unit, "runner") && ends_with(unit, ".service") &&
           !after_prefix(unit, "runner-health");
}

static int on_change(sd_bus_message *message, void *userdata, sd_bus_error *error) {
    struct unit_triggers *units = userdata;
    _cleanup_free_ char *unit = NULL;

    if (sd_bus_path_decode(sd_bus_message_get_path(message), SYSTEMD_PATH "/unit", &unit) <= 0)
        return 0;
    if (streq(unit, "docker.service") || streq(unit, "docker.socket") ||
        streq(unit, "containerd.service"))
        trigger_pull(&units->of_engine, NULL);
    else if (may_be_runners(&units->of_runners.node->world, unit))
        trigger_pull(&units->of_runners, NULL);
    return 0;
}

void unit_triggers_init(struct unit_triggers *units, struct node *node) {
    *units = (struct unit_triggers){{node, ENGINE_PROBES},
                                    {node, PROBE_BIT(listeners) | PROBE_BIT(units)}};
}

/* None of these calls waits for an answer. */
void unit_triggers_update(struct unit_triggers *units) {
    struct node *node = units->of_engine.node;

    if ((units->bus && sd_bus_is_open(units->bus) > 0) || node->now.usec < units->retry_usec)
        return;
    units->retry_usec = node->now.usec + RECONNECT_USEC;
    units->bus = sd_bus_close_unref(units->bus);
    if (bus_open(&(struct unit_id){0}, &units->bus) < 0 ||
        sd_bus_attach_event(units->bus, node->event, SD_EVENT_PRIORITY_NORMAL) < 0 ||
        sd_bus_add_match_async(units->bus, NULL,
                               "type='signal',sender='" SYSTEMD_NAME
                               "',member='PropertiesChanged',arg0='" SYSTEMD_UNIT "'",
                               on_change, NULL, units) < 0 ||
        sd_bus_call_method_async(units->bus, NULL, SYSTEMD_NAME, SYSTEMD_PATH, SYSTEMD_MANAGER,
                                 "Subscribe", NULL, NULL, "") < 0)
        units->bus = sd_bus_close_unref(units->bus);
}

void unit_triggers_done(struct unit_triggers *units) {
    sd_bus_close_unref(units->bus);
    trigger_done(&units->of_engine);
    trigger_done(&units->of_runners);
}
