/* The engine's containers and networks that bear this runner's marks. */
#include "probes/docker/client.h"
#include "probes/probe.h"
#include "probes/runner/listeners.h"
#include "probes/sysfs.h"

struct listing {
    const struct subject *subject;
    struct docker_client client;
    struct container_facts *found;
    char *workspace;
    json_t *image_labels;  /* by image, so that each is asked for once */
    json_t *network_users; /* by network: whether all its containers are marked */
};

static void listing_done(struct listing *listing) {
    free(listing->workspace);
    json_decref(listing->image_labels);
    json_decref(listing->network_users);
}

static const char *find_runners_label(const struct subject *subject, const json_t *labels) {
    const struct runner_file_facts *files = facts_runner_files(subject);

    FOR_EACH(job, subject->runner->jobs, subject->runner->n_jobs)
        if (*job->docker_label && json_object_get(labels, job->docker_label))
            return job->docker_label;
    return files && *files->docker_label && json_object_get(labels, files->docker_label)
               ? files->docker_label
               : "";
}

static bool has_others_label(const struct subject *subject, const json_t *labels) {
    FOR_EACH(runner, subject->world->runners, subject->world->n_runners) {
        struct subject other = subject_of_runner(subject->world, *runner);

        if (*runner != subject->runner && *find_runners_label(&other, labels))
            return true;
    }
    return json_object_get(labels, RUNNER_LABEL) &&
           !streq(json_get_string(labels, RUNNER_LABEL), subject->runner->name);
}

static void read_labels(const struct subject *subject, const json_t *labels,
                        struct docker_marks *marks) {
    char *rest;

    COPY_STRING(marks->label, find_runners_label(subject, labels));
    if (!streq(json_get_string(labels, RUNNER_LABEL), subject->runner->name))
        return;

    long pid = strtol(json_get_string(labels, JOB_LABEL), &rest, 10);
    if (pid > 0 && pid <= INT32_MAX && *rest == '-' &&
        parse_u64(rest + 1, 10, &marks->job.start_ticks) >= 0)
        marks->job.pid = pid;
    marks->job_alive = process_is_alive(marks->job);
}

static bool is_labelled(const struct docker_marks *marks) {
    return marks->job.pid > 0 || *marks->label;
}

/* `docker commit` bakes a container's labels into the image, for anyone who runs it later. */
static bool drop_inherited_labels(struct listing *listing, const char *image_id,
                                  struct docker_marks *marks) {
    struct docker_marks inherited = {0};

    if (!json_object_get(listing->image_labels, image_id) && docker_name_is_plain(image_id)) {
        _cleanup_free_ char *path = xasprintf("/images/%s/json", image_id);
        _cleanup_json_ json_t *image = NULL;

        if (!docker_get(&listing->client, path, &image) &&
            listing->client.outcome.http_status != 404)
            return false;
        json_object_set(listing->image_labels, image_id,
                        json_object_get(json_object_get(image, "Config"), "Labels") ?: json_null());
    }
    read_labels(listing->subject, json_object_get(listing->image_labels, image_id), &inherited);
    if (process_id_equal(inherited.job, marks->job))
        marks->job = (struct process_id){0};
    if (streq(inherited.label, marks->label))
        *marks->label = '\0';
    return true;
}

static bool mounts_workspace(const struct subject *subject, const char *workspace,
                             const json_t *item) {
    const char *real = subject->settings->runner.workspace;
    const json_t *mount;
    size_t i;

    json_array_foreach(json_object_get(item, "Mounts"), i, mount)
        if (path_is_within(json_get_string(mount, "Source"), workspace) ||
            path_is_within(json_get_string(mount, "Source"), real))
            return true;
    return false;
}

/* A mount is the weakest proof: a neighbour may share a cache in this workspace. */
static bool mounts_others_workspace(const struct subject *subject, const json_t *item) {
    FOR_EACH(runner, subject->world->runners, subject->world->n_runners) {
        struct subject other = subject_of_runner(subject->world, *runner);

        _cleanup_free_ char *workspace = runner_workspace(&other);

        if (*runner != subject->runner && mounts_workspace(&other, workspace, item))
            return true;
    }
    return false;
}

static bool mounts_part_of(const json_t *item, const char *folder) {
    const json_t *mount;
    size_t i;

    json_array_foreach(json_object_get(item, "Mounts"), i, mount)
        if (path_is_within(json_get_string(mount, "Source"), folder) &&
            !json_is_false(json_object_get(mount, "RW")))
            return true;
    return false;
}

