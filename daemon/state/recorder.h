/* Writes and reads the history from children, so that a full or stuck disk delays no answer. */
#pragma once

#include "common/task.h"
#include "node/node.h"
#include "node/storage/history.h"

struct recorder {
    struct node *node;
    const char *folder;

    json_t *queue;
    struct task *writer;
    size_t n_writing;
    uint64_t retry_usec, n_dropped;
    int error;

    /* One query at a time. */
    struct task *reader;
    struct history_filter filter;
    const json_t *ongoing; /* valid only while the child is being started */
    uint64_t query_id, last_query_id;
    char *answer; /* JSON, which only the child has parsed */
    int answer_error;
    uint64_t answered_usec;
};

/* Takes over the record, and adds the version and the time. */
void recorder_add(struct recorder *recorder, json_t *record);
void recorder_update(struct recorder *recorder);
/* Whether all is written, or there is no use in waiting for that. */
bool recorder_is_idle(const struct recorder *recorder);
void recorder_add_problems(const struct recorder *recorder, json_t *problems);
void recorder_done(struct recorder *recorder);

/* Begins a query, and returns its id; or 0 if another is under way. */
uint64_t recorder_ask(struct recorder *recorder, const struct history_filter *filter,
                      const json_t *ongoing);
/* -EINPROGRESS until it is there. */
int recorder_take_answer(struct recorder *recorder, uint64_t query_id, char **ret);
