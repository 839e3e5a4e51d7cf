#include "tutti/train/internal/optimizer_record.h"

#include <torch/csrc/jit/frontend/script_type_parser.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <utility>
#include <vector>

namespace tutti::train::internal {
namespace {

using dp::models::Fields;
using io::Json;

Json encode(const c10::IValue& value, const std::string& name, io::NamedTensors& tensors);

Json encode_fields(const Fields& fields, const std::string& name, io::NamedTensors& tensors) {
  Json object = Json::object();
  for (const auto& [key, value] : fields) object[key] = encode(value, name + "." + key, tensors);
  return object;
}

// What JSON has no form for is an array that starts with its type.
Json encode(const c10::IValue& value, const std::string& name, io::NamedTensors& tensors) {
  if (value.isNone()) return nullptr;
  if (value.isBool()) return value.toBool();
  if (value.isInt()) return value.toInt();
  if (value.isString()) return value.toStringRef();
  if (value.isDouble()) {
    const double number = value.toDouble();
    return std::isfinite(number) ? Json(number) : Json::array({"float", std::to_string(number)});
  }
  if (value.isModule()) return encode_fields(dp::models::fields_of(value), name, tensors);
  if (value.isTensor()) {
    if (!value.toTensor().defined()) return Json::array({"Tensor"});
    if (!tensors.emplace(name, value.toTensor().to_dense()).second)
      throw std::runtime_error("two tensors of an optimizer would be called '" + name + "'");
    return Json::array({"Tensor", name});
  }
  Json array = Json::array({value.isTuple() ? "Tuple" : value.type()->annotation_str()});
  const auto add = [&](const c10::IValue& item) {
    array.push_back(encode(item, name + "." + std::to_string(array.size() - 1), tensors));
  };
  if (value.isTuple()) {
    for (const c10::IValue& item : value.toTupleRef().elements()) add(item);
  } else if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) add(item);
  } else if (value.isGenericDict()) {
    for (const auto& item : value.toGenericDict()) {
      add(item.key());
      add(item.value());
    }
  } else {
    throw std::runtime_error("a checkpoint cannot hold '" + name + "', a " + value.tagKind());
  }
  return array;
}

c10::IValue decode(const Json& json, io::Checkpoint& checkpoint);

Fields decode_fields(const Json& object, io::Checkpoint& checkpoint) {
  Fields fields;
  for (const auto& [key, value] : object.items()) fields[key] = decode(value, checkpoint);
  return fields;
}

c10::IValue decode(const Json& json, io::Checkpoint& checkpoint) {
  if (json.is_null()) return {};
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number()) return json.get<double>();
  if (json.is_string()) return json.get<std::string>();
  if (json.is_object()) return dp::models::nested(decode_fields(json, checkpoint));
  const auto kind = json.at(0).get<std::string>();
  if (kind == "float") return std::stod(json.at(1).get<std::string>());
  if (kind == "Tensor")
    return json.size() == 1 ? at::Tensor() : checkpoint.take(json[1].get<std::string>());
  std::vector<c10::IValue> items;
  for (size_t i = 1; i < json.size(); ++i) items.push_back(decode(json[i], checkpoint));
  if (kind == "Tuple") return c10::ivalue::Tuple::create(std::move(items));
  const c10::TypePtr type = torch::jit::ScriptTypeParser().parseType(kind);
  if (const auto dict_type = type->cast<c10::DictType>()) {
    const c10::impl::GenericDict dict(dict_type->getKeyType(), dict_type->getValueType());
    for (size_t i = 0; i + 1 < items.size(); i += 2) dict.insert(items[i], items[i + 1]);
    return dict;
  }
  const c10::impl::GenericList list(type->containedType(0));
  for (const c10::IValue& item : items) list.push_back(item);
  return list;
}

}  // namespace

Json record_of(const dp::models::SavedState& state, const std::string& prefix,
               io::NamedTensors& tensors) {
  Json record = Json::object();
  for (const auto& [name, parameter] : state) {
    const std::string start = prefix + "." + name;
    record[name] = {{"shape", parameter.shape},
                    {"group", parameter.group},
                    {"options", encode_fields(parameter.options, start + ".options", tensors)},
                    {"state", encode_fields(parameter.state, start, tensors)}};
    if (parameter.opaque) record[name]["opaque"] = true;
  }
  return record;
}

dp::models::SavedState state_from(const Json& record, io::Checkpoint& checkpoint) {
  dp::models::SavedState state;
  for (const auto& [name, parameter] : record.items()) {
    state[name] = {.shape = parameter.at("shape").get<std::string>(),
                   .group = parameter.at("group").get<int64_t>(),
                   .options = decode_fields(parameter.at("options"), checkpoint),
                   .state = decode_fields(parameter.at("state"), checkpoint),
                   .opaque = parameter.value("opaque", false)};
  }
  return state;
}

}  // namespace tutti::train::internal
