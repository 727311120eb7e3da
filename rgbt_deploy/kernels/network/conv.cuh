// Convolution as a matrix product: pixels x (tap, input channel) x output channels.
//
// The pixels come from tiles in shared memory, so each is fetched once however many taps read it. There are two ways:
//
// - Held: the tiles have all the input channels. Each warp loads its weights from global memory straight into
//   registers, a few steps ahead of their use, and needs no barrier. It may do several jobs in turn.
// - Streamed: pieces of the input channels, with their weights, pass through shared memory. Each warp has one job.

struct ConvLayout {
    Region region;  // of the output
    Window window;
    int rows, columns;  // a warp's job: so many tiles of 16 pixels and of 8 channels
    int down, across;   // warps that have different pixels, and different channels
    int ahead;          // steps of weights in registers; 0 if streamed
    int shares;         // blocks that have different channels
    int pieces, steps;  // of the input channels, and in each
    int run;            // the columns are shuffled so that each lane ends with runs of this many neighbouring channels
};

template <class T, ConvLayout LAYOUT> struct Conv {
    using Product = Matrix<T>;
    using Output = Pixel<LAYOUT.region>;
    static constexpr int ROWS = LAYOUT.rows, COLUMNS = LAYOUT.columns, AHEAD = LAYOUT.ahead, RUN = LAYOUT.run;
    static constexpr int RUNS = 2 * COLUMNS / RUN, JOBS = (Output::COUNT + 16 * ROWS - 1) / (16 * ROWS);
    static constexpr int CHANNELS = LAYOUT.shares * LAYOUT.across * COLUMNS * 8;
    static constexpr int STEP_BYTES = COLUMNS * Product::RIGHT_BYTES,
                         PIECE_BYTES = LAYOUT.across * LAYOUT.steps * STEP_BYTES;

    const char* weights;  // the block's
    int own_weights;      // from the start of a piece
    int first_channel, job;
    Product::Right right[AHEAD ? AHEAD : 1][COLUMNS];
    Words<4> bias[COLUMNS];    // as a tile of sums
    Values<RUN> scales[RUNS];  // of int8 sums
    Product::Sum sums[ROWS][COLUMNS][4];

    static DEVICE bool has_work() { return threadIdx.x / 32 < LAYOUT.down * LAYOUT.across; }

    // Starts the first loads, which go on across the barrier that the inputs need. See export/native/packing.py.
    DEVICE Conv(const char* constants) {
        const unsigned warp = threadIdx.x / 32, share = LAYOUT.shares > 1 ? blockIdx.y : 0;
        const unsigned first_column = (share * LAYOUT.across + warp % LAYOUT.across) * COLUMNS;
        job = warp / LAYOUT.across;
        first_channel = 8 * first_column + lane() % 4 * RUN;
        weights = constants + 12 * CHANNELS + share * (LAYOUT.pieces * PIECE_BYTES);
        own_weights = warp % LAYOUT.across * LAYOUT.steps * STEP_BYTES;
        if (!has_work()) return;
#pragma unroll
        for (int column = 0; column < COLUMNS; ++column)
            bias[column] = fetch<4>(constants + 64 * (first_column + column) + 16 * (lane() % 4));
#pragma unroll
        for (int run = 0; run < RUNS && sizeof(T) == 1; ++run)
            scales[run] = fetch_floats<RUN>(constants + 8 * CHANNELS + 4 * channel(run));
#pragma unroll
        for (int step = 0; step < AHEAD; ++step) load_ahead(step, step);
        if (AHEAD) __syncwarp();  // keeps the assembler from moving these loads down to their use
    }

    DEVICE void load_ahead(int slot, int step) {
        Product::template right_of_weights<CONSTANTS>(right[slot], weights + own_weights + step * STEP_BYTES);
    }

    DEVICE int channel(int run) const { return first_channel + 4 * RUN * run; }

    // Rows take pixels in the order 0, 4, 2, 6, 1, 5, 3, 7, which keeps the stores of neighbouring lanes in different
    // banks.
    DEVICE Output pixel(int tile, int row) const {
        const int shuffled = row & 10 | row >> 2 & 1 | row << 2 & 4;
        return Output::template numbered<16 * ROWS * JOBS>(16 * (job * ROWS + tile) + shuffled);
    }

    DEVICE void start_sums() {
#pragma unroll
        for (int index = 0; index < ROWS * COLUMNS * 4; ++index) {
            const int row = index / 4 / COLUMNS, column = index / 4 % COLUMNS;
            if constexpr (sizeof(T) == 1) sums[row][column][index % 4] = bias[column].at[index % 4];
            else sums[row][column][index % 4] = __uint_as_float(bias[column].at[index % 4]);
        }
    }

    // Where this lane finds the windows of a job's pixels in a tile.
    template <TileLayout INPUT> struct Windows {
        using Input = Tile<T, INPUT>;
        static constexpr Taps Y = LAYOUT.window.y, X = LAYOUT.window.x;
        static constexpr unsigned PER_TAP = INPUT.channels * sizeof(T) / 16, CHUNKS = Y.kernel * X.kernel * PER_TAP;
        static constexpr int STEPS = (CHUNKS + 1) / 2 * 2 / Product::CHUNKS;
        // In float32, each step of each tile of sums is 16 instructions, so a long product stays a loop.
        static constexpr bool LOOPS = sizeof(T) == 4 && STEPS * ROWS * COLUMNS > 32;
        const char* starts[ROWS][Product::ADDRESSES];

        DEVICE Windows(const Conv& conv, Input tile) {
#pragma unroll
            for (int index = 0; index < ROWS * Product::ADDRESSES; ++index) {
                const int row = index / Product::ADDRESSES, address = index % Product::ADDRESSES;
                const Output output = conv.pixel(row, Product::row(address));
                starts[row][address] = tile.at(output.y * Y.stride - Y.pad, output.x * X.stride - X.pad, 0);
            }
        }

        // From a window's start. An odd last chunk is read twice, the second time against zero weights.
        static DEVICE int offset(unsigned chunk) {
            const unsigned kept = CHUNKS % 2 ? min(chunk, CHUNKS - 1) : chunk, tap = kept / PER_TAP;
            const int top = LAYOUT.region.y.first * Y.stride - Y.pad, left = LAYOUT.region.x.first * X.stride - X.pad;
            const int to_tap =
                Input::offset(top + tap / X.kernel, left + tap % X.kernel, 0) - Input::offset(top, left, 0);
            return to_tap + 16 * int(kept % PER_TAP);
        }

        // Step `done + turn`, where `done` is a multiple of TURNS. Turns within one tap are a constant apart.
        template <int TURNS> DEVICE void multiply(Conv& conv, int done, int turn, const auto& right) const {
            const int chunk = (done + turn) * Product::CHUNKS;
            const bool one_tap = PER_TAP % (TURNS * Product::CHUNKS) == 0;
            const int first = one_tap ? offset(done * Product::CHUNKS) + 16 * Product::CHUNKS * turn : offset(chunk);
            const int own = Product::chunk() * (offset(chunk + 1) - offset(chunk));
#pragma unroll
            for (int row = 0; row < ROWS; ++row) {
                const auto left = Product::left([&](int address) { return starts[row][address] + own + first; });
#pragma unroll
                for (int column = 0; column < COLUMNS; ++column)
                    Product::multiply(conv.sums[row][column], left, right[column]);
            }
        }
    };

    // Held: calls `work` for each of this warp's jobs.
    DEVICE void each_job(auto work) {
#pragma unroll 1
        for (int done = 0; done < JOBS; done += LAYOUT.down, job += LAYOUT.down) {
            if (!has_work() || (JOBS % LAYOUT.down && job >= JOBS)) continue;
            start_sums();
            work();
        }
    }

    // Held: adds the products of a tile's channels, which are the steps from FIRST_STEP on.
    template <int FIRST_STEP, TileLayout INPUT> DEVICE void add(Tile<T, INPUT> tile) {
        const Windows<INPUT> windows(*this, tile);
        constexpr int STEPS = windows.STEPS, UNROLLED = windows.LOOPS ? 1 : STEPS;
        const bool again = JOBS > LAYOUT.down && AHEAD < LAYOUT.steps && job + LAYOUT.down < JOBS;
#pragma unroll UNROLLED
        for (int done = 0; done < STEPS; done += AHEAD) {
#pragma unroll
            for (int turn = 0; turn < AHEAD; ++turn) {
                const int step = FIRST_STEP + done + turn, slot = (FIRST_STEP + turn) % AHEAD;
                if (STEPS % AHEAD && done + turn >= STEPS) break;
                windows.template multiply<AHEAD>(*this, done, turn, right[slot]);
                const bool more = step + AHEAD < LAYOUT.steps;
                if (more || again) load_ahead(slot, more ? step + AHEAD : slot);  // the next job starts at step 0
                // Short of registers, the assembler moves each load down to its use. It moves none past this.
                if (!windows.LOOPS && slot == AHEAD - 1 && step + 1 < LAYOUT.steps) __syncwarp();
            }
        }
    }

    // Streamed: adds all the products. `fill(piece, tile)` copies a piece of the inputs. Its weights follow it in its
    // slot.
    template <int THREADS, int SLOTS, TileLayout PIECE> DEVICE void add_streamed(Tile<T, PIECE> first_slot, auto fill) {
        constexpr int INPUT_BYTES = Tile<T, PIECE>::BYTES;
        const auto tile = [&](int slot) {
            return Tile<T, PIECE>{first_slot.start + slot * (INPUT_BYTES + PIECE_BYTES)};
        };
        const auto weights_in = [&](int slot) { return shared_memory + tile(slot).start + INPUT_BYTES; };
        const auto fill_slot = [&](int piece, int slot) {
            fill(piece, tile(slot));
            copy_bytes<THREADS, PIECE_BYTES>(weights_in(slot), weights + piece * PIECE_BYTES, piece < LAYOUT.pieces);
        };
        stream<LAYOUT.pieces, SLOTS>(fill_slot, [&] { start_sums(); }, [&](int, int slot, auto refill) {
            constexpr bool EARLY = Windows<PIECE>::LOOPS || LAYOUT.down * LAYOUT.across * 32 < THREADS;
            if (EARLY) refill();
            if (!has_work()) return;
            const Windows<PIECE> windows(*this, tile(slot));
            constexpr int TURNS = windows.PER_TAP % 4 || LAYOUT.steps % 4 ? 2 : 4,
                          UNROLLED = windows.LOOPS ? 1 : LAYOUT.steps;
#pragma unroll UNROLLED
            for (int done = 0; done < LAYOUT.steps; done += TURNS) {
#pragma unroll
                for (int turn = 0; turn < TURNS; ++turn) {
                    if (LAYOUT.steps % TURNS && done + turn >= LAYOUT.steps) break;
                    Product::template right_of_weights<SHARED>(
                        right[0], weights_in(slot) + own_weights + (done + turn) * STEP_BYTES);
                    windows.template multiply<TURNS>(*this, done, turn, right[0]);
                    if (!EARLY && done + turn == 0) refill();
                }
            }
        });
    }

    // Calls `finish(pixel, channel, values)` for every run, and only then `write` likewise. A load in `finish` thus
    // waits for no store.
    DEVICE void each_result(auto finish, auto write) {
        Values<RUN> results[2 * ROWS][RUNS];
#pragma unroll
        for (int index = 0; index < 2 * ROWS * RUNS; ++index) {
            const int row = index / RUNS, run = index % RUNS;
            results[row][run].each([&](float, int place) {
                const float sum = sums[row / 2][(run * RUN + place) / 2][row % 2 * 2 + place % 2];
                return sizeof(T) == 1 ? sum * scales[run].at[place] : sum;
            });
            finish(pixel(row / 2, lane() / 4 + row % 2 * 8), channel(run), results[row][run]);
        }
#pragma unroll
        for (int index = 0; index < 2 * ROWS * RUNS; ++index) {
            const int row = index / RUNS, run = index % RUNS;
            write(pixel(row / 2, lane() / 4 + row % 2 * 8), channel(run), results[row][run]);
        }
    }
};
