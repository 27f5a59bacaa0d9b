/* A client waits for a server, which prepares each answer and hands it over in one way or another. */
#include "common.h"
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/io_uring.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#define PREPARE_US 20000

static struct { _Atomic int answers; _Atomic long prepared_us; } *shared;
/* The client has the first of each. */
static int requests[2], ends[2];
static pid_t client;
static long word = 1;

OWN_FRAME static void prepare(void) { shared->prepared_us += doze(PREPARE_US); }
/* The client is not waiting meanwhile. */
OWN_FRAME static void tidy_up(void) { doze(2000); }

NO_FRAME void put(int end) { MUST(write(end, &word, sizeof word) == sizeof word); }
NO_FRAME int take(int end) { return read(end, &word, sizeof word) == sizeof word; }
NO_FRAME long futex(int operation, int value) { return syscall(SYS_futex, &shared->answers, operation, value, 0); }

static void write_answer(void) { put(ends[1]); }
static void wake_futex(void) { shared->answers = 1; futex(FUTEX_WAKE, 1); }
static void send_signal(void) { kill(client, SIGUSR1); }

static void unlock_file(void) {
    flock(ends[1], LOCK_UN);
    while (!shared->answers) doze(200);
    flock(ends[1], LOCK_EX), shared->answers = 0;
}

#define READER(name) OWN_FRAME static void name(void) { MUST(take(ends[0])); }
READER(over_pipe)
READER(over_eventfd)
READER(over_unix)
READER(over_tcp)
READER(over_udp)

OWN_FRAME static void over_futex(void) {
    while (!shared->answers) futex(FUTEX_WAIT, 0);
    shared->answers = 0;
}

OWN_FRAME static void over_signal(void) {
    sigset_t set;
    sigemptyset(&set), sigaddset(&set, SIGUSR1);
    MUST(sigwaitinfo(&set, NULL) == SIGUSR1);
}

OWN_FRAME static void over_file_lock(void) {
    flock(ends[0], LOCK_EX), flock(ends[0], LOCK_UN);
    shared->answers = 1;
}

OWN_FRAME static void over_child(void) {
    if (!fork()) prepare(), _exit(0);
    wait(NULL);
}

OWN_FRAME static void in_poll(void) {
    struct pollfd both[] = {{ends[0], POLLIN, 0}, {requests[0], 0, 0}};
    MUST(poll(both, 2, -1) == 1 && take(ends[0]));
}

OWN_FRAME static void in_epoll(void) {
    struct epoll_event event = {.events = EPOLLIN};
    int set = epoll_create1(0);
    MUST(epoll_ctl(set, EPOLL_CTL_ADD, ends[0], &event) == 0);
    MUST(epoll_wait(set, &event, 1, -1) == 1 && take(ends[0]));
    close(set);
}

OWN_FRAME static void in_io_uring(void) {
    static struct io_uring_params at;
    static struct io_uring_sqe *entry;
    static char *queues;
    static int ring;
    if (!ring) {
        MUST((ring = syscall(SYS_io_uring_setup, 1, &at)) > 0);
        queues = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
        entry = mmap(NULL, sizeof *entry, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);
    }
    *entry = (struct io_uring_sqe){.opcode = IORING_OP_RECV, .fd = ends[0], .addr = (long)&word, .len = sizeof word};
    ++*(_Atomic unsigned *)(queues + at.sq_off.tail);
    MUST(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0) == 1);
    ++*(_Atomic unsigned *)(queues + at.cq_off.head);
}

/* The client's end is in the network namespace that is open as descriptor 3, if there is an ADDRESS. */
static void connect_ends(int type) {
    const char *address = getenv("ADDRESS");
    struct sockaddr_in server = {.sin_family = AF_INET, .sin_addr = {inet_addr(address ?: "127.0.0.1")}};
    socklen_t size = sizeof server;
    int own_network = open("/proc/self/ns/net", O_RDONLY), bound = socket(AF_INET, type, 0);
    MUST(bind(bound, (void *)&server, size) == 0 && getsockname(bound, (void *)&server, &size) == 0);
    MUST(type == SOCK_DGRAM || listen(bound, 1) == 0);
    MUST(!address || setns(3, CLONE_NEWNET) == 0);
    ends[0] = socket(AF_INET, type, 0);
    MUST(!address || setns(own_network, CLONE_NEWNET) == 0);
    MUST(connect(ends[0], (void *)&server, size) == 0);
    if (type == SOCK_STREAM) {
        ends[1] = accept(bound, NULL, NULL);
        setsockopt(ends[1], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    } else {
        MUST(getsockname(ends[0], (void *)&server, &size) == 0 && connect(ends[1] = bound, (void *)&server, size) == 0);
    }
}

static void share(void) {
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    client = getpid();
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, requests) == 0);
}

