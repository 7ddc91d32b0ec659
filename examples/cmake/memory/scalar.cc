#include "memory.h"

Bytes Fill(std::size_t size, std::uint8_t value) {
  Bytes result(size);
  for (auto& byte : result) byte = value;
  return result;
}

Bytes Copy(const Bytes& source) {
  Bytes result(source.size());
  for (std::size_t at = 0; at < source.size(); ++at) result[at] = source[at];
  return result;
}
