// A thread's run of neighbouring channels: as floats to compute on, and packed as a map stores them.

#define DEVICE __device__ __forceinline__

struct half { unsigned short bits; };
using int8 = signed char;  // a map's values are these times its scale

template <int N> struct alignas(N % 4 == 0 ? 16 : N % 2 == 0 ? 8 : 4) Words { unsigned at[N]; };
template <class T, int N> using Packed = Words<N * sizeof(T) / 4>;

template <int N> struct alignas(N % 4 == 0 ? 16 : 8) Values {
    float at[N];

    DEVICE void each(auto change) {
#pragma unroll
        for (int index = 0; index < N; ++index) at[index] = change(at[index], index);
    }
    DEVICE void operator+=(const Values& other) {
        each([&](float value, int index) { return value + other.at[index]; });
    }
};

template <class T, int N> DEVICE Packed<T, N> pack(const Values<N>& values, float scale) {
    Packed<T, N> words;
#pragma unroll
    for (int word = 0; word < N * sizeof(T) / 4; ++word) {
        const float* from = values.at + word * 4 / sizeof(T);
        unsigned& to = words.at[word];
        if constexpr (sizeof(T) == 4) {
            to = __float_as_uint(from[0]);
        } else if constexpr (sizeof(T) == 2) {
#if __CUDA_ARCH__ >= 800
            asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(to) : "f"(from[0]), "f"(from[1]));
#else
            asm("{.reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}"
                : "=r"(to) : "f"(from[0]), "f"(from[1]));
#endif
        } else {
            const auto level = [&](int index) { return __float2int_rn(from[index] * (1 / scale)); };
            asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, 0;" : "=r"(to) : "r"(level(3)), "r"(level(2)));
            asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(to) : "r"(level(1)), "r"(level(0)));
        }
    }
    return words;
}

template <class T, int N> DEVICE Values<N> unpack(const Packed<T, N>& words, float scale) {
    Values<N> values;
    values.each([&](float value, int index) {
        const unsigned word = words.at[index * sizeof(T) / 4];
        if constexpr (sizeof(T) == 4) {
            return __uint_as_float(word);
        } else if constexpr (sizeof(T) == 2) {
            if (index % 2) asm("{.reg .f16 a, b; mov.b32 {a, b}, %1; cvt.f32.f16 %0, b;}" : "=f"(value) : "r"(word));
            else asm("{.reg .f16 a, b; mov.b32 {a, b}, %1; cvt.f32.f16 %0, a;}" : "=f"(value) : "r"(word));
            return value;
        } else {
            // The byte, offset by 128, becomes the low bits of the float 2^23. Converting would take a slower unit.
            const float offset = __uint_as_float(__byte_perm(word ^ 0x80808080, 0x4B000000, 0x7650 + index % 4));
            return (offset - (8388608 + 128)) * scale;
        }
    });
    return values;
}

enum Memory { CONSTANTS, SHARED };  // the first is global memory that nothing writes

template <int N, Memory FROM = CONSTANTS> DEVICE Words<N> fetch(const char* address) {
    if constexpr (FROM == SHARED) return *(const Words<N>*)address;
    Words<N> words;
    unsigned* to = words.at;
#pragma unroll
    for (int word = 0; word < N; word += 4) {
        if constexpr (N == 2) {
            asm volatile("ld.global.nc.v2.b32 {%0, %1}, [%2];" : "=r"(to[0]), "=r"(to[1]) : "l"(address));
        } else {
            asm volatile("ld.global.nc.v4.b32 {%0, %1, %2, %3}, [%4];"
                         : "=r"(to[word]), "=r"(to[word + 1]), "=r"(to[word + 2]), "=r"(to[word + 3])
                         : "l"(address + 4 * word));
        }
    }
    return words;
}

template <int N, Memory FROM = CONSTANTS> DEVICE Values<N> fetch_floats(const char* address) {
    return unpack<float, N>(fetch<N, FROM>(address), 1);
}

DEVICE unsigned shared_address(const char* pointer) { return __cvta_generic_to_shared(pointer); }

// Under a plain `if`, the compiler would branch, and move into the branch all that leads to the store.
#define STORE_IF(SPACE, ADDRESS)                                                                                    \
    if constexpr (N == 1)                                                                                           \
        asm volatile("{.reg .pred p; setp.ne.b32 p, %1, 0; @p st." SPACE ".b32 [%0], %2;}"                          \
                     :: ADDRESS, "r"(int(wanted)), "r"(words.at[0]) : "memory");                                    \
    else if constexpr (N == 2)                                                                                      \
        asm volatile("{.reg .pred p; setp.ne.b32 p, %1, 0; @p st." SPACE ".v2.b32 [%0], {%2, %3};}"                 \
                     :: ADDRESS, "r"(int(wanted)), "r"(words.at[0]), "r"(words.at[1]) : "memory");                  \
    else                                                                                                            \
        asm volatile("{.reg .pred p; setp.ne.b32 p, %1, 0; @p st." SPACE ".v4.b32 [%0], {%2, %3, %4, %5};}"         \
                     :: ADDRESS, "r"(int(wanted)), "r"(words.at[0]), "r"(words.at[1]), "r"(words.at[2]),            \
                        "r"(words.at[3]) : "memory")

template <int N> requires(N <= 4) DEVICE void store_global(char* to, const Words<N>& words, bool wanted) {
    STORE_IF("global", "l"(to));
}

template <int N> requires(N <= 4) DEVICE void store_shared(char* to, const Words<N>& words, bool wanted) {
    STORE_IF("shared", "r"(shared_address(to)));
}
