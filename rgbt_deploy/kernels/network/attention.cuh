// Self-attention within runs of positions, with a running softmax so that only a few of its weights exist at a time.
//
// Each input is seen as a map with a row for each run. The grid's second axis is the head, and each warp has 16
// queries.

struct AttentionLayout {
    TileLayout queries, keys, values, weights;  // each is one row of pixels
    int positions;
    float scale;
};

// Of the four lanes that hold a row of sums.
DEVICE float across_row(float value, auto combine) {
    value = combine(value, __shfl_xor_sync(~0u, value, 1));
    return combine(value, __shfl_xor_sync(~0u, value, 2));
}

// Adds the product of this warp's 16 pixels of a tile and the columns that `right(step, column)` gives.
template <class T, TileLayout LAYOUT, int COLUMNS>
DEVICE void add_product(float (&sums)[COLUMNS][4], Tile<T, LAYOUT> tile, auto right) {
    using Product = Matrix<T>;
    constexpr int DEPTH = Product::CHUNKS * 16 / sizeof(T), UNROLLED = sizeof(T) == 4 ? 2 : 16;
#pragma unroll UNROLLED
    for (int depth = 0; depth < LAYOUT.channels; depth += DEPTH) {
        const auto left = Product::left([&](int address) {
            return tile.at(0, threadIdx.x / 32 * 16 + Product::row(address), depth) + 16 * Product::chunk();
        });
#pragma unroll
        for (int column = 0; column < COLUMNS; ++column)
            Product::multiply(sums[column], left, right(depth, 8 * column));
    }
}

template <class T, int THREADS, int SLOTS, AttentionLayout LAYOUT>
DEVICE void attention(auto all_queries, auto all_keys, auto all_values, auto write) {
    constexpr int KEY = LAYOUT.keys.channels, VALUE = LAYOUT.values.channels;
    constexpr int AT_ONCE = LAYOUT.weights.channels, PIECES = (LAYOUT.positions + AT_ONCE - 1) / AT_ONCE;
    using Keys = Tile<T, LAYOUT.keys>;
    using Contents = Tile<T, LAYOUT.values>;
    const Tile<T, LAYOUT.queries> queries{0};
    const Tile<T, LAYOUT.weights> weights{queries.BYTES};
    const auto keys = [&](int slot) {
        return Keys{weights.start + weights.BYTES + slot * (Keys::BYTES + Contents::BYTES)};
    };
    const auto contents = [&](int slot) { return Contents{keys(slot).start + Keys::BYTES}; };
    const auto query = [](int half) {
        return Pixel<LAYOUT.queries.region>{0, int(threadIdx.x / 32 * 16) + lane() / 4 + 8 * half};
    };
    const int head = blockIdx.y, own_column = lane() % 4 * 2;
    const float lowest = __uint_as_float(0xFF800000);

    float largest[2] = {lowest, lowest}, total[2] = {}, sums[VALUE / 8][4] = {};
    const auto fill = [&](int piece, int slot) {
        copy<THREADS, (PIECES - 1) * AT_ONCE>(keys(slot), all_keys, piece < PIECES, head * KEY, piece * AT_ONCE);
        copy<THREADS, (PIECES - 1) * AT_ONCE>(contents(slot), all_values, piece < PIECES, head * VALUE,
                                              piece * AT_ONCE);
    };
    const auto use = [&](int piece, int slot, auto refill) {
        refill();
        float scores[AT_ONCE / 8][4] = {};
        add_product(scores, queries, [&](int depth, int position) {
            return Matrix<T>::right_by_columns(keys(slot).at(0, position, depth), Keys::offset(0, 1, 0));
        });
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            float peak = largest[half];
#pragma unroll
            for (int index = 0; index < AT_ONCE / 4; ++index) {
                float& score = scores[index / 2][2 * half + index % 2];
                const int position = piece * AT_ONCE + index / 2 * 8 + own_column + index % 2;
                score = LAYOUT.positions % AT_ONCE && position >= LAYOUT.positions ? lowest
                                                                                   : score * (LAYOUT.scale * LOG2_E);
                peak = fmaxf(peak, score);
            }
            peak = across_row(peak, [](float a, float b) { return fmaxf(a, b); });
            const float fade = two_to_the(largest[half] - peak);
            largest[half] = peak;
            total[half] *= fade;
#pragma unroll
            for (int index = 0; index < VALUE / 4; ++index) sums[index / 2][2 * half + index % 2] *= fade;
#pragma unroll
            for (int column = 0; column < AT_ONCE / 8; ++column) {
                Values<2> pair;
                pair.each([&](float, int index) { return two_to_the(scores[column][2 * half + index] - peak); });
                total[half] += pair.at[0] + pair.at[1];
                weights.write(query(half), 8 * column + own_column, pair);
            }
        }
        __syncwarp();
        add_product(sums, weights, [&](int position, int channel) {
            return Matrix<T>::right_by_depth(contents(slot).at(0, position, channel), Contents::offset(0, 1, 0));
        });
    };
    copy<THREADS>(queries, all_queries, true, head * KEY);
    stream<PIECES, SLOTS>(fill, [] {}, use);

#pragma unroll
    for (int half = 0; half < 2; ++half) {
        const float share = reciprocal(across_row(total[half], [](float a, float b) { return a + b; }));
#pragma unroll
        for (int column = 0; column < VALUE / 8; ++column) {
            const Values<2> pair{sums[column][2 * half] * share, sums[column][2 * half + 1] * share};
            write(query(half), head * VALUE + 8 * column + own_column, pair);
        }
    }
}
