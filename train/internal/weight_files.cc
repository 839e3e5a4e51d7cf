#include "tutti/train/internal/weight_files.h"

#include <c10/util/ScopeExit.h>
#include <c10/util/StringUtil.h>
#include <fnmatch.h>

#include <array>
#include <cstddef>
#include <cstdio>
#include <map>
#include <set>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "tutti/internal/io/files.h"
#include "tutti/internal/io/json.h"

namespace tutti::train::internal {
namespace {

namespace fs = std::filesystem;

constexpr const char* kWholeFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";

// The tensors' names by file.
std::map<std::string, std::vector<std::string>> read_index(const fs::path& path) {
  const io::Json index = io::read_json(path);
  if (!index.contains("weight_map") || !index["weight_map"].is_object())
    throw std::runtime_error(path.string() + " has no object \"weight_map\"");
  std::map<std::string, std::vector<std::string>> files;
  for (const auto& [name, file] : index["weight_map"].items()) {
    if (!file.is_string() || file.get<std::string>().find('/') != std::string::npos) {
      throw std::runtime_error(path.string() + ": '" + name +
                               "' must map to the name of a file in the same folder");
    }
    files[file.get<std::string>()].push_back(name);
  }
  return files;
}

io::NamedTensors read_parts(const fs::path& index) {
  io::NamedTensors all;
  for (const auto& [file, names] : read_index(index)) {
    const fs::path path = index.parent_path() / file;
    io::NamedTensors part = io::read_safetensors(path);
    for (const std::string& name : names) {
      if (part.contains(name)) continue;
      throw std::runtime_error(path.string() + " lacks '" + name + "', which the index puts there");
    }
    all.merge(part);
    if (part.empty()) continue;
    throw std::runtime_error(path.string() + " has '" + part.begin()->first +
                             "', and so has another file of the index");
  }
  return all;
}

// The folder's one file or index of weights.
fs::path weights_in(const fs::path& folder) {
  std::vector<std::string> found;
  for (const char* name : {kWholeFile, kIndexFile, "diffusion_pytorch_model.safetensors",
                           "diffusion_pytorch_model.safetensors.index.json"}) {
    if (fs::exists(folder / name)) found.emplace_back(name);
  }
  if (found.size() == 1) return folder / found[0];
  // Some programs write an index for a single file too.
  if (found.size() == 2 && found[1] == found[0] + ".index.json") {
    const auto files = read_index(folder / found[1]);
    if (files.size() == 1 && files.contains(found[0])) return folder / found[0];
  }
  if (found.size() > 1) {
    throw std::runtime_error(
        c10::str(folder.string(), " has ", c10::Join(" and ", found),
                 ", and one may be stale: delete that, or give the path of the other"));
  }
  // Such as model.fp16.safetensors, or the parts of a diffusers pipeline.
  std::set<std::string> others;
  for (fs::recursive_directory_iterator entry(folder,
                                              fs::directory_options::skip_permission_denied);
       entry != fs::recursive_directory_iterator(); ++entry) {
    if (entry.depth() > 0) entry.disable_recursion_pending();
    if (entry->path().extension() == ".safetensors" && others.size() < 8)
      others.insert(entry->path().lexically_relative(folder));
  }
  throw std::runtime_error(
      c10::str(folder.string(), " has neither ", kWholeFile, " nor ", kIndexFile,
               others.empty() ? ". Weights in another format must first be saved as safetensors"
                              : ". Give the path of a file, such as " + c10::Join(" or ", others)));
}

std::vector<io::NamedTensors> divide_into_files(const io::NamedTensors& tensors, size_t max_bytes) {
  std::vector<io::NamedTensors> parts(1);
  size_t bytes = 0;
  for (const auto& [name, tensor] : tensors) {
    if (bytes > 0 && bytes + tensor.nbytes() > max_bytes) {
      parts.emplace_back();
      bytes = 0;
    }
    parts.back()[name] = tensor;
    bytes += tensor.nbytes();
  }
  return parts;
}

// Returns the names of the files. The old weights stay until all the new ones are on disk, and
// there is no index while the files are of both.
std::set<std::string> write_parts(const fs::path& folder,
                                  const std::vector<io::NamedTensors>& parts) {
  std::set<std::string> files;
  const auto staged = [&](const std::string& file) { return folder / (file + ".new"); };
  const auto clean_up = c10::make_scope_exit([&] {
    std::error_code ignored;
    for (const std::string& file : files) fs::remove(staged(file), ignored);
  });
  io::Json index;
  size_t bytes = 0;
  for (const io::NamedTensors& part : parts) {
    std::array<char, 80> file{};
    std::snprintf(file.data(), file.size(), "model-%05zu-of-%05zu.safetensors", files.size() + 1,
                  parts.size());
    files.insert(file.data());
    io::write_safetensors(staged(file.data()), part);
    for (const auto& [name, tensor] : part) {
      index["weight_map"][name] = file.data();
      bytes += tensor.nbytes();
    }
  }
  index["metadata"]["total_size"] = bytes;
  fs::remove(folder / kIndexFile);
  for (const std::string& file : files) fs::rename(staged(file), folder / file);
  io::write_file(folder / kIndexFile, {index.dump(2), "\n"});
  return files;
}

}  // namespace

io::NamedTensors read_weight_files(const fs::path& path) {
  const fs::path file = fs::is_directory(path) ? weights_in(path) : path;
  return file.extension() == ".json" ? read_parts(file) : io::read_safetensors(file);
}

void write_weight_files(const fs::path& path, const io::NamedTensors& tensors,
                        int64_t max_file_bytes) {
  if (path.extension() == ".safetensors") {
    if (path.has_parent_path()) io::create_folder(path.parent_path());
    return io::write_safetensors(path, tensors);
  }
  io::create_folder(path);
  // Two writers could leave numbered files of both.
  const auto lock = io::lock_folder(path);
  const std::vector<io::NamedTensors> parts = divide_into_files(tensors, max_file_bytes);
  std::set<std::string> written;
  if (parts.size() == 1) {
    io::write_safetensors(path / kWholeFile, tensors);
  } else {
    written = write_parts(path, parts);
  }
  fs::remove(path / (parts.size() == 1 ? kIndexFile : kWholeFile));
  for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
    const std::string name = entry.path().filename();
    if (fnmatch("model*.safetensors*.partial", name.c_str(), 0) == 0)
      io::remove_if_abandoned(entry.path());
    if (fnmatch("model-[0-9]*-of-[0-9]*.safetensors.new", name.c_str(), 0) == 0)
      fs::remove(entry.path());
    if (fnmatch("model-[0-9]*-of-[0-9]*.safetensors", name.c_str(), 0) == 0 &&
        !written.contains(name))
      fs::remove(entry.path());
  }
}

}  // namespace tutti::train::internal
