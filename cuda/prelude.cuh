// Defines the CUDA intrinsics that the kernels use, so that no toolkit is needed. No other file has
// inline PTX or builtins. The tests' stand-in driver defines the include guard, and supplies host
// versions of the same names.
#ifndef CUDAVISION_PRELUDE
#define CUDAVISION_PRELUDE

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using u32x2 = u32 __attribute__((ext_vector_type(2)));
using u32x4 = u32 __attribute__((ext_vector_type(4)));

constexpr int WARP = 32;
constexpr float INFINITE = __builtin_inff();

// Gives `KERNEL`'s second argument. The code for GPUs before sm_80 is longer, and would spill
// registers to fit as many blocks.
constexpr int blocks_to_fit(int blocks) { return __CUDA_ARCH__ >= 800 ? blocks : 1; }

// Takes `__launch_bounds__`'s arguments: the most threads per block, and optionally the least
// blocks per multiprocessor.
#define KERNEL(...) extern "C" __attribute__((global, launch_bounds(__VA_ARGS__))) void
#define DEVICE __attribute__((device, always_inline)) inline
// Forces a lambda to be inlined.
#define INLINED __attribute__((always_inline))
#define SHARED __attribute__((shared, aligned(16)))
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("nounroll")

DEVICE int thread_x() { return __nvvm_read_ptx_sreg_tid_x(); }
DEVICE int thread_y() { return __nvvm_read_ptx_sreg_tid_y(); }
DEVICE int block_x() { return __nvvm_read_ptx_sreg_ctaid_x(); }
DEVICE int block_y() { return __nvvm_read_ptx_sreg_ctaid_y(); }
DEVICE int block_z() { return __nvvm_read_ptx_sreg_ctaid_z(); }

// Clang 14 assumes that its barrier builtins do not touch a shared variable whose address is never
// taken, and hoists reads above the barrier. The memory clobber prevents that.
DEVICE void syncthreads() {
  __syncthreads();
  asm volatile("" ::: "memory");
}
DEVICE void syncwarp() {
  __nvvm_bar_warp_sync(~0u);
  asm volatile("" ::: "memory");
}

// The shuffles and `ballot` are CUDA's `_sync` forms with a full mask, so every lane must call
// them. If the source lane of `shfl_down` or `shfl_up` is out of range, a lane gets its own value.
DEVICE u32 shfl_down(u32 value, int distance) {
  return __nvvm_shfl_sync_down_i32(~0u, value, distance, WARP - 1);
}
DEVICE u32 shfl_up(u32 value, int distance) {
  return __nvvm_shfl_sync_up_i32(~0u, value, distance, 0);
}
// `lane` is taken modulo the warp size.
DEVICE u32 shfl(u32 value, int lane) {
  return __nvvm_shfl_sync_idx_i32(~0u, value, lane, WARP - 1);
}

DEVICE u32 ballot(bool holds) { return __nvvm_vote_ballot_sync(~0u, holds); }

DEVICE int popc(u32 word) { return __builtin_popcount(word); }
// `ctz` and `bfind` return the index of the lowest and the highest set bit. `word` must not be 0.
DEVICE int ctz(u32 word) { return __builtin_ctz(word); }
DEVICE int bfind(u32 word) { return 31 - __builtin_clz(word); }

// `load` and `store` access global memory. `address` must be a multiple of sizeof(T).
template <class T> DEVICE T load(u64 address) {
  return *(const __attribute__((address_space(1))) T *)address;
}
template <class T> DEVICE void store(u64 address, T value) {
  *(__attribute__((address_space(1))) T *)address = value;
}

DEVICE void prefetch(u64 address) { asm volatile("prefetch.global.L2 [%0];" : : "l"(address)); }

// Bypasses the L1 cache, for data that other blocks may be writing.
template <class T> DEVICE T load_volatile(u64 address) {
  return *(const volatile __attribute__((address_space(1))) T *)address;
}
DEVICE void threadfence() { __nvvm_membar_gl(); }

// Computes `address + count * step` in one instruction, where clang would use a 64-bit multiply.
DEVICE u64 stepped(u64 address, int count, int step) {
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(address) : "r"(count), "r"(step));
  return address;
}

