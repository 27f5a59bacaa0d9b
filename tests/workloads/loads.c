/* Fixed loads, for benchmarks and for tests of holding up. */
#include "common.h"

enum { DEPTH = 30 };
static int there[2], back[2];
static long rounds;

OWN_FRAME void descend(int depth, void (*work)(void)) { depth ? descend(depth - 1, work) : work(); }

/* The work starts when a line arrives on stdin, so that a profiler can attach first. */
NO_FRAME void timed(void (*work)(void)) {
    measured("ready", getpid());
    getchar();
    long began = elapsed();
    descend(DEPTH, work);
    measured("wall_us", elapsed() - began);
}

NO_FRAME void pass_on(int from, int to) {
    char ball;
    for (long round = 0; round < rounds; round++) MUST(read(from, &ball, 1) == 1 && write(to, &ball, 1) == 1);
}
OWN_FRAME void ping(void) { MUST(write(there[1], "o", 1) == 1), pass_on(back[0], there[1]); }
OWN_FRAME void pong(void) { pass_on(there[0], back[1]); }
OWN_FRAME void *partner(void *unused) { return descend(DEPTH, pong), unused; }

/* The amount is context switches, all on one CPU. */
OWN_FRAME void switches(long amount) {
    rounds = amount / 2;
    move_to_cpu(1);
    MUST(pipe(there) == 0 && pipe(back) == 0);
    start(partner, NULL);
    timed(ping);
}

OWN_FRAME void multiply(void) {
    unsigned long state = 1;
    for (long round = 0; round < rounds; round++) {
        state = state * 5 + 3;
        __asm__ volatile("" : "+r"(state));
    }
}

/* The amount is millions of rounds, 35 frames deep. */
OWN_FRAME void arithmetic(long amount) {
    rounds = amount * 1000000;
    move_to_cpu(1);
    timed(multiply);
}

static int by_length(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }
OWN_FRAME void watch_clock(void) {
    enum { MOST_GAPS = 1 << 16, LEAST_NS = 1000 };
    static int gaps_ns[MOST_GAPS];
    struct timespec before, now;
    int gaps = 0;
    clock_gettime(CLOCK_MONOTONIC, &before);
    for (; gaps < rounds && gaps < MOST_GAPS; before = now) {
        clock_gettime(CLOCK_MONOTONIC, &now);
        long gap_ns = (now.tv_sec - before.tv_sec) * 1000000000 + now.tv_nsec - before.tv_nsec;
        if (gap_ns >= LEAST_NS) gaps_ns[gaps++] = gap_ns;
    }
    qsort(gaps_ns, gaps, sizeof *gaps_ns, by_length);
    measured("interruption_ns", gaps_ns[gaps / 2]);
}

/* The amount is interruptions, which show as jumps of the clock; 35 frames deep. */
OWN_FRAME void interruptions(long amount) {
    rounds = amount;
    move_to_cpu(1);
    timed(watch_clock);
}

/* Random paths of 24 calls, for some milliseconds: hardly any is sampled twice. */
OWN_FRAME void odd(unsigned path);
OWN_FRAME void even(unsigned path) {
    if (path > 1) (path & 1 ? odd : even)(path >> 1);
    else for (volatile int i = 0; i < 4000; i++) {}
}
OWN_FRAME void odd(unsigned path) {
    if (path > 1) (path & 1 ? odd : even)(path >> 1);
    else for (volatile int i = 0; i < 4001; i++) {}
}
OWN_FRAME void maze(long ms) {
    srandom(getpid());
    FOR_CPU_MS(ms) for (int i = 0; i < 64; i++) even(1 << 24 | (random() & 0xffffff));
}

/* Wakes once a second, for ever. */
OWN_FRAME void tick(long unused) {
    for (measured("ready", unused);; doze(1000000)) compute(0);
}

static pthread_barrier_t all_there;
OWN_FRAME void *member(void *unused) {
    pthread_barrier_wait(&all_there);
    doze(1500000);
    return unused;
}

/* The amount is threads, all alive at once. */
OWN_FRAME void throng(long amount) {
    pthread_t *threads = calloc(amount, sizeof *threads);
    pthread_attr_t small;
    MUST(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, 1 << 16) == 0);
    MUST(pthread_barrier_init(&all_there, NULL, amount + 1) == 0);
    for (long i = 0; i < amount; i++) MUST(pthread_create(&threads[i], &small, member, NULL) == 0);
    measured("ready", getpid());
    getchar();
    pthread_barrier_wait(&all_there);
    for (long i = 0; i < amount; i++) pthread_join(threads[i], NULL);
}

OWN_FRAME void vanish(long unused) { (void)unused; }

/* The amount is processes, one after another, each of which only starts and exits. */
OWN_FRAME void churn(long amount) {
    for (volatile long i = 0; i < amount; i++) {
        pid_t child = vfork();
        if (child == 0) execl("/proc/self/exe", "loads", "vanish", "0", NULL), _exit(1);
        MUST(waitpid(child, NULL, 0) == child);
    }
}

MAIN(SCENARIO(switches), SCENARIO(arithmetic), SCENARIO(maze), SCENARIO(tick), SCENARIO(throng), SCENARIO(vanish),
     SCENARIO(churn), SCENARIO(interruptions))
