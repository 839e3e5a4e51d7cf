#include "tutti/dp/internal/optimizer/fields.h"

#include <cstddef>
#include <utility>
#include <vector>

namespace tutti::dp::internal {
namespace {

using torch::serialize::InputArchive;
using torch::serialize::OutputArchive;

// The only public way from an OutputArchive to an InputArchive is through the bytes of a file,
// which would hold the state three times. An explicit instantiation may name a private member.
torch::jit::Module& module_of(OutputArchive& archive);
torch::jit::Module& module_of(InputArchive& archive);

template <class Archive, torch::jit::Module Archive::* kMember>
struct ArchiveAccess {
  friend torch::jit::Module& module_of(Archive& archive) { return archive.*kMember; }
};
template struct ArchiveAccess<OutputArchive, &OutputArchive::module_>;
template struct ArchiveAccess<InputArchive, &InputArchive::module_>;

c10::IValue with_tensors_replaced(const c10::IValue& value,
                                  c10::function_ref<at::Tensor(const at::Tensor&)> replace) {
  if (value.isTensor()) return value.toTensor().defined() ? replace(value.toTensor()) : value;
  if (value.isModule()) return nested(map_tensors(fields_of(value), replace));
  if (value.isTuple()) {
    std::vector<c10::IValue> items;
    for (const auto& item : value.toTupleRef().elements())
      items.push_back(with_tensors_replaced(item, replace));
    return c10::ivalue::Tuple::create(std::move(items));
  }
  if (value.isList()) {
    const auto list = value.toList().copy();
    for (size_t i = 0; i < list.size(); ++i)
      list.set(i, with_tensors_replaced(list.get(i), replace));
    return list;
  }
  if (!value.isGenericDict()) return value;
  const auto dict = value.toGenericDict().copy();
  for (const auto& item : dict) item.setValue(with_tensors_replaced(item.value(), replace));
  return dict;
}

}  // namespace

Fields written_by(c10::function_ref<void(OutputArchive&)> write) {
  OutputArchive archive;
  write(archive);
  return fields_of(module_of(archive)._ivalue());
}

Fields fields_of(InputArchive& archive) { return fields_of(module_of(archive)._ivalue()); }

Fields fields_of(const c10::IValue& nested_archive) {
  const auto& object = nested_archive.toObjectRef();
  Fields fields;
  for (size_t i = 0; i < object.slots().size(); ++i)
    fields[object.type()->getAttributeName(i)] = object.getSlot(i);
  return fields;
}

void write_fields(const Fields& fields, OutputArchive& archive) {
  for (const auto& [key, value] : fields) archive.write(key, value);
}

c10::IValue nested(const Fields& fields) {
  OutputArchive archive;
  write_fields(fields, archive);
  return module_of(archive)._ivalue();
}

InputArchive archive_of(const Fields& fields) {
  InputArchive archive;
  module_of(archive) = nested(fields).toModule();
  return archive;
}

std::string to_bytes(const Fields& fields) {
  OutputArchive archive;
  write_fields(fields, archive);
  std::string bytes;
  archive.save_to([&](const void* data, size_t size) {
    bytes.append(static_cast<const char*>(data), size);
    return size;
  });
  return bytes;
}

Fields from_bytes(std::string_view bytes) {
  InputArchive archive;
  archive.load_from(bytes.data(), bytes.size(), c10::Device(c10::kCPU));
  return fields_of(archive);
}

Fields map_tensors(Fields fields, c10::function_ref<at::Tensor(const at::Tensor&)> replace) {
  for (auto& [key, value] : fields) value = with_tensors_replaced(value, replace);
  return fields;
}

}  // namespace tutti::dp::internal
