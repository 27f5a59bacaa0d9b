// Work under mangled names.
#include <ctime>

namespace shapes {
template <typename T> struct Grid {
    __attribute__((noipa)) T operator<<(int rounds) const {
        volatile T sum = 0;
        for (int i = 0; i < rounds; i++) sum = sum + 1;
        return sum;
    }
};
}

int main() {
    while (std::clock() < CLOCKS_PER_SEC / 2) shapes::Grid<long>() << 1000000;
}
