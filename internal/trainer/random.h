#pragma once

#include <cstdint>
#include <random>

// The trainers' random numbers outside the model. Each purpose has a stream of its own, so that
// drawing more for one changes no other.
namespace tutti::trainer {

// Stored runs continue exactly only while these keep their values.
enum class Purpose : uint32_t { kStep, kBatches, kAugmentation, kSplit, kSearch };

// A generator that depends on its arguments alone, so no checkpoint needs to hold it.
inline std::mt19937_64 random_stream(uint64_t seed, Purpose purpose, uint64_t number = 0) {
  std::seed_seq words{seed, seed >> 32U, static_cast<uint64_t>(purpose), number, number >> 32U};
  return std::mt19937_64(words);
}

}  // namespace tutti::trainer
