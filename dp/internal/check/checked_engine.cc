#include "tutti/dp/internal/check/checked_engine.h"

#include <c10/core/GradMode.h>

#include <algorithm>
#include <map>
#include <optional>
#include <stdexcept>
#include <tuple>
#include <utility>

#include "tutti/dp/internal/check/examination.h"
#include "tutti/dp/internal/check/replay.h"
#include "tutti/dp/internal/check/spares.h"
#include "tutti/dp/internal/engine/model_run.h"
#include "tutti/dp/internal/replicas/random_state.h"

namespace tutti::dp::internal {
namespace {

// One batch can hide a mistake.
constexpr int kFirstCalls = 3;

[[noreturn]] void report(const Finding& finding) {
  throw std::invalid_argument("the self-check found that " + finding.difference + ". " +
                              finding.cause);
}

// What is known of one function, in one kind of call and one mode.
struct Record {
  // Counts the call. A function that could not be compared gets two further chances, much later.
  bool is_due() {
    ++calls;
    return history.passed < kFirstCalls &&
           (history.passed + history.undecided < kFirstCalls || calls == 16 || calls == 128);
  }

  Examination::History history;
  int64_t calls = 0;
  int replays = 0;
  // Spares::notice_edits, at the last replay.
  int64_t edits = 0;
};

class CallWitness final : public Witness {
 public:
  explicit CallWitness(Spares& spares) : spares_(spares) {}
  ~CallWitness() override { spares_.accept_members(); }

  void replay(const Subject& subject, const std::vector<Shard>& shards,
              std::function<void()> on_pass) {
    replay_.emplace(subject, shards);
    on_pass_ = std::move(on_pass);
  }

  MeetingLog* log() override { return replay_ ? &replay_->log() : nullptr; }

  void see(const std::vector<Flattened>& results, CallSeed& seed) override {
    if (const auto finding = replay_->judge(results, seed)) report(*finding);
    on_pass_();
  }

 private:
  Spares& spares_;
  std::optional<Replay> replay_;
  std::function<void()> on_pass_;
};

// Decides which calls are checked, and how.
class SelfCheck final : public Spares {
 public:
  using Spares::Spares;

  std::unique_ptr<Witness> before(const PlannedCall& call) override {
    const int64_t edits = notice_edits();
    auto witness = std::make_unique<CallWitness>(*this);
    const bool is_divided =
        call.shards.size() > 1 || (!call.shards.empty() && !call.ranks.is_alone());
    if (!is_divided || call.inputs.rows().empty() || caller_has_shard() || !may_run())
      return witness;

    const ReplicaSet& replicas = wrapper_.replicas();
    // The replicas check this among themselves, but a lone one cannot.
    if (replicas.size() == 1) engine().replicas().check_buffer_handles();
    const bool trains = call.kind == CallKind::kBackward || call.kind == CallKind::kAccumulate;
    const Subject subject{
        .wrapper = wrapper_,
        .inputs = call.inputs,
        .function = call.function,
        .has_loss = trains,
        .count_is_late = call.kind == CallKind::kAccumulate || wrapper_.has_micro_batches(),
        .pads_all = !call.ranks.is_alone() && !wrapper_.options().same_batch_on_all_ranks};
    Record& record = records_[{call.function.identity, call.kind, replicas.inventory(0).training[0],
                               c10::GradMode::is_enabled()}];
    if (record.is_due()) examine(Examination(subject, call, record.history), record);

    const bool is_edited = record.edits != edits;
    if (!is_edited && record.replays >= kFirstCalls) return witness;
    if (call.shards[0].replica != 0 ||
        std::ranges::count(call.shards, size_t{1}, &Shard::replica) == 0)
      return witness;
    // A replay sees no gradients. Real replicas do, and may run if nothing would show it.
    if (is_edited && c10::GradMode::is_enabled() && record.history.passed > 0 && are_unchanged() &&
        !has_own_layers() && is_small(wrapper_)) {
      if (const auto finding = Examination(subject, call, record.history).compare_members())
        report(*finding);
    }
    witness->replay(subject, call.shards, [&record, edits] {
      ++record.replays;
      record.edits = edits;
    });
    return witness;
  }

 private:
  static void examine(const Examination& examination, Record& record) {
    if (!examination.is_possible()) return;
    const auto [is_decided, finding] = examination.run();
    if (finding) {
      --record.calls;
      // The caller may only skip the batch, and the next one may hide the mistake.
      record.history.passed = 0;
      report(*finding);
    }
    ++(is_decided ? record.history.passed : record.history.undecided);
  }

  std::map<std::tuple<std::pair<const char*, const void*>, CallKind, bool, bool>, Record> records_;
};

}  // namespace

std::shared_ptr<Engine> make_checked_engine(const ModuleFactory& factory,
                                            const device::Placement& placement,
                                            const Options& options) {
  std::optional<RandomState> before;
  const auto noting_draws = [&](c10::Device device) {
    if (!before) before.emplace(std::vector{device});
    return factory(device);
  };
  auto engine = Engine::make(noting_draws, placement, options);
  if (!options.self_check || !engine->may_divide(engine->ranks()) || options.shards == 1)
    return engine;

  const RandomState after(engine->replicas().device_group().devices());
  before->restore();
  auto spares = Spares::build(*engine, factory);
  after.restore();
  if (spares) engine->set_check(std::make_unique<SelfCheck>(*engine, std::move(spares)));
  return engine;
}

}  // namespace tutti::dp::internal
