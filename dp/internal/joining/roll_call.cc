#include "tutti/dp/internal/joining/roll_call.h"

#include <c10/util/StringUtil.h>

#include <algorithm>
#include <cstdint>
#include <exception>
#include <optional>
#include <random>
#include <stdexcept>
#include <thread>

#include "tutti/dp/internal/joining/store_text.h"
#include "tutti/dp/internal/joining/wait_log.h"
#include "tutti/internal/base/errors.h"
#include "tutti/internal/base/text.h"

// Rank 0 first names its job, and nobody else writes before they have found their own there.
// The keys of a round, in the order in which they are written:
//   cards      Each process appends its card: its rank, a random number and its note.
//   roster     Rank 0's choice of a card for each rank.
//   confirmed  Each process that finds its card in the roster appends it again. This shows that it
//              outlived the wait for the others.
//   closed     Rank 0 has seen all confirm.
// Meanwhile rank 0 keeps rewriting `status`, which says that it lives, and whom it waits for.
namespace tutti::dp::internal {
namespace {

using Clock = std::chrono::steady_clock;

// The job of the newest rank 0, and the last one whose ranks have all met.
constexpr const char* kCallingJob = "tutti/calling";
constexpr const char* kMetJob = "tutti/met";
constexpr const char* kNewestRound = "tutti/round";
constexpr std::chrono::milliseconds kLongestPause(50);
// A status that has not changed for this long was left by a rank 0 that is gone.
constexpr std::chrono::seconds kStatusLife(3);

std::string after_space(const std::string& text) { return text.substr(text.find(' ') + 1); }

class RollCall {
 public:
  RollCall(c10d::Store& store, const Attendee& attendee) : store_(store), own_(attendee) {
    std::random_device random;
    card_ = c10::str(own_.rank, " ", random(), "-", random(), " ", own_.note);
  }

  // Does what can be done without waiting, and returns the roll if it is complete.
  std::optional<Roll> advance() {
    if (!(own_.rank == 0 ? lead() : follow())) return std::nullopt;
    Roll roll{.prefix = key("keys"), .notes = {}};
    for (const auto& card : roster_) roll.notes.push_back(after_space(after_space(card)));
    return roll;
  }

  const std::string& absent() const { return absent_; }
  // Whether it has seen a round that others could still enter.
  bool has_begun() const { return has_begun_; }

 private:
  // With the size in it, ranks that disagree on the size never meet.
  std::string key(const char* name) const {
    return c10::str("tutti/", round_, "/", own_.size, "/", name);
  }

  // The last card of each rank under a key. Empty for a rank that has none.
  std::vector<std::string> read_cards(const char* name) const {
    std::vector<std::string> cards(own_.size);
    const std::string text = read_text(store_, key(name));
    for (const auto line : base_internal::split(text, '\n')) {
      if (const auto rank = base_internal::parse_int(line.substr(0, line.find(' ')))) {
        cards.at(*rank) = line;
      }
    }
    return cards;
  }

  void enter(int64_t round) {
    round_ = round;
    roster_.clear();
    status_.clear();
    heard_.reset();
    has_begun_ = store_.check({key("status")}) && !store_.check({key("closed")});
    append_line(store_, key("cards"), card_);
  }

  // Whether every rank has a card. If not, tells the others who is absent.
  bool are_all_there(const std::vector<std::string>& cards) {
    std::vector<bool> present;
    for (const auto& card : cards) present.push_back(!card.empty());
    const std::string absent = name_absent(present);
    if (absent.empty()) return true;
    absent_ = absent;
    store_.set(key("status"), c10::str(++beats_, " ", absent));
    return false;
  }

  bool lead() {
    // A card that differs from the roster's is that of a process that has replaced a dead one.
    if (round_ == 0 || (!roster_.empty() && read_cards("cards") != roster_)) {
      store_.set(kCallingJob, format_job(own_.job));
      enter(store_.add(kNewestRound, 1));
    }
    if (roster_.empty()) {
      const auto cards = read_cards("cards");
      if (!are_all_there(cards)) return false;
      roster_ = cards;
      store_.set(key("roster"), c10::Join("\n", roster_));
      append_line(store_, key("confirmed"), card_);
    }
    if (!are_all_there(read_cards("confirmed"))) return false;
    store_.set(kMetJob, format_job(own_.job));
    store_.set(key("closed"), std::string("yes"));
    return true;
  }

  // False until this job's rank 0 has come.
  bool is_called() const {
    const std::string calling = read_text(store_, kCallingJob);
    if (calling.empty()) return false;
    const JobIdentity theirs = parse_job(calling);
    if (is_same_job(theirs, own_.job)) return true;
    if (own_.store_is_reused && read_text(store_, kMetJob) == calling) return false;
    throw OtherJob(
        c10::str("its job is ", own_.job.name, ", and rank 0's is ",
                 theirs.name == own_.job.name ? "the same in another folder" : theirs.name));
  }

  bool follow() {
    if (!is_called()) return false;
    if (const int64_t newest = store_.add(kNewestRound, 0); newest != round_) enter(newest);
    if (roster_.empty() && store_.check({key("roster")})) {
      roster_ = read_cards("roster");
      if (roster_[own_.rank] == card_) append_line(store_, key("confirmed"), card_);
    }
    if (!roster_.empty() && roster_[own_.rank] == card_ && store_.check({key("closed")}))
      return true;

    const std::string status = read_text(store_, key("status"));
    if (!status_.empty() && status != status_) heard_ = Clock::now();
    status_ = status;
    has_begun_ = has_begun_ || heard_.has_value();
    absent_ = heard_ && Clock::now() - *heard_ < kStatusLife ? after_space(status) : "rank 0";
    return false;
  }

  c10d::Store& store_;
  const Attendee& own_;
  std::string card_;
  int64_t round_ = 0;
  bool has_begun_ = false;
  std::vector<std::string> roster_;
  std::string absent_ = "rank 0";
  int64_t beats_ = 0;
  std::string status_;
  std::optional<Clock::time_point> heard_;
};

}  // namespace

Roll call_roll(c10d::Store& store, const Attendee& attendee, Clock::time_point deadline) {
  RollCall call(store, attendee);
  Reminder reminder;
  for (std::chrono::milliseconds pause(1);; pause = std::min(2 * pause, kLongestPause)) {
    try {
      if (auto roll = call.advance()) return *roll;
    } catch (const OtherJob&) {
      throw;
    } catch (const std::exception& error) {
      const auto text = c10::str("the store on rank 0's machine closed during the wait for ",
                                 call.absent(), " (", base_internal::message_of(error), ")");
      if (!call.has_begun() && attendee.rank != 0 && !attendee.store_is_reused)
        throw StoreLeft(text);
      throw std::runtime_error(text);
    }
    if (Clock::now() > deadline) throw std::runtime_error(call.absent() + " did not come");
    if (reminder.is_due()) reminder.log(attendee.rank, call.absent(), attendee.call);
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace tutti::dp::internal