static int become_server(void) {
    if (fork()) return close(requests[1]), 0;
    prctl(PR_SET_NAME, "server");
    return close(requests[0]), 1;
}

/* Pauses until it is ready for the next request. */
NO_FRAME void await_server(long us) {
    do doze(us);
    while (shared->answers);
}

static void exchange(const char *name, void (*await)(void), void (*answer)(void), long rounds) {
    share();
    if (become_server()) {
        while (take(requests[1])) answer ? prepare(), answer(), tidy_up() : (void)0;
        _exit(0);
    }
    for (long round = 0; round < rounds; round++) put(requests[0]), await(), await_server(5000);
    close(requests[0]), wait(NULL);
    measured(name, shared->prepared_us);
}
#define EXCHANGE(await, answer) exchange(#await, await, answer, rounds)

static void network(long rounds) {
    connect_ends(SOCK_DGRAM), EXCHANGE(over_udp, write_answer);
    connect_ends(SOCK_STREAM), EXCHANGE(over_tcp, write_answer);
}

static void each_way(long rounds) {
    network(rounds);
    EXCHANGE(in_poll, write_answer), EXCHANGE(in_epoll, write_answer), EXCHANGE(in_io_uring, write_answer);
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0), EXCHANGE(over_unix, write_answer);
    MUST(pipe(ends) == 0), EXCHANGE(over_pipe, write_answer);
    ends[0] = ends[1] = eventfd(0, 0), EXCHANGE(over_eventfd, write_answer);
    EXCHANGE(over_futex, wake_futex), EXCHANGE(over_child, NULL);
    for (int end = 0; end < 2; end++) ends[end] = open("lock", O_CREAT | O_RDWR, 0600);
    flock(ends[1], LOCK_EX), EXCHANGE(over_file_lock, unlock_file);
    sigset_t set;
    sigemptyset(&set), sigaddset(&set, SIGUSR1), sigprocmask(SIG_BLOCK, &set, NULL);
    EXCHANGE(over_signal, send_signal);
}

#define SPINNER(name)                                                 \
    OWN_FRAME static long name(long us) {                             \
        long before = elapsed();                                      \
        while (elapsed() - before < us)                               \
            for (volatile int round = 0; round < 1000; round++) {}    \
        return elapsed() - before;                                    \
    }
SPINNER(parse)
SPINNER(look_up)
SPINNER(compact)

/* Requests of 0.3 ms. Between them the server does more than during them. */
static void short_requests(long rounds) {
    share(), connect_ends(SOCK_STREAM);
    if (become_server()) {
        long parse_us = 0, look_up_us = 0;
        move_to_cpu(1);
        while (take(requests[1])) {
            parse_us += parse(100), look_up_us += look_up(200);
            shared->answers = 1;
            write_answer(), compact(400);
            shared->answers = 0;
        }
        measured("parse_us", parse_us), measured("look_up_us", look_up_us), _exit(0);
    }
    move_to_cpu(0);
    /* With equal pauses, some machines' rounds take a millisecond, and fall in step with the CPU samples. */
    for (long round = 0; round < rounds; round++) put(requests[0]), over_tcp(), await_server(450 + random() % 400);
    close(requests[0]), wait(NULL);
}

/* Each process waits for its child, at a stack of its own. */
OWN_FRAME static void generations(long count) {
    if (count == 0) doze(300000);
    else if (!fork()) generations(count - 1), _exit(0);
    else wait(NULL);
}

/* Each of five threads in a row asks the next, and the last computes and sleeps. */
#define RELAY(name, next)                                                   \
    OWN_FRAME static void *name(void *caller) {                             \
        int own[2];                                                         \
        MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, own) == 0);                \
        start(next, (void *)(long)own[1]);                                  \
        while (!caller || take((long)caller)) {                             \
            put(own[0]), MUST(take(own[0]));                                \
            caller ? put((long)caller) : (void)doze(random() % 200000);     \
        }                                                                   \
        return NULL;                                                        \
    }
OWN_FRAME static void *store(void *caller) {
    while (take((long)caller)) look_up(20), doze(random() % 400000), put((long)caller);
    return NULL;
}
RELAY(cache, store)
RELAY(service, cache)
RELAY(gateway, service)
RELAY(browser, gateway)

static void relays(long threads) {
    MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){2 * threads + 99, 2 * threads + 99}) == 0);
    for (long row = 0; row < threads / 5; row++) start(browser, NULL);
    doze(1000000), measured("ready", 1), pause();
}

MAIN(SCENARIO(relays), SCENARIO(network), SCENARIO(each_way), SCENARIO(short_requests), SCENARIO(generations))
