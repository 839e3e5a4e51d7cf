#include "tutti/nas/internal/data/splits.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <unistd.h>

#include <algorithm>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "tutti/nas/internal/data/formats.h"

namespace tutti::nas::internal {
namespace {

namespace fs = std::filesystem;

// What a folder's name says, in order of preference. Many sets have spare pictures.
enum class Role { kTrain, kTest, kValidation, kSpare, kNone };

struct Subfolder {
  fs::path path;
  Role role = Role::kNone;
  // The name's other words. They are the same in "seg_train" and "seg_test".
  std::vector<std::string> rest = {};
};

constexpr std::string_view kFillers[] = {"dataset", "data", "images", "set", "split"};

// "test1" and "testset" are "test".
Role role_of(std::string_view word) {
  word = word.substr(0, word.find_last_not_of("0123456789") + 1);
  for (const std::string_view filler : kFillers) absl::ConsumeSuffix(&word, filler);
  if (word == "train" || word == "training") return Role::kTrain;
  if (word == "test" || word == "testing") return Role::kTest;
  if (word == "val" || word == "valid" || word == "validation") return Role::kValidation;
  static const std::set<std::string_view> kSpare = {
      "assets",  "dev",     "docs",      "eval",       "evaluation",  "examples",
      "extra",   "figures", "holdout",   "inference",  "meta",        "output",
      "outputs", "plots",   "pred",      "prediction", "predictions", "results",
      "sample",  "samples", "unlabeled", "unlabelled"};
  return kSpare.contains(word) ? Role::kSpare : Role::kNone;
}

Subfolder describe_subfolder(const fs::path& path) {
  // An archive unpacked into a folder of its own name.
  const bool doubled = entries_of(path) == std::vector{path / path.filename()};
  Subfolder folder{.path = doubled ? path / path.filename() : path};
  const std::vector<std::string> words = absl::StrSplit(
      absl::AsciiStrToLower(path.filename().string()), absl::ByAnyChar("_- ."), absl::SkipEmpty());
  for (const std::string& word : words) {
    folder.role = std::min(folder.role, role_of(word));
    if (role_of(word) == Role::kNone && std::ranges::count(kFillers, word) == 0)
      folder.rest.push_back(word);
  }
  return folder;
}

bool is_listable(const fs::path& folder) { return ::access(folder.c_str(), R_OK | X_OK) == 0; }

// A folder that cannot be listed may hold some. The depth is limited because links may form a loop.
bool holds_pictures(const fs::path& path, int depth = 0) {
  if (!fs::is_directory(path)) return has_picture_name(path);
  return !is_listable(path) ||
         (depth <= 10 && std::ranges::any_of(entries_of(path), [&](const fs::path& entry) {
            return holds_pictures(entry, depth + 1);
          }));
}

bool is_for_testing(const Subfolder& folder) {
  return folder.role == Role::kTest || folder.role == Role::kValidation;
}

[[noreturn]] void refuse_doubt(const Subfolder& train, const Subfolder& other) {
  throw std::runtime_error(absl::StrCat(
      train.path.string(), " may be the training set, or a class like ", other.path.string(),
      ". If it is the training set, move the other folders of pictures away, except the test set. "
      "If it is a class, move all classes into a new folder named train"));
}

// `train` has a fitting name, and subfolders of pictures.
bool is_training_set(const Subfolder& train, const std::vector<Subfolder>& folders,
                     const std::function<ClassNames(const fs::path&)>& classes_in) {
  const ClassNames classes = classes_in(train.path);
  const auto is_alike = [&](const Subfolder& other) {
    const ClassNames own = classes_in(other.path);
    return !own.empty() && std::ranges::includes(classes, own);
  };
  std::vector<Subfolder> rivals;
  bool paired = false;
  for (const Subfolder& other : folders) {
    if (is_for_testing(other)) paired = paired || other.rest == train.rest;
    // "blood_test" is no part of the same set as "strength_training".
    const bool unrelated =
        !train.rest.empty() && !other.rest.empty() && other.rest != train.rest && !is_alike(other);
    if (&other != &train &&
        (other.role == Role::kNone || other.role == Role::kTrain || unrelated)) {
      rivals.push_back(other);
    }
  }
  if (rivals.empty()) return true;
  // Classes may all have the same subfolders, but those with plain names would have them too.
  const auto has_alike = [&](const auto& fits) {
    return std::ranges::any_of(
        folders, [&](const Subfolder& other) { return fits(other) && is_alike(other); });
  };
  const bool plain_alike =
      has_alike([](const Subfolder& each) { return each.role == Role::kNone; });
  if (!plain_alike && has_alike(is_for_testing)) return true;
  if (paired) {
    // One stray folder is likelier than three classes, of which two are named train and test.
    std::erase_if(rivals, [](const Subfolder& other) { return other.role != Role::kNone; });
    if (rivals.size() > 1) refuse_doubt(train, rivals[0]);
    return true;
  }
  // Such as "train" and "train_augmented".
  const auto is_twin = [&](const Subfolder& other) {
    return other.role == Role::kTrain && is_alike(other);
  };
  // A few strays beside a training set are fewer than its classes.
  const bool outnumbered = !plain_alike && rivals.size() < classes.size();
  if (rivals.size() == 1 || outnumbered || std::ranges::all_of(rivals, is_twin)) {
    refuse_doubt(train, rivals[0]);
  }
  return false;
}

}  // namespace

bool has_picture_name(const fs::path& file) {
  static const std::set<std::string> kExtensions = {".bmp", ".jfif", ".jpeg",
                                                    ".jpg", ".png",  ".webp"};
  return kExtensions.contains(absl::AsciiStrToLower(file.extension().string()));
}

Splits find_splits(const fs::path& folder,
                   const std::function<ClassNames(const fs::path&)>& classes_in) {
  std::vector<Subfolder> folders;
  std::vector<fs::path> loose;
  for (const fs::path& entry : entries_of(folder)) {
    if (!holds_pictures(entry)) continue;
    if (!fs::is_directory(entry)) {
      loose.push_back(entry);
    } else {
      folders.push_back(is_listable(entry) ? describe_subfolder(entry) : Subfolder{entry});
    }
  }
  std::ranges::stable_sort(
      folders, {}, [](const Subfolder& each) { return std::pair(each.role, each.rest.size()); });
  const auto train = std::ranges::find_if(folders, [&](const Subfolder& each) {
    return each.role == Role::kTrain && !classes_in(each.path).empty();
  });
  if (train == folders.end()) {
    const auto is_named = [](const Subfolder& each) { return each.role != Role::kNone; };
    if (std::ranges::any_of(folders, is_for_testing) && folders[0].role == Role::kTrain &&
        std::ranges::all_of(folders, is_named)) {
      throw std::runtime_error(
          folders[0].path.string() +
          " has no class folders; put its pictures in a folder for each class");
    }
    return {.train = folder};
  }
  if (!is_training_set(*train, folders, classes_in)) return {.train = folder};

  // A test set without labels lies loose, or in one folder such as "images" that is no class.
  const auto is_labelled = [&](const fs::path& path) {
    const ClassNames classes = classes_in(path);
    return classes.size() > 1 ||
           (classes.size() == 1 && classes_in(train->path).contains(*classes.begin()));
  };
  Splits splits{.train = train->path};
  for (const Subfolder& other : folders) {
    if (splits.test.empty() && is_for_testing(other) && is_labelled(other.path)) {
      splits.test = other.path;
    } else if (other.path != splits.train) {
      splits.left_out.push_back(other.path);
    }
  }
  if (!loose.empty()) splits.left_out.push_back(folder / ("*" + loose[0].extension().string()));
  return splits;
}

}  // namespace tutti::nas::internal
