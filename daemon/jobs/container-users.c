#include "daemon/jobs/container-users.h"

static void add(struct container_users *users, struct container_user user) {
    FOR_EACH(known, users->items, users->count)
        if (known->uid == user.uid) {
            known->in_shm |= user.in_shm;
            known->in_tmp |= user.in_tmp;
            return;
        }
    if (users->count < CONTAINER_USERS_MAX)
        users->items[users->count++] = user;
}

static bool is_of_job(const struct container *container, const struct job *job) {
    const struct docker_marks *marks = &container->marks;

    if (marks->job.pid > 0)
        return process_id_equal(marks->job, job->worker);
    return (*marks->label || container->mounts_workspace) && !marks->of_others &&
           marks->created_wall_usec >= job->start_wall_usec &&
           marks->created_wall_usec < job->end_wall_usec;
}

void container_users_update(const struct subject *subject, struct job *job) {
    const struct container_facts *found = facts_containers(subject);

    /* Any other engine can write only as the runner's user, whatever it says. */
    if (!found || !found->is_roots)
        return;
    FOR_EACH(container, found->containers, found->count)
        if (container->has_user && !container->restarts && is_of_job(container, job))
            add(&job->container_users, container->user);
    /* Nothing is left to tell of it, and GPU tests mostly run as root with --ipc=host. */
    if (process_id_equal(found->job_with_vanished, job->worker))
        add(&job->container_users, (struct container_user){.uid = 0, .in_shm = true});
}

json_t *container_users_to_json(const struct container_users *users) {
    json_t *array = must(json_array());

    FOR_EACH(user, users->items, users->count)
        json_array_append_new(array, json_pack("{sI sb sb}", "uid", (json_int_t)user->uid, "shm",
                                               user->in_shm, "tmp", user->in_tmp));
    return array;
}

struct container_users container_users_from_json(const json_t *array) {
    struct container_users users = {0};
    const json_t *item;
    size_t i;

    json_array_foreach(array, i, item)
        add(&users,
            (struct container_user){(uint32_t)json_get_u64(item, "uid"), json_get_bool(item, "shm"),
                                    json_get_bool(item, "tmp")});
    return users;
}
