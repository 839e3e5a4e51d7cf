#include <ATen/Functions.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <map>
#include <stdexcept>
#include <string>

#include "tutti/internal/app/concurrently.h"
#include "tutti/internal/app/logging.h"
#include "tutti/nas/internal/data/formats.h"
#include "tutti/nas/internal/data/picture.h"

namespace tutti::nas::internal {
namespace {

using Paths = std::vector<std::filesystem::path>;

struct Listing {
  std::map<std::string, Paths> by_class;
  Paths stray;
};

// The depth is limited because links may form a loop.
void collect(const std::filesystem::path& folder, int depth, Paths& pictures, Paths& stray) {
  if (depth > 8)
    throw std::runtime_error(folder.string() + " is more than 8 folders deep in its class");
  for (const std::filesystem::path& entry : entries_of(folder)) {
    const std::string kind = absl::AsciiStrToLower(entry.extension().string());
    if (std::filesystem::is_directory(entry)) {
      collect(entry, depth + 1, pictures, stray);
    } else {
      (kind == ".png" || kind == ".jpg" || kind == ".jpeg" || kind == ".jfif" ? pictures : stray)
          .push_back(entry);
    }
  }
}

Listing list_classes(const std::filesystem::path& folder) {
  Listing listing;
  for (const std::filesystem::path& entry : entries_of(folder)) {
    Paths pictures;
    std::filesystem::is_directory(entry) ? collect(entry, 0, pictures, listing.stray)
                                         : listing.stray.push_back(entry);
    if (!pictures.empty()) listing.by_class[entry.filename().string()] = std::move(pictures);
  }
  return listing;
}

ImageSet read_classes(const std::filesystem::path& folder, const Listing& listing,
                      const std::vector<std::string>& classes, int64_t size) {
  if (!listing.stray.empty()) {
    LOG(WARNING) << "left out " << listing.stray.size()
                 << " files that are no PNG or JPEG files of a class, such as "
                 << listing.stray[0].string();
  }
  Paths files;
  std::vector<int64_t> labels;
  for (const auto& [name, pictures] : listing.by_class) {
    const auto label = std::ranges::find(classes, name);
    if (label == classes.end())
      throw std::runtime_error((folder / name).string() +
                               " is a class that the training set lacks");
    files.insert(files.end(), pictures.begin(), pictures.end());
    labels.resize(files.size(), label - classes.begin());
  }
  const at::Tensor pixels = allocate_pixels({std::ssize(files), size, size, 3}, folder);
  app::concurrently(files.size(),
                    [&](size_t i) { pixels[i].copy_(fit_square(read_picture(files[i]), size)); });
  return {pixels, at::tensor(labels, at::kLong), classes};
}

// The folders of `parent` with one of the words in their name, as "Training_set" and "seg_test"
// have.
Paths folders_named(const std::filesystem::path& parent, const std::vector<std::string>& words) {
  Paths found;
  for (const std::string& word : words) {
    for (const std::filesystem::path& entry : entries_of(parent)) {
      const std::vector<std::string> parts =
          absl::StrSplit(absl::AsciiStrToLower(entry.filename().string()), absl::ByAnyChar("_- ."));
      if (!std::filesystem::is_directory(entry) || std::ranges::count(parts, word) == 0) continue;
      // An archive unpacked into a folder of its own name.
      const bool doubled = entries_of(entry) == Paths{entry / entry.filename()};
      found.push_back(doubled ? entry / entry.filename() : entry);
    }
  }
  return found;
}

// The first that has class folders, or an empty path. Competitions ship tests without labels.
std::filesystem::path first_labelled(const Paths& folders) {
  const auto found = std::ranges::find_if(
      folders, [](const auto& folder) { return !list_classes(folder).by_class.empty(); });
  return found == folders.end() ? std::filesystem::path() : *found;
}

}  // namespace

std::optional<Source> find_class_folders(const std::filesystem::path& folder, int64_t size) {
  const Paths trains = folders_named(folder, {"train", "training"}),
              tests = folders_named(folder, {"test", "testing", "val", "valid", "validation"});
  std::filesystem::path train = first_labelled(trains), test;
  if (train.empty()) {
    // A class may be named "train" too.
    train = folder;
  } else {
    test = first_labelled(tests);
  }
  const Listing listing = list_classes(train);
  if (listing.by_class.empty()) return std::nullopt;
  if (train == folder && !trains.empty() && !tests.empty() &&
      listing.by_class.size() <= trains.size() + tests.size()) {
    throw std::runtime_error(trains[0].string() +
                             " has no class folders; put its pictures in a folder for each class");
  }
  if (listing.by_class.size() == 1) {
    throw std::runtime_error(
        absl::StrCat(train.string(), " has only the class '", listing.by_class.begin()->first,
                     "'; it needs a folder of pictures for each of two or more"));
  }
  std::vector<std::string> classes;
  for (const auto& entry : listing.by_class) classes.push_back(entry.first);
  return Source{!test.empty(), [=](Part part) {
                  return part == Part::kTrain
                             ? read_classes(train, listing, classes, size)
                             : read_classes(test, list_classes(test), classes, size);
                }};
}

}  // namespace tutti::nas::internal
