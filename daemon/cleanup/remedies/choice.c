#include "daemon/cleanup/remedies/choice.h"

/* A file with several names. It is freed only if none of them stays. */
struct linked_file {
    uint64_t inode, bytes;
    int64_t n_staying;
};

struct tally {
    struct disk_facts disk; /* as it would be afterwards */
    struct linked_file *files;
    size_t n_files;
};

static int compare_files(const void *a, const void *b) {
    const struct linked_file *first = a, *second = b;

    return (first->inode > second->inode) - (first->inode < second->inode);
}

static void list_linked_files(struct tally *tally, struct litter *const *items, size_t count) {
    size_t n_unique = 0;

    FOR_EACH(litter, items, count)
        FOR_EACH(link, (*litter)->links, (*litter)->n_links)
            *ARRAY_APPEND(tally->files, tally->n_files) =
                (struct linked_file){link->inode, link->bytes, (int64_t)link->n_names};
    if (!tally->files)
        return;
    qsort(tally->files, tally->n_files, sizeof(*tally->files), compare_files);
    FOR_EACH(file, tally->files, tally->n_files)
        if (n_unique == 0 || tally->files[n_unique - 1].inode != file->inode)
            tally->files[n_unique++] = *file;
    tally->n_files = n_unique;
}

static void count_room(struct disk_facts *disk, struct amount amount, bool is_freed) {
    disk->free_bytes += is_freed ? amount.bytes : -amount.bytes;
    disk->free_inodes += is_freed ? amount.inodes : -amount.inodes;
}

/* Counts the entry as going, or takes that back. */
static void mark(struct tally *tally, const struct litter *litter, bool goes) {
    count_room(&tally->disk, litter->own, goes);
    if (!tally->files)
        return;
    FOR_EACH(link, litter->links, litter->n_links) {
        struct linked_file *file = bsearch(&(struct linked_file){link->inode}, tally->files,
                                           tally->n_files, sizeof(*file), compare_files);
        bool was_freed = file->n_staying == 0;

        file->n_staying += goes ? -1 : 1;
        if (was_freed || file->n_staying == 0)
            count_room(&tally->disk, (struct amount){file->bytes, 1}, !was_freed);
    }
}

static int compare_turns(const void *a, const void *b, void *lacks_space) {
    const struct litter *first = *(struct litter *const *)a, *second = *(struct litter *const *)b;
    uint64_t x = *(bool *)lacks_space ? first->all_bytes : first->own.inodes + first->n_links,
             y = *(bool *)lacks_space ? second->all_bytes : second->own.inodes + second->n_links;

    /* Only a checkout has a time of use. */
    if (first->used_wall_usec != second->used_wall_usec)
        return first->used_wall_usec < second->used_wall_usec ? -1 : 1;
    return (x < y) - (x > y);
}

size_t choose_litter(struct litter **items, size_t count, const struct place *place,
                     const struct disk_facts *disk) {
    bool lacks_space =
        limit_is_below(&place->roots_limits.fail_below, disk->free_bytes, disk->total_bytes);
    struct tally tally = {.disk = *disk};
    size_t n_chosen = count;

    if (count == 0)
        return 0;
    qsort_r(items, count, sizeof(struct litter *), compare_turns, &lacks_space);
    list_linked_files(&tally, items, count);
    FOR_EACH(litter, items, count)
        mark(&tally, *litter, true);
    if (place_is_full(place, &tally.disk))
        n_chosen = 0;

    /* From the last in turn, each stays if the others still free enough. */
    for (size_t i = n_chosen; i-- > 0;) {
        struct litter *litter = items[i];

        mark(&tally, litter, false);
        if (place_is_full(place, &tally.disk)) {
            mark(&tally, litter, true);
            continue;
        }
        items[i] = items[--n_chosen];
        items[n_chosen] = litter;
    }
    free(tally.files);
    return n_chosen;
}
