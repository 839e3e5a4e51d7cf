#include "tutti/train/internal/python/translate.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <variant>

#include "tutti/internal/base/errors.h"
#include "tutti/internal/base/require.h"
#include "tutti/train/internal/python/lost_code.h"
#include "tutti/train/internal/python/operands.h"

namespace tutti::train::internal {
namespace {

using base_internal::require;

constexpr std::string_view kOperators = "torch.ops.", kHigherOrder = "torch.ops.higher_order.";

// "torch.ops.aten.add.Tensor" is aten::add with the overload Tensor.
c10::OperatorHandle find_operator(const std::string& target) {
  std::string name = target.substr(kOperators.size());
  const size_t first = name.find('.'), last = name.rfind('.');
  std::optional<c10::OperatorHandle> handle;
  if (first != last) {
    const std::string overload = name.substr(last + 1);
    name.erase(last).replace(first, 1, "::");
    handle = c10::Dispatcher::singleton().findSchema({name, overload == "default" ? "" : overload});
  }
  if (!handle) {
    throw std::invalid_argument(
        "this LibTorch has no such operator. Link the library that registers it, or write that "
        "line with PyTorch's own operators");
  }
  require(is_harmless(handle->schema()),
          "it is refused, since it may reach beyond its tensors. Take that line out of the model");
  return *handle;
}

void list_values(const Operand& operand, std::vector<size_t>& values) {
  if (operand.kind == Operand::Kind::kValue) values.push_back(operand.value);
  for (const Operand& item : operand.items) list_values(item, values);
}

std::vector<size_t> values_in(std::span<const Operand> operands) {
  std::vector<size_t> values;
  for (const Operand& operand : operands) list_values(operand, values);
  return values;
}

void free_after_last_use(Block& block) {
  std::vector<bool> is_needed(block.value_count);
  for (const size_t value : values_in(block.outputs)) is_needed[value] = true;
  for (auto step = block.steps.rbegin(); step != block.steps.rend(); ++step) {
    for (const Step::Result& result : step->results) {
      std::ranges::copy_if(result.values, std::back_inserter(step->unused),
                           [&](size_t value) { return !is_needed[value]; });
    }
    for (const size_t value : values_in(step->operands)) {
      if (!is_needed[value]) step->last_uses.push_back(value);
      is_needed[value] = true;
    }
  }
}

class Translator {
 public:
  Translator(const schema::Graph& graph, Translation& translation)
      : graph_(graph),
        translation_(translation),
        operands_(translation.stored_type, translation.stored_device) {}

  Block run(std::vector<bool>& written) {
    for (const schema::Argument& input : graph_.get_inputs()) operands_.define_input(input);
    block_.input_count = operands_.count();
    for (const schema::Node& node : graph_.get_nodes()) add_node(node);
    for (const schema::Argument& output : graph_.get_outputs())
      block_.outputs.push_back(operands_.read(output, c10::AnyType::get()));
    block_.value_count = operands_.count();
    loosen_views();
    free_after_last_use(block_);
    for (size_t input = 0; input < block_.input_count; ++input)
      written.push_back(last_write_.contains(input));
    return std::move(block_);
  }

 private:
  void add_node(const schema::Node& node) {
    const std::string& target = node.get_target();
    // It pins the devices and types of the export.
    if (target == "torch.ops.aten._assert_tensor_metadata.default") return;
    const std::string trace = metadata_of(node, "stack_trace");
    Step step;
    step.origin = "in " + target + (trace.empty() ? "" : ", from\n  " + trace);
    if (translation_.custom_function.empty() && is_in_custom_function(node))
      translation_.custom_function = step.origin;
    try {
      if (target.starts_with(kHigherOrder)) {
        read_higher_order(node, step);
      } else if (target.starts_with(kOperators)) {
        read_operator(node, step);
      } else {
        read_arithmetic(node, step);
      }
    } catch (const std::bad_variant_access&) {
      throw std::invalid_argument("this LibTorch does not know the kind of an argument " +
                                  step.origin);
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(c10::str(error.what(), ". That is ", step.origin));
    }
    block_.steps.push_back(std::move(step));
  }

  void read_arithmetic(const schema::Node& node, Step& step) {
    step.kind = Step::Kind::kArithmetic;
    step.arithmetic = find_arithmetic(node.get_target(), node.get_inputs().size());
    require(step.arithmetic != nullptr, "Tutti does not know this function of sizes");
    for (const schema::NamedArgument& input : node.get_inputs())
      step.operands.push_back(operands_.read(input.get_arg(), c10::AnyType::get()));
    step.results = operands_.define_results(node.get_outputs());
  }

