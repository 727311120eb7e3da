// One warp's matrix product: on the tensor cores for float16 and int8, and lane by lane for float32.
//
// The sums are tiles of 16 rows by 8 columns. Lane 4g + q holds columns 2q and 2q + 1 of rows g and g + 8.
// The depth advances a step at a time. A step is CHUNKS chunks, and a chunk is 16 bytes of each row and column.

DEVICE int lane() { return threadIdx.x % 32; }

template <class T> struct SumOf { using Type = float; };
template <> struct SumOf<int8> { using Type = int; };

template <class T> struct Matrix {
    using Sum = SumOf<T>::Type;
    using Left = Words<4>;   // a step of 16 rows
    using Right = Words<2>;  // a step of 8 columns
    static constexpr int CHUNKS = 2, ADDRESSES = 1;

    // Each lane gives the address of one chunk of one row, and the warp shares out what it loads.
    static DEVICE int row(int) { return lane() % 16; }
    static DEVICE int chunk() { return lane() / 16; }

    static DEVICE Left left(auto address_of) {
        Left words;
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
                     : "r"(shared_address(address_of(0))));
        return words;
    }

    // From shared memory that has each column's values together, `pitch` bytes apart.
    static DEVICE Right right_by_columns(const char* first, int pitch) {
        Right words;
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];" : "=r"(words.at[0]), "=r"(words.at[1])
                     : "r"(shared_address(first + lane() % 8 * pitch + lane() / 8 % 2 * 16)));
        return words;
    }

    // From shared memory that has the 8 columns together, for each place in the depth. Only for float16.
    static DEVICE Right right_by_depth(const char* first, int pitch) {
        Right words;
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                     : "=r"(words.at[0]), "=r"(words.at[1]) : "r"(shared_address(first + lane() % 16 * pitch)));
        return words;
    }

    // From weights, which export/native/packing.py has laid out for each lane to load straight into its registers.
    static constexpr int RIGHT_BYTES = 32 * sizeof(Right);
    template <Memory FROM, int N> static DEVICE void right_of_weights(Right (&right)[N], const char* step) {
        constexpr int TOGETHER = N % 2 ? 1 : 2;
#pragma unroll
        for (int tile = 0; tile < N; tile += TOGETHER) {
            const auto words = fetch<2 * TOGETHER, FROM>(step + tile * RIGHT_BYTES + lane() * TOGETHER * sizeof(Right));
#pragma unroll
            for (int word = 0; word < 2 * TOGETHER; ++word) right[tile + word / 2].at[word % 2] = words.at[word];
        }
    }

    static DEVICE void multiply(Sum (&sums)[4], const Left& left, const Right& right) {
        const unsigned *a = left.at, *b = right.at;
#if __CUDA_ARCH__ >= 800
        if constexpr (sizeof(T) == 2)
            asm volatile(
                "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
                "{%0,%1,%2,%3};"
                : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
        else
            asm volatile(
                "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
                : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else  // Turing multiplies a chunk at a time, and int8 only 8 rows at a time
#pragma unroll
        for (int chunk = 0; chunk < 2; ++chunk) {
            if constexpr (sizeof(T) == 2)
                asm volatile(
                    "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
                    : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                    : "r"(a[2 * chunk]), "r"(a[2 * chunk + 1]), "r"(b[chunk]));
            else
                asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%4}, {%6}, {%0,%1};"
                             "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%2,%3}, {%5}, {%6}, {%2,%3};"
                             : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
                             : "r"(a[2 * chunk]), "r"(a[2 * chunk + 1]), "r"(b[chunk]));
        }
#endif
    }
};

// Each lane loads its own two rows and two columns. Lanes that share one read the same address, which costs nothing
// more.
template <> struct Matrix<float> {
    using Sum = float;
    struct Left { Values<4> at[2]; };
    using Right = Left;
    static constexpr int CHUNKS = 1, ADDRESSES = 2;

    static DEVICE int row(int address) { return lane() / 4 + 8 * address; }
    static DEVICE int chunk() { return 0; }

    static DEVICE Left left(auto address_of) {
        return {*(const Values<4>*)address_of(0), *(const Values<4>*)address_of(1)};
    }

    static DEVICE Right right_by_columns(const char* first, int pitch) {
        return left([&](int column) { return first + (lane() % 4 * 2 + column) * pitch; });
    }

    static DEVICE Right right_by_depth(const char* first, int pitch) {
        Right right;
#pragma unroll
        for (int depth = 0; depth < 4; ++depth) {
            const auto pair = ((const Values<2>*)(first + depth * pitch))[lane() % 4];
            right.at[0].at[depth] = pair.at[0], right.at[1].at[depth] = pair.at[1];
        }
        return right;
    }

    static constexpr int RIGHT_BYTES = 4 * sizeof(Right);
    template <Memory FROM, int N> static DEVICE void right_of_weights(Right (&right)[N], const char* step) {
#pragma unroll
        for (int column = 0; column < 2 * N; ++column)
            right[column / 2].at[column % 2] = fetch_floats<4, FROM>(step + (4 * column + lane() % 4) * 16);
    }

    static DEVICE void multiply(Sum (&sums)[4], const Left& left, const Right& right) {
#pragma unroll
        for (int depth = 0; depth < 4; ++depth) {
#pragma unroll
            for (int sum = 0; sum < 4; ++sum)
                sums[sum] = fmaf(left.at[sum / 2].at[depth], right.at[sum % 2].at[depth], sums[sum]);
        }
    }
};
