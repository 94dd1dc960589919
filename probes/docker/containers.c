/* Lists the containers and networks that may belong to a runner's jobs, with the marks that could
 * prove it. checks/ownership.c decides whose they are. */
#include "probes/docker/client.h"
#include "probes/docker/container-test.h"
#include "probes/docker/replies.h"
#include "probes/probe.h"
#include "probes/runner/listeners.h"
#include "probes/sysfs.h"

struct listing {
    const struct subject *subject;
    struct docker_client client;
    struct container_facts *found;
    char *workspace;
    /* The marks in each image's own labels, so that the engine is asked once for each image. */
    size_t n_images;
    struct marked_image {
        char id[DOCKER_TEXT_SIZE];
        struct docker_marks marks;
    } * images;
    /* Each network that has containers. */
    size_t n_uses;
    struct network_use {
        const char *name; /* points into the engine's reply */
        bool has_unmarked;
    } * uses;
};

static void listing_done(struct listing *listing) {
    free(listing->workspace);
    free(listing->images);
    free(listing->uses);
}

/* Returns the label that the runner itself puts on its containers, or "" if `labels` lacks it. */
static const char *find_runners_label(const struct subject *subject,
                                      const struct docker_labels *labels) {
    const struct runner_file_facts *files = facts_runner_files(subject);

    FOR_EACH(job, subject->runner->jobs, subject->runner->n_jobs)
        if (docker_has_label(labels, job->docker_label))
            return job->docker_label;
    return files && docker_has_label(labels, files->docker_label) ? files->docker_label : "";
}

static bool has_others_label(const struct subject *subject, const struct docker_labels *labels) {
    FOR_EACH(runner, subject->world->runners, subject->world->n_runners) {
        struct subject other = subject_of_runner(subject->world, *runner);

        if (*runner != subject->runner && *find_runners_label(&other, labels))
            return true;
    }
    return docker_has_label(labels, RUNNER_LABEL) && !streq(labels->runner, subject->runner->name);
}

static void read_labels(const struct subject *subject, const struct docker_labels *labels,
                        struct docker_marks *marks) {
    char *rest;

    COPY_STRING(marks->label, find_runners_label(subject, labels));
    if (!streq(labels->runner, subject->runner->name))
        return;

    long pid = strtol(labels->job, &rest, 10);
    if (pid > 0 && pid <= INT32_MAX && *rest == '-' &&
        parse_u64(rest + 1, 10, &marks->job.start_ticks) >= 0)
        marks->job.pid = pid;
    marks->job_alive = process_is_alive(marks->job);
}

static bool is_labelled(const struct docker_marks *marks) {
    return marks->job.pid > 0 || *marks->label;
}

/* Returns NULL if the engine fails. An image that is gone has no marks. */
static const struct docker_marks *find_image_marks(struct listing *listing, const char *id) {
    _cleanup_json_ json_t *reply = NULL;

    FOR_EACH(known, listing->images, listing->n_images)
        if (streq(known->id, id))
            return &known->marks;

    _cleanup_free_ char *path = xasprintf("/images/%s/json", id);
    if (docker_name_is_plain(id) && !docker_get(&listing->client, path, &reply) &&
        listing->client.outcome.http_status != 404)
        return NULL;

    struct docker_image image = docker_image_read(reply);
    struct marked_image *added = ARRAY_APPEND(listing->images, listing->n_images);

    COPY_STRING(added->id, id);
    read_labels(listing->subject, &image.labels, &added->marks);
    return &added->marks;
}

/* `docker commit` bakes a container's labels into the image, so anyone who runs that image later
 * has them too. Returns false if the engine fails. */
static bool drop_inherited_labels(struct listing *listing, const char *image_id,
                                  struct docker_marks *marks) {
    const struct docker_marks *inherited = find_image_marks(listing, image_id);

    if (!inherited)
        return false;
    if (process_id_equal(inherited->job, marks->job))
        marks->job = (struct process_id){0};
    if (streq(inherited->label, marks->label))
        *marks->label = '\0';
    return true;
}

static bool mounts_workspace(const struct subject *subject, const char *workspace,
                             const struct docker_container *item) {
    FOR_EACH(mount, item->mounts, item->n_mounts)
        if (path_is_within(mount->source, workspace) ||
            path_is_within(mount->source, subject->settings->runner.workspace))
            return true;
    return false;
}

/* A mount is the weakest proof, since a neighbour may share a cache in this runner's workspace. */
static bool mounts_others_workspace(const struct subject *subject,
                                    const struct docker_container *item) {
    FOR_EACH(runner, subject->world->runners, subject->world->n_runners) {
        struct subject other = subject_of_runner(subject->world, *runner);
        _cleanup_free_ char *workspace = runner_workspace(&other);

        if (*runner != subject->runner && mounts_workspace(&other, workspace, item))
            return true;
    }
    return false;
}