// The inline PTX keeps clang from sinking the addition into each use of the result.
DEVICE int mad_lo(int a, int b, int c) {
  asm("mad.lo.s32 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
  return c;
}

// Defines an atomic on global memory, which returns the old value.
#define ATOMIC(name, Word, operation, constraint)                                                  \
  DEVICE Word name(u64 address, Word value) {                                                      \
    Word word;                                                                                     \
    asm volatile("atom.global." operation " %0, [%1], %2;"                                         \
                 : "=" constraint(word)                                                            \
                 : "l"(address), constraint(value)                                                 \
                 : "memory");                                                                      \
    return word;                                                                                   \
  }
ATOMIC(atomic_add, u32, "add.u32", "r")
ATOMIC(atomic_min, u32, "min.u32", "r")
ATOMIC(atomic_max, u32, "max.u32", "r")
ATOMIC(atomic_add64, u64, "add.u64", "l")

DEVICE u32 atomic_min_shared(u32 &word, u32 value) { return __nvvm_atom_min_gen_ui(&word, value); }
DEVICE void atomic_inc_shared(u32 &counter) { __nvvm_atom_add_gen_i((int *)&counter, 1); }

DEVICE u32 float_as_uint(float value) { return __builtin_bit_cast(u32, value); }
DEVICE float uint_as_float(u32 bits) { return __builtin_bit_cast(float, bits); }
DEVICE float half2float(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
DEVICE float fminf(float a, float b) { return __builtin_fminf(a, b); }
DEVICE float fmaxf(float a, float b) { return __builtin_fmaxf(a, b); }
DEVICE int float2int_rn(float value) { return __nvvm_f2i_rn(value); }

// Unlike plain operators, these are never contracted into an FMA, which would round only once.
DEVICE float fmul_rn(float a, float b) {
  asm("mul.rn.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
DEVICE float fadd_rn(float a, float b) {
  asm("add.rn.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

DEVICE float fmaf_rn(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
DEVICE double fma_rn(double a, double b, double c) { return __builtin_fma(a, b, c); }
DEVICE float fsqrt_rn(float value) { return __nvvm_sqrt_rn_f(value); }

// Each hex digit of `selector` picks a byte: 0 to 3 from `low`, 4 to 7 from `high`.
DEVICE u32 byte_perm(u32 low, u32 high, u32 selector) { return __nvvm_prmt(low, high, selector); }

// Adding 8 to a selector's digit makes `prmt` replicate the sign bit of that byte.
DEVICE int signed_byte_of(u32 word, int index) {
  return __nvvm_prmt(word, 0, 0x8880 + 0x1111 * index);
}
DEVICE int signed_half_of(u32 word, int index) {
  return __nvvm_prmt(word, 0, index ? 0xbb32 : 0x9910);
}

// Clamps four values to 0..255 and packs them, with `a` in the lowest byte.
DEVICE u32 pack_clamped(int a, int b, int c, int d) {
  u32 word;
#if __CUDA_ARCH__ >= 800
  asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, 0;" : "=r"(word) : "r"(d), "r"(c));
  asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(b), "r"(a));
#else
  const auto clamped = [](int value) -> u32 { return value < 0 ? 0 : value > 255 ? 255 : value; };
  word = clamped(a) | clamped(b) << 8 | clamped(c) << 16 | clamped(d) << 24;
#endif
  return word;
}

// The same for two values.
DEVICE u16 pack_clamped(int a, int b) {
#if __CUDA_ARCH__ >= 800
  u32 word;
  asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, 0;" : "=r"(word) : "r"(b), "r"(a));
  return word;
#else
  return pack_clamped(a, b, 0, 0);
#endif
}

// Adds the dot product of the two 16-bit `halves` with bytes 2 * HALF and 2 * HALF + 1.
template <int HALF> DEVICE u32 dp2a(u32 halves, u32 bytes, u32 sum = 0) {
  if (HALF == 0) asm("dp2a.lo.u32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(halves), "r"(bytes));
  if (HALF == 1) asm("dp2a.hi.u32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(halves), "r"(bytes));
  return sum;
}

DEVICE u32 dp4a(u32 bytes, u32 weights, u32 sum) {
  asm("dp4a.u32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(bytes), "r"(weights));
  return sum;
}
// The same with weights from -128 to 127.
DEVICE u32 dp4a_signed(u32 bytes, u32 weights, u32 sum) {
  asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(bytes), "r"(weights));
  return sum;
}
DEVICE u32 add_bytes(u32 bytes, u32 sum) { return dp4a(bytes, 0x01010101, sum); }

DEVICE u64 mad_wide(u64 sum, u32 a, u32 b) {
  asm("mad.wide.u32 %0, %1, %2, %0;" : "+l"(sum) : "r"(a), "r"(b));
  return sum;
}

DEVICE u32 usad(u32 a, u32 b, u32 sum) { return __nvvm_sad_ui(a, b, sum); }
DEVICE u32 vsadu4(u32 a, u32 b) {
  u32 sum;
  asm("vabsdiff4.u32.u32.u32.add %0, %1, %2, %3;" : "=r"(sum) : "r"(a), "r"(b), "r"(0));
  return sum;
}

DEVICE u32 min_f32(u32 a, u32 b) {
  return float_as_uint(fminf(uint_as_float(a), uint_as_float(b)));
}

// Takes the minimum in each half of two packed half floats. Neither may be NaN.
DEVICE u32 min_f16x2(u32 a, u32 b) {
  u32 word;
#if __CUDA_ARCH__ >= 800
  asm("min.f16x2 %0, %1, %2;" : "=r"(word) : "r"(a), "r"(b));
#else
  // sm_61 runs half floats at 1/64 of the rate. A float's upper half orders just as a half float.
  word = byte_perm(min_f32(a << 16, b << 16), min_f32(a, b), 0x7632);
#endif
  return word;
}

#endif
