#include "tutti/train/internal/python/inputs.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "tutti/internal/base/errors.h"
#include "tutti/internal/base/require.h"

namespace tutti::train::internal {
namespace {

using base_internal::require;

constexpr const char* kDynamic = "torch.export.Dim.DYNAMIC";

bool holds_for(const Formula& condition, const std::vector<int64_t>& sizes) {
  bool holds = false;
  base_internal::attempt([&] { holds = condition.evaluate(sizes).toBool(); });
  return holds;
}

}  // namespace

Inputs::Inputs(Nesting arguments, std::vector<Leaf> leaves,
               const std::map<std::string, Range>& ranges, const std::vector<std::string>& guards)
    : arguments_(std::move(arguments)), leaves_(std::move(leaves)) {
  require(arguments_.leaf_count == leaves_.size(), "its signature does not fit its inputs");
  arguments_.list_paths({}, paths_);
  std::map<std::string, size_t> symbols;
  const auto find_symbol = [&](const std::string& name) {
    const auto [symbol, is_new] = symbols.emplace(name, symbols.size());
    if (is_new) ranges_.push_back(ranges.contains(name) ? ranges.at(name) : Range());
    return symbol->second;
  };
  for (size_t leaf = 0; leaf < leaves_.size(); ++leaf) {
    for (size_t number = 0; number < leaves_[leaf].sizes.size(); ++number)
      axes_.push_back({leaf, number, Formula(leaves_[leaf].sizes[number], find_symbol)});
  }
  for (const std::string& guard : guards) {
    // The operators take any layout.
    if (guard.find(".stride()") != std::string::npos ||
        guard.find(".storage_offset()") != std::string::npos)
      continue;
    guards_.push_back({guard, Formula(guard, [&](const auto& name) { return find_axis(name); })});
  }
}

std::string Inputs::name_of(size_t leaf) const { return c10::Join(".", paths_[leaf]); }

size_t Inputs::find_axis(const std::string& name) const {
  std::vector<std::string> spellings = {name};
  if (const size_t dot = name.find('.'); dot != std::string::npos) {
    // Where a guard has *args or **kwargs, the signature has args_0 or the key.
    spellings.push_back(std::string(name).replace(dot, 1, "_"));
    spellings.push_back(name.substr(dot + 1));
  }
  for (const std::string& spelling : spellings) {
    const auto found = std::ranges::find(axes_, spelling, [&](const Axis& axis) {
      return name_of(axis.leaf) +
             (leaves_[axis.leaf].tensor_type ? c10::str(".size.", axis.number) : "");
    });
    if (found != axes_.end()) return found - axes_.begin();
  }
  throw std::invalid_argument("it has a condition on '" + name +
                              "', which is none of its inputs. Export with a clone() of each "
                              "example, and not with a view of another tensor");
}

bool Inputs::is_constant(size_t first_leaf, size_t count) const {
  return std::ranges::all_of(std::span(leaves_).subspan(first_leaf, count),
                             [](const Leaf& leaf) { return leaf.constant.has_value(); });
}

std::vector<c10::IValue> Inputs::flatten(const std::vector<c10::IValue>& positional,
                                         const torch::jit::Kwargs& named) const {
  const auto takes = [&] { return ". The model takes " + c10::Join(", ", arguments_.keys); };
  for (const auto& item : named) {
    if (std::ranges::count(arguments_.keys, item.first, key_text) == 0)
      throw std::invalid_argument("there is no input '" + item.first + "'" + takes());
  }
  std::vector<c10::IValue> flat;
  auto next = positional.begin();
  for (size_t i = 0; i < arguments_.children.size(); ++i) {
    const Nesting& argument = arguments_.children[i];
    const std::string name = key_text(arguments_.keys[i]);
    const bool may_be_left_out = is_constant(flat.size(), argument.leaf_count);
    if (const auto given = named.find(name); given != named.end()) {
      argument.flatten(given->second, name, flat);
    } else if (next != positional.end() && !(may_be_left_out && next->isTensor())) {
      argument.flatten(*next++, name, flat);
    } else {
      if (!may_be_left_out)
        throw std::invalid_argument("the input '" + name + "' is missing" + takes());
      for (size_t n = 0; n < argument.leaf_count; ++n)
        flat.push_back(leaves_[flat.size()].constant.value_or(c10::IValue()));
    }
  }
  if (next != positional.end()) throw std::invalid_argument("there are too many inputs" + takes());

  std::vector<int64_t> sizes;
  for (size_t leaf = 0; leaf < flat.size(); ++leaf) check_leaf(leaf, flat[leaf], sizes);
  check_sizes(sizes);
  check_guards(sizes);
  return flat;
}

void Inputs::check_leaf(size_t leaf, const c10::IValue& value, std::vector<int64_t>& sizes) const {
  const auto& [constant, type, axes] = leaves_[leaf];
  const auto refuse = [&](const auto&... parts) {
    throw std::invalid_argument(c10::str("the input '", name_of(leaf), "' ", parts...));
  };
  if (constant) {
    if (value.isTensor() || value != *constant) {
      refuse("is the constant ", *constant, " in this graph. Give torch.export.export ",
             name_of(leaf), "=... with the value that you need");
    }
  } else if (!type) {
    if (!value.isInt()) refuse("must be an integer, not ", value.tagKind());
    sizes.push_back(value.toInt());
  } else {
    if (!value.isTensor() || !value.toTensor().defined()) refuse("must be a tensor");
    const at::Tensor& tensor = value.toTensor();
    const bool is_of_type =
        tensor.scalar_type() == *type || (tensor.is_floating_point() && c10::isFloatingType(*type));
    if (!is_of_type || std::cmp_not_equal(tensor.dim(), axes.size())) {
      refuse("is ", tensor.scalar_type(), " of shape ", tensor.sizes(), ", but was exported as ",
             *type, " with ", axes.size(), " axes");
    }
    sizes.insert(sizes.end(), tensor.sizes().begin(), tensor.sizes().end());
  }
}

std::string Inputs::advice(const Axis& axis, int64_t size, const std::string& was,
                           const std::string& dim) const {
  std::string shapes = c10::str("{", axis.number, ": ", dim, "}");
  if (!leaves_[axis.leaf].tensor_type) shapes = dim;
  for (auto key = paths_[axis.leaf].rbegin(); key != paths_[axis.leaf].rend(); ++key)
    shapes = c10::str("{\"", *key, "\": ", shapes, "}");
  return c10::str("the input '", name_of(axis.leaf), "' has size ", size, " on axis ", axis.number,
                  ", but was exported ", was, ". If the model can take that, export it with\n  ",
                  "torch.export.export(..., dynamic_shapes=", shapes, ")");
}

void Inputs::check_sizes(const std::vector<int64_t>& sizes) const {
  std::vector<int64_t> symbols(ranges_.size());
  std::vector<bool> is_known(ranges_.size());
  for (size_t i = 0; i < axes_.size(); ++i) {
    const Axis& axis = axes_[i];
    const auto refuse = [&](const std::string& was, const std::string& dim) {
      throw std::invalid_argument(advice(axis, sizes[i], was, dim));
    };
    const auto size = [&] { return axis.size.evaluate(symbols).toLong(); };
    const std::vector<size_t> variables = axis.size.variables();
    if (variables.empty() && size() != sizes[i]) {
      refuse(c10::str("with a fixed ", axis.number == 0 ? "batch " : "", "size of ", size()),
             kDynamic);
    }
    if (variables.size() == 1 && !is_known[variables[0]]) {
      // A derived Dim is a * symbol + b.
      int64_t& symbol = symbols[variables[0]] = 0;
      const int64_t offset = size();
      symbol = 1;
      symbol = (sizes[i] - offset) / std::max<int64_t>(size() - offset, 1);
      is_known[variables[0]] = true;
      // Export assumes at least 2, but what it records serves 0 and 1 too.
      const auto [least, most] = ranges_[variables[0]];
      if (symbol > most || (least > 2 && symbol < least)) {
        const bool is_over = symbol > most;
        symbol = is_over ? most : least;
        refuse(c10::str(is_over ? "for at most " : "for at least ", size()),
               c10::str("torch.export.Dim(\"n\", ", is_over ? "max=" : "min=", sizes[i], ")"));
      }
    }
    const bool can_tell =
        std::ranges::all_of(variables, [&](size_t each) { return is_known[each]; });
    if (can_tell && size() != sizes[i])
      refuse(c10::str("with a Dim that makes it ", size(), " here"), kDynamic);
  }
}

void Inputs::check_guards(const std::vector<int64_t>& sizes) const {
  // A shard of one row takes the path of the batch that it comes from.
  const auto with_at_least = [&](int64_t least) {
    std::vector<int64_t> larger = sizes;
    for (size_t i = 0; i < sizes.size(); ++i) {
      if (sizes[i] < 2 && !axes_[i].size.variables().empty()) larger[i] = least;
    }
    return larger;
  };
  for (const auto& [text, condition] : guards_) {
    if (holds_for(condition, sizes) ||
        (holds_for(condition, with_at_least(2)) && holds_for(condition, with_at_least(3))))
      continue;
    std::vector<std::string> given;
    for (const size_t i : condition.variables())
      given.push_back(
          c10::str(name_of(axes_[i].leaf), ".size(", axes_[i].number, ") = ", sizes[i]));
    throw std::invalid_argument(
        c10::str("the graph holds only where ", text, ", but here ", c10::Join(" and ", given),
                 ". If the model can take that, give torch.export.export inputs of such sizes"));
  }
}

}  // namespace tutti::train::internal
