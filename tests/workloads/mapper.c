/* Maps code in unusual ways. */
#include "common.h"
#include <fcntl.h>
#include <linux/bpf.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define PAGE 4096L
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

OWN_FRAME static void leaf(long ms) { compute(ms); }

/* Calls its first argument with its second, from a frame of its own. */
static const unsigned char RELAY[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0x89, 0xf8, 0x48,
                                      0x89, 0xf7, 0xff, 0xd0, 0x5d, 0xc3};
typedef void relay_t(void (*)(long), long);

/* With a page of data on either side, so that it merges with no other. */
static relay_t *compile(void) {
    char *page = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, ANONYMOUS, -1, 0);
    MUST(page != MAP_FAILED);
    memcpy(page, RELAY, sizeof RELAY);
    MUST(mprotect(page, PAGE, PROT_READ | PROT_EXEC) == 0);
    return (relay_t *)page;
}

OWN_FRAME static void pieces(long count) {
    relay_t *relay = NULL;
    for (long nth = 0; nth < count; nth++) {
        relay = compile();
        if (nth % 100 == 0) leaf(1);
    }
    relay(leaf, 600);
}

/* Of this very file's code. */
OWN_FRAME static void views(long count) {
    extern char __executable_start[];
    int self = open("/proc/self/exe", O_RDONLY);
    long offset = ((char *)leaf - __executable_start) & -PAGE;
    for (long nth = 0; nth < count; nth++) {
        MUST(mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, self, offset) != MAP_FAILED);
        if (nth % 10 == 0) leaf(1);
    }
}

/* Compiled code that spins with its frame pointer at a frame that returns into data. */
OWN_FRAME static void astray(long rounds) {
    /* push rbp; mov rbp, rdi; 1: dec rsi; jnz 1b; pop rbp; ret */
    static const unsigned char code[] = {0x55, 0x48, 0x89, 0xfd, 0x48, 0xff, 0xce, 0x75, 0xfb, 0x5d, 0xc3};
    char *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC, ANONYMOUS, -1, 0);
    void *frame[2] = {NULL, malloc(16)};
    ((void (*)(void *, long))memcpy(page, code, sizeof code))(frame, rounds);
}

/* Code in pages of its own. */
#define MOVABLE OWN_FRAME __attribute__((section("movable")))
extern char __start_movable[];
__asm__(".section movable, \"ax\"; .balign 4096; .subsection 1; .balign 4096; .text");
MOVABLE static void inner(long ms) { leaf(ms); }
MOVABLE static void outer(long ms) { inner(ms); }

static void replace(const void *content, long bytes, long pause_us) {
    int all = PROT_READ | PROT_WRITE | PROT_EXEC;
    MUST(mmap(__start_movable, PAGE, all, ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
    doze(pause_us);
    memcpy(__start_movable, content, bytes);
}

/* The memory is executable a while before the code is in it. */
OWN_FRAME static void moved(long ms) {
    replace(memcpy(malloc(PAGE), __start_movable, PAGE), PAGE, 30000);
    puts("ready");
    fflush(stdout);
    outer(ms);
}

OWN_FRAME static void replaced(long ms) {
    replace(RELAY, sizeof RELAY, 0);
    ((relay_t *)__start_movable)(leaf, ms);
}

/* Has the kernel compile a filter that drops everything. */
OWN_FRAME static void kernel_code(long count) {
    struct bpf_insn code[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K}, {.code = BPF_JMP | BPF_EXIT}};
    union bpf_attr program = {.prog_type = BPF_PROG_TYPE_SOCKET_FILTER, .insn_cnt = 2, .insns = (long)code,
                              .license = (long)"", .prog_name = "dropper"};
    while (count-- > 0) MUST(syscall(SYS_bpf, BPF_PROG_LOAD, &program, sizeof program) >= 0);
    leaf(300);
}

MAIN(SCENARIO(kernel_code), SCENARIO(pieces), SCENARIO(views), SCENARIO(astray), SCENARIO(moved), SCENARIO(replaced))
