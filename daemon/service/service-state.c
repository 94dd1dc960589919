/* What is saved of each runner's service. */
#include "daemon/service/service.h"

static json_t *save_receipt(const struct receipt *receipt) {
    return must(json_pack(
        "{sb ss so so sb sI}", "withdrawn", receipt->withdrawn, "unit", receipt->unit.name,
        "unit_uid", receipt->unit.of_user ? json_integer(receipt->unit.uid) : json_null(),
        "listener", process_id_to_json(receipt->listener), "paused", receipt->paused,
        "watch_until_usec", (json_int_t)receipt->watch_until_usec));
}

static void load_receipt(struct receipt *receipt, const json_t *saved, bool same_boot) {
    receipt->withdrawn = json_get_bool(saved, "withdrawn");
    COPY_STRING(receipt->unit.name, json_get_string(saved, "unit"));
    receipt->unit.of_user = json_is_integer(json_object_get(saved, "unit_uid"));
    receipt->unit.uid = (uid_t)json_get_u64(saved, "unit_uid");
    receipt->acted_usec = now_usec();
    if (!same_boot)
        return;
    receipt->listener = process_id_from_json(json_object_get(saved, "listener"));
    receipt->watch_until_usec = json_get_u64(saved, "watch_until_usec");
    receipt->paused = json_get_bool(saved, "paused");
}

json_t *services_save(const struct daemon *daemon) {
    json_t *saved = must(json_array());

    FOR_EACH(each, daemon->services, daemon->n_services) {
        const struct service *service = *each;
        json_t *receipts = json_object();

        FOR_EACH(dealing, service->dealings, ORCHESTRATOR_COUNT)
            if (dealing->receipt.withdrawn || dealing->receipt.paused ||
                dealing->receipt.watch_until_usec)
                json_object_set_new(receipts, dealing->orchestrator->name,
                                    save_receipt(&dealing->receipt));
        json_array_append_new(
            saved, must(json_pack("{ss so so sI so sb sb}", "name", service->name, "directory",
                                  json_text(service->directory), "receipts", receipts,
                                  "out_since_usec", (json_int_t)service->out_since_wall_usec,
                                  "restart_of", process_id_to_json(service->restart_of), "in_loop",
                                  service->in_loop, "docker_seen", service->docker_seen)));
    }
    return saved;
}

void services_load(struct daemon *daemon, const json_t *saved, bool same_boot) {
    const json_t *item;
    size_t i;

    json_array_foreach(saved, i, item) {
        struct service *service = service_get(daemon, json_get_string(item, "name"));

        service->out_since_wall_usec = json_get_u64(item, "out_since_usec");
        COPY_STRING(service->directory, json_get_string(item, "directory"));
        service->in_loop = json_get_bool(item, "in_loop");
        service->docker_seen = json_get_bool(item, "docker_seen");
        if (same_boot)
            service->restart_of = process_id_from_json(json_object_get(item, "restart_of"));
        FOR_EACH(dealing, service->dealings, ORCHESTRATOR_COUNT) {
            load_receipt(
                &dealing->receipt,
                json_object_get(json_object_get(item, "receipts"), dealing->orchestrator->name),
                same_boot);
            dealing->orchestrator->recover(&dealing->receipt);
        }
    }
}
