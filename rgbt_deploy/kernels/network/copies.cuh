// Filling tiles from global memory. From sm_80 on, the copies run while the threads go on computing.

// If `wanted`, writes 16 bytes: those at `from` if they exist, or else zeros. It has no branch, so that the assembler
// can compute its addresses in the gaps between matrix products.
DEVICE void copy_async(char* to, const char* from, bool exists, bool wanted) {
#if __CUDA_ARCH__ >= 800
    asm volatile("{.reg .pred zero, p; setp.eq.b32 zero, %2, 0; setp.ne.b32 p, %3, 0;"
                 "@p cp.async.cg.shared.global [%0], [%1], 16, zero;}"
                 :: "r"(shared_address(to)), "l"(from), "r"(int(exists)), "r"(int(wanted)) : "memory");
#else
    Words<4> words{};
    if (exists & wanted) words = *(const Words<4>*)from;
    store_shared(to, words, wanted);
#endif
}

// Waits for all but the newest groups of copies, and then for the rest of the block.
template <int NEWEST = 0> DEVICE void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" :: "n"(NEWEST) : "memory");
#endif
    __syncthreads();
}

// Ends a group.
DEVICE void commit_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Fills a tile from the map's channel `first` on, with zeros where the map ends. `shift` moves the region to the right,
// by at most REACH.
// A thread keeps its place in a row and steps down the rows, so that each further copy costs one comparison.
template <int THREADS, int REACH = 0, class T, TileLayout LAYOUT, MapLayout WHOLE>
DEVICE void copy(Tile<T, LAYOUT> tile, Map<T, WHOLE> map, bool wanted = true, int first = 0, int shift = 0) {
    constexpr Region REGION = LAYOUT.region;
    constexpr Span REACHED{REGION.x.size, REGION.x.tiles, REGION.x.step, REGION.x.first, REGION.x.count + REACH};
    constexpr int CHANNELS = 16 / sizeof(T), PER_PIXEL = LAYOUT.channels / CHANNELS;
    constexpr int PER_ROW = REGION.x.count * PER_PIXEL;
    constexpr int TOGETHER = THREADS > PER_ROW ? THREADS / PER_ROW : 1;  // rows
    const int own_row = THREADS > PER_ROW ? quotient<PER_ROW, THREADS>(threadIdx.x) : 0;
#pragma unroll
    for (int done = 0; done < PER_ROW; done += THREADS) {
        const unsigned place = done + threadIdx.x - own_row * PER_ROW;
        const int across = quotient<PER_PIXEL, PER_ROW>(place);
        const int x = REGION.x.first + across, channel = (place - across * PER_PIXEL) * CHANNELS;
        const bool exists = WHOLE.channels % LAYOUT.channels == 0 || first + channel < WHOLE.channels;
        const bool takes_part = wanted & (place < PER_ROW) & (own_row < TOGETHER);
        const Pixel<Region{REGION.y, REACHED}> top{REGION.y.first + own_row, x + shift};
#pragma unroll
        for (int row = 0; row < REGION.y.count; row += TOGETHER) {
            const auto pixel = top.below(row);
            const bool in_tile = row + TOGETHER <= REGION.y.count || row + own_row < REGION.y.count;
            copy_async(tile.at(pixel.y, x, channel), map.below(top, row, first + channel), pixel.in_map() & exists,
                       takes_part & in_tile);
        }
    }
}

template <int THREADS, int BYTES> DEVICE void copy_bytes(char* to, const char* from, bool wanted) {
    const int own = 16 * threadIdx.x;
#pragma unroll
    for (int done = 0; done < BYTES; done += 16 * THREADS)
        copy_async(to + own + done, from + own + done, true, wanted & (done + own < BYTES));
}

// Passes PIECES through SLOTS buffers. `fill(piece, slot)` starts a piece's copies, if there is such a piece.
// `use(piece, slot, refill)` follows once they have landed, and calls `refill` once, early on.
// `meanwhile` runs while the first are on their way.
template <int PIECES, int SLOTS> DEVICE void stream(auto fill, auto meanwhile, auto use) {
#pragma unroll 1
    for (int piece = 0; piece < SLOTS - 1; ++piece) {
        fill(piece, piece);
        commit_copies();
    }
    meanwhile();
    int free = SLOTS - 1, slot = 0;
#pragma unroll 1
    for (int piece = 0; piece < PIECES; ++piece) {
        await_copies<SLOTS - 2>();  // after which no warp is still using the free slot
        use(piece, slot, [&] {
            fill(piece + SLOTS - 1, free);
            commit_copies();
        });
        free = slot;
        slot = slot == SLOTS - 1 ? 0 : slot + 1;
    }
}
