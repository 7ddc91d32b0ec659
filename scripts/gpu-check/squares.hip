#include <hip/hip_runtime.h>

constexpr unsigned kThreads = 256;

__global__ void squares(unsigned *out) { out[threadIdx.x] = threadIdx.x * threadIdx.x; }

int main() {
  int count = 0;
  unsigned *memory, result[kThreads];
  if (hipGetDeviceCount(&count) != hipSuccess || count != 1) return 1;
  if (hipMalloc(&memory, sizeof result) != hipSuccess) return 2;
  squares<<<1, kThreads>>>(memory);
  if (hipMemcpy(result, memory, sizeof result, hipMemcpyDeviceToHost) != hipSuccess) return 3;
  for (unsigned i = 0; i < kThreads; i++)
    if (result[i] != i * i) return 4;
}
