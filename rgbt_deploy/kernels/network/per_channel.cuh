// Windows that keep channels apart: depthwise convolution and max pooling.

struct PerChannelLayout {
    Region region, input;
    Window window;
    int channels;
    int shares;  // blocks that have different channels
    int rows;    // a thread takes so many pixels, one below another, whose windows share most of their loads
};

template <class Real, int THREADS, PerChannelLayout LAYOUT> struct PerChannel {
    static constexpr Taps Y = LAYOUT.window.y, X = LAYOUT.window.x;
    static constexpr int RUN = 16 / sizeof(Real), ROWS = LAYOUT.rows, LINES = (ROWS - 1) * Y.stride + Y.kernel;
    using Input = Pixel<LAYOUT.input>;
    using Results = Values<RUN>[ROWS];

    // `compute(corner, channel, results)` is given the first pixel of a job's first window.
    // `finish` and `write` are as for a convolution.
    static DEVICE void each_job(auto compute, auto finish, auto write) {
        constexpr Span DOWN = LAYOUT.region.y, ACROSS = LAYOUT.region.x;
        constexpr int RUNS = LAYOUT.channels / LAYOUT.shares / RUN,
                      JOBS = (DOWN.count + ROWS - 1) / ROWS * ACROSS.count * RUNS;
#pragma unroll 1
        for (int done = 0; done < JOBS; done += THREADS) {
            const unsigned job = done + threadIdx.x;
            if (JOBS % THREADS && job >= JOBS) continue;
            const unsigned place = quotient<RUNS, JOBS>(job), band = quotient<ACROSS.count, JOBS / RUNS>(place);
            const int channel = ((LAYOUT.shares > 1 ? blockIdx.y * RUNS : 0) + job - place * RUNS) * RUN;
            const int x = ACROSS.first + place - band * ACROSS.count;
            // The last job of a column moves up to fit, and leaves the rows that it then shares to the job above.
            const int own_top = DOWN.first + band * ROWS;
            const int top = DOWN.count % ROWS ? min(own_top, DOWN.first + DOWN.count - ROWS) : own_top;

            Results results;
            compute(Input{top * Y.stride - Y.pad, x * X.stride - X.pad}, channel, results);
            const auto pixel = [&](int row) { return Pixel<LAYOUT.region>{top + row, x, top + row >= own_top}; };
#pragma unroll
            for (int row = 0; row < ROWS; ++row) finish(pixel(row), channel, results[row]);
#pragma unroll
            for (int row = 0; row < ROWS; ++row) write(pixel(row), channel, results[row]);
        }
    }

    // Calls `use(row, tap)` for each of a job's windows that has a line of the input.
    static DEVICE void each_window(int line, auto use) {
#pragma unroll
        for (int row = 0; row < ROWS; ++row)
            if (const int tap = line - row * Y.stride; tap >= 0 && tap < Y.kernel) use(row, tap);
    }

    // `constants` has the bias, then each tap's weights.
    static DEVICE void depthwise(auto input, const char* constants, auto finish, auto write) {
        each_job([&](Input corner, int channel, Results& sums) {
            const auto constant = [&](int number) {
                const char* row = constants + 4 * LAYOUT.channels + number * LAYOUT.channels * sizeof(Real);
                return unpack<Real, RUN>(fetch<4>(row + channel * sizeof(Real)), 1);
            };
            sums[0] = fetch_floats<RUN>(constants + 4 * channel);
#pragma unroll
            for (int row = 1; row < ROWS; ++row) sums[row] = sums[0];
            constexpr int UNROLLED = X.kernel > 3 ? 1 : X.kernel;
#pragma unroll UNROLLED
            for (int column = 0; column < X.kernel; ++column) {
                Values<RUN> weights[Y.kernel];
#pragma unroll
                for (int tap = 0; tap < Y.kernel; ++tap) weights[tap] = constant(tap * X.kernel + column);
#pragma unroll
                for (int line = 0; line < LINES; ++line) {
                    const auto values = input.template read<RUN>(Input{corner.y + line, corner.x + column}, channel);
                    each_window(line, [&](int row, int tap) {
                        sums[row].each(
                            [&](float sum, int index) { return fmaf(values.at[index], weights[tap].at[index], sum); });
                    });
                }
            }
        }, finish, write);
    }

    static DEVICE Words<4> larger(Words<4> a, const Words<4>& b) {
#if __CUDA_ARCH__ >= 800
        if constexpr (sizeof(Real) == 2) {
#pragma unroll
            for (int word = 0; word < 4; ++word) asm("max.f16x2 %0, %0, %1;" : "+r"(a.at[word]) : "r"(b.at[word]));
            return a;
        }
#endif
        auto values = unpack<Real, RUN>(a, 1);
        values.each(
            [other = unpack<Real, RUN>(b, 1)](float value, int index) { return fmaxf(value, other.at[index]); });
        return pack<Real>(values, 1);
    }

    // A tap beyond the map reads the map's edge again, which changes no maximum. If ZERO_PADDED, it reads zero.
    template <bool ZERO_PADDED> static DEVICE void max_pool(auto input, auto finish, auto write) {
        each_job([&](Input corner, int channel, Results& results) {
            Words<4> largest[ROWS];
#pragma unroll
            for (int line = 0; line < LINES; ++line) {
                Words<4> of_line;
#pragma unroll
                for (int column = 0; column < X.kernel; ++column) {
                    const Input tap{corner.y + line, corner.x + column};
                    auto words = input.template load<RUN>(tap.clamped(), channel);
                    if (ZERO_PADDED && !tap.in_map()) words = {};
                    of_line = column ? larger(of_line, words) : words;
                }
                each_window(line,
                            [&](int row, int tap) { largest[row] = tap ? larger(largest[row], of_line) : of_line; });
            }
#pragma unroll
            for (int row = 0; row < ROWS; ++row) results[row] = unpack<Real, RUN>(largest[row], 1);
        }, finish, write);
    }
};
