#pragma once

#include <ATen/core/ivalue.h>
#include <c10/util/FunctionRef.h>
#include <torch/serialize/archive.h>

#include <map>
#include <string>
#include <string_view>

// What one of LibTorch's archives holds, with no copy of its tensors. An archive is the only way
// to the state and the options of an optimizer whose type is not known.
namespace tutti::dp::internal {

// A nested archive is a value for which isModule() holds.
using Fields = std::map<std::string, c10::IValue>;

Fields written_by(c10::function_ref<void(torch::serialize::OutputArchive&)> write);
Fields fields_of(torch::serialize::InputArchive& archive);
Fields fields_of(const c10::IValue& nested_archive);

void write_fields(const Fields& fields, torch::serialize::OutputArchive& archive);
c10::IValue nested(const Fields& fields);
torch::serialize::InputArchive archive_of(const Fields& fields);

// As a file would hold them. The tensors come back on the CPU.
std::string to_bytes(const Fields& fields);
Fields from_bytes(std::string_view bytes);

// With each defined tensor replaced, however deep it lies.
Fields map_tensors(Fields fields, c10::function_ref<at::Tensor(const at::Tensor&)> replace);

}  // namespace tutti::dp::internal
