/* What NVRTC knows without a header, as C++ for the host. threads.c is the other side. */
#define __CUDACC__
#define __CUDACC_RTC__
#define __global__
#define __device__
#define __constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

extern "C" {
extern const struct Dimensions { unsigned x, y, z; } threadIdx, blockIdx, blockDim, gridDim;
extern char *stand_in_shared;
void stand_in_barrier();
unsigned long long stand_in_shuffle(unsigned mask, unsigned long long value, unsigned source);

#define FROM_LIBM(name, ...)                                                                       \
    double name(double, ##__VA_ARGS__);                                                            \
    float name##f(float, ##__VA_ARGS__)
FROM_LIBM(sqrt);
FROM_LIBM(fabs);
FROM_LIBM(floor);
FROM_LIBM(ceil);
FROM_LIBM(trunc);
FROM_LIBM(rint);
double fma(double, double, double), fmod(double, double), copysign(double, double);
float fmaf(float, float, float), fmodf(float, float), copysignf(float, float);
}

struct StandInKernel {
    void (*entry)(void **);
    unsigned buffer_count, word_bytes, most_threads;
};

struct Buffer {
    void *start;
    template <class T> operator T *() const {
        return (T *)start;
    }
};

struct alignas(8) uint2 {
    unsigned x, y;
};
struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

template <class To, class From> static To same_bits(From from) {
    To to = {};
    __builtin_memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

#define __syncthreads stand_in_barrier
#define __float_as_uint same_bits<unsigned, float>
#define __float_as_int same_bits<int, float>
#define __uint_as_float same_bits<float, unsigned>
#define __int_as_float same_bits<float, int>
#define __double_as_longlong same_bits<long long, double>
#define __longlong_as_double same_bits<double, long long>

template <class T> static T __shfl_xor_sync(unsigned mask, T value, int lanes) {
    return same_bits<T>(
        stand_in_shuffle(mask, same_bits<unsigned long long>(value), threadIdx.x ^ lanes));
}

/* One fiber runs at a time. */
template <class T> static T atomicMax(T *place, T value) {
    T old = *place;
    if (value > old) *place = value;
    return old;
}

static inline float ptx_cvt_f32_f16(unsigned short half) {
    return same_bits<_Float16>(half);
}
static inline unsigned short ptx_cvt_rn_f16_f32(float x) {
    return same_bits<unsigned short>((_Float16)x);
}
static inline unsigned short ptx_cvt_rn_f16_f64(double x) {
    return same_bits<unsigned short>((_Float16)x);
}
