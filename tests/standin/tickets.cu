// Shows the order in which the stand-in runs threads. Each draws two tickets from the counter in
// the first word, and signs the word of that number.
#include "../../cuda/prelude.cuh"

struct Args {
  u64 words;
  u64 unused[2];
};

KERNEL(WARP) tickets(Args args) {
  for (int i = 0; i < 2; i++) store<u32>(args.words + 4 + 4 * atomic_add(args.words, 1), thread_x());
}
