/* A small program that computes for some milliseconds. */
#include "common.h"

OWN_FRAME void brief_work(long ms) { compute(ms); }

int main(int count, char **words) {
    MUST(count == 2);
    brief_work(atol(words[1]));
    return 0;
}