  void read_operator(const schema::Node& node, Step& step) {
    const c10::OperatorHandle handle = step.handle.emplace(find_operator(node.get_target()));
    const c10::FunctionSchema& signature = handle.schema();
    for (const schema::NamedArgument& input : node.get_inputs()) {
      require(signature.argumentIndexWithName(input.get_name()).has_value(),
              "this LibTorch's operator has no argument '", input.get_name(), "'");
    }
    for (const c10::Argument& argument : signature.arguments()) {
      step.operands.push_back(read_argument(node, argument, step.operands));
      const bool is_written = argument.alias_info() && argument.alias_info()->isWrite();
      if (is_written && !step.written) step.written = step.operands.size() - 1;
      if (is_written || argument.name().starts_with("running_")) note_write(step.operands.back());
    }
    translation_.signs.see(signature, [&](size_t place) {
      const Operand& operand = step.operands[place];
      return operand.kind == Operand::Kind::kConstant ? std::optional(operand.constant)
                                                      : std::nullopt;
    });

    if (signature.name() == "aten::batch_norm") read_batch_norm(node, step);
    if (signature.name() == "aten::squeeze") read_squeeze(node, step);

    step.results = operands_.define_results(node.get_outputs());
    const bool is_alias = !signature.returns().empty() && signature.returns()[0].alias_info();
    step.needs_one_type = !handle.hasTag(at::Tag::pointwise) && (step.written || !is_alias);
    if (const auto sources = values_in(step.operands); is_alias && !sources.empty()) {
      for (const Step::Result& result : step.results) {
        for (const size_t value : result.values) bases_[value] = base_of(sources[0]);
      }
    }
  }

  void read_batch_norm(const schema::Node& node, Step& step) const {
    constexpr size_t kRunningMean = 3, kTraining = 5;
    const c10::IValue& training = step.operands[kTraining].constant;
    step.is_training_batch_norm = training.isBool() && training.toBool();
    const schema::TensorMeta* input = meta_of(node.get_inputs()[0].get_arg());
    if (!step.is_training_batch_norm || step.operands[kRunningMean].kind == Operand::Kind::kValue ||
        input == nullptr || input->get_sizes().empty())
      return;
    // Weight standardisation, as in timm, is over one fixed row, which the replicas must not share.
    const schema::SymInt& rows = input->get_sizes()[0];
    if (rows.tag() == schema::SymInt::Tag::AS_INT && rows.get_as_int() == 1)
      step.handle = c10::Dispatcher::singleton().findSchemaOrThrow("aten::instance_norm", "");
  }

  // It must drop the axes that it dropped in the export, also in a shard of one row.
  void read_squeeze(const schema::Node& node, Step& step) const {
    const schema::TensorMeta* input = meta_of(node.get_inputs()[0].get_arg());
    if (input == nullptr || step.operands.size() > 2) return;
    const auto& sizes = input->get_sizes();
    const c10::IValue named = step.operands.size() == 2 ? step.operands[1].constant : c10::IValue();
    if (step.operands.size() == 2 && !named.isInt()) return;
    std::vector<int64_t> axes;
    for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
      if (named.isInt() && named.toInt() != axis && named.toInt() != axis - std::ssize(sizes))
        continue;
      if (sizes[axis].tag() == schema::SymInt::Tag::AS_INT && sizes[axis].get_as_int() == 1)
        axes.push_back(axis);
    }
    step.handle = c10::Dispatcher::singleton().findSchemaOrThrow("aten::squeeze", "dims");
    step.operands.resize(1);
    step.operands.push_back({.constant = axes});
  }

  Operand read_argument(const schema::Node& node, const c10::Argument& argument,
                        std::span<const Operand> earlier) {
    const auto& inputs = node.get_inputs();
    const auto given = std::ranges::find(inputs, argument.name(), &schema::NamedArgument::get_name);
    if (given != inputs.end()) return operands_.read(given->get_arg(), argument);
    const std::optional<c10::IValue>& otherwise = argument.default_value();
    if (!otherwise) throw std::invalid_argument("'" + argument.name() + "' is missing");
    // torch.ones(n) has the default type, which the model's stands for.
    const auto is_tensor = [](const Operand& each) { return each.type == c10::TensorType::get(); };
    if (argument.name() == "dtype" && std::ranges::none_of(earlier, is_tensor) &&
        gives_float32(node))
      return {.kind = Operand::Kind::kType, .constant = c10::kFloat};
    return {.constant = *otherwise};
  }

