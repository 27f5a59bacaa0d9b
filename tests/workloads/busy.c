/* Work on the CPU, along known call paths. The amount is milliseconds, unless it says otherwise. */
#include "common.h"
#include <arpa/inet.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/random.h>

/* Its header has a `leaf` of its own. */
void *tsearch(const void *key, void **tree, int (*order)(const void *, const void *));

OWN_FRAME void leaf(long ms) { compute(ms); }
OWN_FRAME void plain(long ms) { leaf(ms); }

OWN_FRAME void major(void) { compute(30); }
OWN_FRAME void minor(void) { compute(10); }
OWN_FRAME void split(long ms) {
    long in_major = 0, before = computed();
    FOR_CPU_MS(ms) {
        in_major -= computed();
        major();
        in_major += computed();
        minor();
    }
    measured("major_us", in_major);
    measured("cpu_us", computed() - before);
}

OWN_FRAME int order(const void *a, const void *b) {
    compute(1);
    return (a > b) - (a < b);
}
OWN_FRAME void callback(long ms) {
    void *tree = NULL;
    char *key = NULL;
    FOR_CPU_MS(ms) MUST(tsearch(++key, &tree, order));
}

/* The amount is the depth. */
OWN_FRAME void recurse(long depth) {
    if (depth > 1) recurse(depth - 1);
    else leaf(1000);
    __asm__ volatile("");
}

NO_FRAME void inner_inline(long ms) { compute(ms); }
OWN_FRAME void inlining(long ms) { inner_inline(ms); }

OWN_FRAME void in_kernel(long ms) {
    static char bytes[1 << 16];
    FOR_CPU_MS(ms) MUST(getrandom(bytes, sizeof bytes, 0) > 0);
}

OWN_FRAME void in_vdso(long ms) {
    FOR_CPU_MS(ms) for (int i = 0; i < 5000; i++) elapsed();
}

/* Calls so short that their stubs take a good part of the time. */
OWN_FRAME void in_stubs(long ms) {
    FOR_CPU_MS(ms) for (int i = 0; i < 50000; i++) {
        extern int through_stub(int) __asm__("toascii");
        through_stub(i);
#ifdef __x86_64__
        /* A CPU that retires a call and its stub together takes no interrupt between them. One that comes
           while the call waits for memory is taken right after it, in the stub. */
        static _Alignas(64) int (*stub)(int);
        if (i % 128) continue;
        __asm__("lea toascii@PLT(%%rip), %0" : "=r"(stub));
        __asm__ volatile("clflush %0; mfence" : "+m"(stub));
        stub(i);
#endif
    }
}

static long handler_ms;
OWN_FRAME void on_signal(int number) { (void)number, leaf(handler_ms); }
OWN_FRAME void signalled(long ms) {
    static char other_stack[1 << 16];
    handler_ms = ms / 2;
    MUST(sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack}, NULL) == 0);
    for (int flags = 0; flags <= SA_ONSTACK; flags += SA_ONSTACK) {
        MUST(sigaction(SIGUSR2, &(struct sigaction){.sa_handler = on_signal, .sa_flags = flags}, NULL) == 0);
        raise(SIGUSR2);
    }
}

/* Both together make the compiler keep the caller's stack pointer in memory. */
OWN_FRAME void realigned(long ms) {
    _Alignas(128) char aligned[128];
    char sized[ms % 64 + 1];
    __asm__ volatile("" : : "r"(aligned), "r"(sized) : "memory");
    leaf(ms);
}

OWN_FRAME void *nothing(void *unused) { return unused; }
OWN_FRAME void spawning(long ms) {
    FOR_CPU_MS(ms) {
        pthread_join(start(nothing, NULL), NULL);
        pid_t child = vfork();
        if (child == 0) _exit(0);
        MUST(waitpid(child, NULL, 0) == child);
    }
}

OWN_FRAME void *in_thread(void *ms) { return leaf((long)ms), NULL; }
OWN_FRAME void in_child(long ms) { leaf(ms); }
OWN_FRAME void branch_out(long ms) {
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_NAME, "offspring");
        in_child(ms);
        _exit(0);
    }
    pthread_t thread = start(in_thread, (void *)ms);
    pthread_setname_np(thread, "helper");
    pthread_join(thread, NULL);
    MUST(waitpid(child, NULL, 0) == child);
    measured("child", child);
}
/* One child and thread before a line arrives on stdin, and one of each after it. */
OWN_FRAME void family(long ms) {
    if (fork() == 0) {
        prctl(PR_SET_NAME, "elder");
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        for (;;) leaf(1), doze(5000);
    }
    measured("ready", getpid());
    getchar();
    branch_out(ms);
}

/* Every path of fourteen calls through two functions. */
OWN_FRAME void right(unsigned path);
OWN_FRAME void left(unsigned path) {
    if (path > 1) (path & 1 ? left : right)(path >> 1);
    else for (volatile int i = 0; i < 9000; i++) {}
}
OWN_FRAME void right(unsigned path) {
    if (path > 1) (path & 1 ? left : right)(path >> 1);
    else for (volatile int i = 0; i < 9001; i++) {}
}
OWN_FRAME void many_paths(long ms) {
    unsigned next = 0;
    FOR_CPU_MS(ms) for (int i = 0; i < 64; i++) left(1 << 14 | (next++ & 0x3fff));
}

/* The kernel cuts the first name inside a character. */
OWN_FRAME void odd_names(long ms) {
    const char *names[] = {"ääääääää", "a;b\n\033[1m<&\"", "# worker 7", ""};
    for (int i = 0; i < 4; i++) {
        prctl(PR_SET_NAME, names[i]);
        leaf(ms / 4);
    }
}

/* Datagrams to a port on loopback that nobody reads. */
OWN_FRAME void datagrams(long ms) {
    struct sockaddr_in self = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof self;
    int socket_fd = socket(AF_INET, SOCK_DGRAM, 0);
    MUST(bind(socket_fd, (void *)&self, size) == 0 && getsockname(socket_fd, (void *)&self, &size) == 0);
    move_to_cpu(0);
    FOR_CPU_MS(ms) for (int i = 0; i < 20; i++) sendto(socket_fd, "x", 1, 0, (void *)&self, size);
}

MAIN(SCENARIO(plain), SCENARIO(split), SCENARIO(callback), SCENARIO(recurse), SCENARIO(inlining),
     SCENARIO(in_kernel), SCENARIO(in_vdso), SCENARIO(in_stubs), SCENARIO(signalled),
     SCENARIO(realigned), SCENARIO(spawning), SCENARIO(branch_out), SCENARIO(family),
     SCENARIO(many_paths), SCENARIO(odd_names), SCENARIO(datagrams))
