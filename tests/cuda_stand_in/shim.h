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
}

#define OVERLOAD(name)                                                                             \
    template <class... More> static float name(float x, More... more) {                            \
        return __builtin_##name##f(x, more...);                                                    \
    }                                                                                              \
    template <class... More> static double name(double x, More... more) {                          \
        return __builtin_##name(x, more...);                                                       \
    }
OVERLOAD(sqrt)
OVERLOAD(fabs)
OVERLOAD(floor)
OVERLOAD(ceil)
OVERLOAD(rint)
OVERLOAD(fma)
#define expf __builtin_expf
#define tanhf __builtin_tanhf
#define erff __builtin_erff

/* Calls a kernel of any parameters, given an array of their addresses. */
template <class... Parameters> struct Caller {
    static const unsigned count = sizeof...(Parameters);
    template <unsigned... i> static void call(void (*kernel)(Parameters...), void **given) {
        kernel(*(Parameters *)given[i]...);
    }
};
template <class... Parameters> Caller<Parameters...> caller_of(void (*)(Parameters...));

#define DESCRIBE_KERNEL(bound)                                                                     \
    using Call = decltype(caller_of(kernel_0));                                                    \
    template <unsigned count> static void stand_in_entry(void **given) {                           \
        Call::call<__integer_pack(count)...>(kernel_0, given);                                     \
    }                                                                                              \
    struct Description {                                                                           \
        void (*entry)(void **);                                                                    \
        unsigned buffer_count, word_bytes, most_threads;                                           \
    } stand_in_kernel = {stand_in_entry<Call::count>, Call::count - 1, sizeof(Words0), bound}

struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

static inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) {
    return {x, y, z, w};
}

template <class To, class From> static To same_bits(From from) {
    To to = {};
    __builtin_memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

#define __syncthreads stand_in_barrier
#define __float_as_uint same_bits<unsigned, float>
#define __uint_as_float same_bits<float, unsigned>
#define __double_as_longlong same_bits<long long, double>
#define __longlong_as_double same_bits<double, long long>

template <class T> static T __shfl_xor_sync(unsigned mask, T value, int lanes) {
    return same_bits<T>(
        stand_in_shuffle(mask, same_bits<unsigned long long>(value), threadIdx.x ^ lanes));
}

static inline unsigned __umulhi(unsigned a, unsigned b) {
    return (unsigned long long)a * b >> 32;
}

static inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}

static inline int __clzll(long long x) {
    return x ? __builtin_clzll(x) : 64;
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

/* NaN wins, and -0 is below +0. */
static inline float ptx_min_NaN_f32(float a, float b) {
    if (a != a || b != b) return __uint_as_float(0x7FFFFFFF);
    return a < b || (a == b && __builtin_signbit(a)) ? a : b;
}

static inline float ptx_max_NaN_f32(float a, float b) {
    return a != a || b != b ? ptx_min_NaN_f32(a, b) : -ptx_min_NaN_f32(-a, -b);
}
