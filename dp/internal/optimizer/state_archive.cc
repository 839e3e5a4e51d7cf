#include "tutti/dp/internal/optimizer/state_archive.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

namespace tutti::dp::internal {
namespace {

constexpr const char* kFormatName = "tutti_sharded_optimizer";
constexpr int64_t kFormatVersion = 2;

// None if it is absent.
c10::IValue field(const Fields& archive, const std::string& key) {
  return archive.contains(key) ? archive.at(key) : c10::IValue();
}

int64_t version_of(const Fields& archive) {
  const c10::IValue format = field(archive, "format"), version = field(archive, "version");
  if (!format.isString() || format.toStringRef() != kFormatName) {
    refuse_state(has_stock_layout(archive)
                     ? "a plain optimizer saved it, without the names of the parameters. Save it "
                       "with train::Checkpoints"
                     : c10::str("its format is not ", kFormatName));
  }
  if (!version.isInt() || version.toInt() < 1) refuse_state("it has no valid version");
  if (version.toInt() > kFormatVersion) {
    refuse_state(c10::str("it has version ", version.toInt(), ", but this release of Tutti reads ",
                          "only up to version ", kFormatVersion));
  }
  return version.toInt();
}

template <class Predicate>
std::vector<c10::IValue> read_list(const Fields& archive, const char* key,
                                   const Predicate& is_item) {
  const c10::IValue list = field(archive, key);
  if (!list.isList() || !std::ranges::all_of(list.toListRef(), is_item) ||
      list.toListRef().size() != archive.at("names").toListRef().size()) {
    refuse_state(c10::str("its list '", key, "' is missing or damaged"));
  }
  return list.toListRef().vec();
}

Fields read_nested(const Fields& archive, const std::string& key) {
  const c10::IValue value = field(archive, key);
  if (!value.isModule()) refuse_state("its '" + key + "' is missing or damaged");
  return fields_of(value);
}

bool is_bytes(const c10::IValue& item) {
  return item.isTensor() && item.toTensor().scalar_type() == at::kByte;
}

void import_version_1(const at::Tensor& stored, SavedParameter& parameter) {
  const at::Tensor bytes = stored.cpu().contiguous();
  if (bytes.numel() == 0) {
    parameter.group = SavedParameter::kLeftOut;
    return;
  }
  read_sole_parameter(
      from_bytes({static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes()}), parameter);
}

}  // namespace

Fields write_state(const SavedState& state) {
  c10::List<std::string> names;
  c10::List<std::string> shapes;
  c10::List<int64_t> groups;
  Fields archive = {{"format", kFormatName}, {"version", kFormatVersion}};
  for (const auto& [name, parameter] : state) {
    const std::string number = std::to_string(names.size());
    names.push_back(name);
    shapes.push_back(parameter.shape);
    groups.push_back(parameter.group);
    archive[(parameter.opaque ? "opaque/" : "state/") + number] = nested(parameter.state);
    if (!parameter.opaque) archive["options/" + number] = nested(parameter.options);
  }
  archive.insert({{"names", names}, {"shapes", shapes}, {"groups", groups}});
  return archive;
}

SavedState read_state(const Fields& archive) {
  const int64_t version = version_of(archive);
  const auto names = read_list(archive, "names", &c10::IValue::isString);
  const auto shapes = read_list(archive, "shapes", &c10::IValue::isString);
  const auto groups = read_list(archive, "groups", &c10::IValue::isInt);
  const auto bytes =
      version == 1 ? read_list(archive, "states", is_bytes) : std::vector<c10::IValue>();
  SavedState state;
  for (size_t i = 0; i < names.size(); ++i) {
    SavedParameter& parameter = state[names[i].toStringRef()];
    parameter = {.shape = shapes[i].toStringRef(), .group = groups[i].toInt()};
    if (version == 1) {
      import_version_1(bytes[i].toTensor(), parameter);
      continue;
    }
    const std::string number = std::to_string(i);
    parameter.opaque = archive.contains("opaque/" + number);
    parameter.state = read_nested(archive, (parameter.opaque ? "opaque/" : "state/") + number);
    if (!parameter.opaque) parameter.options = read_nested(archive, "options/" + number);
  }
  return state;
}

}  // namespace tutti::dp::internal
