#include "tutti/nas/internal/search/classification.h"

#include <ATen/Functions.h>
#include <c10/core/GradMode.h>

#include <string>

#include "tutti/internal/app/signals.h"
#include "tutti/internal/job/ranks.h"

namespace tutti::nas::internal {

ImageTask task_of(const ImageSet& set) {
  return {.channels = set.pixels.size(3),
          .height = set.pixels.size(1),
          .width = set.pixels.size(2),
          .classes = std::ssize(set.classes)};
}

std::vector<std::vector<int64_t>> epoch_batches(const Feed& feed, int64_t batch_size, uint64_t seed,
                                                int64_t epoch, int64_t fewest) {
  std::vector<std::vector<int64_t>> batches;
  for (uint64_t pass = 0; std::ssize(batches) < fewest; ++pass) {
    auto more = feed.batches(batch_size, seed + pass, epoch);
    if (more.size() > 1 && more.back().size() == 1) more.pop_back();
    batches.insert(batches.end(), more.begin(), more.end());
  }
  return batches;
}

void set_dropout(torch::nn::Module& net, bool on) {
  for (const auto& module : net.modules(/*include_self=*/false)) {
    const std::string& type = module->name();
    if (type.starts_with("torch::nn::") && type.find("Dropout") != std::string::npos)
      module->train(on);
  }
}

at::Tensor cross_entropy_sum(const at::Tensor& logits, const at::Tensor& labels,
                             double label_smoothing) {
  return at::cross_entropy_loss(logits.to(at::promote_types(logits.scalar_type(), at::kFloat)),
                                labels, /*weight=*/{}, at::Reduction::Sum, /*ignore_index=*/-100,
                                label_smoothing);
}

double accuracy(const Feed& feed, int64_t most, const dp::ProcessGroup& group,
                const std::function<at::Tensor(const at::Tensor&)>& logits) {
  const c10::AutoGradMode no_grad(false);
  int64_t right = 0, seen = 0;
  job::on_every_rank(group, [&] {
    for (const std::vector<int64_t>& items : feed.batches(100)) {
      if (seen >= most || (seen > 0 && app::StopSignals::received() != 0)) break;
      seen += std::ssize(items);
      const Batch batch = feed.take(items);
      if (batch.rows.size(0) > 0)
        right += logits(batch.images).argmax(1).cpu().eq(batch.labels).sum().item<int64_t>();
    }
  });
  int64_t total = 0;
  for (const std::string& count : group.all_gather(std::to_string(right)))
    total += std::stoll(count);
  return 100.0 * total / seen;
}

}  // namespace tutti::nas::internal