  // Null unless it is a tensor.
  const schema::TensorMeta* meta_of(const schema::Argument& value) const {
    if (value.tag() != schema::Argument::Tag::AS_TENSOR) return nullptr;
    const auto meta = graph_.get_tensor_values().find(value.get_as_tensor().get_name());
    return meta == graph_.get_tensor_values().end() ? nullptr : &meta->second;
  }

  bool gives_float32(const schema::Node& node) const {
    const auto* meta = node.get_outputs().empty() ? nullptr : meta_of(node.get_outputs()[0]);
    return meta != nullptr && meta->get_dtype() == schema::ScalarType::FLOAT;
  }

  void read_higher_order(const schema::Node& node, Step& step) {
    struct Form {
      Step::Kind kind;
      size_t settings, blocks;
    };
    static const std::unordered_map<std::string, Form> forms = {
        {"wrap_with_set_grad_enabled", {Step::Kind::kGradMode, 1, 1}},
        {"wrap_with_autocast", {Step::Kind::kAutocast, 4, 1}},
        {"cond", {Step::Kind::kCondition, 1, 2}}};
    const auto found = forms.find(node.get_target().substr(kHigherOrder.size()));
    require(found != forms.end(), "of the operators that hold graphs, Tutti runs only no_grad, ",
            "autocast and cond. Write that line with plain operators");
    const Form& form = found->second;
    step.kind = form.kind;
    std::vector<std::vector<bool>> writes;
    for (const schema::NamedArgument& input : node.get_inputs()) {
      const schema::Argument& argument = input.get_arg();
      if (argument.tag() == schema::Argument::Tag::AS_GRAPH) {
        const schema::Graph& graph = *argument.get_as_graph().get_graph();
        step.blocks.push_back(Translator(graph, translation_).run(writes.emplace_back()));
      } else {
        operands_.read_flat(argument, step.operands);
      }
    }
    require(step.blocks.size() == form.blocks, "it has another number of graphs");
    for (const std::vector<bool>& written : writes) {
      require(form.settings + written.size() == step.operands.size(), "its graph has other inputs");
      for (size_t i = 0; i < written.size(); ++i) {
        if (written[i]) note_write(step.operands[form.settings + i]);
      }
    }
    // Autocast's precision is its own.
    if (step.kind == Step::Kind::kAutocast && step.operands[1].kind == Operand::Kind::kType)
      step.operands[1].kind = Operand::Kind::kConstant;
    for (const Step::Result& result : operands_.define_results(node.get_outputs())) {
      if (result.values.empty()) step.results.emplace_back();
      for (const size_t value : result.values) step.results.push_back({.values = {value}});
    }
  }

  size_t base_of(size_t value) const { return bases_.contains(value) ? bases_.at(value) : value; }

  void note_write(const Operand& operand) {
    for (const size_t value : values_in({&operand, 1}))
      last_write_[base_of(value)] = block_.steps.size();
  }

  // Export leaves out a contiguous() that had nothing to do, but other kernels and inputs may have
  // other strides. So a view becomes a reshape, unless a later write could tell them apart.
  void loosen_views() {
    const auto reshape = c10::Dispatcher::singleton().findSchemaOrThrow("aten::reshape", "");
    for (size_t i = 0; i < block_.steps.size(); ++i) {
      Step& step = block_.steps[i];
      if (!step.handle || step.handle->operator_name() != c10::OperatorName("aten::view", ""))
        continue;
      const auto write = last_write_.find(base_of(step.operands[0].value));
      if (write == last_write_.end() || write->second < i) step.handle = reshape;
    }
  }

  const schema::Graph& graph_;
  Translation& translation_;
  OperandReader operands_;
  Block block_;
  // For a view, the value whose memory it has. For such a value, the last step that writes to it.
  std::unordered_map<size_t, size_t> bases_, last_write_;
};

}  // namespace

Block translate(const schema::Graph& graph, Translation& translation, std::vector<bool>& written) {
  Block block = Translator(graph, translation).run(written);
  std::vector<bool> is_used(block.value_count);
  for (const size_t value : values_in(block.outputs)) is_used[value] = true;
  for (const Step& step : block.steps) {
    for (const size_t value : step.last_uses) is_used[value] = true;
  }
  check_inputs_are_apart(graph, is_used);
  return block;
}

}  // namespace tutti::train::internal
