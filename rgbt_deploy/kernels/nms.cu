// Sort, greedy non-maximum suppression, and boxes back to the camera's pixels. One block serves a pair.
// The twin is runtime/nms.py. Both compute in float32 without fused multiply-add, so they agree bit for bit.

constexpr int NMS_THREADS = 1024;
constexpr int ROUND = 4096;  // the keys that are sorted at a time, in shared memory
constexpr int TILE = 64;     // the candidates that are decided at a time
constexpr unsigned MAX_CANDIDATES = 30000;

struct alignas(16) Candidate {
    float x1, y1, x2, y2, score;
    int class_id, anchor;
};

__device__ __forceinline__ Candidate candidate_of(u64 key, const float* predictions, int classes, size_t anchors) {
    const unsigned index = ~(unsigned)key;
    const int anchor = index / classes;
    const float* column = predictions + anchor;
    const float x = column[0], y = column[anchors], across = column[2 * anchors] * 0.5f, down = column[3 * anchors] * 0.5f;
    return {x - across, y - down, x + across, y + down, __uint_as_float(key >> 32), (int)(index % classes), anchor};
}

__device__ __forceinline__ bool suppresses(const Candidate& a, const Candidate& b, float iou, bool agnostic) {
    const float width = fminf(a.x2, b.x2) - fmaxf(a.x1, b.x1), height = fminf(a.y2, b.y2) - fmaxf(a.y1, b.y1);
    if (!(width > 0.f && height > 0.f && (agnostic || a.class_id == b.class_id))) return false;
    const float overlap = width * height;
    return overlap / ((a.x2 - a.x1) * (a.y2 - a.y1) + (b.x2 - b.x1) * (b.y2 - b.y1) - overlap) > iou;
}

// The `rank`-th largest of the keys below `ceiling`, counting from 1: a radix select, a byte at a time.
__device__ u64 ranked_key(const u64* keys, unsigned count, u64 ceiling, unsigned rank) {
    __shared__ unsigned digits[256], chosen_digit, rank_within;
    u64 prefix = 0;
    for (int shift = 56; shift >= 0; shift -= 8) {
        if (threadIdx.x < 256) digits[threadIdx.x] = 0;
        __syncthreads();
        for (unsigned index = threadIdx.x; index < count; index += NMS_THREADS) {
            const u64 key = keys[index];
            if (key < ceiling && (key ^ prefix) >> shift < 256) atomicAdd(&digits[key >> shift & 255], 1u);
        }
        __syncthreads();
        if (threadIdx.x < 256) {
            unsigned above = 0;
            for (int digit = threadIdx.x + 1; digit < 256; ++digit) above += digits[digit];
            if (above < rank && rank <= above + digits[threadIdx.x]) chosen_digit = threadIdx.x, rank_within = rank - above;
        }
        __syncthreads();
        prefix |= (u64)chosen_digit << shift;
        rank = rank_within;
    }
    return prefix;
}

// Fill `sorted` with the `size` keys from `floor` up to below `ceiling`, largest first: a bitonic sort.
__device__ void gather_sorted(const u64* keys, unsigned count, u64 floor, u64 ceiling, unsigned size, u64* sorted) {
    __shared__ unsigned gathered;
    unsigned padded = 1;
    while (padded < size) padded *= 2;
    if (threadIdx.x == 0) gathered = 0;
    for (unsigned index = size + threadIdx.x; index < padded; index += NMS_THREADS) sorted[index] = 0;
    __syncthreads();
    for (unsigned index = threadIdx.x; index < count; index += NMS_THREADS) {
        const u64 key = keys[index];
        if (floor <= key && key < ceiling) sorted[atomicAdd(&gathered, 1u)] = key;
    }
    __syncthreads();
    for (unsigned run = 2; run <= padded; run *= 2) {
        for (unsigned gap = run / 2; gap; gap /= 2) {
            for (unsigned pair = threadIdx.x; pair < padded / 2; pair += NMS_THREADS) {
                const unsigned first = 2 * pair - (pair & (gap - 1));
                const u64 a = sorted[first], b = sorted[first + gap];
                if ((a < b) == !(first & run)) sorted[first] = b, sorted[first + gap] = a;
            }
            __syncthreads();
        }
    }
}

