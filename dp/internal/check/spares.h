#pragma once

#include <map>
#include <memory>
#include <string>

#include "tutti/dp/internal/engine/call_check.h"

namespace tutti::dp::internal {

// Two further models from a wrapper's factory, on the master's device and in an engine of their
// own. Trials run on them, so that whatever a function does to its model leaves no trace. They have
// tensors only during a run.
//
// Plain members cannot be copied or compared, so this also keeps what is known about those.
class Spares : public CallCheck {
 public:
  // Null unless the factory gives two more models. Call it with the generators as they were when
  // the master was made.
  static std::shared_ptr<Engine> build(Engine& wrapper, const ModuleFactory& factory);
  // Null if it has none.
  static Spares* of(const Engine& wrapper) { return dynamic_cast<Spares*>(wrapper.check()); }

  Spares(Engine& wrapper, std::shared_ptr<Engine> engine);

  Engine& engine() const { return *engine_; }

  // The spares follow a change that may be one of plain members. A function that only reads, to
  // add up the replicas' counters say, should not see them.
  void for_each_replica(const std::function<void(size_t)>& change,
                        const std::function<void()>& run) override;

  // Between calls. Returns a number that grows when the master's own members have changed on it
  // alone: at the first change of each, and then ever more rarely.
  int64_t notice_edits();
  // After a call, whose changes are no such edits.
  void accept_members() { members_ = wrapper_.replicas().module(0).member_bytes(); }

  // False if the spares may lack something without which they would crash.
  bool may_run() const { return may_run_; }
  // Whether the master may have other members than they have.
  bool may_differ() const { return edits_ > 0 || has_missed_visit_ || has_own_layers(); }
  // Whether their runs have left their own members alone, as far as those can be seen.
  bool are_unchanged() const {
    return engine_->replicas().module(0).member_bytes() == own_members_;
  }
  // Whether the model has layers of the user's classes, whose members cannot be seen.
  bool has_own_layers() const;

 protected:
  Engine& wrapper_;

 private:
  std::shared_ptr<Engine> engine_;
  std::string members_;
  std::string own_members_;
  // By the place of a word in the members.
  std::map<size_t, uint64_t> changes_;
  int64_t edits_ = 0;
  bool has_missed_visit_ = false;
  bool may_run_ = true;
};

}  // namespace tutti::dp::internal