static bool may_write_within(const struct docker_container *item, const char *folder) {
    FOR_EACH(mount, item->mounts, item->n_mounts)
        if (path_is_within(mount->source, folder) && !mount->is_read_only)
            return true;
    return false;
}

/* A user's name means something only inside the image, so a running process is the better source.
 */
static bool find_user(const struct docker_details *details, uint32_t *ret) {
    _cleanup_free_ char *name = xstrndup(details->user, strcspn(details->user, ":"));
    pid_t pid = (pid_t)details->pid;
    struct credentials credentials;
    uint64_t uid = 0;

    if (pid > 0 && process_read_credentials(pid, &credentials) >= 0)
        uid = credentials.uid;
    else if (*name && !streq(name, "root") && parse_u64(name, 10, &uid) < 0)
        return false;
    *ret = (uint32_t)uid;
    return true;
}

/* Asks the engine for what the listing does not say of a container. */
static void examine(struct listing *listing, const struct docker_container *item,
                    struct container *container) {
    _cleanup_free_ char *path = xasprintf("/containers/%s/json", container->id);
    _cleanup_json_ json_t *reply = NULL;

    container->restarts = !is_labelled(&container->marks);
    if (!docker_get(&listing->client, path, &reply))
        return;
    struct docker_details details = docker_details_read(reply);

    container->restarts &= *details.restart_policy && !streq(details.restart_policy, "no");
    container->has_user = find_user(&details, &container->user.uid);
    container->user.in_shm = streq(details.ipc_mode, "host") || may_write_within(item, SHM_PATH);
    container->user.in_tmp = may_write_within(item, "/tmp");
    /* The listing gives only the second, in which an operator may have made a container too. */
    if (details.created_wall_usec) {
        container->marks.created_wall_usec = details.created_wall_usec;
        container->marks.is_exact = true;
    }
}

/* Whether the container was made during a job that has not been cleaned up after. */
static bool is_of_open_job(const struct runner *runner, const struct docker_marks *marks) {
    FOR_EACH(job, runner->jobs, runner->n_jobs)
        if (!job->tidied_wall_usec &&
            marks->created_wall_usec + USEC_PER_SEC > job->start_wall_usec)
            return true;
    return false;
}

static bool may_be_of_job(const struct subject *subject, const struct docker_marks *marks) {
    const struct runner *runner = subject->runner;

    if (marks->of_others)
        return false;
    /* Stopping an unmarked container may have to wait for a neighbour's job to end, so one from
     * an earlier job counts too. */
    if (subject->settings->cleanup.unmarked_containers && runner->n_jobs > 0)
        return marks->created_wall_usec + USEC_PER_SEC >
               runner->jobs[runner->n_jobs - 1].start_wall_usec;
    return is_of_open_job(runner, marks);
}

static struct network_use *find_use(const struct listing *listing, const char *name) {
    FOR_EACH(use, listing->uses, listing->n_uses)
        if (streq(use->name, name))
            return use;
    return NULL;
}

static void note_networks(struct listing *listing, const struct docker_container *item,
                          bool is_marked) {
    const json_t *attachment;
    const char *name;

    json_object_foreach((json_t *)item->networks, name, attachment) {
        struct network_use *use =
            find_use(listing, name) ?: ARRAY_APPEND(listing->uses, listing->n_uses);

        use->name = name;
        use->has_unmarked |= !is_marked;
    }
}

/* Returns false if the engine fails. */
static bool take_container(struct listing *listing, const struct docker_container *item) {
    const struct subject *subject = listing->subject;
    struct container_facts *found = listing->found;
    struct container container;

    /* Facts are compared byte by byte, so the padding must be zero too. */
    memset(&container, 0, sizeof(container));
    COPY_STRING(container.name, item->name);
    container.running = item->state == DOCKER_STATE_RUNNING || item->state == DOCKER_STATE_PAUSED ||
                        item->state == DOCKER_STATE_RESTARTING;
    container.stuck = item->state == DOCKER_STATE_DEAD || item->state == DOCKER_STATE_REMOVING;
    container.mounts_workspace =
        found->is_local && mounts_workspace(subject, listing->workspace, item);
    container.marks.created_wall_usec = item->created_wall_sec * USEC_PER_SEC;
    read_labels(subject, &item->labels, &container.marks);
    /* Our test's container may be made during a job, and must not be taken for that job's. */
    if (container_test_owns(item->name) && !is_labelled(&container.marks))
        return true;
    if (is_labelled(&container.marks) &&
        !drop_inherited_labels(listing, item->image_id, &container.marks))
        return false;

    /* Other runners' marks take a look at every runner, so they are sought only where they matter.
     */
    if (is_labelled(&container.marks) || container.mounts_workspace ||
        may_be_of_job(subject, &container.marks))
        container.marks.of_others = has_others_label(subject, &item->labels);
    if (container.mounts_workspace && container.marks.job.pid == 0)
        container.marks.of_others |= mounts_others_workspace(subject, item);

    bool is_own =
        is_labelled(&container.marks) || (container.mounts_workspace && !container.marks.of_others);
    bool is_suspect =
        container.running && found->is_local && may_be_of_job(subject, &container.marks);
    bool is_wanted = (is_own || is_suspect || container.stuck) && found->count < CONTAINERS_MAX &&
                     COPY_STRING(container.id, item->id) && docker_name_is_plain(container.id);

    if (is_wanted &&
        (is_labelled(&container.marks) ? is_of_open_job(subject->runner, &container.marks)
                                       : is_own || is_suspect))
        examine(listing, item, &container);
    note_networks(listing, item, is_own && !container.restarts);
    if (is_wanted)
        found->containers[found->count++] = container;
    return true;
}

