#include "tutti/dp/internal/workers/packed_mask.h"

#include <ATen/Functions.h>

#include <cstring>

namespace tutti::dp::internal {
namespace {

at::Tensor in_memory_order(const at::Tensor& mask) { return mask.as_strided({mask.numel()}, {1}); }

}  // namespace

// Eight truth values are read as one word, whose bytes' low bits a product brings together.
PackedMask::PackedMask(const at::Tensor& mask) : size_(mask.numel()), bits_((size_ + 7) / 8) {
  const auto flags = at::zeros({std::ssize(bits_) * 8}, at::kBool);
  flags.narrow(0, 0, size_).copy_(in_memory_order(mask));
  const auto* next = static_cast<const char*>(flags.data_ptr());
  for (uint8_t& byte : bits_) {
    uint64_t word = 0;
    std::memcpy(&word, next, sizeof word);
    next += sizeof word;
    byte = static_cast<uint8_t>((word * 0x8040201008040201U) >> 56U);
  }
}

bool PackedMask::unpack_into(const at::Tensor& mask) const {
  if (mask.numel() != size_) return false;
  const auto flags = at::empty({std::ssize(bits_) * 8}, at::kByte);
  auto* next = static_cast<char*>(flags.data_ptr());
  for (const uint8_t byte : bits_) {
    const uint64_t word = ((byte * 0x8040201008040201U) >> 7U) & 0x0101010101010101U;
    std::memcpy(next, &word, sizeof word);
    next += sizeof word;
  }
  in_memory_order(mask).copy_(flags.narrow(0, 0, size_));
  return true;
}

}  // namespace tutti::dp::internal
