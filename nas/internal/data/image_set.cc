#include "tutti/nas/internal/data/image_set.h"

#include <ATen/Functions.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <stdexcept>
#include <system_error>

#include "tutti/internal/app/logging.h"
#include "tutti/nas/internal/data/formats.h"

namespace tutti::nas::internal {
namespace {

namespace fs = std::filesystem;

std::optional<Source> find_files(const fs::path& folder) {
  auto source = find_idx(folder);
  return source ? source : find_cifar(folder);
}

Source find_source(const fs::path& path, int64_t size) {
  std::error_code error;
  if (!fs::exists(path, error)) throw std::runtime_error(path.string() + " does not exist");
  const bool is_folder = fs::is_directory(path);
  const fs::path folder = is_folder ? path : fs::absolute(path).parent_path();
  const std::string name = path.filename().string();
  if (is_folder || name.find("ubyte") != std::string::npos || name.ends_with(".bin")) {
    if (const auto source = find_files(folder)) return *source;
  }
  if (is_folder) {
    // Where the archives unpack, and where torchvision keeps its downloads.
    for (const char* inner :
         {"cifar-10-batches-bin", "cifar-100-binary", "raw", "FashionMNIST/raw", "MNIST/raw"}) {
      if (!fs::is_directory(folder / inner)) continue;
      if (const auto source = find_files(folder / inner)) return *source;
    }
    if (fs::exists(folder / "data_batch_1") || fs::exists(folder / "cifar-10-batches-py")) {
      throw std::runtime_error(path.string() +
                               " holds CIFAR's Python version; download the binary version");
    }
    if (const auto source = find_class_folders(folder, size)) return *source;
  }
  throw std::runtime_error(
      path.string() +
      " is no data set. Give an unpacked folder with IDX files (train-images-idx3-ubyte), "
      "CIFAR's binary files (data_batch_1.bin), or a folder of pictures for each class");
}

ImageSet part_of(const ImageSet& all, Part part) {
  std::vector<int64_t> seen(all.classes.size()), items;
  const auto labels = all.labels.accessor<int64_t, 1>();
  for (int64_t i = 0; i < all.size(); ++i) {
    // The second, so that a class of two is in both parts.
    if ((seen[labels[i]]++ % 10 == 1) == (part == Part::kTest)) items.push_back(i);
  }
  return all.select(items);
}

}  // namespace

std::string ImageSet::describe_classes() const {
  const auto shown = std::min<ptrdiff_t>(std::ssize(classes), 4);
  return absl::StrCat(classes.size(), " classes (",
                      absl::StrJoin(classes.begin(), classes.begin() + shown, ", "),
                      shown < std::ssize(classes) ? ", ...)" : ")");
}

ImageSet ImageSet::select(const std::vector<int64_t>& items) const {
  const at::Tensor index = at::tensor(items, at::kLong);
  return {pixels.index_select(0, index), labels.index_select(0, index), classes, levels};
}

ImageSet ImageSet::slice(int64_t begin, int64_t end) const {
  return {pixels.slice(0, begin, end), labels.slice(0, begin, end), classes, levels};
}

ImageSet read_images(const fs::path& path, Part part, int64_t size) {
  if (path.empty()) return generate_shapes(part);
  const Source source = find_source(path, size);
  if (part == Part::kTrain) {
    for (const std::string& warning : source.warnings) LOG(WARNING) << warning;
  }
  ImageSet set = source.has_test ? source.read(part) : part_of(source.read(Part::kTrain), part);
  if (set.size() < (part == Part::kTrain ? 2 : 1)) {
    throw std::runtime_error(absl::StrCat(path.string(), " has too few images to ",
                                          part == Part::kTrain ? "train" : "test", " on"));
  }
  return set;
}

const char* introduce_images(const fs::path& path) {
  return path.empty() ? "No --data was given, so the images are generated shapes: " : "Images: ";
}

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with('.') && name != "__MACOSX" && name != "@eaDir")
      entries.push_back(entry.path());
  }
  if (error)
    throw std::runtime_error(absl::StrCat("cannot list ", folder.string(), ": ", error.message()));
  std::ranges::sort(entries);
  return entries;
}

double byte_count(at::IntArrayRef shape) {
  double bytes = 1;
  for (const int64_t size : shape) bytes *= size;
  return bytes;
}

at::Tensor allocate_pixels(at::IntArrayRef shape, const fs::path& origin) {
  if (byte_count(shape) > 0x1p34)
    throw std::runtime_error(
        c10::str(origin.string(), ": images of ", shape, " exceed the limit of 16 GiB"));
  return at::empty(shape, at::kByte);
}

std::vector<std::string> numbered_classes(int64_t count) {
  std::vector<std::string> names;
  for (int64_t i = 0; i < count; ++i) names.push_back(std::to_string(i));
  return names;
}

}  // namespace tutti::nas::internal