/* The engine makes these networks anew whenever it starts, which may be during a job. */
static bool is_engines_own(const char *name) {
    return streq(name, "bridge") || streq(name, "host") || streq(name, "none") ||
           streq(name, "podman");
}

static void take_network(struct listing *listing, const json_t *object) {
    _cleanup_(docker_network_done) struct docker_network item = docker_network_read(object);
    const struct network_use *use = find_use(listing, item.name);
    struct container_facts *found = listing->found;
    struct network network;
    uint32_t prefix;

    /* Our test gives its address range back at once. */
    if (container_test_owns(item.name))
        return;
    FOR_EACH(subnet, item.subnets, item.n_subnets)
        if (found->n_subnets < SUBNETS_MAX)
            found->n_subnets +=
                docker_parse_subnet(subnet->text, &found->subnets[found->n_subnets], &prefix);

    memset(&network, 0, sizeof(network));
    COPY_STRING(network.name, item.name);
    network.marks.created_wall_usec = item.created_wall_usec;
    network.marks.is_exact = true;
    network.serves_marked = use && !use->has_unmarked && !is_engines_own(item.name);
    read_labels(listing->subject, &item.labels, &network.marks);
    network.marks.of_others = has_others_label(listing->subject, &item.labels);
    if ((is_labelled(&network.marks) || network.serves_marked) &&
        found->n_networks < NETWORKS_MAX && COPY_STRING(network.id, item.id) &&
        docker_name_is_plain(network.id))
        found->networks[found->n_networks++] = network;
}

static bool is_of_jobs_container(const struct listing *listing, const struct docker_event *event,
                                 const struct job *job) {
    struct docker_marks marks = {0};

    if (event->type != DOCKER_OF_CONTAINER || event->wall_usec < job->start_wall_usec ||
        event->wall_usec >= job->end_wall_usec)
        return false;
    read_labels(listing->subject, &event->labels, &marks);
    return marks.job.pid > 0 ? process_id_equal(marks.job, job->worker) : *marks.label != '\0';
}

/* Looks at which containers a job that is over has run. A container that ran with --rm shows only
 * in the engine's events, which tell its labels. */
static void look_at_past_runs(struct listing *listing, const json_t *containers) {
    const struct runner *runner = listing->subject->runner;
    struct container_facts *found = listing->found;
    const struct job *job = NULL;
    const json_t *object;
    size_t i;

    FOR_EACH(each, runner->jobs, runner->n_jobs)
        if (job_is_over(each) && !each->tidied_wall_usec)
            job = each;
    if (!job)
        return;

    _cleanup_json_ json_t *events = docker_get_events(&listing->client, job->start_wall_usec);
    json_array_foreach(events, i, object) {
        struct docker_event event = docker_event_read(object);

        if ((event.action != DOCKER_DID_START && event.action != DOCKER_DID_DIE) ||
            !is_of_jobs_container(listing, &event, job))
            continue;
        found->job_ran_container = true;
        /* The runner gives each container that it starts itself a network of the job's own. */
        found->job_ran_on_network |= *find_runners_label(listing->subject, &event.labels) != '\0';
        if (event.action == DOCKER_DID_DIE && found->is_roots &&
            !json_array_find(containers, "Id", event.id))
            found->job_with_vanished = job->worker;
    }
}

/* A container that is killed for memory is often removed at once, and then only the engine's events
 * tell whose it was. */
