// Takes the place of cuda/prelude.cuh when a kernel is compiled for the host.
#define CUDAVISION_PRELUDE

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using u32x2 = u32 __attribute__((ext_vector_type(2)));
using u32x4 = u32 __attribute__((ext_vector_type(4)));

constexpr int WARP = 32;
constexpr float INFINITE = __builtin_inff();

constexpr int blocks_to_fit(int blocks) { return blocks; }

#define EXPORT extern "C" __attribute__((visibility("default")))
#define KERNEL(...) EXPORT void
#define DEVICE inline
#define INLINED
#define SHARED static __attribute__((section("shared"), aligned(16)))
#define UNROLL
#define ROLLED

// Mirrors `Pause` and `Machine` in kernel.rs.
enum class Pause : u32 { BLOCK_BARRIER, WARP_BARRIER, SHUFFLE, ATOMIC };

struct Machine {
  int thread[2];
  int block[3];
  void *fiber;
  void *memory;
  u32 (*pause)(void *fiber, Pause, u32 value, u32 source_lane);
  void (*resolve)(void *memory, u64 address, u64 bytes, u64 (&known)[2]);
  u8 *shared_start, *shared_end;
  u64 known[256][2];
};

// The linker defines these around the section, if the module has one.
extern "C" __attribute__((weak)) u8 __start_shared[], __stop_shared[];

static Machine machine = {{},      {},      nullptr,        nullptr,
                          nullptr, nullptr, __start_shared, __stop_shared};
EXPORT Machine *standin_machine() { return &machine; }

inline int thread_x() { return machine.thread[0]; }
inline int thread_y() { return machine.thread[1]; }
inline int block_x() { return machine.block[0]; }
inline int block_y() { return machine.block[1]; }
inline int block_z() { return machine.block[2]; }

inline void syncthreads() { machine.pause(machine.fiber, Pause::BLOCK_BARRIER, 0, 0); }
inline void syncwarp() { machine.pause(machine.fiber, Pause::WARP_BARRIER, 0, 0); }

inline u32 shfl(u32 value, int lane) {
  return machine.pause(machine.fiber, Pause::SHUFFLE, value, lane & (WARP - 1));
}
inline u32 shfl_down(u32 value, int distance) {
  return shfl(value, thread_x() + distance < WARP ? thread_x() + distance : thread_x());
}
inline u32 shfl_up(u32 value, int distance) {
  return shfl(value, thread_x() >= distance ? thread_x() - distance : thread_x());
}

inline u32 ballot(bool holds) {
  u32 lanes = (u32)holds << thread_x();
  for (int distance = 1; distance < WARP; distance *= 2) lanes |= shfl(lanes, thread_x() ^ distance);
  return lanes;
}

inline int popc(u32 word) { return __builtin_popcount(word); }
inline int ctz(u32 word) { return __builtin_ctz(word); }
inline int bfind(u32 word) { return 31 - __builtin_clz(word); }

// `resolve` aborts unless the access is aligned, and inside a block.
__attribute__((noinline)) static void *on_the_host(u64 address, u64 bytes) {
  constexpr u64 DEVICE_TAG = 1ull << 60;
  auto &known = machine.known[address >> 12 & 255];
  if (address & (bytes - 1) || address < known[0] || address >= known[1] || known[1] - address < bytes)
    machine.resolve(machine.memory, address, bytes, known);
  return (void *)(address & ~DEVICE_TAG);
}
template <class T> T &in_global_memory(u64 address) { return *(T *)on_the_host(address, sizeof(T)); }
template <class T> T load(u64 address) { return in_global_memory<T>(address); }
template <class T> void store(u64 address, T value) { in_global_memory<T>(address) = value; }

inline void prefetch(u64 address) { load<u8>(address); }

inline u64 stepped(u64 address, int count, int step) { return address + (long long)count * step; }

inline int mad_lo(int a, int b, int c) { return a * b + c; }

inline void atomic_inc_shared(u32 &counter) { counter++; }

