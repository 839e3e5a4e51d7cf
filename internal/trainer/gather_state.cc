#include "tutti/internal/trainer/gather_state.h"

#include <ATen/Functions.h>

#include <algorithm>
#include <cstddef>
#include <stdexcept>
#include <string>
#include <vector>

#include "tutti/internal/job/ranks.h"

namespace tutti::trainer {
namespace {

// Every rank receives what is gathered, so this bounds the memory that the others need.
constexpr size_t kBytesInRound = 32 << 20;

struct Remote {
  at::Tensor* tensor;
  int keeper;
};

// The tensors that rank 0 lacks, in rounds. They are the same on every rank.
std::vector<std::vector<Remote>> plan_rounds(const dp::ProcessGroup& group,
                                             io::NamedTensors& state) {
  std::string own;
  for (const auto& [name, tensor] : state) own += tensor.is_meta() ? '0' : '1';
  const std::vector<std::string> kept = group.all_gather(own);
  std::vector<std::vector<Remote>> rounds;
  size_t place = 0, bytes = kBytesInRound;
  for (auto& [name, tensor] : state) {
    const auto keeper =
        std::ranges::find(kept, '1', [&](const std::string& marks) { return marks.at(place); });
    ++place;
    if (keeper == kept.end()) throw std::logic_error("no rank keeps '" + name + "'");
    if (keeper == kept.begin()) continue;
    if (bytes >= kBytesInRound) {
      rounds.emplace_back();
      bytes = 0;
    }
    rounds.back().push_back({&tensor, static_cast<int>(keeper - kept.begin())});
    bytes += tensor.nbytes();
  }
  return rounds;
}

void gather_round(const dp::ProcessGroup& group, const std::vector<Remote>& round) {
  std::string own;
  job::on_every_rank(group, [&] {
    for (const auto& [tensor, keeper] : round) {
      if (keeper != group.rank()) continue;
      const at::Tensor values = tensor->cpu().contiguous();
      own.append(static_cast<const char*>(values.const_data_ptr()), values.nbytes());
    }
  });
  const std::vector<std::string> all = group.all_gather(own);
  job::on_first_rank(group, [&] {
    std::vector<size_t> taken(all.size());
    for (const auto& [tensor, keeper] : round) {
      *tensor = at::empty(tensor->sizes(), tensor->scalar_type());
      taken[keeper] +=
          all[keeper].copy(static_cast<char*>(tensor->data_ptr()), tensor->nbytes(), taken[keeper]);
    }
  });
}

}  // namespace

io::NamedTensors gather_state(const dp::ProcessGroup& group, io::NamedTensors state) {
  for (const std::vector<Remote>& round : plan_rounds(group, state)) gather_round(group, round);
  return state;
}

}  // namespace tutti::trainer
