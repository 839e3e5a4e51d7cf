#include "tutti/dp/internal/optimizer/options.h"

#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>

#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <typeinfo>

#include "tutti/dp/internal/optimizer/archive_bytes.h"

namespace tutti::dp::internal {
namespace {

// Calls `action` with `options` as their own type, if that is one of LibTorch's. This spares each
// step the cost of serializing them.
template <class Action>
bool as_stock_options(const OptimizerOptions& options, const Action& action) {
  const auto as = [&]<class Type>(std::type_identity<Type>) {
    if (typeid(options) != typeid(Type)) return false;
    action(static_cast<const Type&>(options));
    return true;
  };
  return as(std::type_identity<torch::optim::AdamWOptions>()) ||
         as(std::type_identity<torch::optim::AdamOptions>()) ||
         as(std::type_identity<torch::optim::SGDOptions>()) ||
         as(std::type_identity<torch::optim::RMSpropOptions>()) ||
         as(std::type_identity<torch::optim::AdagradOptions>());
}

// The base class throws from the methods that a type does not implement.
std::optional<double> rate_of(const OptimizerOptions& options) try {
  return options.get_lr();
} catch (const c10::Error&) {
  return std::nullopt;
}

std::optional<std::string> bytes_of(const OptimizerOptions& options) try {
  return archive_bytes([&](auto& archive) { options.serialize(archive); });
} catch (const c10::Error&) {
  return std::nullopt;
}

std::map<std::string, c10::IValue> fields_of(const OptimizerOptions& options) {
  auto archive = open_archive(archive_bytes([&](auto& output) { options.serialize(output); }));
  std::map<std::string, c10::IValue> fields;
  for (const auto& key : archive.keys()) archive.read(key, fields[key]);
  return fields;
}

// IValue's own comparison does not look into nested archives.
bool same_field(const c10::IValue& a, const c10::IValue& b) {
  return archive_bytes([&](auto& archive) { archive.write("field", a); }) ==
         archive_bytes([&](auto& archive) { archive.write("field", b); });
}

void apply_changed_fields(const OptimizerOptions& before, const OptimizerOptions& after,
                          OptimizerOptions& target) {
  const auto old_fields = fields_of(before);
  auto fields = fields_of(target);
  for (const auto& [key, value] : fields_of(after)) {
    const auto old = old_fields.find(key);
    if (old == old_fields.end() || !same_field(old->second, value)) fields[key] = value;
  }
  auto merged = open_archive(archive_bytes([&](auto& archive) {
    for (const auto& [key, value] : fields) archive.write(key, value);
  }));
  target.serialize(merged);
}

}  // namespace

bool is_serializable(const OptimizerOptions& options) {
  return as_stock_options(options, [](const auto&) {}) || bytes_of(options);
}

bool same_options(const OptimizerOptions& a, const OptimizerOptions& b) {
  if (typeid(a) != typeid(b)) return false;
  bool same = false;
  const auto compare = [&]<class Type>(const Type& own) {
    same = own == static_cast<const Type&>(b);
  };
  if (as_stock_options(a, compare)) return same;
  return rate_of(a) == rate_of(b) && bytes_of(a) == bytes_of(b);
}

void copy_options(const OptimizerOptions& source, OptimizerOptions& target) {
  const auto assign = [&]<class Type>(const Type& own) { static_cast<Type&>(target) = own; };
  if (as_stock_options(source, assign)) return;
  if (const auto bytes = bytes_of(source)) {
    auto archive = open_archive(*bytes);
    target.serialize(archive);
  }
  if (const auto rate = rate_of(source); rate && rate != rate_of(target)) target.set_lr(*rate);
}

void apply_changes(const OptimizerOptions& before, const OptimizerOptions& after,
                   OptimizerOptions& target) {
  // A scheduler changes only the rate, and may do so at every step.
  if (const auto rate = rate_of(after); rate && rate != rate_of(before)) {
    target.set_lr(*rate);
    const auto rescheduled = before.clone();
    rescheduled->set_lr(*rate);
    if (same_options(*rescheduled, after)) return;
    if (same_options(*rescheduled, target)) return copy_options(after, target);
  } else if (same_options(before, target)) {
    return copy_options(after, target);
  }
  apply_changed_fields(before, after, target);
}

}  // namespace tutti::dp::internal
