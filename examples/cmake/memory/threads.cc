#include <thread>

#include "memory.h"

namespace {

template <typename ByteAt>
Bytes InParallel(std::size_t size, ByteAt byte_at) {
  constexpr std::size_t kThreads = 4;
  Bytes result(size);
  std::vector<std::thread> threads;
  for (std::size_t part = 0; part < kThreads; ++part) {
    threads.emplace_back([&, part] {
      for (auto at = size * part / kThreads; at < size * (part + 1) / kThreads; ++at) result[at] = byte_at(at);
    });
  }
  for (auto& thread : threads) thread.join();
  return result;
}

}  // namespace

Bytes Fill(std::size_t size, std::uint8_t value) {
  return InParallel(size, [=](std::size_t) { return value; });
}

Bytes Copy(const Bytes& source) {
  return InParallel(source.size(), [&](std::size_t at) { return source[at]; });
}
