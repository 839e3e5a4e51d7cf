#include "tutti/train/internal/saved_optimizer.h"

#include <ATen/Functions.h>
#include <c10/util/Type.h>
#include <torch/serialize/archive.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <typeinfo>
#include <unordered_map>
#include <utility>
#include <vector>

#include "tutti/dp/sharded_optimizer.h"
#include "tutti/internal/base/seeds.h"
#include "tutti/train/internal/listed_once.h"

namespace tutti::train::internal {

bool is_sharded(const torch::optim::Optimizer& optimizer) {
  return dynamic_cast<const dp::ShardedOptimizer*>(&optimizer) != nullptr;
}

std::string describe_optimizer(const torch::optim::Optimizer& optimizer) {
  const torch::optim::OptimizerOptions& options = optimizer.defaults();
  std::string text = c10::demangle(typeid(options).name());
  // It checks its parameters by name.
  if (is_sharded(optimizer)) return "a dp::ShardedOptimizer with " + text;
  uint64_t shapes = 0;
  for (const auto& group : optimizer.param_groups()) {
    text += ", a group of " + std::to_string(group.params().size());
    for (const at::Tensor& parameter : group.params()) {
      shapes = base_internal::mix_seed(shapes);
      for (const int64_t size : parameter.sizes())
        shapes = base_internal::derive_seed(shapes, size);
    }
  }
  return text + ", shapes with checksum " + std::to_string(shapes % 1000000);
}

at::Tensor optimizer_bytes(const torch::optim::Optimizer& optimizer) {
  torch::serialize::OutputArchive archive;
  optimizer.save(archive);
  const auto bytes = std::make_shared<std::string>();
  archive.save_to([&](const void* data, size_t size) {
    bytes->append(static_cast<const char*>(data), size);
    return size;
  });
  return at::from_blob(bytes->data(), {std::ssize(*bytes)}, [bytes](void*) {}, at::kByte);
}

void load_optimizer(const at::Tensor& bytes, torch::optim::Optimizer& optimizer) {
  const auto load = [&](c10::Device device) {
    torch::serialize::InputArchive archive;
    archive.load_from(static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes(), device);
    optimizer.load(archive);
  };
  if (is_sharded(optimizer)) return load(c10::kCPU);
  // An archive opens on one device, so it is read once for each that has parameters.
  std::unordered_map<c10::Device, std::vector<void*>> keys;
  for (const auto& group : optimizer.param_groups()) {
    for (const at::Tensor& parameter : group.params())
      keys[parameter.device()].push_back(parameter.unsafeGetTensorImpl());
  }
  std::remove_reference_t<decltype(optimizer.state())> loaded;
  for (const auto& [device, there] : keys) {
    optimizer.state().clear();
    const ListedOnce once(optimizer);
    load(device);
    for (void* key : there) {
      if (auto& state = optimizer.state()[key]) loaded[key] = std::move(state);
    }
  }
  optimizer.state() = std::move(loaded);
}

}  // namespace tutti::train::internal
