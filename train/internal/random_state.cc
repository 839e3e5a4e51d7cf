#include "tutti/train/internal/random_state.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/Functions.h>

#include <algorithm>
#include <cstddef>
#include <mutex>
#include <vector>

#include "tutti/internal/base/seeds.h"

namespace tutti::train::internal {
namespace {

constexpr const char* kRandomPrefix = ".random.";

std::string random_name(size_t rank, c10::DeviceType type) {
  return kRandomPrefix + std::to_string(rank) + "." +
         c10::DeviceTypeName(type, /*lower_case=*/true);
}

std::string generator_bytes(c10::Device device) {
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const std::scoped_lock lock(generator.mutex());
  const at::Tensor state = generator.get_state();
  return {static_cast<const char*>(state.const_data_ptr()), state.nbytes()};
}

// Undefined if there is none for this rank.
at::Tensor state_for(const io::NamedTensors& saved, size_t rank, c10::DeviceType type) {
  std::vector<at::Tensor> states;
  while (saved.contains(random_name(states.size(), type)))
    states.push_back(saved.at(random_name(states.size(), type)));
  if (rank < states.size()) return states[rank];
  const auto in_step = [&](const at::Tensor& state) { return state.equal(states[0]); };
  return !states.empty() && std::ranges::all_of(states, in_step) ? states[0] : at::Tensor();
}

}  // namespace

io::NamedTensors gather_random_state(const dp::ProcessGroup& group, c10::Device device) {
  io::NamedTensors all;
  // Every rank makes both exchanges, whatever its device.
  for (const c10::Device each : {c10::Device(c10::kCPU), device}) {
    std::vector<std::string> states =
        group.all_gather(static_cast<char>(each.type()) + generator_bytes(each));
    for (size_t rank = 0; rank < states.size(); ++rank) {
      std::string& bytes = states[rank];
      all[random_name(rank, static_cast<c10::DeviceType>(bytes[0]))] =
          at::from_blob(&bytes[1], {std::ssize(bytes) - 1}, at::kByte).clone();
    }
  }
  return all;
}

io::NamedTensors extract_random_state(io::Checkpoint& checkpoint) {
  io::NamedTensors states;
  for (const auto& [name, stored] : checkpoint.tensors) {
    if (name.starts_with(kRandomPrefix)) states[name] = checkpoint.read(stored);
  }
  for (const auto& item : states) checkpoint.tensors.erase(item.first);
  return states;
}

void restore_random_state(const io::NamedTensors& saved, int rank, c10::Device device) {
  if (!saved.contains(random_name(0, c10::kCPU))) return;
  at::Generator seeds = at::detail::createCPUGenerator();
  seeds.set_state(saved.at(random_name(0, c10::kCPU)));
  const uint64_t seed =
      base_internal::derive_seed(seeds.get<at::CPUGeneratorImpl>()->random64(), rank);
  for (const c10::Device each : {c10::Device(c10::kCPU), device}) {
    const at::Tensor state = state_for(saved, rank, each.type());
    at::Generator generator = at::globalContext().defaultGenerator(each);
    const std::scoped_lock lock(generator.mutex());
    if (state.defined()) {
      generator.set_state(state);
    } else {
      generator.set_current_seed(seed + static_cast<uint64_t>(each.type()));
    }
  }
}

}  // namespace tutti::train::internal
