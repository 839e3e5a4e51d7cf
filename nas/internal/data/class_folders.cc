#include <ATen/Functions.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/internal/app/logging.h"
#include "tutti/internal/base/pipeline.h"
#include "tutti/internal/io/files.h"
#include "tutti/internal/io/text.h"
#include "tutti/nas/internal/data/formats.h"
#include "tutti/nas/internal/data/levels.h"
#include "tutti/nas/internal/data/picture.h"
#include "tutti/nas/internal/data/splits.h"

namespace tutti::nas::internal {
namespace {

using Paths = std::vector<std::filesystem::path>;

struct Listing {
  std::map<std::string, Paths> by_class;
  Paths stray;

  Paths pictures() const {
    Paths all;
    for (const auto& [name, files] : by_class) all.insert(all.end(), files.begin(), files.end());
    return all;
  }

  std::string stray_warning() const {
    return absl::StrCat("left out ", stray.size(),
                        " files that are no PNG, JPEG, WebP or BMP files of a class, such as ",
                        stray[0].string());
  }
};

// Tiny ImageNet keeps its validation pictures in one folder. Each line of this file starts with a
// picture's name and its class.
Listing list_annotated(const std::filesystem::path& file) {
  Listing listing;
  const std::string text = io::plain_text(io::read_file(file, 1 << 28));
  int64_t number = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    const std::vector<std::string> cells =
        absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty());
    if (cells.size() == 1) {
      throw std::runtime_error(absl::StrCat(file.string(), ", line ", number,
                                            ": expected a picture's name and its class"));
    }
    if (!cells.empty())
      listing.by_class[cells[1]].push_back(file.parent_path() / "images" / cells[0]);
  }
  return listing;
}

Listing list_classes(const std::filesystem::path& folder) {
  const std::filesystem::path annotations = folder / "val_annotations.txt";
  // Many sort those pictures into class folders, and leave the file.
  if (std::filesystem::exists(annotations)) {
    Listing annotated = list_annotated(annotations);
    const Paths pictures = annotated.pictures();
    if (!pictures.empty() && std::filesystem::exists(pictures[0])) return annotated;
  }
  Listing listing;
  for (const std::filesystem::path& entry : entries_of(folder)) {
    Paths pictures;
    std::filesystem::is_directory(entry) ? collect_pictures(entry, pictures, listing.stray)
                                         : listing.stray.push_back(entry);
    if (!pictures.empty()) listing.by_class[entry.filename().string()] = std::move(pictures);
  }
  return listing;
}

// They come from the training set, so that both parts are stretched alike.
std::optional<Levels> levels_for(const Paths& files, const Listing& training) {
  if (with_16_bits(files).empty()) return std::nullopt;
  const std::optional<Levels> levels = measure_levels(with_16_bits(training.pictures()));
  if (levels) {
    LOG(INFO) << "16-bit pictures are stretched, so that " << levels->black << " is black and "
              << levels->white << " is white";
  }
  return levels;
}

ImageSet read_classes(const std::filesystem::path& folder, const Listing& listing,
                      const Listing& training, const std::vector<std::string>& classes,
                      int64_t size) {
  const Paths files = listing.pictures();
  std::vector<int64_t> labels;
  for (const auto& [name, pictures] : listing.by_class) {
    const auto label = std::ranges::find(classes, name);
    if (label == classes.end())
      throw std::runtime_error((folder / name).string() +
                               " is a class that the training set lacks");
    labels.insert(labels.end(), pictures.size(), label - classes.begin());
  }
  const at::Tensor pixels = allocate_pixels({std::ssize(files), size, size, 3}, folder);
  const std::optional<Levels> levels = levels_for(files, training);
  base_internal::concurrently(files.size(), [&](size_t i) {
    pixels[i].copy_(fit_picture(read_picture(files[i], levels), size, size));
  });
  return {pixels, at::tensor(labels, at::kLong), classes, levels};
}

ClassNames classes_in(const std::filesystem::path& folder) {
  ClassNames names;
  for (const auto& entry : list_classes(folder).by_class) names.insert(entry.first);
  return names;
}

}  // namespace

void collect_pictures(const std::filesystem::path& folder, Paths& pictures, Paths& stray,
                      int depth) {
  // Links may form a loop.
  if (depth > 8) throw std::runtime_error(folder.string() + " is more than 8 folders deep");
  for (const std::filesystem::path& entry : entries_of(folder)) {
    if (std::filesystem::is_directory(entry)) {
      collect_pictures(entry, pictures, stray, depth + 1);
    } else {
      (has_picture_name(entry) ? pictures : stray).push_back(entry);
    }
  }
}

std::optional<Source> find_class_folders(const std::filesystem::path& folder, int64_t size) {
  const Splits splits = find_splits(folder, classes_in);
  const Listing listing = list_classes(splits.train);
  if (listing.by_class.empty()) return std::nullopt;
  if (listing.by_class.size() == 1) {
    throw std::runtime_error(absl::StrCat(
        splits.train.string(), " has only the class '", listing.by_class.begin()->first,
        "'; it needs a folder of pictures for each of two or more"));
  }
  std::vector<std::string> classes;
  for (const auto& entry : listing.by_class) classes.push_back(entry.first);
  const auto read = [splits, listing, classes, size](Part part) {
    if (part == Part::kTrain) return read_classes(splits.train, listing, listing, classes, size);
    const Listing test = list_classes(splits.test);
    if (!test.stray.empty()) LOG(WARNING) << test.stray_warning();
    return read_classes(splits.test, test, listing, classes, size);
  };
  Source source{!splits.test.empty(), read};
  for (const std::filesystem::path& path : splits.left_out) {
    source.warnings.push_back(absl::StrCat(
        "left out the pictures of ", path.string(), ": the training set is ", splits.train.string(),
        ", and the test set is ", splits.test.empty() ? "a tenth of that" : splits.test.string()));
  }
  if (!listing.stray.empty()) source.warnings.push_back(listing.stray_warning());
  return source;
}

}  // namespace tutti::nas::internal
