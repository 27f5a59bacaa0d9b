// Stacks that no thread was born on.
#include <boost/context/fiber.hpp>
#include <cstring>
#include <ctime>
#include <ucontext.h>

#define OWN_FRAME extern "C" __attribute__((noipa))

alignas(16) static char stack[1 << 16];

OWN_FRAME void leaf() {
    for (clock_t until = clock() + CLOCKS_PER_SEC / 3; clock() < until;)
        for (volatile int round = 0; round < 100000; round = round + 1) {}
}

OWN_FRAME void by_ucontext() { leaf(); }
OWN_FRAME void by_boost() { leaf(); }
OWN_FRAME void by_hand() {
    leaf();
    std::exit(0);
}

int main() {
    // What is left on a stack that has been used before.
    std::memset(stack, 0x77, sizeof stack);
    ucontext_t back, away;
    getcontext(&away);
    away.uc_stack = {stack, 0, sizeof stack};
    away.uc_link = &back;
    makecontext(&away, by_ucontext, 0);
    swapcontext(&back, &away);

    boost::context::fiber([](boost::context::fiber &&caller) {
        by_boost();
        return std::move(caller);
    }).resume();

    // As Ruby starts a fiber.
    asm volatile("mov %0, %%rsp; push $0; xor %%ebp, %%ebp; jmp by_hand" : : "a"(stack + sizeof stack));
}
