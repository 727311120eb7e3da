// Sums over a block's threads, in their order. Every thread must call these, and pass a barrier before it calls one
// again.

constexpr unsigned ALL_LANES = ~0u;

struct Running { unsigned before, total; };  // of the threads before this one, and of all

__device__ __forceinline__ unsigned through_own_lane(unsigned value) {
#pragma unroll
    for (int step = 1; step < 32; step *= 2) {
        const unsigned earlier = __shfl_up_sync(ALL_LANES, value, step);
        if (threadIdx.x % 32 >= step) value += earlier;
    }
    return value;
}

__device__ __forceinline__ Running across_warps(unsigned in_earlier_lanes, unsigned own) {
    __shared__ unsigned of_warps[32];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    if (lane == 31) of_warps[warp] = in_earlier_lanes + own;
    __syncthreads();
    const unsigned of_warp = lane < blockDim.x / 32 ? of_warps[lane] : 0, through = through_own_lane(of_warp);
    return {__shfl_sync(ALL_LANES, through - of_warp, warp) + in_earlier_lanes, __shfl_sync(ALL_LANES, through, 31)};
}

__device__ __forceinline__ Running running_total(unsigned value) {
    return across_warps(through_own_lane(value) - value, value);
}

__device__ __forceinline__ Running running_count(bool counts) {
    return across_warps(__popc(__ballot_sync(ALL_LANES, counts) & (1u << threadIdx.x % 32) - 1), counts);
}
