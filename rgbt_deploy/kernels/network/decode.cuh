// From a convolution's logits to one level's columns of the float32 (4 + classes, anchors) predictions.

struct LevelLayout { int cell, classes, anchors; };  // `cell` is the level's stride in input pixels

template <LevelLayout LAYOUT> struct Level {
    float* image;

    DEVICE Level(char* batch) : image((float*)batch + blockIdx.z * ((4ll + LAYOUT.classes) * LAYOUT.anchors)) {}

    template <Region REGION> DEVICE void write(Pixel<REGION> pixel, int row, float value) const {
        float* to = image + (long long)row * LAYOUT.anchors + (pixel.row() * REGION.x.size + pixel.column());
        store_global((char*)to, Words<1>{__float_as_uint(value)}, pixel.is_owned() & (row < 4 + LAYOUT.classes));
    }

    // A side's distance is the mean bin under a softmax.
    template <int BINS> static DEVICE float distance(const Values<BINS>& logits) {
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

    // Or else it is given directly, beside a spare value, since a lane always has two columns.
    static DEVICE float distance(const Values<2>& given) { return given.at[0]; }

    // Four neighbouring lanes hold a pixel's left, top, right and bottom. They write the centre's x and y, the width and
    // the height.
    template <int N> DEVICE void write_box(auto pixel, int, const Values<N>& logits) const {
        const int side = lane() % 4;
        const float own = distance(logits), opposite = __shfl_xor_sync(~0u, own, 2);
        const float centre = (side % 2 ? pixel.row() : pixel.column()) + 0.5f + (opposite - own) / 2;
        write(pixel, side, (side < 2 ? centre : own + opposite) * LAYOUT.cell);
    }

    template <int N> DEVICE void write_scores(auto pixel, int first_class, const Values<N>& logits) const {
#pragma unroll
        for (int index = 0; index < N; ++index) write(pixel, 4 + first_class + index, sigmoid(logits.at[index]));
    }
};
