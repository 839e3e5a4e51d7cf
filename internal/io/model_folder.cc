#include "tutti/internal/io/model_folder.h"

#include <c10/core/GradMode.h>
#include <c10/util/StringUtil.h>

#include <stdexcept>
#include <string>

#include "tutti/internal/io/files.h"

namespace tutti::io {

Json Format::stamp(Json object) const {
  object["model_type"] = type;
  object["format_version"] = version;
  return object;
}

void Format::check(const Json& object) const {
  if (!object.contains("model_type") || object["model_type"] != Json(type)) {
    throw std::runtime_error(c10::str("model_type is not \"", type, "\""));
  }
  const Json stored = object.value("format_version", Json());
  if (!stored.is_number_integer() || stored < 1) {
    throw std::runtime_error("format_version is missing or malformed");
  }
  if (stored > version) {
    throw std::runtime_error(c10::str("format_version is ", stored.dump(),
                                      ", but this build reads up to ", version,
                                      ": use a newer Tutti"));
  }
}

NamedTensors state_of(const torch::nn::Module& module) {
  NamedTensors state;
  for (const auto& tensors : {module.named_parameters(), module.named_buffers()}) {
    for (const auto& item : tensors) {
      if (item.value().defined()) state.emplace(item.key(), item.value());
    }
  }
  return state;
}

int64_t count_parameters(const torch::nn::Module& module) {
  int64_t count = 0;
  for (const at::Tensor& parameter : module.parameters()) count += parameter.numel();
  return count;
}

void save_model(const std::filesystem::path& folder, const Format& format, const Json& config,
                const NamedTensors& state) {
  write_safetensors(folder / kWeightsFile, state);
  write_file(folder / kConfigFile, {format.stamp(config).dump(2), "\n"});
}

void restore(NamedTensors saved, const NamedTensors& state, const std::filesystem::path& origin) {
  const auto misfit = [&](const std::string& name, const std::string& fault) {
    return std::runtime_error(origin.string() + " does not fit the model: '" + name + "' " + fault);
  };
  for (const auto& [name, tensor] : state) {
    const auto found = saved.find(name);
    if (found == saved.end()) throw misfit(name, "is missing");
    if (found->second.sizes() != tensor.sizes()) {
      throw misfit(name, c10::str("has shape ", found->second.sizes(), ", not ", tensor.sizes()));
    }
  }
  for (const auto& [name, tensor] : saved) {
    if (!state.contains(name)) throw misfit(name, "is not part of it");
  }
  const c10::AutoGradMode no_grad(false);
  for (const auto& [name, tensor] : state) {
    const at::Tensor source = saved.extract(name).mapped();
    // Taking the memory over keeps a large model from being held twice.
    if (tensor.is_cpu() && tensor.dtype() == source.dtype() &&
        tensor.strides() == source.strides()) {
      tensor.set_data(source);
    } else {
      tensor.copy_(source);
    }
  }
}

}  // namespace tutti::io
