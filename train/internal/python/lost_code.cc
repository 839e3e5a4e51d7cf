#include "tutti/train/internal/python/lost_code.h"

#include <algorithm>
#include <array>
#include <map>
#include <stdexcept>
#include <string_view>

#include "tutti/internal/base/text.h"

namespace tutti::train::internal {
namespace {

struct Frame {
  bool has(std::string_view part) const { return code.find(part) != std::string::npos; }

  std::string place;
  std::string code;
};

// A trace keeps only the functions that are named forward.
std::vector<Frame> frames_of(const std::string& trace) {
  std::vector<Frame> frames;
  for (const std::string_view line : base_internal::split(trace, '\n')) {
    if (base_internal::strip(line).starts_with("File \"")) {
      frames.push_back({std::string(line), ""});
    } else if (!frames.empty()) {
      frames.back().code += line;
    }
  }
  std::erase_if(frames, [](const Frame& each) { return !each.place.ends_with(", in forward"); });
  return frames;
}

// Empty unless it is a tensor with a dynamic size.
std::string dynamic_form_of(const schema::Graph& graph, const schema::Argument& input) {
  if (input.tag() != schema::Argument::Tag::AS_TENSOR) return "";
  const auto meta = graph.get_tensor_values().find(input.get_as_tensor().get_name());
  if (meta == graph.get_tensor_values().end()) return "";
  std::string form = std::to_string(static_cast<int>(meta->second.get_dtype()));
  bool is_dynamic = false;
  for (const schema::SymInt& size : meta->second.get_sizes()) {
    const bool is_fixed = size.tag() == schema::SymInt::Tag::AS_INT;
    form +=
        " " + (is_fixed ? std::to_string(size.get_as_int()) : size.get_as_expr().get_expr_str());
    is_dynamic = is_dynamic || !is_fixed;
  }
  return is_dynamic ? form : "";
}

}  // namespace

std::string metadata_of(const schema::Node& node, const char* key) {
  const auto found = node.get_metadata().find(key);
  return found == node.get_metadata().end() ? "" : found->second;
}

bool is_in_custom_function(const schema::Node& node) {
  const std::vector<Frame> frames = frames_of(metadata_of(node, "stack_trace"));
  const std::string modules = metadata_of(node, "nn_module_stack");
  if (frames.empty()) return false;
  // Autograd makes a view of an input that a Function returns as it is.
  if (frames.back().has(".apply(") && node.get_target() == "torch.ops.aten.view_as.default")
    return true;
  // Any other forward is a registered module's, or was called by name. But these libraries also
  // call modules that they have not registered.
  const auto is_own = [](std::string_view text, const std::string& before, const char* after) {
    return std::ranges::none_of(std::array{"torch/nn", "torch.nn", "transformers", "kernels"},
                                [&](const char* library) {
                                  return text.find(before + library + after) != std::string::npos;
                                });
  };
  int64_t unexplained = 0;
  for (const std::string_view module : base_internal::split(modules, ';'))
    unexplained -= is_own(module, ",", ".") ? 1 : 0;
  for (size_t i = 0; i < frames.size(); ++i) {
    const std::string& place = frames[i].place;
    if (i > 0 && frames[i - 1].has(".apply(") && place.find("/torch/nn/") == std::string::npos)
      return true;
    unexplained += is_own(place, "/", "/") && (i == 0 || !frames[i - 1].has("forward")) ? 1 : 0;
  }
  return !modules.empty() && unexplained > 0;
}

void check_inputs_are_apart(const schema::Graph& graph, const std::vector<bool>& is_used) {
  const auto& inputs = graph.get_inputs();
  std::map<std::string, size_t> last_used;
  for (size_t i = inputs.size(); i-- > 0;) {
    const std::string form = dynamic_form_of(graph, inputs[i]);
    if (form.empty()) continue;
    if (is_used[i]) last_used.emplace(form, i);
    if (is_used[i] || !last_used.contains(form)) continue;
    throw std::invalid_argument(
        "the graph ignores its input '" + inputs[i].get_as_tensor().get_name() +
        "', as it does if '" + inputs[last_used[form]].get_as_tensor().get_name() +
        "' had the same tensor as its example. Give each a clone() of its own, or leave an input "
        "that the model does not use out of the export");
  }
}

}  // namespace tutti::train::internal
