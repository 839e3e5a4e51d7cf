#include "tutti/dp/internal/check/spares.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <bit>
#include <set>
#include <utility>

#include "tutti/dp/internal/replicas/random_state.h"
#include "tutti/dp/internal/workers/rehearsal.h"
#include "tutti/internal/base/errors.h"
#include "tutti/internal/base/require.h"

namespace tutti::dp::internal {
namespace {

uint64_t word_at(const std::string& bytes, size_t place) {
  uint64_t word = 0;
  bytes.copy(reinterpret_cast<char*>(&word), sizeof(word), place);
  return word;
}

bool may_be_address(uint64_t word) { return word >> 16 > 0 && word >> 56 == 0 && word % 8 == 0; }

// The 1st, 2nd, 4th, 16th, 64th and so on.
bool is_due(uint64_t count) {
  return count == 2 || (std::has_single_bit(count) && std::countr_zero(count) % 2 == 0);
}

std::vector<const void*> parts_of(const Inventory& inventory) {
  std::vector<const void*> parts(inventory.modules.begin(), inventory.modules.end());
  for (const auto* list : {&inventory.parameters, &inventory.buffers}) {
    for (const auto& tensor : list->tensors) parts.push_back(tensor.unsafeGetTensorImpl());
  }
  return parts;
}

}  // namespace

std::shared_ptr<Engine> Spares::build(Engine& wrapper, const ModuleFactory& factory) {
  const ReplicaSet& replicas = wrapper.replicas();
  const c10::Device device = replicas.master_device();
  const Inventory& master = replicas.inventory(0);
  const auto strays = [&](const at::Tensor& tensor) { return tensor.device() != device; };
  // A factory that is called once may keep its model, as the one to train.
  if (std::ranges::any_of(master.parameters.tensors, strays) ||
      (replicas.size() == 1 && replicas.module(0).is_held_elsewhere()))
    return nullptr;

  std::set<const void*> taken;
  for (size_t replica = 0; replica < replicas.size(); ++replica) {
    for (const void* part : parts_of(replicas.inventory(replica))) taken.insert(part);
  }
  const auto without_tensors = [&](c10::Device where) {
    auto module = factory(where);
    const Inventory inventory = module->inventory();
    for (const auto* list : {&inventory.parameters, &inventory.buffers}) {
      for (const auto& tensor : list->tensors)
        base_internal::require(!taken.contains(tensor.unsafeGetTensorImpl()),
                               "the factory gave a tensor again");
    }
    module->move_to(where);
    drop_tensors_of(inventory);
    return module;
  };
  Rehearsal rehearsal;
  const Rehearsal::Scope scope(&rehearsal);
  std::shared_ptr<Engine> engine;
  base_internal::attempt([&] {
    engine = Engine::make(without_tensors, {.devices = {device, device}, .reason = {}},
                          {.pad_value = wrapper.options().pad_value, .self_check = false});
  });
  return engine;
}

Spares::Spares(Engine& wrapper, std::shared_ptr<Engine> engine)
    : wrapper_(wrapper),
      engine_(std::move(engine)),
      own_members_(engine_->replicas().module(0).member_bytes()) {
  accept_members();
}

bool Spares::has_own_layers() const {
  const auto& modules = wrapper_.replicas().inventory(0).modules;
  return modules.empty() || !std::all_of(modules.begin() + 1, modules.end(),
                                         [](const auto* layer) { return is_stock(*layer); });
}

void Spares::for_each_replica(const std::function<void(size_t)>& change,
                              const std::function<void()>& run) {
  notice_edits();
  ReplicaSet& replicas = wrapper_.replicas();
  ReplicaSet& spares = engine_->replicas();
  const auto drop = c10::make_scope_exit([&] { spares.drop_tensors(); });
  base_internal::attempt([&] {
    spares.imitate(replicas, [](const at::Tensor& tensor, size_t /*place*/) { return tensor; });
  });
  const auto parts = parts_of(replicas.inventory(0));
  const RandomState before(replicas.device_group().devices());
  run();

  const std::string members = members_;
  accept_members();
  if (members == members_ && parts == parts_of(replicas.inventory(0)) && !has_own_layers()) {
    has_missed_visit_ = true;
    return;
  }
  const RandomState after(replicas.device_group().devices());
  before.restore();
  const bool were_unchanged = are_unchanged();
  Rehearsal rehearsal;
  const Rehearsal::Scope scope(&rehearsal);
  if (base_internal::attempt(
          [&] { spares.for_each_spare([&](size_t spare) { change(replicas.size() + spare); }); }))
    may_run_ = false;
  after.restore();
  if (were_unchanged) own_members_ = spares.module(0).member_bytes();
}

int64_t Spares::notice_edits() {
  const std::string before = std::exchange(members_, wrapper_.replicas().module(0).member_bytes());
  if (before == members_) return edits_;
  bool is_news = false;
  for (size_t place = 0; place < members_.size(); place += sizeof(uint64_t)) {
    const uint64_t word = word_at(members_, place);
    if (word == word_at(before, place)) continue;
    is_news |= is_due(++changes_[place]);
    // A lone master may be given a pointer by itself.
    if (wrapper_.replicas().size() == 1 && may_be_address(word) &&
        word_at(own_members_, place) == 0)
      may_run_ = false;
  }
  return edits_ += is_news ? 1 : 0;
}

}  // namespace tutti::dp::internal
