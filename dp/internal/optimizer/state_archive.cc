#include "tutti/dp/internal/optimizer/state_archive.h"

#include <algorithm>
#include <stdexcept>
#include <vector>

namespace tutti::dp::internal {
namespace {

constexpr const char* kFormatName = "tutti_sharded_optimizer";
constexpr int64_t kFormatVersion = 1;

void check_format(torch::serialize::InputArchive& archive) {
  c10::IValue value;
  if (!archive.try_read("format", value) || !value.isString() ||
      value.toStringRef() != kFormatName) {
    refuse_archive(archive.try_read("pytorch_version", value)
                       ? "a plain optimizer saved it, without the names of the parameters"
                       : c10::str("its format is not ", kFormatName));
  }
  if (!archive.try_read("version", value) || !value.isInt() || value.toInt() < 1) {
    refuse_archive("it has no valid version");
  }
  if (value.toInt() > kFormatVersion) {
    refuse_archive(c10::str("it has version ", value.toInt(), ", but this release of Tutti reads ",
                            "only up to version ", kFormatVersion));
  }
}

template <class Predicate>
std::vector<c10::IValue> read_list(torch::serialize::InputArchive& archive, const char* key,
                                   const Predicate& is_item) {
  c10::IValue list;
  if (!archive.try_read(key, list) || !list.isList() ||
      !std::ranges::all_of(list.toListRef(), is_item)) {
    refuse_archive(c10::str("its list '", key, "' is missing or damaged"));
  }
  return list.toListRef().vec();
}

}  // namespace

void refuse_archive(const std::string& reason) {
  throw std::invalid_argument("dp::ShardedOptimizer cannot load this archive: " + reason);
}

void write_state(const SavedState& state, torch::serialize::OutputArchive& archive) {
  c10::List<std::string> names;
  c10::List<std::string> shapes;
  c10::List<int64_t> groups;
  c10::List<at::Tensor> states;
  for (const auto& [name, parameter] : state) {
    names.push_back(name);
    shapes.push_back(parameter.shape);
    groups.push_back(parameter.group);
    states.push_back(parameter.state);
  }
  archive.write("format", c10::IValue(kFormatName));
  archive.write("version", c10::IValue(kFormatVersion));
  archive.write("names", c10::IValue(names));
  archive.write("shapes", c10::IValue(shapes));
  archive.write("groups", c10::IValue(groups));
  archive.write("states", c10::IValue(states));
}

SavedState read_state(torch::serialize::InputArchive& archive) {
  check_format(archive);
  const auto names = read_list(archive, "names", &c10::IValue::isString);
  const auto shapes = read_list(archive, "shapes", &c10::IValue::isString);
  const auto groups = read_list(archive, "groups", &c10::IValue::isInt);
  const auto states = read_list(archive, "states", [](const c10::IValue& item) {
    return item.isTensor() && item.toTensor().scalar_type() == at::kByte;
  });
  if (shapes.size() != names.size() || groups.size() != names.size() ||
      states.size() != names.size()) {
    refuse_archive("its lists differ in length");
  }
  SavedState state;
  for (size_t i = 0; i < names.size(); ++i) {
    state[names[i].toStringRef()] = {.shape = shapes[i].toStringRef(),
                                     .group = groups[i].toInt(),
                                     .state = states[i].toTensor().cpu().contiguous()};
  }
  return state;
}

}  // namespace tutti::dp::internal
