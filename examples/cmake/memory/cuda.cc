// rulegen sets CUDA_VISIBLE_DEVICES, so the default device is this test's own.
#include <cuda_runtime_api.h>

#include <stdexcept>

#include "memory.h"

namespace {

void Check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

template <typename Write>
Bytes OnDevice(std::size_t size, Write write) {
  Bytes result(size);
  void* buffer = nullptr;
  Check(cudaMalloc(&buffer, size));
  Check(write(buffer));
  Check(cudaMemcpy(result.data(), buffer, size, cudaMemcpyDeviceToHost));
  Check(cudaFree(buffer));
  return result;
}

}  // namespace

Bytes Fill(std::size_t size, std::uint8_t value) {
  return OnDevice(size, [&](void* buffer) { return cudaMemset(buffer, value, size); });
}

Bytes Copy(const Bytes& source) {
  return OnDevice(source.size(), [&](void* buffer) {
    return cudaMemcpy(buffer, source.data(), source.size(), cudaMemcpyHostToDevice);
  });
}
