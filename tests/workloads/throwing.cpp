// Exceptions that pass through, and are caught in, functions that are probed.
#include <cstdio>
#include <new>
#include <stdexcept>
#include <unistd.h>

namespace shop {
__attribute__((noipa)) int check(int item) {
    usleep(500);
    if (item % 4 == 0) throw std::runtime_error("sold out");
    return item;
}

__attribute__((noipa)) int sell(int item) {
    try {
        return check(item) > 0;
    } catch (const std::exception &) {
        return 0;
    }
}

__attribute__((noipa)) char *stock(size_t bytes) { return new char[bytes]; }
}

int main() {
    int sold = 0, refused = 0;
    for (int item = 0; item < 100; item++) sold += shop::sell(item);
    try {
        shop::stock(size_t(1) << 60);
    } catch (const std::bad_alloc &) {
        refused++;
    }
    delete[] shop::stock(3 << 20);
    shop::stock(1 << 20);
    printf("sold=%d\nrefused=%d\n", sold, refused);
}
