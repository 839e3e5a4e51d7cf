#include "tutti/dp/internal/optimizer/options.h"

#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>

#include <optional>
#include <sstream>
#include <string>
#include <type_traits>
#include <typeinfo>

#include "tutti/dp/internal/optimizer/fields.h"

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

std::optional<Fields> fields_of_options(const OptimizerOptions& options) try {
  return written_by([&](auto& archive) { options.serialize(archive); });
} catch (const c10::Error&) {
  return std::nullopt;
}

// Equal values give equal texts. IValue's own comparison does not look into nested archives.
std::string text_of(const c10::IValue& value) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  if (!value.isModule()) {
    text << value;
    return text.str();
  }
  for (const auto& [key, item] : fields_of(value))
    text << (text.tellp() > 0 ? ", " : "") << key << " " << text_of(item);
  return text.str();
}

void apply_changed_fields(const OptimizerOptions& before, const OptimizerOptions& after,
                          OptimizerOptions& target) {
  const Fields old_fields = fields_of_options(before).value();
  Fields fields = fields_of_options(target).value();
  const Fields new_fields = fields_of_options(after).value();
  for (const auto& [key, value] : new_fields) {
    const auto old = old_fields.find(key);
    if (old == old_fields.end() || text_of(old->second) != text_of(value)) fields[key] = value;
  }
  auto merged = archive_of(fields);
  target.serialize(merged);
}

}  // namespace

bool is_serializable(const OptimizerOptions& options) {
  return as_stock_options(options, [](const auto&) {}) || fields_of_options(options);
}

std::string describe_options(const OptimizerOptions& options) {
  Fields fields = fields_of_options(options).value_or(Fields());
  if (const auto rate = rate_of(options)) fields.try_emplace("lr", *rate);
  return text_of(nested(fields));
}

bool same_options(const OptimizerOptions& a, const OptimizerOptions& b) {
  if (typeid(a) != typeid(b)) return false;
  bool same = false;
  const auto compare = [&]<class Type>(const Type& own) {
    same = own == static_cast<const Type&>(b);
  };
  if (as_stock_options(a, compare)) return same;
  return describe_options(a) == describe_options(b);
}

void copy_options(const OptimizerOptions& source, OptimizerOptions& target) {
  const auto assign = [&]<class Type>(const Type& own) { static_cast<Type&>(target) = own; };
  if (as_stock_options(source, assign)) return;
  if (const auto fields = fields_of_options(source)) {
    auto archive =
        archive_of(map_tensors(*fields, [](const at::Tensor& own) { return own.clone(); }));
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
