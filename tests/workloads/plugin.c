/* Built twice, with other names and frame sizes at the same offsets. */
#include "common.h"

OWN_FRAME void NAME(long ms) {
    char frame[FRAME];
    __asm__ volatile("" : : "r"(frame) : "memory");
    compute(ms);
}
