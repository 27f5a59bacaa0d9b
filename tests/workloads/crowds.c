/* Many threads that wait again and again, and the few waits that must not be lost among theirs. */
#include "common.h"

enum { DOZERS = 300, SERVERS = 20 };
static _Atomic long is_over, latest_us, quick_us, slow_us, slow_turn;
static pthread_mutex_t vault_lock = PTHREAD_MUTEX_INITIALIZER;

OWN_FRAME void *dozer(void *unused) {
    while (!is_over) {
        long late_us = doze(70000) - 70000;
        if (late_us > latest_us) latest_us = late_us;
    }
    return unused;
}
OWN_FRAME void *open_vault(void *unused) {
    long before = elapsed();
    pthread_mutex_lock(&vault_lock);
    measured("vault_us", elapsed() - before);
    return unused;
}
/* The one wait for a lock is about as long as each of the others. */
OWN_FRAME void one_stall(long ms) {
    pthread_t dozers[DOZERS];
    for (int i = 0; i < DOZERS; i++) dozers[i] = start(dozer, NULL);
    doze(ms * 1000);
    pthread_mutex_lock(&vault_lock);
    pthread_t victim = start(open_vault, NULL);
    doze(150000);
    pthread_mutex_unlock(&vault_lock);
    pthread_join(victim, NULL);
    is_over = 1;
    for (int i = 0; i < DOZERS; i++) pthread_join(dozers[i], NULL);
    measured("latest_us", latest_us);
}

/* Both enter the kernel at one instruction and one depth. */
OWN_FRAME long pause_for(long us) { return doze(us); }
OWN_FRAME long quick_job(void) { return pause_for(2000); }
OWN_FRAME long slow_job(void) { return pause_for(90000); }
OWN_FRAME void *server(void *unused) {
    while (!is_over) {
        quick_us += quick_job();
        if (slow_turn++ != 0) continue;
        slow_us += slow_job();
        slow_turn = 0;
    }
    return unused;
}
OWN_FRAME void few_slow(long ms) {
    pthread_t servers[SERVERS];
    for (int i = 0; i < SERVERS; i++) servers[i] = start(server, NULL);
    doze(ms * 1000);
    is_over = 1;
    for (int i = 0; i < SERVERS; i++) pthread_join(servers[i], NULL);
    measured("quick_us", quick_us);
    measured("slow_us", slow_us);
}

static void *nothing(void *unused) { return unused; }
/* A run of neighbouring tids, and then scattered ones, over more than the probes have slots for. */
OWN_FRAME void scattered(long tids) {
    for (long i = 0; i < tids; i++)
        if (i < DOZERS || (i > tids - 2500 && i % 11 == 0)) start(dozer, NULL);
        else pthread_join(start(nothing, NULL), NULL);
    measured("ready", 1);
    dozer(NULL);
}

MAIN(SCENARIO(one_stall), SCENARIO(few_slow), SCENARIO(scattered))
