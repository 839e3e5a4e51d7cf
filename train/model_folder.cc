#include "tutti/train/model_folder.h"

#include <c10/core/GradMode.h>
#include <c10/util/StringUtil.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <stdexcept>
#include <string>
#include <system_error>

#include "tutti/train/files.h"
#include "tutti/train/safetensors.h"

namespace tutti::train {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxConfigBytes = 16 << 20;
constexpr const char* kConfigFile = "config.json";
constexpr const char* kWeightsFile = "model.safetensors";

// False if the folder was there already.
bool create_folder(const fs::path& folder) {
  std::error_code error;
  const bool created = fs::create_directories(folder, error);
  if (error) throw std::system_error(error, "cannot create the folder " + folder.string());
  return created;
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

}  // namespace

void check_output_folder(const fs::path& folder) {
  std::error_code error;
  if (!fs::exists(folder, error)) return;
  if (!fs::is_directory(folder)) {
    throw std::runtime_error(folder.string() + " is not a folder: choose another --out");
  }
  if (!fs::is_empty(folder)) {
    throw std::runtime_error(folder.string() + " is not empty: choose a new folder for --out");
  }
}

void create_output_folder(const fs::path& folder) {
  check_output_folder(folder);
  create_folder(folder);
}

fs::path create_run_folder(std::string_view name) {
  const char* workspace = std::getenv("BUILD_WORKSPACE_DIRECTORY");
  const fs::path runs = (workspace != nullptr ? fs::path(workspace) : fs::current_path()) / "runs";
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "-%Y%m%d-%H%M%S", localtime_r(&now, &local));
  const std::string stem = std::string(name) + stamp.data();
  fs::path folder = runs / stem;
  for (int n = 2; !create_folder(folder); ++n) folder = runs / (stem + "-" + std::to_string(n));
  return folder;
}

void save_model(const fs::path& folder, const ModelFormat& format, Json config,
                const torch::nn::Module& module) {
  config["model_type"] = format.type;
  config["format_version"] = format.version;
  write_safetensors(folder / kWeightsFile, state_of(module));
  write_file(folder / kConfigFile, {config.dump(2), "\n"});
}

Json read_config(const fs::path& folder, const ModelFormat& format) {
  const fs::path path = folder / kConfigFile;
  const std::string text = read_file(path, kMaxConfigBytes);
  try {
    Json config = parse_json(text);
    if (!config.contains("model_type") || config["model_type"] != Json(format.type)) {
      throw std::runtime_error(c10::str("model_type is not \"", format.type, "\""));
    }
    const Json version = config.value("format_version", Json());
    if (!version.is_number_integer() || version < 1) {
      throw std::runtime_error("format_version is missing or malformed");
    }
    if (version > format.version) {
      throw std::runtime_error(c10::str("format_version is ", version.dump(),
                                        ", but this build reads up to ", format.version,
                                        ": use a newer Tutti"));
    }
    return config;
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(path.string() + ": " + error.what());
  }
}

void load_weights(const fs::path& folder, torch::nn::Module& module) {
  const fs::path path = folder / kWeightsFile;
  const NamedTensors saved = read_safetensors(path);
  const NamedTensors state = state_of(module);
  const auto misfit = [&](const std::string& name, const std::string& fault) {
    return std::runtime_error(path.string() + " does not fit the model: '" + name + "' " + fault);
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
  for (const auto& [name, tensor] : state) tensor.copy_(saved.at(name));
}

}  // namespace tutti::train
