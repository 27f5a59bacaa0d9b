/* One thread for each way to wait. The function `on_KIND_HOW` waits for a KIND. */
#include "common.h"
#include <fcntl.h>
#include <poll.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>

enum { FUTEX_WAKE_ALL = 1, FUTEX_WAIT_FOR_BITS = 9 };
static long hold_us;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER, guard = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t barrier;
static sem_t semaphore;
static int word, is_released, pipe_ends[2], socket_ends[2];

static struct timespec *much_later(void) {
    static __thread struct timespec when;
    clock_gettime(CLOCK_REALTIME, &when);
    when.tv_sec += 600;
    return &when;
}

#define WAITER(name, ...) OWN_FRAME void *name(void *unused) { __VA_ARGS__; return unused; }
WAITER(on_sleep_plain, doze(hold_us))
WAITER(on_mutex_plain, pthread_mutex_lock(&mutex), pthread_mutex_unlock(&mutex))
WAITER(on_mutex_timed, pthread_mutex_timedlock(&mutex, much_later()), pthread_mutex_unlock(&mutex))
WAITER(on_rwlock_read, pthread_rwlock_rdlock(&rwlock), pthread_rwlock_unlock(&rwlock))
WAITER(on_rwlock_write, pthread_rwlock_wrlock(&rwlock), pthread_rwlock_unlock(&rwlock))
WAITER(on_condvar_plain, pthread_mutex_lock(&guard);
       while (!is_released) pthread_cond_wait(&condition, &guard);
       pthread_mutex_unlock(&guard))
WAITER(on_condvar_timed, pthread_mutex_lock(&guard);
       while (!is_released) pthread_cond_timedwait(&condition, &guard, much_later());
       pthread_mutex_unlock(&guard))
WAITER(on_semaphore_plain, sem_wait(&semaphore))
WAITER(on_semaphore_timed, sem_timedwait(&semaphore, much_later()))
WAITER(on_barrier_plain, pthread_barrier_wait(&barrier))
WAITER(on_join_plain, pthread_join(start(on_sleep_plain, NULL), NULL))
WAITER(on_join_timed, pthread_timedjoin_np(start(on_sleep_plain, NULL), NULL, much_later()))
WAITER(on_futex_bitset, syscall(SYS_futex, &word, FUTEX_WAIT_FOR_BITS, 0, NULL, NULL, -1))
WAITER(on_poll_plain, poll(NULL, 0, hold_us / 1000))
WAITER(on_poll_epoll, epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, hold_us / 1000))
WAITER(on_pipe_read, MUST(read(pipe_ends[0], &(char){0}, 1) == 1))
WAITER(on_net_read, MUST(read(socket_ends[0], &(char){0}, 1) == 1))
WAITER(on_kernel_lock_flock, flock(open("locked", O_RDONLY), LOCK_EX))
WAITER(on_child_plain, wait(NULL))

OWN_FRAME void every_kind(long ms) {
    void *(*waiters[])(void *) = {
        on_mutex_plain, on_mutex_timed, on_rwlock_read, on_rwlock_write, on_condvar_plain,
        on_condvar_timed, on_semaphore_plain, on_semaphore_timed, on_barrier_plain, on_join_plain,
        on_join_timed, on_futex_bitset, on_poll_plain, on_poll_epoll, on_pipe_read, on_net_read,
        on_kernel_lock_flock, on_child_plain};
    enum { COUNT = sizeof waiters / sizeof *waiters };
    hold_us = ms * 1000;
    if (fork() == 0) doze(hold_us), _exit(0);
    int locked = open("locked", O_CREAT | O_RDWR, 0600);
    MUST(flock(locked, LOCK_EX) == 0 && pipe(pipe_ends) == 0);
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, socket_ends) == 0);
    sem_init(&semaphore, 0, 0);
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_mutex_lock(&mutex);
    pthread_rwlock_wrlock(&rwlock);
    pthread_t threads[COUNT];
    for (int i = 0; i < COUNT; i++) threads[i] = start(waiters[i], NULL);
    doze(hold_us);

    pthread_mutex_unlock(&mutex);
    pthread_rwlock_unlock(&rwlock);
    pthread_mutex_lock(&guard);
    is_released = word = 1;
    pthread_mutex_unlock(&guard);
    pthread_cond_broadcast(&condition);
    sem_post(&semaphore), sem_post(&semaphore);
    pthread_barrier_wait(&barrier);
    syscall(SYS_futex, &word, FUTEX_WAKE_ALL, 1);
    MUST(write(pipe_ends[1], "", 1) == 1 && write(socket_ends[1], "", 1) == 1 && flock(locked, LOCK_UN) == 0);
    for (int i = 0; i < COUNT; i++) pthread_join(threads[i], NULL);
}

/* These need a real disk under the current folder. */
OWN_FRAME void on_disk_sync(int file) { MUST(fsync(file) == 0); }
OWN_FRAME void on_page_fault_read(volatile char *page) { (void)*page; }
OWN_FRAME void storage(long rounds) {
    static char block[1 << 16] = {1};
    int file = open("stored", O_CREAT | O_RDWR, 0600);
    while (rounds-- > 0) {
        MUST(pwrite(file, block, sizeof block, 0) == sizeof block);
        on_disk_sync(file);
        posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
        char *mapped = mmap(NULL, sizeof block, PROT_READ, MAP_SHARED, file, 0);
        on_page_fault_read(mapped);
        munmap(mapped, sizeof block);
    }
}

/* One reader of a terminal holds a mutex in the kernel, and the other waits for it, for ever. */
static int terminal;
WAITER(read_terminal, MUST(read(terminal, &(char){0}, 1) == 1))
WAITER(on_kernel_lock_stuck, MUST(read(terminal, &(char){0}, 1) == 1))
OWN_FRAME void stuck_in_kernel(long ms) {
    terminal = posix_openpt(O_RDWR | O_NOCTTY);
    start(read_terminal, NULL);
    doze(ms * 1000);
    start(on_kernel_lock_stuck, NULL);
    doze(ms * 1000);
    measured("ready", getpid());
    pause();
}

MAIN(SCENARIO(every_kind), SCENARIO(storage), SCENARIO(stuck_in_kernel))
