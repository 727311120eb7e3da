// The two ends of a squeeze-and-excitation block. Each has a block for each row of its input.

// The mean of each row, as one pixel. A warp takes a run of channels.
template <class Real, int THREADS, Region ROW, Region MEAN> DEVICE void row_means(const auto& input, auto write) {
    constexpr int RUN = 16 / sizeof(Real);
    const int channel = (blockIdx.y * THREADS + threadIdx.x) / 32 * RUN;
    Values<RUN> total{};
#pragma unroll 8
    for (int done = 0; done < ROW.x.size; done += 32)
        total += input.template read<RUN>(Pixel<ROW>{0, done + lane()}, channel);
#pragma unroll
    for (int gap = 16; gap; gap /= 2) total.each([&](float sum, int) { return sum + __shfl_xor_sync(~0u, sum, gap); });
    total.each([](float sum, int) { return sum * (1.f / ROW.x.size); });
    write(Pixel<MEAN>{0, 0, lane() == 0}, channel, total);
}

// A map times one factor for each channel of each image.
template <class Real, int THREADS, Region ROW, int CHANNELS>
DEVICE void gate(const auto& input, const auto& factors, auto write) {
    constexpr int RUN = 16 / sizeof(Real), RUNS = CHANNELS / RUN;
    constexpr Span ONE{1, 1, 0, 0, 1};
    const unsigned job = blockIdx.y * THREADS + threadIdx.x;
    const Pixel<ROW> pixel{0, int(job / RUNS)};
    const int channel = job % RUNS * RUN;
    auto values = input.template read<RUN>(pixel, channel);
    const auto gains = factors.template read<RUN>(Pixel<Region{ONE, ONE}>{0, 0}, channel);
    values.each([&](float value, int index) { return value * gains.at[index]; });
    write(pixel, channel, values);
}