static void look_for_killed(struct listing *listing) {
    const struct host_events *host = &listing->subject->world->kernel.host;
    const struct job *job = runner_live_job(listing->subject->runner);
    struct container_facts *found = listing->found;
    _cleanup_json_ json_t *events = NULL;

    FOR_EACH(kill, host->kills, job ? MIN(host->n_kills, MEMORY_KILLS_KEPT) : 0) {
        char id[CONTAINER_ID_SIZE];
        const json_t *object;
        size_t i;

        if (kill->moment.wall_usec < job->start_wall_usec ||
            !cgroup_container_id(kill->holders[0].cgroup, id))
            continue;
        events = events ?: docker_get_events(&listing->client, job->start_wall_usec);
        json_array_foreach(events, i, object) {
            struct docker_event event = docker_event_read(object);

            if (streq(event.id, id) && is_of_jobs_container(listing, &event, job)) {
                COPY_STRING(found->killed[found->n_killed].id, id);
                found->n_killed++;
                break;
            }
        }
    }
}

/* Runners that share an engine are handed the very same reply, so it is decoded only once. The
 * result has an item for each of the reply's, and lasts until the next call. */
static const struct docker_container *decode_containers(json_t *reply) {
    static struct docker_container *items;
    static json_t *decoded;

    if (reply == decoded)
        return items;
    FOR_EACH(item, items, json_array_size(decoded))
        docker_container_done(item);
    free(items);
    json_decref(decoded);
    decoded = json_incref(reply);
    items = xcalloc(json_array_size(reply), sizeof(*items));
    for (size_t i = 0; i < json_array_size(reply); i++)
        items[i] = docker_container_read(json_array_get(reply, i));
    return items;
}

static bool list(struct listing *listing) {
    _cleanup_json_ json_t *containers = NULL, *networks = NULL;
    struct docker_client *client = &listing->client;
    struct container_facts *found = listing->found;
    const json_t *item;
    size_t i;

    if (!docker_connect_shared(listing->subject, client) ||
        !docker_get(client, "/containers/json?all=1", &containers))
        return false;
    found->is_local = *client->socket;
    found->is_roots = client->is_roots;
    found->n_listed = json_array_size(containers);
    if (!docker_get(client, "/networks", &networks))
        return false;
    const struct docker_container *decoded = decode_containers(containers);

    FOR_EACH(container, decoded, json_array_size(containers))
        if (!take_container(listing, container))
            return false;
    json_array_foreach(networks, i, item)
        take_network(listing, item);
    look_at_past_runs(listing, containers);
    look_for_killed(listing);
    client->outcome.kind = DOCKER_ANSWERED;
    return true;
}

/* The child may run as a neighbour that shares the engine. It then cannot see which program a
 * worker runs, but only its user. */
static bool may_be_own_worker(const struct subject *subject, pid_t pid) {
    const struct account_facts *account = facts_account(subject);
    struct credentials user;
    char directory[PATH_SIZE];
    int r = runner_program_directory(pid, WORKER_NAME, directory);

    if (r == -EACCES)
        return process_read_credentials(pid, &user) >= 0 &&
               user.uid == subject->runner->credentials.uid;
    return r >= 0 && (!account || streq(directory, account->real_directory));
}

/* Called after the listing, so that no job can have begun unseen and made something in it. */
static struct process_id find_worker(const struct subject *subject) {
    const struct runner *runner = subject->runner;
    struct process process;

    if (process_is_alive(runner_worker(runner)))
        return runner_worker(runner);
    if (process_is_alive(runner->listener))
        return process_find_child((pid_t)runner->listener.pid, WORKER_NAME, &process) >= 0
                   ? process.id
                   : (struct process_id){0};

    /* The runner may have a listener that we have not seen yet. */
    _cleanup_closedir_ DIR *proc = procfs_open_directory(".");
    while (proc && process_next(proc, &process))
        if (streq(process.name, WORKER_NAME) && may_be_own_worker(subject, (pid_t)process.id.pid))
            return process.id;
    return (struct process_id){0};
}

static int observe(const struct subject *subject, void *facts) {
    _cleanup_(listing_done) struct listing listing = {
        .subject = subject, .found = facts, .workspace = runner_workspace(subject)};

    if (!list(&listing))
        listing.found->count = listing.found->n_networks = 0;
    listing.found->outcome = listing.client.outcome;
    listing.found->worker = find_worker(subject);
    if (listing.found->worker.pid > 0)
        listing.found->worker_wall_usec = process_start_wall_usec(listing.found->worker);
    return docker_sharing_error(subject, &listing.client);
}

static uint64_t timeout_usec(const struct settings *settings) {
    return 4 * settings->docker.timeout_usec + settings->daemon.probe_timeout_usec;
}

DEFINE_USED_SIZE(container_facts, containers, count)

const struct probe probe_containers = {
    .name = "containers",
    .per = PER_RUNNER,
    .rounds = 3,
    .as_runner = true,
    .of_engine = true,
    .after = PROBE_BIT(runner_files),
    .observe = observe,
    .used_size = container_facts_size,
    .timeout_usec = timeout_usec,
};
