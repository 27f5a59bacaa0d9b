/* Says which signals it gets. */
#include "common.h"
#include <signal.h>

/* SIGRTMAX ends a round. Each round gives one line, with the signals since the last. */
void listen_for(long rounds) {
    sigset_t all;
    sigfillset(&all);
    sigdelset(&all, SIGTSTP);
    MUST(sigprocmask(SIG_BLOCK, &all, NULL) == 0);
    measured("ready", getpid());
    for (long round = 0; round < rounds; round++) {
        char got[4096] = "";
        siginfo_t about;
        for (int number; (number = sigwaitinfo(&all, &about)) != SIGRTMAX;) {
            if (number < 0) continue;
            sprintf(got + strlen(got), " %d", number);
            if (about.si_code == SI_QUEUE) sprintf(got + strlen(got), "/%d", about.si_value.sival_int);
        }
        printf("round %ld:%s\n", round, got);
        fflush(stdout);
    }
    compute(200);
}

/* As a shell does that is given the terminal. */
void listen_in_own_group(long rounds) {
    MUST(setpgid(0, 0) == 0);
    listen_for(rounds);
}

void queue_to(long pid) { MUST(sigqueue(pid, 40, (union sigval){.sival_int = 77}) == 0); }

/* As a server does to say that it is ready. */
void tell_parent(long ms) {
    MUST(kill(getppid(), SIGUSR1) == 0);
    doze(ms * 1000);
}

MAIN(SCENARIO(listen_for), SCENARIO(listen_in_own_group), SCENARIO(queue_to), SCENARIO(tell_parent))
