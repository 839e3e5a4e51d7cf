#include "tutti/train/weights.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>
#include <string_view>
#include <utility>

#include "tutti/internal/base/require.h"
#include "tutti/internal/io/module_state.h"
#include "tutti/train/internal/stored_names.h"
#include "tutti/train/internal/weight_files.h"

namespace tutti::train {
namespace {

constexpr double kMostInHalf = 65504;

bool matches_any(const std::vector<std::string>& patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  });
}

// One of the module's tensors as a file has it.
struct StoredWeight {
  std::string name;
  // The module's own memory, perhaps transposed.
  at::Tensor view;
  bool may_be_missing = false;
  // A further name of a tied weight, which Python's state_dict has too.
  bool is_repeated = false;
};

// Those of all the modules inside, with their prefixes.
internal::StoredNames stored_names_in(const torch::nn::Module& module) {
  internal::StoredNames all;
  const auto add = [&](const std::string& prefix, const torch::nn::Module& part) {
    const auto* special = dynamic_cast<const internal::HasStoredNames*>(&part);
    if (special == nullptr) return;
    const auto& [tied, left_out] = special->stored_names();
    for (const auto& [name, registered] : tied) all.tied[prefix + name] = prefix + registered;
    for (const std::string& name : left_out) all.left_out.insert(prefix + name);
  };
  add("", module);
  for (const auto& part : module.named_modules("", /*include_self=*/false))
    add(part.key() + ".", *part.value());
  return all;
}

// In the module's order.
std::vector<StoredWeight> stored_weights(const torch::nn::Module& module,
                                         const WeightOptions& options) {
  auto own = io::ordered_state_of(module);
  const internal::StoredNames names = stored_names_in(module);
  for (const auto& [name, registered] : names.tied) {
    const auto found = std::ranges::find(own, registered, &decltype(own)::value_type::first);
    own.emplace_back(name, at::Tensor(found->second));
  }
  std::erase_if(own, [&](const auto& item) { return names.left_out.contains(item.first); });
  // With square matrices, a misspelt pattern would go unnoticed.
  for (const std::string& pattern : options.transpose) {
    base_internal::require(
        std::ranges::any_of(own,
                            [&](const auto& item) { return matches_any({pattern}, item.first); }),
        "WeightOptions::transpose has '", pattern, "', which matches no tensor of the module");
  }
  std::vector<StoredWeight> weights;
  std::set<std::string> taken;
  for (const auto& [name, tensor] : own) {
    std::string stored = options.rename ? options.rename(name) : name;
    if (stored.empty()) continue;
    base_internal::require(taken.insert(stored).second, "WeightOptions::rename gives '", stored,
                           "' for '", name, "' and for another tensor");
    const bool transposed = matches_any(options.transpose, name);
    base_internal::require(!transposed || tensor.dim() == 2, "WeightOptions::transpose matches '",
                           name, "', which has shape ", tensor.sizes(), " and is no matrix");
    weights.push_back({.name = std::move(stored),
                       .view = transposed ? tensor.detach().t() : tensor,
                       .may_be_missing = matches_any(options.allow_missing, name),
                       .is_repeated = names.tied.contains(name)});
  }
  return weights;
}

// Python's DataParallel and DDP put "module." before every name, and torch.compile puts
// "_orig_mod." before those of the compiled part. Removes them, unless the module has them too.
void remove_wrappers(io::NamedTensors& saved, const std::vector<StoredWeight>& weights) {
  const auto rename = [&](const auto& change) {
    io::NamedTensors renamed;
    for (const auto& [name, tensor] : saved) renamed.emplace(change(name), tensor);
    if (renamed.size() == saved.size()) saved = std::move(renamed);
  };
  constexpr std::string_view kCompiled = "_orig_mod.", kWrapped = "module.";
  const auto is_compiled = [&](const std::string& name) {
    return name.find(kCompiled) != std::string::npos;
  };
  if (std::ranges::none_of(weights, is_compiled, &StoredWeight::name)) {
    rename([&](std::string name) {
      while (is_compiled(name)) name.erase(name.find(kCompiled), kCompiled.size());
      return name;
    });
  }
  const auto is_there = [&](const StoredWeight& weight) { return saved.contains(weight.name); };
  const auto is_wrapped = [&](const auto& item) { return item.first.starts_with(kWrapped); };
  while (!saved.empty() && std::ranges::all_of(saved, is_wrapped) &&
         std::ranges::none_of(weights, is_there)) {
    rename([&](const std::string& name) { return name.substr(kWrapped.size()); });
  }
}

// Many files lack BatchNorm's counter, or have it in the weights' type, which may have overflowed.
bool is_counter(const StoredWeight& weight) {
  return ("." + weight.name).ends_with(".num_batches_tracked") && !weight.view.is_floating_point();
}

}  // namespace

void save_weights(const torch::nn::Module& module, const std::filesystem::path& path,
                  const WeightOptions& options) {
  base_internal::require(!options.dtype || at::isFloatingType(*options.dtype),
                         "WeightOptions::dtype must be a floating-point type");
  base_internal::require(options.max_file_bytes > 0,
                         "WeightOptions::max_file_bytes must be positive");
  io::NamedTensors tensors;
  std::set<io::Identity> seen;
  for (const StoredWeight& weight : stored_weights(module, options)) {
    if (!seen.insert(io::identity_of(weight.view)).second && !weight.is_repeated) continue;
    at::Tensor values = weight.view.detach();
    if (options.dtype && values.is_floating_point()) {
      base_internal::require(io::fits_in(values, *options.dtype), "'", weight.name,
                             "' has values that are too large for ", *options.dtype);
      values = values.to(c10::kCPU, *options.dtype);
    }
    tensors[weight.name] = values;
  }
  internal::write_weight_files(path, tensors, options.max_file_bytes);
}

std::map<std::string, at::Tensor> load_tensors(const std::filesystem::path& path) {
  return internal::read_weight_files(path);
}

void load_weights(torch::nn::Module& module, const std::filesystem::path& path,
                  const WeightOptions& options) {
  const std::vector<StoredWeight> weights = stored_weights(module, options);
  io::NamedTensors saved = internal::read_weight_files(path);
  const auto is_ignored = [&](const auto& item) { return matches_any(options.ignore, item.first); };
  // A pattern may be for a name with or without its wrappers.
  std::erase_if(saved, is_ignored);
  remove_wrappers(saved, weights);
  std::erase_if(saved, is_ignored);
  io::NamedTensors state;
  for (const StoredWeight& weight : weights) {
    const auto found = saved.find(weight.name);
    if (found == saved.end() && (weight.may_be_missing || is_counter(weight))) continue;
    if (is_counter(weight) && found->second.is_floating_point())
      found->second = found->second.to(at::kDouble).nan_to_num(0, kMostInHalf, 0).to(at::kLong);
    state[weight.name] = weight.view;
  }
  io::restore(std::move(saved), state, path);
}

}  // namespace tutti::train