/* A user's name means something only inside the image. While it runs, its process tells. */
static bool find_user(const json_t *details, uint32_t *ret) {
    const char *user = json_get_string(json_object_get(details, "Config"), "User");
    pid_t pid = (pid_t)json_get_u64(json_object_get(details, "State"), "Pid");
    _cleanup_free_ char *name = xstrndup(user, strcspn(user, ":"));
    struct credentials credentials;
    uint64_t uid = 0;

    if (pid > 0 && process_read_credentials(pid, &credentials) >= 0)
        uid = credentials.uid;
    else if (*name && !streq(name, "root") && parse_u64(name, 10, &uid) < 0)
        return false;
    *ret = (uint32_t)uid;
    return true;
}

static void examine(struct listing *listing, const json_t *item, struct container *container) {
    _cleanup_free_ char *path = xasprintf("/containers/%s/json", container->id);
    _cleanup_json_ json_t *details = NULL;

    container->restarts = !is_labelled(&container->marks);
    if (!docker_get(&listing->client, path, &details))
        return;
    const json_t *host = json_object_get(details, "HostConfig");
    const char *policy = json_get_string(json_object_get(host, "RestartPolicy"), "Name");

    container->restarts &= *policy && !streq(policy, "no");
    container->has_user = find_user(details, &container->user.uid);
    container->user.in_shm =
        streq(json_get_string(host, "IpcMode"), "host") || mounts_part_of(item, SHM_PATH);
    container->user.in_tmp = mounts_part_of(item, "/tmp");
    /* An operator may have begun a moment before or after the job. */
    if (json_get_date(details, "Created")) {
        container->marks.created_wall_usec = json_get_date(details, "Created");
        container->marks.is_exact = true;
    }
}

/* Whether it was made during a job that has not been cleaned up after. */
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
    /* One that is to be stopped may have to wait for a neighbour's job to end. */
    if (subject->settings->cleanup.unmarked_containers && runner->n_jobs > 0)
        return marks->created_wall_usec + USEC_PER_SEC >
               runner->jobs[runner->n_jobs - 1].start_wall_usec;
    return is_of_open_job(runner, marks);
}

static void note_networks(struct listing *listing, const json_t *item, bool is_marked) {
    const json_t *attachment;
    const char *name;

    json_object_foreach(json_object_get(json_object_get(item, "NetworkSettings"), "Networks"), name,
                        attachment)
        if (!is_marked || !json_object_get(listing->network_users, name))
            json_object_set_new(listing->network_users, name, json_boolean(is_marked));
}

static bool take_container(struct listing *listing, const json_t *item) {
    struct container_facts *found = listing->found;
    const char *state = json_get_string(item, "State"),
               *name = json_string_value(json_array_get(json_object_get(item, "Names"), 0)) ?: "";
    struct container container;

    memset(&container, 0, sizeof(container));
    COPY_STRING(container.name, name + (*name == '/'));
    container.running =
        streq(state, "running") || streq(state, "paused") || streq(state, "restarting");
    container.stuck = streq(state, "dead") || streq(state, "removing");
    container.mounts_workspace =
        found->is_local && mounts_workspace(listing->subject, listing->workspace, item);
    container.marks.created_wall_usec = json_get_u64(item, "Created") * USEC_PER_SEC;
    read_labels(listing->subject, json_object_get(item, "Labels"), &container.marks);
    if (is_labelled(&container.marks) &&
        !drop_inherited_labels(listing, json_get_string(item, "ImageID"), &container.marks))
        return false;

    /* Asked last, since it takes a look at every runner. */
    if (is_labelled(&container.marks) || container.mounts_workspace ||
        may_be_of_job(listing->subject, &container.marks))
        container.marks.of_others =
            has_others_label(listing->subject, json_object_get(item, "Labels"));
    if (container.mounts_workspace && container.marks.job.pid == 0)
        container.marks.of_others |= mounts_others_workspace(listing->subject, item);

    bool is_own =
        is_labelled(&container.marks) || (container.mounts_workspace && !container.marks.of_others);
    bool is_suspect =
        container.running && found->is_local && may_be_of_job(listing->subject, &container.marks);
    bool is_wanted = (is_own || is_suspect || container.stuck) && found->count < CONTAINERS_MAX &&
                     COPY_STRING(container.id, json_get_string(item, "Id")) &&
                     docker_name_is_plain(container.id);

    if (is_wanted &&
        (is_labelled(&container.marks) ? is_of_open_job(listing->subject->runner, &container.marks)
                                       : is_own || is_suspect))
        examine(listing, item, &container);
    note_networks(listing, item, is_own && !container.restarts);
    if (is_wanted)
        found->containers[found->count++] = container;
    return true;
}

