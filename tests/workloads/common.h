/* What the workloads share. Each measures itself, and prints "name=value" lines. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define OWN_FRAME __attribute__((noipa))
#define NO_FRAME static inline __attribute__((always_inline))
#define MUST(condition) ((condition) ? (void)0 : (perror(#condition), exit(99)))

NO_FRAME long micros_on(clockid_t clock) {
    struct timespec now;
    MUST(clock_gettime(clock, &now) == 0);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}
NO_FRAME long elapsed(void) { return micros_on(CLOCK_MONOTONIC); }
NO_FRAME long computed(void) { return micros_on(CLOCK_THREAD_CPUTIME_ID); }

/* Repeats a statement for some milliseconds of this thread's CPU time. */
#define FOR_CPU_MS(ms) for (long until = computed() + (ms) * 1000; computed() < until;)

NO_FRAME void compute(long ms) {
    unsigned state = 1;
    FOR_CPU_MS(ms)
        for (int round = 0; round < 200000; round++) {
            state = state * 1664525 + 1013904223;
            __asm__ volatile("" : "+r"(state));
        }
}

/* Gives the microseconds that it really took. A macro, so that the caller is the wait's place. */
#define doze(us)                                                                            \
    ({                                                                                      \
        long before_ = elapsed(), us_ = (us);                                               \
        MUST(nanosleep(&(struct timespec){us_ / 1000000, us_ % 1000000 * 1000}, NULL) == 0); \
        elapsed() - before_;                                                                \
    })

NO_FRAME void measured(const char *name, long value) {
    printf("%s=%ld\n", name, value);
    fflush(stdout);
}

NO_FRAME pthread_t start(void *(*body)(void *), void *argument) {
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, body, argument) == 0);
    return thread;
}

/* Moves to the nth of the CPUs that the process started with. */
NO_FRAME void move_to_cpu(int nth) {
    static cpu_set_t allowed;
    if (CPU_COUNT(&allowed) == 0) MUST(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    nth %= CPU_COUNT(&allowed);
    int cpu = 0;
    while (!CPU_ISSET(cpu, &allowed) || nth-- > 0) cpu++;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    MUST(sched_setaffinity(0, sizeof one, &one) == 0);
}

struct scenario {
    const char *name;
    void (*run)(long amount);
};
#define SCENARIO(name) {#name, name}

/* Usage: PROGRAM SCENARIO AMOUNT */
#define MAIN(...)                                                       \
    int main(int count, char **words) {                                 \
        static const struct scenario all[] = {__VA_ARGS__, {0, 0}};     \
        MUST(count == 3);                                               \
        const struct scenario *found = all;                             \
        while (found->name && strcmp(found->name, words[1])) found++;   \
        MUST(found->name);                                              \
        found->run(atol(words[2]));                                     \
        return 0;                                                       \
    }
