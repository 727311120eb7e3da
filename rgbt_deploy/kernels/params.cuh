// The parameter block: all that may change between calls, so that one captured graph serves every call.
// runtime/cuda/params.py writes it and must agree with it field for field.

typedef unsigned long long u64;

enum Method { COPY, LINEAR, AREA, WARP };

// See Tails in spec/thermal.py.
struct Tails {
    unsigned beside_core[2];
    int reach[2];
    unsigned clipped[2];
};

struct FrameView {
    const unsigned char* address;  // of the first pixel's red channel; null if the frame is missing
    const float2* grid;            // WARP: source coordinates at every WARP_STEP-th pixel corner
    long long channel_stride;      // bytes; a negative one reads B, G, R
    int row_stride, pixel_stride;
    int width, height;
    int colour;   // it has three channels
    int to_grey;  // which are to be mixed into one
    int wide;     // its samples are 16-bit counts
    int method, taps, grid_columns;
    int invert;
    float shrink_x, shrink_y;  // source pixels per network pixel
    float share;               // AREA: one source pixel's, of a network pixel. WARP: one tap's, of a side
    int low;                   // the count that becomes black
    float gain;                // levels per count
    int min_range;             // if not 0, thermal_range.cu finds those two from the frame's histogram
    Tails tails;
};

// The colour of a visible frame in NV12, YUYV or UYVY, whose FrameView is of its Y. Two pixels of a row share a U, and
// a V one pixel after it.
struct Chroma {
    const unsigned char* address;  // of the whole frame's first U; null for any other frame
    int left, top;                 // of the FrameView in that frame
    int row_shift;                 // 1 if two rows share them too
    float v_in_red, u_in_green, v_in_green, u_in_blue;
};

struct Item {
    FrameView rgb, ir;
    Chroma chroma;
    int left, top, width, height;  // the inner rectangle of the network's input
    float scale_x, scale_y;        // camera pixels per network pixel
    float window_left, window_top, window_width, window_height;
};

constexpr int MAX_CLASSES = 4096;

struct Params {
    float* results;  // pinned host memory: NMS writes straight into it, so no download follows
    float conf, iou;
    int max_det, agnostic, multi_label, result_stride;
    unsigned wanted[MAX_CLASSES / 32];  // a bit per class
    // An Item per pair follows.
};

__device__ __forceinline__ Item& item_of(const Params* params, int index) { return ((Item*)(params + 1))[index]; }

// One trip to memory for a whole block, where reading each field as it is needed would take many, one after another.
__device__ __forceinline__ void share_item(Item& shared, const Params* params, int index) {
    const int thread = threadIdx.y * blockDim.x + threadIdx.x;
    if (thread < sizeof(Item) / 8) ((u64*)&shared)[thread] = ((const u64*)&item_of(params, index))[thread];
    __syncthreads();
}

__device__ __forceinline__ int sample_at(const FrameView& source, const unsigned char* at) {
    return source.wide ? __ldg((const unsigned short*)at) : __ldg(at);
}

__device__ __forceinline__ const unsigned char* pixel_at(const FrameView& source, int x, int y) {
    return source.address + (long long)y * source.row_stride + (long long)x * source.pixel_stride;
}

// One channel of a pixel, mixed from three with OpenCV's fixed-point weights if need be.
__device__ __forceinline__ int grey_at(const FrameView& source, const unsigned char* at) {
    if (!source.colour) return sample_at(source, at);
    unsigned red = sample_at(source, at), green = sample_at(source, at + source.channel_stride);
    unsigned blue = sample_at(source, at + 2 * source.channel_stride);
    return (red * 9798 + green * 19235 + blue * 3735 + 16384) >> 15;
}
