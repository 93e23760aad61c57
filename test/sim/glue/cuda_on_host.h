// CUDA C's built-ins for a host compiler. It is included ahead of each kernel source.
#pragma once
#include "glue.h"

#pragma GCC diagnostic ignored "-Wunused-function"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static // one block runs at a time

typedef unsigned long size_t;
typedef uint3 dim3;

// The alignments are the hardware's, so that a misplaced wide access faults.
#define SIMGPU_VECTOR2(name, T)                                                                              \
    struct alignas(2 * sizeof(T)) name {                                                                     \
        T x, y;                                                                                              \
    };                                                                                                       \
    static __forceinline__ name make_##name(T x, T y) { return {x, y}; }
#define SIMGPU_VECTOR4(name, T)                                                                              \
    struct alignas(4 * sizeof(T)) name {                                                                     \
        T x, y, z, w;                                                                                        \
    };                                                                                                       \
    static __forceinline__ name make_##name(T x, T y, T z, T w) { return {x, y, z, w}; }
SIMGPU_VECTOR2(int2, int)
SIMGPU_VECTOR2(uint2, unsigned)
SIMGPU_VECTOR2(ulonglong2, unsigned long long)
SIMGPU_VECTOR2(double2, double)
SIMGPU_VECTOR4(int4, int)
SIMGPU_VECTOR4(uint4, unsigned)
SIMGPU_VECTOR4(float4, float)

namespace {

uint3 threadIdx, blockIdx, blockDim, gridDim;

__forceinline__ void __syncthreads() {
    uint3 self = threadIdx;
    simgpu_barrier();
    threadIdx = self;
}

__forceinline__ unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
__forceinline__ unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}
__forceinline__ int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
__forceinline__ int __clzll(long long bits) { return bits ? __builtin_clzll(bits) : 64; }
__forceinline__ int __popc(unsigned bits) { return __builtin_popcount(bits); }
__forceinline__ int __ffs(int bits) { return __builtin_ffs(bits); }
__forceinline__ unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return ((unsigned long long)high << 32 | low) >> shift % 32;
}
template <class T> __forceinline__ T __ldg(const T *address) { return *address; }
template <class A, class B> __forceinline__ auto min(A a, B b) -> decltype(a + b) { return b < a ? b : a; }
template <class A, class B> __forceinline__ auto max(A a, B b) -> decltype(a + b) { return a < b ? b : a; }
template <class T, class U> __forceinline__ T atomicAdd(T *address, U term) {
    T old = *address;
    *address = old + term;
    return old;
}

namespace simgpu {

template <class T> struct Stored { typedef T Type; };
template <class T> struct Stored<T &> { typedef T Type; };

template <auto entry> struct Kernel;
template <class... Parameters, void (*entry)(Parameters...)> struct Kernel<entry> : SimgpuKernel {
    static constexpr unsigned long SIZES[] = {sizeof(Parameters)..., 0};
    static constexpr unsigned long ALIGNMENTS[] = {alignof(Parameters)..., 0};

    template <int... index>
    __attribute__((no_sanitize("kernel-address", "alignment"))) static void
    run(const SimgpuThread *at, [[maybe_unused]] void *const *parameters) {
        threadIdx = at->thread, blockIdx = at->block, blockDim = at->block_size, gridDim = at->grid_size;
        entry(*static_cast<typename Stored<Parameters>::Type *>(parameters[index])...);
    }

    // The checks only work during a launch, and this runs when the library is loaded.
    __attribute__((no_sanitize("kernel-address", "alignment"), noinline)) Kernel(const char *name)
        : SimgpuKernel{
              name,   sizeof...(Parameters), SIZES, ALIGNMENTS, run<__integer_pack(sizeof...(Parameters))...>,
              nullptr} {
        simgpu_add_kernel(this);
    }
};

} // namespace simgpu
} // namespace

#define SIMGPU_KERNEL(name) simgpu::Kernel<name> simgpu_kernel_##name(#name);
