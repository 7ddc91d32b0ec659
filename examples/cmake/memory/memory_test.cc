#include "memory.h"

#include <gtest/gtest.h>

#include <numeric>

TEST(Fill, WritesOneWord) { EXPECT_EQ(Fill(4, 7), Bytes(4, 7)); }

TEST(Fill, ReachesTheEndOfALargeBuffer) { EXPECT_EQ(Fill(1 << 20, 0xab), Bytes(1 << 20, 0xab)); }

TEST(Copy, KeepsEveryByteInItsPlace) {
  Bytes source(100'004);
  std::iota(source.begin(), source.end(), std::uint8_t{1});
  EXPECT_EQ(Copy(source), source);
}
