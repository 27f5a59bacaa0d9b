/* Waits whose lengths and causes are known. */
#include "common.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

OWN_FRAME long long_sleep(void) { return doze(45000); }
OWN_FRAME long short_sleep(void) { return doze(15000); }
OWN_FRAME void work(long ms) { compute(ms); }
/* Changes CPU in every round. */
OWN_FRAME void rounds(long count) {
    long in_long = 0, in_short = 0, before = elapsed();
    for (int round = 0; round < count; round++) {
        move_to_cpu(round);
        in_long += long_sleep();
        work(10);
        in_short += short_sleep();
    }
    measured("long_us", in_long);
    measured("short_us", in_short);
    measured("rounds_us", elapsed() - before);
    measured("cpu_us", computed());
}

/* Strictly in turn, and together as long as a threshold of 1 ms: a rhythm to fool a sampler. */
OWN_FRAME long blink(void) { return doze(200); }
OWN_FRAME long nod(void) { return doze(700); }
OWN_FRAME void fidget(long count) {
    long in_blinks = 0, in_nods = 0;
    prctl(PR_SET_TIMERSLACK, 1);
    for (int round = 0; round < count; round++) {
        in_blinks += blink();
        in_nods += nod();
    }
    measured("blink_us", in_blinks);
    measured("nod_us", in_nods);
    measured("long_us", long_sleep());
}

OWN_FRAME void *competitor(void *ms) {
    long before = elapsed();
    work((long)ms);
    return (void *)(elapsed() - before - computed());
}
OWN_FRAME void compete(long ms) {
    move_to_cpu(0);
    pthread_t threads[] = {start(competitor, (void *)ms), start(competitor, (void *)ms)};
    void *queued[2];
    for (int i = 0; i < 2; i++) pthread_join(threads[i], &queued[i]);
    measured("queued_us", (long)queued[0] + (long)queued[1]);
}

/* A customer waits for a lock, whose holder waits for a pipe, whose writer sleeps. */
pthread_mutex_t till_lock = PTHREAD_MUTEX_INITIALIZER;
static int orders[2], deliveries[2];
OWN_FRAME void deliver(void) { MUST(write(deliveries[1], "", 1) == 1); }
OWN_FRAME void supply(void) {
    prctl(PR_SET_NAME, "supplier");
    close(orders[1]);
    for (char order; read(orders[0], &order, 1) == 1; deliver()) doze(order * 1000);
    _exit(0);
}
OWN_FRAME void fetch_stock(char ms) { MUST(write(orders[1], &ms, 1) == 1 && read(deliveries[0], &ms, 1) == 1); }
OWN_FRAME void *pay(void *lock) {
    long before = elapsed();
    pthread_mutex_lock(lock);
    pthread_mutex_unlock(lock);
    return (void *)(elapsed() - before);
}
OWN_FRAME long serve(pthread_mutex_t *lock, char ms) {
    pthread_mutex_lock(lock);
    pthread_t customer = start(pay, lock);
    fetch_stock(ms);
    pthread_mutex_unlock(lock);
    void *waited;
    pthread_join(customer, &waited);
    return (long)waited;
}
OWN_FRAME void *await_job(void *unused) {
    pthread_mutex_t own = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    pthread_mutex_lock(&own);
    while (!unused) pthread_cond_wait(&never, &own);
    return NULL;
}
/* The amount is the number of idle workers beside them. */
OWN_FRAME void shop(long workers) {
    MUST(pipe(orders) == 0 && pipe(deliveries) == 0);
    if (fork() == 0) supply();
    while (workers-- > 0) start(await_job, NULL);
    pthread_mutex_t *on_heap = calloc(1, sizeof *on_heap);
    long at_till = 0, elsewhere = 0;
    for (int i = 0; i < 10; i++) {
        at_till += serve(&till_lock, i == 5 ? 120 : 60);
        elsewhere += serve(on_heap, 30);
    }
    close(orders[1]);
    wait(NULL);
    measured("till_us", at_till);
    measured("heap_us", elsewhere);
}

