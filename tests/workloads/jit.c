/* A JIT in miniature. As .NET does, it writes its code through one mapping and runs it from another. */
#include "common.h"
#include <fcntl.h>
#include <stdint.h>
#include <sys/mman.h>

/* push rbp; mov rbp, rsp; call *rdi; pop rbp; ret */
static const unsigned char CALLER[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
/* A frame around a million calls of the function that follows at 32 bytes. */
static const unsigned char LOOP[] = {0x55, 0x48, 0x89, 0xe5, 0xb9, 0, 0, 0x10, 0,    0xe8,
                                     18,   0,    0,    0,    0xff, 0xc9, 0x75, 0xf7, 0x5d, 0xc3};
/* It does nothing but make a frame and leave it. */
static const unsigned char EMPTY[] = {0x55, 0x48, 0x89, 0xe5, 0x5d, 0xc3};

static unsigned char *writable, *code;

static void map_twice(void) {
    int file = memfd_create("doublemapper", 0);
    MUST(file >= 0 && ftruncate(file, 4096) == 0);
    writable = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    code = mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_SHARED, file, 0);
    MUST(writable != MAP_FAILED && code != MAP_FAILED);
    memcpy(writable, CALLER, sizeof CALLER);
}

static int create(const char *pattern) {
    char path[64];
    snprintf(path, sizeof path, pattern, getpid());
    int file = open(path, O_RDWR | O_CREAT | O_TRUNC, 0644);
    MUST(file >= 0);
    return file;
}

static long each_ms;
OWN_FRAME void first_work(void) { compute(each_ms); }
OWN_FRAME void second_work(void) { compute(each_ms); }
#define enter(work) ((void (*)(void (*)(void)))code)(work)

OWN_FRAME void perf_map(long ms) {
    each_ms = ms;
    map_twice();
    int map = create("/tmp/perf-%d.map");
    dprintf(map, "not a line\n%lx 8 first; method\n", (long)code);
    enter(first_work);
    dprintf(map, "%lx 8 second\n%lx 8 half a li", (long)code, (long)code);
    enter(second_work);
}

/* Its names come only as it ends. */
OWN_FRAME void late(long ms) {
    each_ms = ms;
    map_twice();
    enter(first_work);
    dprintf(create("/tmp/perf-%d.map"), "%lx 8 late\n", (long)code);
}

OWN_FRAME void silent(long ms) {
    each_ms = ms;
    map_twice();
    measured("code", (long)code);
    getchar();
    enter(first_work);
}

static void load(int dump, const char name[8]) {
    uint64_t record[] = {72ul << 32, elapsed() * 1000, 0, (long)code, (long)code, 8, 0, 0, 0};
    memcpy(&record[7], name, 8);
    memcpy(&record[8], CALLER, 8);
    MUST(write(dump, record, sizeof record) == sizeof record);
}

/* The methods take turns far faster than the file is read. */
OWN_FRAME void jitdump(long ms) {
    each_ms = 10;
    map_twice();
    int dump = create("jit-%d.dump");
    uint32_t header[10] = {0x4A695444, 1, sizeof header, 62};
    MUST(write(dump, header, sizeof header) == sizeof header);
    MUST(mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, dump, 0) != MAP_FAILED);
    FOR_CPU_MS(ms) {
        load(dump, "first\0\0");
        enter(first_work);
        load(dump, "second\0");
        enter(second_work);
    }
}

OWN_FRAME void prologues(long ms) {
    map_twice();
    memcpy(writable, LOOP, sizeof LOOP);
    memcpy(writable + 32, EMPTY, sizeof EMPTY);
    dprintf(create("/tmp/perf-%d.map"), "%lx 20 loop\n%lx 20 empty\n", (long)code, (long)code + 32);
    FOR_CPU_MS(ms) enter(NULL);
}

MAIN(SCENARIO(perf_map), SCENARIO(late), SCENARIO(silent), SCENARIO(jitdump), SCENARIO(prologues))
