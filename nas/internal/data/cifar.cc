#include <ATen/Functions.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <stdexcept>
#include <string>

#include "tutti/internal/app/logging.h"
#include "tutti/internal/io/files.h"
#include "tutti/internal/io/text.h"
#include "tutti/nas/internal/data/formats.h"

// A record has its label (CIFAR-100: a coarse one, then the fine one), and then three planes of
// 32x32.
namespace tutti::nas::internal {
namespace {

struct CifarLayout {
  int64_t label_bytes;
  int64_t classes;
  std::filesystem::path names;
  std::filesystem::path test;
  std::vector<std::filesystem::path> train = {};
};

std::vector<std::string> class_names(const CifarLayout& layout) {
  if (!std::filesystem::exists(layout.names)) return numbered_classes(layout.classes);
  const std::string text = io::plain_text(io::read_file(layout.names, 1 << 20));
  std::vector<std::string> names;
  for (const std::string_view line : absl::StrSplit(text, '\n', absl::SkipWhitespace())) {
    names.emplace_back(absl::StripAsciiWhitespace(line));
  }
  if (std::ssize(names) == layout.classes) return names;
  throw std::runtime_error(
      absl::StrCat(layout.names.string(), " must name ", layout.classes, " classes, one a line"));
}

ImageSet read_records(const CifarLayout& layout, const std::vector<std::filesystem::path>& files) {
  constexpr int64_t kPixels = 3 * 32 * 32;
  const int64_t record = layout.label_bytes + kPixels;
  std::vector<at::Tensor> pixels, labels;
  for (const std::filesystem::path& path : files) {
    std::string bytes = io::read_file(path, int64_t{1} << 31);
    if (bytes.empty() || bytes.size() % record != 0) {
      throw std::runtime_error(absl::StrCat(path.string(), ": the file is truncated: image ",
                                            bytes.size() / record + 1, " has ",
                                            bytes.size() % record, " of its ", record, " bytes"));
    }
    const at::Tensor records =
        at::from_blob(bytes.data(), {std::ssize(bytes) / record, record}, at::kByte);
    labels.push_back(records.select(1, layout.label_bytes - 1).to(at::kLong));
    if (const auto largest = labels.back().max().item<int64_t>(); largest >= layout.classes) {
      throw std::runtime_error(
          absl::StrCat(path.string(), ": image ", labels.back().argmax().item<int64_t>() + 1,
                       " has the label ", largest, ", but there are ", layout.classes, " classes"));
    }
    pixels.push_back(records.narrow(1, layout.label_bytes, kPixels)
                         .unflatten(1, {3, 32, 32})
                         .permute({0, 2, 3, 1})
                         .contiguous());
  }
  return {at::cat(pixels), at::cat(labels), class_names(layout)};
}

}  // namespace

std::optional<Source> find_cifar(const std::filesystem::path& folder) {
  CifarLayout layout{1, 10, folder / "batches.meta.txt", folder / "test_batch.bin"};
  // By number, so that a second download's "data_batch_1 (1).bin" does not count twice.
  std::vector<std::filesystem::path> missing;
  for (int number = 1; number <= 5; ++number) {
    const std::filesystem::path file = folder / absl::StrCat("data_batch_", number, ".bin");
    (std::filesystem::exists(file) ? layout.train : missing).push_back(file);
  }
  if (!layout.train.empty() && !missing.empty()) {
    LOG(WARNING) << missing[0].string() << " is missing; the training set has only "
                 << layout.train.size() << " of CIFAR-10's 5 files";
  }
  if (layout.train.empty()) {
    layout = {2, 100, folder / "fine_label_names.txt", folder / "test.bin", {folder / "train.bin"}};
    if (!std::filesystem::exists(layout.train[0])) return std::nullopt;
  }
  return Source{std::filesystem::exists(layout.test), [=](Part part) {
                  return read_records(
                      layout, part == Part::kTrain ? layout.train : std::vector{layout.test});
                }};
}

}  // namespace tutti::nas::internal
