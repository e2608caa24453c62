// Enough of CUDA C++ to compile the generated kernels for the host. A block's threads are coroutines, which take
// turns from one barrier to the next.
#include <math.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __shared__ static
#define __launch_bounds__(threads)

static struct { unsigned x; } threadIdx, blockIdx;
static ucontext_t scheduler, coroutines[256];
static char stacks[256][1 << 15];

static void __syncthreads() { swapcontext(&coroutines[threadIdx.x], &scheduler); }

static double __shfl_xor_sync(unsigned, double value, int distance) {
  static double values[256];
  values[threadIdx.x] = value;
  __syncthreads();
  value = values[threadIdx.x ^ distance];
  __syncthreads();
  return value;
}

static float __int_as_float(int bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static void (*run_thread)();
static unsigned running;

static void run_coroutine() {
  run_thread();
  --running;
}

extern "C" void launch(void (*thread)(), unsigned blocks, unsigned threads, bool has_barriers) {
  run_thread = thread;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) {
      if (!has_barriers) {
        thread();
        continue;
      }
      ucontext_t& coroutine = coroutines[threadIdx.x];
      getcontext(&coroutine);
      coroutine.uc_stack = {stacks[threadIdx.x], 0, sizeof stacks[0]};
      coroutine.uc_link = &scheduler;
      makecontext(&coroutine, run_coroutine, 0);
      ++running;
    }
    while (running)
      for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) swapcontext(&scheduler, &coroutines[threadIdx.x]);
  }
}

void* arguments[256];
