/* Locks that are held for long, and for ever. */
#include "common.h"
#include <fcntl.h>
#include <sys/file.h>

static pthread_mutex_t cache_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic long waited_us, is_over;

OWN_FRAME static void read_disk(void) { doze(40000); }

/* The unlock is a tail call, so the releasing stack lacks this function. */
OWN_FRAME __attribute__((optimize("optimize-sibling-calls"))) static void refill(void) {
    pthread_mutex_lock(&cache_lock);
    read_disk();
    pthread_mutex_unlock(&cache_lock);
}

OWN_FRAME static void peek(void) {
    long before = elapsed();
    pthread_mutex_lock(&cache_lock), pthread_mutex_unlock(&cache_lock);
    waited_us += elapsed() - before;
}

OWN_FRAME static void *reader(void *unused) {
    while (!is_over) peek(), doze(1000);
    return unused;
}

static void convoy(long rounds) {
    pthread_t readers[8];
    for (int nth = 0; nth < 8; nth++) readers[nth] = start(reader, NULL);
    for (long round = 0; round < rounds; round++) refill(), doze(10000);
    is_over = 1;
    for (int nth = 0; nth < 8; nth++) pthread_join(readers[nth], NULL);
    measured("waited_us", waited_us);
}

OWN_FRAME static void lead_in(void) { doze(1200000); }
OWN_FRAME static long hold_for_long(long ms) { return doze(ms * 1000); }

OWN_FRAME static void *slow_reader(void *unused) {
    while (!is_over) peek(), doze(50000);
    return unused;
}

/* Two readers stand still for once, with calm before and after. */
static void outage(long ms) {
    pthread_t readers[] = {start(slow_reader, NULL), start(slow_reader, NULL)};
    lead_in(), compute(200), pthread_mutex_lock(&cache_lock);
    measured("held_us", hold_for_long(ms));
    pthread_mutex_unlock(&cache_lock), compute(200), doze(1200000), is_over = 1;
    for (int nth = 0; nth < 2; nth++) pthread_join(readers[nth], NULL);
}

static pthread_mutex_t left_lock, right_lock;
static pthread_barrier_t both;

NO_FRAME void take_both(pthread_mutex_t *first, pthread_mutex_t *second) {
    pthread_mutex_lock(first), pthread_barrier_wait(&both), pthread_mutex_lock(second);
}
OWN_FRAME static void *leftwards(void *unused) { return take_both(&right_lock, &left_lock), unused; }
OWN_FRAME static void *rightwards(void *unused) { return take_both(&left_lock, &right_lock), unused; }

static void mutex_cycle(long seconds) {
    alarm(seconds), pthread_barrier_init(&both, NULL, 2);
    start(leftwards, NULL), pthread_join(start(rightwards, NULL), NULL);
}

/* The kernel refuses a cycle of these alone, so one lock is a plain one. */
static void inheriting_cycle(long seconds) {
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind), pthread_mutexattr_setprotocol(&kind, PTHREAD_PRIO_INHERIT);
    pthread_mutex_init(&left_lock, &kind);
    mutex_cycle(seconds);
}

OWN_FRAME static void lock_files(const char *first, const char *second, int ready, int other_is_ready) {
    char byte = 0;
    MUST(flock(open(first, O_CREAT | O_RDWR, 0600), LOCK_EX) == 0);
    MUST(write(ready, &byte, 1) == 1 && read(other_is_ready, &byte, 1) == 1);
    flock(open(second, O_RDWR), LOCK_EX);
}

static void file_cycle(long seconds) {
    int down[2], up[2];
    MUST(pipe(down) == 0 && pipe(up) == 0);
    pid_t child = fork();
    alarm(seconds);
    child ? lock_files("left", "right", down[1], up[0]) : lock_files("right", "left", up[1], down[0]);
}

OWN_FRAME static void *keep_for_ever(void *unused) {
    pthread_mutex_lock(&cache_lock), pthread_barrier_wait(&both), pause();
    return unused;
}

static void no_cycle(long seconds) {
    alarm(seconds), pthread_barrier_init(&both, NULL, 2);
    start(keep_for_ever, NULL), pthread_barrier_wait(&both), peek();
}

MAIN(SCENARIO(convoy), SCENARIO(outage), SCENARIO(mutex_cycle), SCENARIO(inheriting_cycle),
     SCENARIO(file_cycle), SCENARIO(no_cycle))