__device__ __forceinline__ void write_row(float* row, const Candidate& box, const Item& item) {
    const auto back = [](float value, int pad, float scale, float extent, float origin) {
        return fminf(fmaxf((value - pad) * scale, 0.f), extent) + origin;
    };
    float2* pairs = (float2*)row;  // fewer writes across the bus
    pairs[0] = float2{back(box.x1, item.left, item.scale_x, item.window_width, item.window_left),
                      back(box.y1, item.top, item.scale_y, item.window_height, item.window_top)};
    pairs[1] = float2{back(box.x2, item.left, item.scale_x, item.window_width, item.window_left),
                      back(box.y2, item.top, item.scale_y, item.window_height, item.window_top)};
    pairs[2] = float2{box.score, (float)box.class_id};
}

// Grid: (1, pairs). A pair's results are their count, one unused float, then rows of x1, y1, x2, y2, score, class.
// `kept` is scratch space for `kept_stride` candidates a pair. Clears `counts` for the next call.
extern "C" __global__ void __launch_bounds__(NMS_THREADS)
nms(const Params* params, const float* predictions, int rows, int classes, int anchors, const u64* keys, unsigned* counts,
    Candidate* kept, int kept_stride) {
    __shared__ u64 sorted[ROUND];
    __shared__ Candidate tile[TILE];
    __shared__ unsigned victims[TILE][2], beaten[2];  // bit sets over the tile
    __shared__ u64 survivors;

    const size_t pair = blockIdx.y;
    predictions += pair * rows * anchors, keys += pair * classes * anchors, kept += pair * kept_stride;
    float* results = params->results + pair * params->result_stride;
    const unsigned count = counts[pair], limit = min(count, MAX_CANDIDATES);
    const int max_det = params->max_det, own = threadIdx.x % TILE, lane = threadIdx.x / TILE;
    const float iou = params->iou;
    const bool agnostic = params->agnostic;

    int found = 0;
    u64 ceiling = ~0ull;
    for (unsigned done = 0; done < limit && found < max_det; done += ROUND) {
        const int size = min(limit - done, (unsigned)ROUND);
        const u64 floor = done + size == count ? 0 : ranked_key(keys, count, ceiling, size);
        gather_sorted(keys, count, floor, ceiling, size, sorted);
        ceiling = floor;

        for (int start = 0; start < size && found < max_det; start += TILE) {
            const int members = min(size - start, TILE);
            if (lane == 0 && own < members) tile[own] = candidate_of(sorted[start + own], predictions, classes, anchors);
            if (lane == 1) victims[own][0] = victims[own][1] = 0;
            if (lane == 2 && own < 2) beaten[own] = 0;
            __syncthreads();

            // Several threads share each candidate: against the boxes kept so far, then against its betters here.
            if (own < members) {
                const Candidate box = tile[own];
                bool lost = false;
                for (int other = lane; other < found && !lost; other += NMS_THREADS / TILE)
                    lost = suppresses(kept[other], box, iou, agnostic);
                if (lost) atomicOr(&beaten[own / 32], 1u << own % 32);
                for (int other = lane; other < own && !lost; other += NMS_THREADS / TILE)
                    if (suppresses(tile[other], box, iou, agnostic)) atomicOr(&victims[other][own / 32], 1u << own % 32);
            }
            __syncthreads();

            if (threadIdx.x == 0) {  // the only serial step, once per surviving box
                u64 open = ~((u64)beaten[1] << 32 | beaten[0]) & ~0ull >> (TILE - members), chosen = 0;
                for (int room = max_det - found; open && room; --room) {
                    const int best = __ffsll(open) - 1;
                    chosen |= 1ull << best;
                    open &= ~((u64)victims[best][1] << 32 | victims[best][0] | chosen);
                }
                survivors = chosen;
            }
            __syncthreads();

            const u64 chosen = survivors;
            if (lane == 0 && chosen >> own & 1) {
                const int index = found + __popcll(chosen & ((1ull << own) - 1));
                kept[index] = tile[own];
                write_row(results + 2 + 6 * index, tile[own], item_of(params, pair));
            }
            found += __popcll(chosen);
            __syncthreads();
        }
    }
    if (threadIdx.x == 0) results[0] = found;
    // Every thread has passed a barrier since reading the count, unless it was already zero.
    if (threadIdx.x == 0 && count) counts[pair] = 0;
}
