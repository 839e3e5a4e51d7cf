// Runs nas::search, with its defaults, on a space that Tutti knows nothing of.

#include <absl/flags/flag.h>

#include <cstdint>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "tutti/benchmarks/nas/width_space.h"
#include "tutti/internal/app/program.h"
#include "tutti/kernels/stock.h"
#include "tutti/nas/internal/data/image_set.h"
#include "tutti/nas/search.h"

ABSL_FLAG(std::string, data, "", "CIFAR-10, in any form that //nas:search reads.");
ABSL_FLAG(std::optional<double>, max_flops, std::nullopt, "The cap on multiply-adds.");
ABSL_FLAG(std::string, method, "", "As for //nas:search.");
ABSL_FLAG(uint64_t, seed, 0, "As for //nas:search.");
ABSL_FLAG(std::string, out, "", "The folder to write.");

int main(int argc, char** argv) {
  namespace app = tutti::app;
  namespace nas = tutti::nas;
  const char* usage =
      "Searches the widths of Channel-Bench-Macro.\n\n"
      "Usage: search_widths --data=FOLDER --max_flops=N [--seed=N] [--out=DIR]";
  return app::run_main(argc, argv, usage, [](const std::vector<std::string>& arguments) {
    app::refuse_arguments(arguments);
    tutti::kernels::accelerate_stock_layers();
    const nas::internal::ImageSet set = nas::internal::read_images(
        app::user_path(absl::GetFlag(FLAGS_data)), nas::internal::Part::kTrain, 32);
    const std::vector<nas::Candidate> found =
        nas::search(tutti::benchmarks::WidthSpace(), set.pixels.permute({0, 3, 1, 2}), set.labels,
                    {.budget = {.max_flops = absl::GetFlag(FLAGS_max_flops)},
                     .out = app::user_path(absl::GetFlag(FLAGS_out)),
                     .seed = absl::GetFlag(FLAGS_seed),
                     .method = absl::GetFlag(FLAGS_method)});
    std::cout << found[0].genotype << '\n';
  });
}
