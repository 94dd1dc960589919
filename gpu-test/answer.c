#include "gpu-test/answer.h"

#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"

static struct test_answer *answer;
static atomic_flag is_concluded = ATOMIC_FLAG_INIT;

static void take_last_word(void) {
    while (atomic_flag_test_and_set(&is_concluded))
        pause();
}

static void on_crash(int signal_number) {
    take_last_word();
    answer->outcome = TEST_CRASHED;
    _exit(0);
}

static void on_exit_call(void) {
    on_crash(0);
}

/* Only the signals below mean that the library broke down. Any other comes from outside. */
static void catch_crashes(void) {
    static const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};

    FOR_EACH(number, crashes, ELEMENTSOF(crashes))
        sigaction(*number, &(struct sigaction){.sa_handler = on_crash}, NULL);
    atexit(on_exit_call);
}

struct test_exchange *answer_open(void) {
    struct test_exchange *exchange;
    struct stat status;

    if (fstat(STDIN_FILENO, &status) < 0 || status.st_size != sizeof(*exchange))
        return NULL;
    exchange = mmap(NULL, sizeof(*exchange), PROT_READ | PROT_WRITE, MAP_SHARED, STDIN_FILENO, 0);
    if (exchange == MAP_FAILED || exchange->version != TEST_EXCHANGE_VERSION)
        return NULL;
    answer = &exchange->answer;
    catch_crashes();
    return exchange;
}

struct test_answer *answer_get(void) {
    return answer;
}

void answer_begin_step(void) {
    answer->step_usec = now_usec();
}

void answer_begin_stage(enum test_stage stage) {
    answer_begin_step();
    answer->stage = stage;
}

void answer_note_speed(enum test_speed speed, uint64_t megabytes_per_second) {
    if (!answer->speeds[speed] || megabytes_per_second < answer->speeds[speed])
        answer->speeds[speed] = megabytes_per_second;
}

void conclude(enum test_outcome outcome, const char *format, ...) {
    va_list arguments;

    take_last_word();
    va_start(arguments, format);
    vsnprintf(answer->detail, sizeof(answer->detail), format, arguments);
    va_end(arguments);
    answer->outcome = outcome;
    _exit(0);
}
