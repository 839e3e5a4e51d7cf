#include "tutti/train/internal/python/model_file.h"

#include <c10/core/InferenceMode.h>
#include <sys/stat.h>
#include <torch/csrc/export/pt2_archive_constants.h>

#include <array>
#include <map>
#include <set>
#include <stdexcept>
#include <string>
#include <utility>
#include <variant>

#include "tutti/internal/base/errors.h"
#include "tutti/internal/base/require.h"
#include "tutti/internal/io/files.h"
#include "tutti/internal/io/json.h"
#include "tutti/train/internal/python/archive.h"
#include "tutti/train/internal/python/exported.h"
#include "tutti/train/internal/python/script.h"

namespace tutti::train::internal {
namespace {

constexpr const char* kHowToWrite =
    "Write it in PyTorch 2.10 or later with\n"
    "  torch.export.save(torch.export.export(model, inputs), path)";

template <class Work>
void about_model(const std::filesystem::path& path, const Work& work) {
  const auto refuse = [&](const std::string& reason) {
    throw std::runtime_error(path.string() + ": " + reason);
  };
  // The weights must be able to train, and a shared graph serves callers in any mode.
  const c10::InferenceMode normal(false);
  try {
    work();
  } catch (const io::Json::exception& error) {
    refuse("it is damaged: " + io::json_reason(error));
  } catch (const std::bad_variant_access&) {
    refuse("it is damaged, or has a kind of value that this LibTorch does not know");
  } catch (const std::exception& error) {
    refuse(base_internal::message_of(error));
  }
}

// Each part of a name becomes a layer.
void check_members(const Graph& graph) {
  constexpr size_t kLongest = 1000;
  std::set<std::string> names;
  for (const Member& member : graph.members) {
    const std::string& name = member.name;
    base_internal::require(name.size() <= kLongest && names.insert(name).second &&
                               ("." + name + ".").find("..") == std::string::npos,
                           "'", name.substr(0, kLongest), "' cannot be the name of a tensor");
    base_internal::require(!member.requires_grad || !c10::isIntegralType(member.type, true), "'",
                           name, "' is of integers, and requires a gradient");
  }
}

}  // namespace

std::shared_ptr<ModelFile> ModelFile::open(const std::filesystem::path& path) {
  std::array<char, 2> start{};
  io::open_file(path).read(start.data(), start.size());
  struct stat status{};
  if (start != std::array{'P', 'K'} || stat(path.c_str(), &status) != 0) {
    throw std::runtime_error(
        c10::str(path.string(), " is neither an exported program nor TorchScript. ", kHowToWrite));
  }
  const std::string version = c10::str(path, status.st_ino, " ", status.st_size, " ",
                                       status.st_ctim.tv_sec, " ", status.st_ctim.tv_nsec);
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<ModelFile>> files;
  const std::lock_guard lock(mutex);
  std::erase_if(files, [](const auto& item) { return item.second.expired(); });
  std::shared_ptr<ModelFile> file = files[version].lock();
  if (!file) files[version] = file = std::make_shared<ModelFile>(path);
  return file;
}

ModelFile::ModelFile(std::filesystem::path path) : path_(std::move(path)) {
  about_model(path_, [&] {
    Archive archive(path_);
    if (archive.has(std::string(torch::_export::archive_spec::ARCHIVE_FORMAT_PATH))) {
      graph_ = read_exported(archive, stored_);
    } else {
      is_script_ = archive.has("constants.pkl");
      base_internal::require(is_script_, "it has no graph that Tutti reads, as when it comes from ",
                             "torch.save or from an older torch.export. ", kHowToWrite);
      graph_ = read_script(path_, archive, weights_);
    }
    check_members(*graph_);
  });
}

std::vector<at::Tensor> ModelFile::copy_weights() {
  const std::lock_guard lock(mutex_);
  std::vector<at::Tensor> copies;
  about_model(path_, [&] {
    if (weights_.empty()) {
      Archive archive(path_);
      if (is_script_) {
        read_script(path_, archive, weights_);
      } else {
        weights_ = read_stored_tensors(archive, stored_);
      }
    }
    for (const at::Tensor& weight : weights_) copies.push_back(weight.clone());
  });
  return copies;
}

void ModelFile::forget_weights() {
  const std::lock_guard lock(mutex_);
  weights_.clear();
}

}  // namespace tutti::train::internal
