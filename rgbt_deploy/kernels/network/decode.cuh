// From a convolution's logits to one level's columns of the float32 predictions, or to another output.

// `cell` is the level's stride in input pixels. The convolution writes the rows from `first_row` to before `end_row`.
struct LevelLayout { int cell, rows, anchors, first_row, end_row; };

template <LevelLayout LAYOUT> struct Level {
    static constexpr int BINS = 16;  // of a side's distance
    float* image;

    DEVICE Level(char* batch) : image((float*)batch + blockIdx.z * ((long long)LAYOUT.rows * LAYOUT.anchors)) {}

    template <Region REGION> DEVICE void write(Pixel<REGION> pixel, int row, float value) const {
        float* to = image + (long long)row * LAYOUT.anchors + (pixel.row() * REGION.x.size + pixel.column());
        store_global((char*)to, Words<1>{__float_as_uint(value)}, pixel.is_owned() & (row < LAYOUT.end_row));
    }

    // A side's distance is the mean bin under a softmax.
    template <int N> static DEVICE float distance(const Values<N>& logits) {
        float largest = logits.at[0], total = 0, moment = 0;
#pragma unroll
        for (int bin = 1; bin < BINS; ++bin) largest = fmaxf(largest, logits.at[bin]);
#pragma unroll
        for (int bin = 0; bin < BINS; ++bin) {
            const float weight = two_to_the(fmaf(logits.at[bin], LOG2_E, -LOG2_E * largest));
            total += weight;
            moment = fmaf(weight, bin, moment);
        }
        return moment * reciprocal(total);
    }

    // Or else it is given directly, beside an angle or a spare value.
    static DEVICE float distance(const Values<2>& given) { return given.at[0]; }

    // Four neighbouring lanes hold a pixel's left, top, right and bottom. They write the centre's x and y, the width and
    // the height.
    template <int N> DEVICE void write_box(auto pixel, int, const Values<N>& logits) const {
        const int side = lane() % 4;
        const float own = distance(logits), opposite = __shfl_xor_sync(~0u, own, 2);
        const float centre = (side % 2 ? pixel.row() : pixel.column()) + 0.5f + (opposite - own) / 2;
        write(pixel, side, (side < 2 ? centre : own + opposite) * LAYOUT.cell);
    }

    // Likewise, with the sides along the box's own axes. Each lane has the angle after its side, and the first writes it.
    template <int N> DEVICE void write_turned_box(auto pixel, int, const Values<N>& logits) const {
        const int side = lane() % 4;
        const float angle = N == 2 ? logits.at[1] : (sigmoid(logits.at[N == 2 ? 0 : BINS]) - 0.25f) * 3.14159265f;
        const float own = distance(logits), opposite = __shfl_xor_sync(~0u, own, 2);
        const float offset = (opposite - own) / 2, other_offset = __shfl_xor_sync(~0u, offset, 1);
        const float turned = offset * __cosf(angle) + (side % 2 ? other_offset : -other_offset) * __sinf(angle);
        const float centre = (side % 2 ? pixel.row() : pixel.column()) + 0.5f + turned;
        write(pixel, side, (side < 2 ? centre : own + opposite) * LAYOUT.cell);
        write(pixel, LAYOUT.end_row - 1 + side, angle);
    }

    template <int N> DEVICE void write_scores(auto pixel, int first, const Values<N>& logits) const {
#pragma unroll
        for (int index = 0; index < N; ++index) write(pixel, LAYOUT.first_row + first + index, sigmoid(logits.at[index]));
    }

    template <int N> DEVICE void write_plain(auto pixel, int first, const Values<N>& values) const {
#pragma unroll
        for (int index = 0; index < N; ++index) write(pixel, LAYOUT.first_row + first + index, values.at[index]);
    }

    // Each keypoint has x and y, in half cells from its cell's corner, and if it has three VALUES a visibility.
    template <int VALUES, int N> DEVICE void write_keypoints(auto pixel, int first, const Values<N>& raw) const {
#pragma unroll
        for (int index = 0; index < N; ++index) {
            const int kind = (first + index) % VALUES;
            const float place = (2 * raw.at[index] + (kind ? pixel.row() : pixel.column())) * LAYOUT.cell;
            write(pixel, LAYOUT.first_row + first + index, kind == 2 ? sigmoid(raw.at[index]) : place);
        }
    }
};
