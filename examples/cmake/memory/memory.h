// What each backend implements. A failure is an exception.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

using Bytes = std::vector<std::uint8_t>;

// `size` bytes of `value`, written by the device. The size is a multiple of four.
Bytes Fill(std::size_t size, std::uint8_t value);

// `source`, after the device has copied it.
Bytes Copy(const Bytes& source);