// Yields to the other threads, and then applies `change`. Returns the old value.
template <class T, class Change> T atomically(T &word, Change change) {
  machine.pause(machine.fiber, Pause::ATOMIC, 0, 0);
  const T before = word;
  word = change(before);
  return before;
}
inline u32 atomic_min_shared(u32 &word, u32 value) {
  return atomically(word, [=](u32 old) { return old < value ? old : value; });
}
inline u32 atomic_min(u64 address, u32 value) { return atomic_min_shared(in_global_memory<u32>(address), value); }
inline u32 atomic_max(u64 address, u32 value) {
  return atomically(in_global_memory<u32>(address), [=](u32 old) { return old > value ? old : value; });
}
inline u32 atomic_add(u64 address, u32 value) {
  return atomically(in_global_memory<u32>(address), [=](u32 old) { return old + value; });
}
inline u64 atomic_add64(u64 address, u64 value) {
  return atomically(in_global_memory<u64>(address), [=](u64 old) { return old + value; });
}
template <class T> T load_volatile(u64 address) {
  return atomically(in_global_memory<T>(address), [](T old) { return old; });
}
inline void threadfence() {}

inline u32 float_as_uint(float value) { return __builtin_bit_cast(u32, value); }
inline float uint_as_float(u32 bits) { return __builtin_bit_cast(float, bits); }
inline float half2float(u16 bits) {
  const u32 magnitude = (bits & 0x7fff) << 13;
  const bool is_finite = (bits & 0x7c00) != 0x7c00;
  const float value = is_finite ? uint_as_float(magnitude) * 0x1p112f : uint_as_float(magnitude | 0x7f800000);
  return bits & 0x8000 ? -value : value;
}
inline float fminf(float a, float b) { return a < b ? a : b; }
inline float fmaxf(float a, float b) { return a > b ? a : b; }
inline int float2int_rn(float value) { return __builtin_rintf(value); }
inline float fmul_rn(float a, float b) { return a * b; }
inline float fadd_rn(float a, float b) { return a + b; }
inline float fmaf_rn(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double fma_rn(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline float fsqrt_rn(float value) { return __builtin_sqrtf(value); }

inline u32 byte_perm(u32 low, u32 high, u32 selector) {
  // On the GPU the digits 8 to 15 replicate a sign bit, which no caller of this function wants.
  if (selector & 0x8888) __builtin_trap();
  const auto picked = [=](int i) {
    return u32(((u64)high << 32 | low) >> 8 * (selector >> 4 * i & 7) & 255);
  };
  return picked(0) | picked(1) << 8 | picked(2) << 16 | picked(3) << 24;
}

inline int signed_byte_of(u32 word, int index) { return (signed char)(word >> 8 * index); }
inline int signed_half_of(u32 word, int index) { return (short)(word >> 16 * index); }

inline u32 pack_clamped(int a, int b, int c, int d) {
  const auto clamped = [](int value) -> u32 { return value < 0 ? 0 : value > 255 ? 255 : value; };
  return clamped(a) | clamped(b) << 8 | clamped(c) << 16 | clamped(d) << 24;
}
inline u16 pack_clamped(int a, int b) { return pack_clamped(a, b, 0, 0); }

template <int HALF> u32 dp2a(u32 halves, u32 bytes, u32 sum = 0) {
  return sum + (halves & 0xffff) * (bytes >> 16 * HALF & 255) +
         (halves >> 16) * (bytes >> (16 * HALF + 8) & 255);
}

inline u32 dp4a(u32 bytes, u32 weights, u32 sum) {
  for (int bit = 0; bit < 32; bit += 8) sum += (bytes >> bit & 255) * (weights >> bit & 255);
  return sum;
}
inline u32 dp4a_signed(u32 bytes, u32 weights, u32 sum) {
  return dp4a(bytes, weights ^ 0x80808080, sum) - dp4a(bytes, 0x80808080, 0);
}
inline u32 add_bytes(u32 bytes, u32 sum) { return dp4a(bytes, 0x01010101, sum); }

inline u64 mad_wide(u64 sum, u32 a, u32 b) { return sum + (u64)a * b; }

inline u32 usad(u32 a, u32 b, u32 sum) { return sum + (a > b ? a - b : b - a); }
inline u32 vsadu4(u32 a, u32 b) {
  u32 sum = 0;
  for (int bit = 0; bit < 32; bit += 8) sum = usad(a >> bit & 255, b >> bit & 255, sum);
  return sum;
}

inline u32 min_f32(u32 a, u32 b) { return uint_as_float(a) < uint_as_float(b) ? a : b; }

inline u32 min_f16x2(u32 a, u32 b) {
  const auto rank = [](u16 half) { return half & 0x8000 ? -(half & 0x7fff) : half; };
  const auto least = [=](u16 x, u16 y) -> u32 { return rank(x) < rank(y) ? x : y; };
  return least(a, b) | least(a >> 16, b >> 16) << 16;
}
