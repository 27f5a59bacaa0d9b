/* Page faults, allocations, calls and instructions whose numbers are known. */
#include "common.h"
#include <fcntl.h>
#include <malloc.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

#define KEEP(value) ({ __asm__ volatile("" : : "r"(value) : "memory"); })
#define TAIL_CALLS __attribute__((noipa, optimize("optimize-sibling-calls")))

NO_FRAME void write_pages(volatile char *area, long pages) {
    for (long page = 0; page < pages; page++) area[page * getpagesize()] = 1;
}
NO_FRAME char *anonymous(long bytes) {
    char *area = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MUST(area != MAP_FAILED);
    madvise(area, bytes, MADV_NOHUGEPAGE);
    return area;
}
OWN_FRAME void in_anonymous(long pages) { write_pages(anonymous(pages * getpagesize()), pages); }
OWN_FRAME void in_heap(long pages) { write_pages(sbrk(pages * getpagesize()), pages); }
OWN_FRAME void in_stack(long pages) {
    char area[pages * getpagesize()];
    write_pages(area, pages);
}
/* On a real disk, each of these is a major fault. */
OWN_FRAME void in_file(long pages) {
    long bytes = pages * getpagesize();
    int file = open("pages.bin", O_RDWR | O_CREAT, 0600);
    for (long at = 0; at < bytes; at += getpagesize()) MUST(pwrite(file, "x", 1, at + getpagesize() - 1) == 1);
    MUST(fsync(file) == 0 && posix_fadvise(file, 0, bytes, POSIX_FADV_DONTNEED) == 0);
    volatile char *area = mmap(NULL, bytes, PROT_READ, MAP_SHARED, file, 0);
    MUST(area != MAP_FAILED && madvise((void *)area, bytes, MADV_RANDOM) == 0);
    for (long page = 0; page < pages; page++) (void)area[page * getpagesize()];
}
OWN_FRAME void faults(long pages) {
    in_anonymous(pages);
    in_heap(pages / 10);
    in_stack(pages / 20);
    in_file(pages / 100);
}

