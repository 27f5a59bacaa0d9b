/* Processes and code that come and go. The amount is milliseconds. */
#include "common.h"
#include <dlfcn.h>
#include <libgen.h>
#include <linux/bpf.h>
#include <linux/sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

OWN_FRAME void leaf(long ms) { compute(ms); }

NO_FRAME char *sibling(const char *name) {
    char own[4096] = "", *path;
    MUST(readlink("/proc/self/exe", own, sizeof own - 1) > 0);
    MUST(asprintf(&path, "%s/%s", dirname(own), name) > 0);
    return path;
}

NO_FRAME void reap(pid_t child) {
    int status;
    MUST(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

NO_FRAME long call_plugin(const char *path, const char *name) {
    void *library = dlopen(path, RTLD_NOW);
    MUST(library);
    void (*work)(long) = dlsym(library, name);
    work(5);
    dlclose(library);
    return (long)work;
}
OWN_FRAME long use_first(const char *path) { return call_plugin(path, "first_plugin"); }
OWN_FRAME long use_second(const char *path) { return call_plugin(path, "second_plugin"); }

OWN_FRAME void swap_plugins(long ms) {
    char *first = sibling("first.so"), *second = sibling("second.so");
    long same_page = 0;
    FOR_CPU_MS(ms) same_page += use_first(first) >> 12 == use_second(second) >> 12;
    measured("same_page", same_page);
}

/* Both programs lie at the same fixed addresses. */
OWN_FRAME void become_another(long ms) {
    char amount[32];
    snprintf(amount, sizeof amount, "%ld", ms);
    leaf(ms);
    execl(sibling("busy-no-pie"), "busy-no-pie", "plain", amount, NULL);
    MUST(0);
}

OWN_FRAME void without_exec(void) { leaf(40); }

/* One pid, in turn for a fork of this program and for another at the same addresses. */
OWN_FRAME void reuse_pid(long ms) {
    char *other = sibling("busy-no-pie");
    pid_t wanted = 900;
    for (long round = 0; round < ms / 40; round++) {
        struct clone_args how = {.exit_signal = SIGCHLD, .set_tid = (long)&wanted, .set_tid_size = 1};
        pid_t child = syscall(SYS_clone3, &how, sizeof how);
        if (child == 0 && round % 2) execl(other, "busy-no-pie", "plain", "40", NULL);
        if (child == 0) without_exec(), _exit(0);
        reap(child);
    }
}

OWN_FRAME void by_vfork(long ms) {
    char *brief = sibling("brief");
    for (long round = 0; round < ms / 10; round++) {
        pid_t child = vfork();
        if (child == 0) execl(brief, "brief", "10", NULL), _exit(1);
        reap(child);
    }
}

OWN_FRAME void before(long ms) { leaf(ms); }
OWN_FRAME void during(long ms) { leaf(ms); }
OWN_FRAME void after(long ms) { leaf(ms); }
OWN_FRAME void *sleeper(void *unused) { return pause(), unused; }

/* Works in three stages, with a second thread asleep. A line on stdin starts each. */
OWN_FRAME void stages(long ms) {
    start(sleeper, NULL);
    void (*all[])(long) = {before, during, after};
    for (int stage = 0; stage < 3; stage++) {
        measured((const char *[]){"ready0", "ready1", "ready2"}[stage], getpid());
        getchar();
        all[stage](ms);
    }
}

OWN_FRAME void renamed(long ms) {
    start(sleeper, NULL);
    before(ms);
    prctl(PR_SET_NAME, "hw-test-wanted");
    long began = elapsed();
    during(ms);
    measured("during_us", elapsed() - began);
    prctl(PR_SET_NAME, "lives");
    after(ms);
}

OWN_FRAME void on_first_cpu(long ms) {
    move_to_cpu(0);
    long began = elapsed(), before = computed();
    leaf(ms);
    measured("off_cpu_us", elapsed() - began - (computed() - before));
}

/* Each wake-up finds it on another CPU than the last, or with its quota used up. */
OWN_FRAME void *napper(void *ms) {
    FOR_CPU_MS((long)ms) leaf(1), doze(300);
    return NULL;
}
OWN_FRAME void nappers(long ms) {
    pthread_t other = start(napper, (void *)ms);
    napper((void *)ms);
    pthread_join(other, NULL);
}

/* Runs a BPF program that is attached to nothing, and then another in its place. */
OWN_FRAME void run_bpf(long ms) {
    static struct bpf_insn code[2002] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = 1}};
    for (int i = 1; i <= 2000; i++) code[i] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MUL | BPF_K, .imm = 77};
    code[2001].code = BPF_JMP | BPF_EXIT;
    for (int round = 0; round < 2; round++) {
        union bpf_attr load = {.prog_type = BPF_PROG_TYPE_SOCKET_FILTER, .insns = (long)code, .insn_cnt = 2002, .license = (long)"MIT"};
        strcpy(load.prog_name, round ? "second_filter" : "first_filter");
        int program = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
        char packet[64] = {0};
        FOR_CPU_MS(ms / 2) {
            union bpf_attr run = {.test = {.prog_fd = program, .data_in = (long)packet, .data_size_in = sizeof packet, .repeat = 500}};
            MUST(syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof run) == 0);
        }
        close(program);
        doze(200000);
    }
}

MAIN(SCENARIO(swap_plugins), SCENARIO(become_another), SCENARIO(reuse_pid), SCENARIO(by_vfork), SCENARIO(stages),
     SCENARIO(renamed), SCENARIO(on_first_cpu), SCENARIO(nappers), SCENARIO(run_bpf))
