/* Usage: demote CAPABILITY,... COMMAND...  Runs it as nobody, with those capabilities by number. */
#include "common.h"
#include <grp.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

int main(int count, char **words) {
    enum { NOBODY = 65534 };
    MUST(count > 2 && prctl(PR_SET_KEEPCAPS, 1) == 0);
    MUST(setgroups(0, NULL) == 0 && setgid(NOBODY) == 0 && setuid(NOBODY) == 0);
    unsigned long kept = 0;
    for (char *word = strtok(words[1], ","); word; word = strtok(NULL, ",")) kept |= 1ul << atoi(word);
    struct __user_cap_data_struct sets[2] = {{kept, kept, kept}, {kept >> 32, kept >> 32, kept >> 32}};
    MUST(syscall(SYS_capset, &(struct __user_cap_header_struct){_LINUX_CAPABILITY_VERSION_3, 0}, sets) == 0);
    for (int number = 0; number < 64; number++)
        if (kept >> number & 1) MUST(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, number, 0, 0) == 0);
    execvp(words[2], words + 2);
    MUST(0);
}
