#include <ATen/Functions.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>
#include <set>
#include <stdexcept>
#include <string>
#include <system_error>

#include "tutti/nas/internal/data/formats.h"

// An IDX file has the bytes 0, 0, 8 (for uint8) and its number of axes; then each axis's size in
// four bytes, the highest first; then the values.
namespace tutti::nas::internal {
namespace {

namespace fs = std::filesystem;

// zlib also reads a file that is not compressed.
class Unzipped {
 public:
  explicit Unzipped(const fs::path& path)
      : path_(path), file_(gzopen(path.c_str(), "rbe"), gzclose) {
    if (!file_)
      throw std::system_error(errno, std::generic_category(), "cannot open " + path.string());
  }

  [[noreturn]] void refuse(const std::string& why) const {
    throw std::runtime_error(path_.string() + ": " + why);
  }

  // Returns how many bytes there were.
  size_t read_some(void* to, size_t bytes) {
    const size_t got = gzfread(to, 1, bytes, file_.get());
    int status = Z_OK;
    gzerror(file_.get(), &status);
    if (status == Z_BUF_ERROR) refuse("the compressed file is truncated");
    if (status != Z_OK)
      refuse(status == Z_ERRNO ? "it cannot be read" : "the compressed data is damaged");
    return got;
  }

  void read(void* to, size_t bytes, const char* what) {
    const size_t got = read_some(to, bytes);
    if (got < bytes)
      refuse(absl::StrCat("the file is truncated: it has ", got, " of the ", bytes,
                          " bytes of its ", what));
  }

 private:
  fs::path path_;
  std::unique_ptr<gzFile_s, decltype(&gzclose)> file_;
};

at::Tensor read_idx(const fs::path& path, int least_axes, int most_axes) {
  Unzipped file(path);
  std::array<uint8_t, 4> word{};
  file.read(word.data(), word.size(), "header");
  if (word[0] != 0 || word[1] != 0) file.refuse("it is not an IDX file");
  if (word[2] != 8) file.refuse("its values are not unsigned bytes");
  if (word[3] < least_axes || word[3] > most_axes)
    file.refuse(absl::StrCat("it has ", word[3], " axes, not ", least_axes));
  std::vector<int64_t> shape(word[3]);
  for (int64_t& size : shape) {
    file.read(word.data(), word.size(), "header");
    for (const uint8_t byte : word) size = size * 256 + byte;
    if (size == 0) file.refuse("it is empty");
  }
  // Deflate packs at most 1,032 bytes into one, so a damaged header costs little memory.
  if (byte_count(shape) > 1032.0 * fs::file_size(path))
    file.refuse(
        c10::str("the file is truncated: it is too short for values of ", at::IntArrayRef(shape)));
  at::Tensor values = allocate_pixels(shape, path);
  file.read(values.data_ptr(), values.numel(), "values");
  // This also makes zlib check its sum.
  if (file.read_some(word.data(), 1) > 0) file.refuse("it has more values than its header says");
  return values;
}

// `stem` is the images' path without ".gz".
ImageSet read_pair(const fs::path& stem) {
  const auto either = [](const fs::path& plain) {
    fs::path zipped = plain.string() + ".gz";
    return fs::is_regular_file(plain) || !fs::exists(zipped) ? plain : zipped;
  };
  const fs::path images = either(stem);
  const fs::path labels =
      either(stem.parent_path() /
             absl::StrReplaceAll(stem.filename().string(),
                                 {{"images", "labels"}, {"idx3", "idx1"}, {"idx4", "idx1"}}));
  ImageSet set{read_idx(images, 3, 4), read_idx(labels, 1, 1).to(at::kLong), {}};
  if (set.pixels.dim() == 3) set.pixels = set.pixels.unsqueeze(3);
  if (set.pixels.size(3) > 4 || std::max(set.pixels.size(1), set.pixels.size(2)) > 1024) {
    throw std::runtime_error(c10::str(images.string(), ": images of ", set.pixels.sizes().slice(1),
                                      " exceed the limit of [1024, 1024, 4]"));
  }
  if (set.pixels.size(0) != set.size()) {
    throw std::runtime_error(absl::StrCat(images.string(), " has ", set.pixels.size(0),
                                          " images, but ", labels.string(), " has ", set.size(),
                                          " labels"));
  }
  set.classes = numbered_classes(set.labels.max().item<int64_t>() + 1);
  return set;
}

}  // namespace

std::optional<Source> find_idx(const fs::path& folder) {
  std::set<fs::path> train, test;
  for (const fs::path& entry : entries_of(folder)) {
    const std::string name(absl::StripSuffix(entry.filename().string(), ".gz"));
    if (!absl::StrContains(name, "images") || !name.ends_with("ubyte") || fs::is_directory(entry))
      continue;
    (absl::StrContains(name, "t10k") || absl::StrContains(name, "test") ? test : train)
        .insert(folder / name);
  }
  if (train.empty() && test.empty()) return std::nullopt;
  if (train.size() != 1 || test.size() > 1) {
    throw std::runtime_error(absl::StrCat(folder.string(), " has ", train.size(),
                                          " IDX files of training images and ", test.size(),
                                          " of test images; it needs one, and one or none"));
  }
  return Source{!test.empty(), [=](Part part) {
                  return read_pair(*(part == Part::kTrain ? train : test).begin());
                }};
}

}  // namespace tutti::nas::internal
