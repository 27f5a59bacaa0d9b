/* A small program with unwind data, DWARF, a PLT and BTF, for the fuzzers to start from. */
#include <stdio.h>

enum kinds { FIRST, SECOND };
typedef unsigned word;
struct sample {
    enum kinds kind;
    const union {
        struct { word bits : 3; } inner;
        long whole[2];
    };
};
int count __attribute__((section(".data..percpu")));

static inline int say(struct sample *sample) { return printf("%u", sample->inner.bits); }
__attribute__((noinline)) int twice(struct sample *sample) { return say(sample) + say(sample + 1); }
int main(int words, char **unused) {
    struct sample samples[words];
    return twice(samples) + count + !unused;
}
