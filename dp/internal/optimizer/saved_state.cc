#include "tutti/dp/internal/optimizer/saved_state.h"

#include <ATen/Functions.h>

#include <stdexcept>

namespace tutti::dp::internal {

// Not through a stream, whose locale may group digits.
std::string shape_of(const at::Tensor& tensor) {
  std::string sizes;
  for (const int64_t size : tensor.sizes())
    sizes += (sizes.empty() ? "" : ", ") + std::to_string(size);
  return c10::toString(tensor.scalar_type()) + ("[" + sizes + "]");
}

bool has_stock_layout(const Fields& archive) {
  return archive.size() == 3 && archive.contains("pytorch_version") && archive.contains("state") &&
         archive.contains("param_groups");
}

void read_sole_parameter(const Fields& archive, SavedParameter& parameter) {
  // Each of these has its size beside its items, and a group has its options too.
  const Fields groups =
      has_stock_layout(archive) ? fields_of(archive.at("param_groups")) : Fields();
  const Fields group = groups.size() == 2 ? fields_of(groups.at("param_groups/0")) : Fields();
  parameter.opaque = group.size() != 3;
  if (parameter.opaque) {
    parameter.state = archive;
    return;
  }
  parameter.options = fields_of(group.at("options"));
  const Fields states = fields_of(archive.at("state"));
  const auto own = states.find(group.at("params/0").toStringRef());
  if (own != states.end()) parameter.state = fields_of(own->second);
}

Fields archive_of_sole(const SavedParameter& parameter) {
  if (parameter.opaque) return parameter.state;
  const at::Tensor one = at::ones({}, at::kLong);
  // Where LibTorch writes a tensor's address.
  const std::string key = "1";
  const Fields group = {
      {"params/size", one}, {"params/0", key}, {"options", nested(parameter.options)}};
  Fields states;
  if (!parameter.state.empty()) states[key] = nested(parameter.state);
  return {
      {"pytorch_version", "1.5.0"},
      {"state", nested(states)},
      {"param_groups", nested({{"param_groups/size", one}, {"param_groups/0", nested(group)}})}};
}

void refuse_state(const std::string& reason) {
  throw std::invalid_argument("the optimizer cannot load this state: " + reason);
}

}  // namespace tutti::dp::internal
