// Runs the CUDA C kernels on the CPU. A block's threads are fibers that switch at __syncthreads(), in an order that
// is reversed at each barrier, so that code which relies on the order of threads gives wrong results.

#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static

using std::isfinite, std::max, std::min;
struct float2 { float x, y; };
struct float4 { float x, y, z, w; };
struct uint2 { unsigned x, y; };
struct uint4 { unsigned x, y, z, w; };
struct dim3 { unsigned x, y, z; };
static dim3 threadIdx, blockIdx, blockDim, gridDim;

template <class To, class From> static To bits_as(From from) { To to; std::memcpy(&to, &from, sizeof to); return to; }
static unsigned __float_as_uint(float value) { return bits_as<unsigned>(value); }
static float __uint_as_float(unsigned value) { return bits_as<float>(value); }
static unsigned short half_bits(float value) { return bits_as<unsigned short>((_Float16)value); }
static unsigned atomicAdd(unsigned* at, unsigned value) { return std::exchange(*at, *at + value); }
static unsigned atomicOr(unsigned* at, unsigned value) { return std::exchange(*at, *at | value); }
static int __ffsll(unsigned long long value) { return __builtin_ffsll(value); }
static int __popcll(unsigned long long value) { return __builtin_popcountll(value); }

struct Fiber { ucontext_t context; bool finished; char stack[16384]; };
static Fiber fibers[1024], *running;
static ucontext_t scheduler;
static std::function<void()> body;
static void __syncthreads() { swapcontext(&running->context, &scheduler); }

#include "pipeline.cu"

// False if some threads returned while others waited at a barrier.
static bool run_block(bool has_barriers) {
    const unsigned threads = blockDim.x * blockDim.y;
    for (unsigned index = 0; index < threads && has_barriers; ++index) {
        Fiber& fiber = fibers[index];
        getcontext(&fiber.context);
        fiber.context.uc_stack = {fiber.stack, 0, sizeof fiber.stack}, fiber.context.uc_link = &scheduler, fiber.finished = false;
        makecontext(&fiber.context, [] { body(), running->finished = true; }, 0);
    }
    for (static bool reversed;;) {
        reversed = !reversed;
        unsigned finished = 0;
        for (unsigned step = 0; step < threads; ++step) {
            const unsigned index = reversed ? threads - 1 - step : step;
            threadIdx = {index % blockDim.x, index / blockDim.x, 0}, running = &fibers[index];
            if (has_barriers) swapcontext(&scheduler, &running->context);
            else body();
            finished += !has_barriers || running->finished;
        }
        if (finished) return finished == threads;
    }
}

template <class... Arguments, size_t... Index>
static std::function<void()> with_arguments(void (*kernel)(Arguments...), void** values, std::index_sequence<Index...>) {
    return std::bind(kernel, *(Arguments*)values[Index]...);
}

struct Launch { std::function<void()> body; bool has_barriers; };

template <class... Arguments> static Launch* bound(void (*kernel)(Arguments...), void** values, bool has_barriers) {
    return new Launch{with_arguments(kernel, values, std::index_sequence_for<Arguments...>()), has_barriers};
}

// Copies the arguments now, as the driver does.
extern "C" Launch* bind_kernel(const char* kernel, void** values) {
    const std::string name = kernel;
    if (name == "thermal_histogram") return bound(thermal_histogram, values, true);
    if (name == "thermal_bounds") return bound(thermal_bounds, values, true);
    if (name == "preprocess") return bound(preprocess, values, false);
    if (name == "select_candidates") return bound(select_candidates, values, false);
    if (name == "copy_extras") return bound(copy_extras, values, false);
    return name == "nms" ? bound(nms, values, true) : nullptr;
}

extern "C" bool run_kernel(Launch* launch, const unsigned* sides) {
    body = launch->body, gridDim = {sides[0], sides[1], sides[2]}, blockDim = {sides[3], sides[4], sides[5]};
    bool sound = true;
    for (blockIdx.z = 0; blockIdx.z < gridDim.z; ++blockIdx.z)
        for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y)
            for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) sound &= run_block(launch->has_barriers);
    return sound;
}

// The bindings find every driver function through this one, which asks driver.py.
extern "C" {
void* (*resolve)(const char*);
int cuGetProcAddress_v2(const char* name, void** function, int, unsigned long long, int* status) {
    *function = resolve(name);
    if (status) *status = *function ? 0 : 1;
    return 0;
}
}
