#include "tutti/asr/internal/model/stored_weights.h"

#include <c10/util/StringUtil.h>

#include <stdexcept>
#include <utility>

#include "tutti/internal/io/module_state.h"

namespace tutti::asr::internal {

StoredWeights::StoredWeights(std::filesystem::path path, LazyTensors tensors)
    : path_(std::move(path)), left_(std::move(tensors)) {}

void StoredWeights::refuse(const std::string& name, const std::string& fault) const {
  throw std::runtime_error(path_.string() + " does not fit the model: '" + name + "' " + fault);
}

at::Tensor StoredWeights::take(const std::string& name, at::IntArrayRef shape) {
  std::unique_lock lock(mutex_);
  const auto item = left_.extract(name);
  lock.unlock();
  if (!item) refuse(name, "is missing");
  const at::Tensor tensor = item.mapped()();
  if (tensor.sizes() != shape)
    refuse(name, c10::str("has shape ", tensor.sizes(), ", not ", shape));
  if (!tensor.is_floating_point()) refuse(name, "does not hold real numbers");
  return tensor.to(at::kFloat).contiguous();
}

void StoredWeights::restore(const std::string& prefix, const io::NamedTensors& state) {
  const std::scoped_lock lock(mutex_);
  io::NamedTensors saved;
  std::erase_if(left_, [&](const auto& item) {
    return item.first.starts_with(prefix) && saved.emplace(item.first, item.second()).second;
  });
  io::restore(std::move(saved), state, path_);
}

void StoredWeights::skip(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  left_.erase(name);
}

void StoredWeights::check_all_taken() const {
  const std::scoped_lock lock(mutex_);
  if (!left_.empty()) refuse(left_.begin()->first, "is not part of it");
}

}  // namespace tutti::asr::internal