/* Each of these asks for 1,000 bytes a round, but for the mappings. */
OWN_FRAME void by_malloc(void) {
    void *block = malloc(1000);
    KEEP(block), free(block);
}
OWN_FRAME void by_calloc(void) {
    void *block = calloc(10, 100);
    KEEP(block), free(block);
}
OWN_FRAME void by_realloc(void) {
    void *block = malloc(200);
    KEEP(block), block = realloc(block, 800);
    KEEP(block), free(block);
}
OWN_FRAME void by_memalign(void) {
    void *first, *second = aligned_alloc(64, 512);
    MUST(posix_memalign(&first, 256, 488) == 0);
    KEEP(first), KEEP(second), free(first), free(second);
}
OWN_FRAME void leaking(void) { KEEP(malloc(1000)); }
/* The allocator maps this one by itself. */
OWN_FRAME void large(void) { KEEP(malloc(40 << 20)); }
OWN_FRAME void mapping(void) {
    char *area = anonymous(8 << 20);
    MUST(munmap(area + (1 << 20), 6 << 20) == 0);
    KEEP(mmap(NULL, 1 << 30, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
}
OWN_FRAME void *lending(void) { return malloc(1 << 20); }
OWN_FRAME void *giving_back(void *block) { return free(block), NULL; }
OWN_FRAME void heap(long rounds) {
    for (long round = 0; round < rounds; round++) by_malloc(), by_calloc(), by_realloc(), by_memalign(), leaking();
    large(), mapping();
    long before = elapsed();
    void *block = lending();
    doze(50000);
    pthread_join(start(giving_back, block), NULL);
    measured("lent_us", elapsed() - before);
}
/* After a line on stdin, a block lives through a flood of others. */
OWN_FRAME void flood(long rounds) {
    measured("ready", getpid());
    MUST(getchar() != EOF);
    void *block = lending();
    while (rounds--) by_malloc();
    free(block), measured("done", 1);
    getchar();
}

OWN_FRAME void step(long us, long ms) {
    if (us) doze(us);
    if (ms) compute(ms);
}
OWN_FRAME void sleeper(void) { step(5000, 0); }
OWN_FRAME void worker(void) { step(0, 20); }
OWN_FRAME void step_down(long depth) {
    if (depth > 1) step_down(depth - 1);
    else doze(3000);
    KEEP(depth);
}
/* One ends in another function, and one in another file. */
TAIL_CALLS void step_aside(void) { step_down(1); }
TAIL_CALLS int step_out(void) { return usleep(3000); }
static jmp_buf escape;
OWN_FRAME void step_or_leap(long leaps) {
    if (leaps) longjmp(escape, 1);
    doze(1000);
}
OWN_FRAME void leap(long leaps) {
    if (!setjmp(escape)) step_or_leap(leaps);
    doze(10000);
}
NO_FRAME void step_inline(void) { doze(100); }
OWN_FRAME void calls(long rounds) {
    long in_step = 0, in_down = 0, on_cpu = 0;
    for (long round = 0; round < rounds; round++) {
        in_step -= elapsed(), on_cpu -= computed();
        sleeper(), sleeper(), sleeper(), worker();
        in_step += elapsed(), on_cpu += computed();
        in_down -= elapsed();
        step_down(5), step_aside();
        in_down += elapsed();
        KEEP(step_out()), leap(round % 2), step_inline();
    }
    measured("step_us", in_step), measured("step_cpu_us", on_cpu), measured("down_us", in_down);
}

OWN_FRAME void tiny(void) { KEEP(0); }
OWN_FRAME void around_tiny(long count) {
    while (count--) tiny();
}
OWN_FRAME void *many_tiny(void *count) { return around_tiny((long)count), NULL; }
OWN_FRAME void hurry(long count) {
    pthread_t threads[8];
    long before = elapsed();
    for (int i = 0; i < 8; i++) threads[i] = start(many_tiny, (void *)count);
    for (int i = 0; i < 8; i++) pthread_join(threads[i], NULL);
    measured("hurry_us", elapsed() - before);
}
/* Says whether its own code has a breakpoint, for each line on stdin. */
OWN_FRAME void watch(long count) {
    int original = *(volatile int *)tiny;
    measured("tiny_at", (long)tiny), measured("tid", gettid()), measured("ready", getpid());
    for (int nth = 0; getchar() != EOF; nth++) {
        char name[32];
        around_tiny(count);
        snprintf(name, sizeof name, "changed_%d", nth);
        measured(name, *(volatile int *)tiny != original);
    }
}
OWN_FRAME void *watching(void *count) { return watch((long)count), NULL; }
OWN_FRAME void watch_in_thread(long count) { pthread_join(start(watching, (void *)count), NULL); }
/* A fork watches, after a first line. */
OWN_FRAME void watch_in_fork(long count) {
    measured("parent_ready", getpid());
    MUST(getchar() != EOF);
    void *block = lending();
    int status = 0;
    if (fork() == 0) watch(count), _exit(0);
    MUST(wait(&status) > 0 && status == 0);
    free(block);
}
/* Traces one thread, and stops nothing, until stdin ends. */
OWN_FRAME void seize(long tid) {
    MUST(ptrace(PTRACE_SEIZE, tid, 0, 0) == 0);
    measured("ready", getpid());
    while (getchar() != EOF) {}
}

/* A process for each request. They live from no time to 20 ms, so some get their probes halfway. */
OWN_FRAME void handle(void) { by_malloc(), by_calloc(), by_realloc(), by_memalign(); }
OWN_FRAME void serve(long requests) {
    tiny();
    for (long request = 0; request < requests; request++) {
        if (fork() == 0) {
            long until = elapsed() + request % 21 * 1000;
            do handle(), tiny();
            while (elapsed() < until);
            _exit(0);
        }
        MUST(wait(NULL) > 0);
    }
}
OWN_FRAME void serve_by_exec(long requests) {
    while (requests--) {
        if (vfork() == 0) tiny(), execl("/bin/true", "true", NULL), _exit(1);
        MUST(wait(NULL) > 0);
    }
}

/* A call and a block outlast the main thread, and the probes. */
OWN_FRAME void outlasting(pthread_barrier_t *inside) {
    int probed = *(volatile int *)tiny;
    pthread_barrier_wait(inside);
    while (*(volatile int *)tiny == probed) doze(1000);
    doze(300000);
}
OWN_FRAME void *surviving(void *inside) {
    void *block = lending();
    leaking(), tiny(), outlasting(inside), free(block);
    return NULL;
}
OWN_FRAME void leaderless(long unused) {
    static pthread_barrier_t inside;
    pthread_barrier_init(&inside, NULL, 2);
    KEEP(unused), start(surviving, &inside), pthread_barrier_wait(&inside);
    syscall(SYS_exit, 0);
}

#ifdef __aarch64__
/* Two instructions a round. */
NO_FRAME void count_down(long rounds) { __asm__ volatile("1: subs %0, %0, 1; b.ne 1b" : "+r"(rounds) : : "cc"); }
#else
NO_FRAME void count_down(long rounds) { __asm__ volatile("1: dec %0; jnz 1b" : "+r"(rounds) : : "cc"); }
#endif
OWN_FRAME void longer(long millions) { count_down(millions * 375000); }
OWN_FRAME void shorter(long millions) { count_down(millions * 125000); }
OWN_FRAME void instructions(long millions) { longer(millions), shorter(millions); }

MAIN(SCENARIO(faults), SCENARIO(heap), SCENARIO(calls), SCENARIO(hurry), SCENARIO(watch), SCENARIO(watch_in_thread),
     SCENARIO(watch_in_fork), SCENARIO(seize), SCENARIO(serve), SCENARIO(serve_by_exec), SCENARIO(leaderless),
     SCENARIO(flood), SCENARIO(instructions))