static void take_network(struct listing *listing, const json_t *item) {
    struct container_facts *found = listing->found;
    struct network network;
    const json_t *config;
    uint32_t prefix;
    size_t i;

    json_array_foreach(json_object_get(json_object_get(item, "IPAM"), "Config"), i, config)
        if (found->n_subnets < SUBNETS_MAX)
            found->n_subnets += docker_parse_subnet(json_get_string(config, "Subnet"),
                                                    &found->subnets[found->n_subnets], &prefix);

    memset(&network, 0, sizeof(network));
    COPY_STRING(network.name, json_get_string(item, "Name"));
    network.marks.created_wall_usec = json_get_date(item, "Created");
    network.marks.is_exact = true;
    /* The engine makes its own anew whenever it starts, which may be during a job. */
    network.serves_marked = json_get_bool(listing->network_users, json_get_string(item, "Name")) &&
                            !streq(network.name, "bridge") && !streq(network.name, "host") &&
                            !streq(network.name, "none") && !streq(network.name, "podman");
    read_labels(listing->subject, json_object_get(item, "Labels"), &network.marks);
    network.marks.of_others = has_others_label(listing->subject, json_object_get(item, "Labels"));
    if ((is_labelled(&network.marks) || network.serves_marked) &&
        found->n_networks < NETWORKS_MAX && COPY_STRING(network.id, json_get_string(item, "Id")) &&
        docker_name_is_plain(network.id))
        found->networks[found->n_networks++] = network;
}

/* A container that ran with --rm shows only in the engine's events, which tell its labels. */
static void look_for_vanished(struct listing *listing, const json_t *containers) {
    const struct runner *runner = listing->subject->runner;
    const struct job *job = NULL;
    const json_t *event;
    size_t i;

    FOR_EACH(each, runner->jobs, runner->n_jobs)
        job = job_is_over(each) && !each->tidied_wall_usec ? each : job;
    _cleanup_json_ json_t *events = job && listing->found->is_roots
                                        ? docker_get_events(&listing->client, job->start_wall_usec)
                                        : NULL;

    json_array_foreach(events, i, event) {
        const json_t *actor = json_object_get(event, "Actor");
        uint64_t wall_usec = docker_event_wall_usec(event);
        struct docker_marks marks = {0};

        read_labels(listing->subject, json_object_get(actor, "Attributes"), &marks);
        if (streq(json_get_string(event, "Type"), "container") &&
            streq(json_get_string(event, "Action"), "die") && wall_usec >= job->start_wall_usec &&
            wall_usec < job->end_wall_usec &&
            !json_array_find(containers, "Id", json_get_string(actor, "ID")) &&
            (marks.job.pid > 0 ? process_id_equal(marks.job, job->worker) : *marks.label != '\0'))
            listing->found->job_with_vanished = job->worker;
    }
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
    json_array_foreach(containers, i, item)
        if (!take_container(listing, item))
            return false;
    json_array_foreach(networks, i, item)
        take_network(listing, item);
    look_for_vanished(listing, containers);
    client->outcome.kind = DOCKER_ANSWERED;
    return true;
}

/* A neighbour that asks the engine for this runner cannot see its programs, but only their user. */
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

/* Afterwards, so that no job can have begun unseen and made something that is listed. */
static struct process_id find_worker(const struct subject *subject) {
    const struct runner *runner = subject->runner;
    struct process process;

    if (process_is_alive(runner_worker(runner)))
        return runner_worker(runner);
    if (process_is_alive(runner->listener))
        return process_find_child((pid_t)runner->listener.pid, WORKER_NAME, &process) >= 0
                   ? process.id
                   : (struct process_id){0};

    /* Its listener may be one that we have not seen yet. */
    _cleanup_closedir_ DIR *proc = procfs_open_directory(".");
    while (proc && process_next(proc, &process))
        if (streq(process.name, WORKER_NAME) && may_be_own_worker(subject, (pid_t)process.id.pid))
            return process.id;
    return (struct process_id){0};
}

static int observe(const struct subject *subject, void *facts) {
    _cleanup_(listing_done) struct listing listing = {
        subject, .found = facts, .workspace = runner_workspace(subject),
        .image_labels = json_object(), .network_users = json_object()};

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
    .used_size = used_size,
    .timeout_usec = timeout_usec,
};
