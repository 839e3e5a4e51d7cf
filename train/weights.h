#pragma once

#include <torch/nn/module.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#ifdef TUTTI_NO_FILE_FORMATS
#error \
    "Weights need nlohmann/json and zlib. Install them, or add their prefix to CMAKE_PREFIX_PATH."
#endif

// A module's parameters and buffers as safetensors, under the names of Python's state_dict. Nothing
// else may use the module meanwhile. Neither function involves other ranks.
namespace tutti::train {

// How stored weights differ from the module's. The same options serve to load and to save. The
// lists hold shell patterns, in which * matches any text, dots too.
struct WeightOptions {
  // The stored name for one of the module's, or "" to leave that tensor out.
  std::function<std::string(const std::string&)> rename = {};
  // The module's names of matrices that are stored transposed. Each pattern must match one.
  std::vector<std::string> transpose = {};

  // To load: the module's names that need not be stored. Such a tensor keeps its values.
  std::vector<std::string> allow_missing = {};
  // To load: stored names to pass over.
  std::vector<std::string> ignore = {};

  // To save: the type for floating-point tensors, if not their own.
  std::optional<at::ScalarType> dtype = {};
  // To save into a folder: the tensors are divided into files of at most about this size.
  int64_t max_file_bytes = int64_t{5} << 30;
};

// Writes one file if `path` ends in ".safetensors", and else a folder as Hugging Face does, whose
// earlier weights it replaces. A tied weight is stored once, under its first name, but a
// PythonModel has just the names of its state_dict. A failure or a crash never leaves a mix of old
// and new weights that would load. Throws std::invalid_argument for options that do not fit the
// module, and std::runtime_error if writing fails.
void save_weights(const torch::nn::Module& module, const std::filesystem::path& path,
                  const WeightOptions& options = {});

// Reads a file, or a folder as transformers or diffusers writes it. The module's tensors keep their
// devices, types and ties. One name of a tied weight is enough, BatchNorm's counter may be absent,
// and the names may have the "module." or "_orig_mod." of Python's wrappers.
//
// Throws std::runtime_error for a damaged file, or with a list of every tensor that is missing,
// unexpected or misshapen. The module is then untouched.
void load_weights(torch::nn::Module& module, const std::filesystem::path& path,
                  const WeightOptions& options = {});

// The tensors of such a file or folder by name, on the CPU: for data that Python has prepared.
std::map<std::string, at::Tensor> load_tensors(const std::filesystem::path& path);

}  // namespace tutti::train
