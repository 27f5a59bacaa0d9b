/* Calls each function of assembly.s. Only `main` keeps a frame pointer, so following that from the
   assembly would skip a caller. */
#include "common.h"

OWN_FRAME void compiled(void) {
    for (int round = 0; round < 100000; round++) __asm__ volatile("");
}

#define CALLER(name)                                        \
    void name(void);                                        \
    OWN_FRAME void calls_##name(void) { name(); }

#define ALL(each)                                                                        \
    each(on_rax) each(on_r13) each(on_rbx) each(in_slot) each(behind_rbp) each(through_table) \
    each(clears_rbp) each(finds_itself) each(in_two_passes) each(lends_rax) each(shares_low)  \
    each(shares_high)
#define CALL(name) calls_##name();

ALL(CALLER)

__attribute__((optimize("no-omit-frame-pointer", "no-optimize-sibling-calls"))) int main(void) {
    FOR_CPU_MS(1000) { ALL(CALL) }
}
