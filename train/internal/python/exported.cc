#include "tutti/train/internal/python/exported.h"

#include <torch/csrc/export/pt2_archive_constants.h>

#include <algorithm>
#include <map>
#include <stdexcept>
#include <string>
#include <utility>

#include "tutti/internal/base/libtorch.h"
#include "tutti/internal/base/require.h"
#include "tutti/internal/io/json.h"
#include "tutti/train/internal/python/program.h"
#include "tutti/train/internal/python/schema.h"
#include "tutti/train/internal/python/translate.h"

namespace tutti::train::internal {
namespace {

using base_internal::require;
using Spec = schema::InputSpec::Tag;

// That of PyTorch 2.16. A later one may add a field that changes what a graph means.
constexpr std::pair<int64_t, int64_t> kNewestSchema = {8, 20};

schema::ExportedProgram parse_program(Archive& archive) {
  namespace spec = torch::_export::archive_spec;
  const auto refuse_newer = [](const std::string& what) {
    throw std::invalid_argument("it has " + what +
                                ", which this Tutti cannot read. Call torch.export.save under "
                                "PyTorch " TUTTI_OLDEST_LIBTORCH " to " TUTTI_NEWEST_LIBTORCH
                                ", as from\n  pip install torch==" TUTTI_NEWEST_LIBTORCH ".*");
  };
  const std::string layout = archive.text(std::string(spec::ARCHIVE_VERSION_PATH));
  if (layout != spec::ARCHIVE_VERSION_VALUE) refuse_newer("archive version " + layout.substr(0, 9));
  const std::string path = std::string(spec::MODELS_DIR) + "model.json";
  require(archive.has(path), "it has no graph, as in a package from AOTInductor. Write it with\n  ",
          "torch.export.save(torch.export.export(model, inputs), path)");
  const io::Json json = io::parse_json(archive.text(path));
  const io::Json& version = json.at("schema_version");
  const std::pair<int64_t, int64_t> number(version.at("major"), version.at("minor"));
  if (number.first != kNewestSchema.first || number > kNewestSchema)
    refuse_newer(c10::str("schema ", number.first, ".", number.second));
  auto program = json.get<schema::ExportedProgram>();
  require(
      std::ranges::count(program.get_verifiers(), "TRAINING") > 0,
      "its graph is decomposed for inference, and has lost its detach() and no_grad. Remove\n  ",
      "program = program.run_decompositions()");
  return program;
}

std::string formula_of(const schema::SymInt& size) {
  if (size.tag() == schema::SymInt::Tag::AS_INT) return std::to_string(size.get_as_int());
  return size.get_as_expr().get_expr_str();
}

template <class Map>
const auto& described(const Map& descriptions, const std::string& name) {
  require(descriptions.contains(name), "it does not describe '", name, "'");
  return descriptions.at(name);
}

Inputs::Leaf leaf_of(const schema::Argument& input, const schema::Graph& graph) {
  using Tag = schema::Argument::Tag;
  if (input.tag() == Tag::AS_SYM_INT) {
    const std::string& name = input.get_as_sym_int().get_as_name();
    return {.sizes = {formula_of(described(graph.get_sym_int_values(), name))}};
  }
  if (input.tag() == Tag::AS_TENSOR) {
    const auto& meta = described(graph.get_tensor_values(), input.get_as_tensor().get_name());
    Inputs::Leaf leaf{.tensor_type = scalar_type_of(meta.get_dtype())};
    for (const schema::SymInt& size : meta.get_sizes()) leaf.sizes.push_back(formula_of(size));
    return leaf;
  }
  if (input.tag() == Tag::AS_INT) return {.constant = input.get_as_int()};
  if (input.tag() == Tag::AS_FLOAT) return {.constant = input.get_as_float().get()};
  if (input.tag() == Tag::AS_BOOL) return {.constant = input.get_as_bool()};
  if (input.tag() == Tag::AS_STRING) return {.constant = input.get_as_string()};
  require(input.tag() == Tag::AS_NONE, "an input is an object. Pass only tensors and numbers");
  return {.constant = c10::IValue()};
}

// Python's pair of args and kwargs, as one dict.
Nesting name_arguments(const Nesting& pair, const std::vector<std::string>& names) {
  require(pair.children.size() == 2, "its inputs are no pair of args and kwargs");
  Nesting all{.kind = Nesting::Kind::kDict, .children = {}, .keys = {}, .leaf_count = 0};
  for (const Nesting& part : pair.children) {
    for (size_t i = 0; i < part.children.size(); ++i) {
      const bool is_positional = part.kind != Nesting::Kind::kDict && i < names.size();
      all.keys.emplace_back(is_positional ? names[i] : key_text(part.keys[i]));
      all.children.push_back(part.children[i]);
      all.leaf_count += part.children[i].leaf_count;
    }
  }
  return all;
}

void read_signature(const schema::ExportedProgram& exported, std::vector<Inputs::Leaf> leaves,
                    Program& program) {
  const schema::GraphModule& module = exported.get_graph_module();
  const auto& calls = module.get_module_call_graph();
  const auto signature = calls.empty() ? std::nullopt : calls[0].get_signature();
  if (!signature) throw std::invalid_argument("it has no signature");
  const auto fields = [&](const std::string& type) {
    return described(module.get_treespec_namedtuple_fields(), type).get_field_names();
  };
  std::map<std::string, Inputs::Range> ranges;
  for (const auto& [symbol, given] : exported.get_range_constraints()) {
    Inputs::Range& range = ranges[symbol];
    range = {given.get_min_val().value_or(range.least), given.get_max_val().value_or(range.most)};
  }
  const auto names = signature->get_forward_arg_names().value_or(std::vector<std::string>());
  program.inputs = Inputs(name_arguments(Nesting::parse(signature->get_in_spec(), fields), names),
                          std::move(leaves), ranges, exported.get_guards_code());
  program.outputs = Nesting::parse(signature->get_out_spec(), fields);
  require(program.outputs.leaf_count == program.block.outputs.size(),
          "its signature does not fit its outputs. Save what torch.export.export returns");
}

std::optional<Member> member_of(const schema::InputSpec& spec) {
  Member member;
  if (spec.tag() == Spec::PARAMETER) {
    member.name = spec.get_parameter().get_parameter_name();
  } else if (spec.tag() == Spec::BUFFER) {
    member.name = spec.get_buffer().get_buffer_name();
    member.role =
        spec.get_buffer().get_persistent() ? Member::Role::kBuffer : Member::Role::kUnsavedBuffer;
  } else {
    return std::nullopt;
  }
  return member;
}

}  // namespace

std::unique_ptr<Graph> read_exported(Archive& archive, std::vector<StoredTensor>& weights) {
  const schema::ExportedProgram exported = parse_program(archive);
  const schema::Graph& graph = exported.get_graph_module().get_graph();
  const auto& specs = exported.get_graph_module().get_signature().get_input_specs();
  require(specs.size() == graph.get_inputs().size(), "its signature does not fit its inputs");
  const std::map<std::string, StoredTensor> stored = list_stored_tensors(archive);

  auto program = std::make_unique<Program>();
  Translation translation;
  std::map<StoredTensor, size_t> places;
  std::vector<StoredTensor> constants;
  std::vector<Inputs::Leaf> leaves;
  for (size_t i = 0; i < specs.size(); ++i) {
    const schema::Argument& input = graph.get_inputs()[i];
    if (auto member = member_of(specs[i])) {
      const StoredTensor& tensor = described(stored, member->name);
      const auto [place, is_new] = places.emplace(tensor, weights.size());
      if (is_new) weights.push_back(tensor);
      program->members.push_back({member->name, member->role, place->second, tensor.shape,
                                  tensor.type, tensor.requires_grad});
      program->sources.push_back({Program::Source::Kind::kMember, member->name});
    } else if (specs[i].tag() == Spec::TENSOR_CONSTANT) {
      const std::string& name = specs[i].get_tensor_constant().get_tensor_constant_name();
      constants.push_back(described(stored, name));
      program->sources.push_back({Program::Source::Kind::kConstant, name});
    } else {
      leaves.push_back(leaf_of(input, graph));
      program->sources.push_back({Program::Source::Kind::kInput, {}});
    }
  }
  std::ranges::stable_sort(program->members, {}, [](const Member& member) {
    return member.role != Member::Role::kParameter;
  });
  translation.stored_type = program->stored_type();
  if (!specs.empty() && graph.get_inputs()[0].tag() == schema::Argument::Tag::AS_TENSOR) {
    const std::string& first = graph.get_inputs()[0].get_as_tensor().get_name();
    translation.stored_device = described(graph.get_tensor_values(), first).get_device().get_type();
  }

  std::vector<bool> written;
  program->block = translate(graph, translation, written);
  for (size_t i = 0; i < written.size(); ++i) {
    const auto& [kind, name] = program->sources[i];
    require(!written[i] || kind != Program::Source::Kind::kConstant, "its graph changes the plain ",
            "attribute '", name,
            "'. Make that a buffer with\n  self.register_buffer(name, tensor)");
  }
  program->mode = translation.signs.mode();
  program->custom_function = translation.custom_function;
  read_signature(exported, std::move(leaves), *program);
  program->constants = read_stored_tensors(archive, constants);
  return program;
}

}  // namespace tutti::train::internal
