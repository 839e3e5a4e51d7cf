#include <absl/flags/flag.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <cstddef>
#include <filesystem>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "tutti/device/policy.h"
#include "tutti/internal/app/logging.h"
#include "tutti/internal/app/program.h"
#include "tutti/internal/io/escape.h"
#include "tutti/kernels/stock.h"
#include "tutti/nas/internal/data/formats.h"
#include "tutti/nas/internal/jobs/classify_job.h"

ABSL_FLAG(std::string, model, "", "The folder that //nas:train wrote.");
ABSL_FLAG(std::string, devices, "auto", tutti::app::kDevicesHelp);

namespace {

namespace nas = tutti::nas::internal;
namespace app = tutti::app;
namespace fs = std::filesystem;

constexpr const char* kUsage =
    "Prints each picture's path, its class and that class's probability, with tabs between "
    "them.\n\n"
    "Usage: classify --model=DIR [--devices=SPEC] FOLDER_OR_FILE...";

struct Pictures {
  // A folder stands for the pictures in it and below it.
  void add(const std::string& name) {
    const fs::path path = app::user_path(name);
    if (!fs::is_directory(path)) {
      files.push_back(path);
      names.emplace_back(name);
      return;
    }
    std::vector<fs::path> found, stray;
    nas::collect_pictures(path, found, stray);
    if (found.empty()) throw std::runtime_error(name + " has no PNG, JPEG, WebP or BMP files");
    if (!stray.empty()) {
      LOG(WARNING) << "left out " << stray.size()
                   << " files that are not named as PNG, JPEG, WebP or BMP files, such as "
                   << stray[0].string();
    }
    for (const fs::path& file : found) {
      files.push_back(file);
      names.push_back(name / file.lexically_relative(path));
    }
  }

  std::vector<fs::path> files;
  // As the user would type them.
  std::vector<fs::path> names;
};

}  // namespace

int main(int argc, char** argv) {
  return app::run_main(argc, argv, kUsage, [](const std::vector<std::string>& arguments) {
    if (absl::GetFlag(FLAGS_model).empty() || arguments.empty())
      throw std::invalid_argument("give --model, and a folder or picture: see --help");
    tutti::kernels::accelerate_stock_layers();
    nas::Classifier classifier(app::user_path(absl::GetFlag(FLAGS_model)),
                               tutti::device::select(absl::GetFlag(FLAGS_devices)));
    Pictures pictures;
    for (const std::string& argument : arguments) pictures.add(argument);
    size_t failed = 0;
    classifier.label_all(pictures.files, [&](size_t i, const nas::Label& label) {
      if (label.error.empty()) {
        std::cout << absl::StrFormat("%s\t%s\t%.3f\n",
                                     tutti::io::escape(pictures.names[i].string()),
                                     tutti::io::escape_controls(label.name), label.probability);
      } else {
        LOG(ERROR) << label.error;
        ++failed;
      }
      return std::cout.good();
    });
    if (failed > 0)
      throw std::runtime_error(
          absl::StrCat(failed, " of ", pictures.files.size(), " files failed"));
  });
}