pthread_mutex_t fork_lock = PTHREAD_MUTEX_INITIALIZER, knife_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t seated;
OWN_FRAME void *knife_first(void *unused) {
    pthread_mutex_lock(&knife_lock);
    pthread_barrier_wait(&seated);
    pthread_mutex_lock(&fork_lock);
    return unused;
}
OWN_FRAME void *tell_when_stuck(void *unused) { return doze(200000), measured("ready", getpid()), unused; }
OWN_FRAME void deadlock(long unused) {
    (void)unused;
    pthread_barrier_init(&seated, NULL, 2);
    pthread_mutex_lock(&fork_lock);
    start(knife_first, NULL);
    pthread_barrier_wait(&seated);
    start(tell_when_stuck, NULL);
    pthread_mutex_lock(&knife_lock);
}

static long micros_in(struct timeval time) { return time.tv_sec * 1000000 + time.tv_usec; }
OWN_FRAME char *touch(long bytes) {
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, bytes, MADV_NOHUGEPAGE);
    return memset(memory, 1, bytes);
}

/* The amount is megabytes, which it touches and then writes out. */
OWN_FRAME void consume(long megabytes) {
    long bytes = megabytes << 20;
    MUST(write(open("/dev/null", O_WRONLY), touch(bytes), bytes) == bytes);
    for (int i = 0; i < 30; i++) work(20), doze(30000);
    struct rusage used;
    getrusage(RUSAGE_SELF, &used);
    measured("user_us", micros_in(used.ru_utime));
    measured("cpu_us", computed());
    measured("faults", used.ru_minflt);
    measured("switches", used.ru_nvcsw);
}

/* A child that has some megabytes to give back, and that starts a small program. */
OWN_FRAME void hoard(long megabytes) {
    if (fork() == 0) {
        prctl(PR_SET_NAME, "hoarder");
        touch(megabytes << 20);
        if (vfork() == 0) execlp("true", "true", NULL), _exit(1);
        _exit(0);
    }
    struct rusage used;
    MUST(wait4(-1, NULL, 0, &used) > 0);
    measured("hoarder_us", micros_in(used.ru_utime) + micros_in(used.ru_stime));
    doze(200000);
}

OWN_FRAME void *replace_process(void *unused) {
    work(100);
    execl("/proc/self/exe", "idle", "rounds", "3", NULL);
    return unused;
}
OWN_FRAME void exec_in_thread(long unused) { (void)unused, pthread_join(start(replace_process, NULL), NULL); }

/* Two threads hand a byte back and forth, for some milliseconds. */
OWN_FRAME void *echo(void *unused) {
    for (char byte; read(orders[0], &byte, 1) == 1;) deliver();
    return unused;
}
OWN_FRAME void storm(long ms) {
    MUST(pipe(orders) == 0 && pipe(deliveries) == 0);
    start(echo, NULL);
    for (long until = elapsed() + ms * 1000; elapsed() < until;) fetch_stock(0);
}

OWN_FRAME void *tick(void *count) {
    for (long i = 0; i < (long)count; i++) doze(2000);
    return NULL;
}
/* Far more waits of over a millisecond than deserve a stack each. */
OWN_FRAME void crowd(long count) {
    pthread_t threads[60];
    for (int i = 0; i < 60; i++) threads[i] = start(tick, (void *)count);
    for (int i = 0; i < 60; i++) pthread_join(threads[i], NULL);
}

MAIN(SCENARIO(rounds), SCENARIO(fidget), SCENARIO(compete), SCENARIO(shop), SCENARIO(deadlock),
     SCENARIO(consume), SCENARIO(hoard), SCENARIO(exec_in_thread), SCENARIO(storm),
     SCENARIO(crowd))
