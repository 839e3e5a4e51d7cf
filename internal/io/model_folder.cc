#include "tutti/internal/io/model_folder.h"

#include "tutti/internal/io/files.h"

namespace tutti::io {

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

}  // namespace tutti::io
