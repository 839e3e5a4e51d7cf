#include "tutti/internal/app/progress.h"

#include <cmath>
#include <indicators/progress_bar.hpp>
#include <utility>

namespace tutti::app {
namespace {

constexpr std::chrono::milliseconds kRedrawInterval(100);

}  // namespace

Progress::Progress(std::string title, int64_t total, const ProgressOptions& options)
    : title_(std::move(title)),
      total_(total),
      options_(options),
      done_(options.done),
      start_(std::chrono::steady_clock::now()),
      last_shown_(start_) {
  if (!options_.visible || !options_.terminal || total_ <= 0) return;
  namespace option = indicators::option;
  bar_ = std::make_unique<indicators::ProgressBar>(
      option::BarWidth{20}, option::PrefixText{title_ + " "}, option::ShowElapsedTime{true},
      option::ShowRemainingTime{true}, option::MaxProgress{total_},
      option::Stream{*options_.stream});
  bar_->set_progress(done_);
}

Progress::~Progress() {
  if (bar_) *options_.stream << "\r\033[K" << std::flush;
}

void Progress::advance() {
  ++done_;
  const auto now = std::chrono::steady_clock::now();
  const auto interval = bar_ ? kRedrawInterval : options_.line_interval;
  // The caller reports the end; a full bar would also stay on the screen.
  if (!options_.visible || done_ >= total_ || now - last_shown_ < interval) return;
  last_shown_ = now;
  const std::string status =
      std::to_string(done_) + "/" + std::to_string(total_) + (note_.empty() ? "" : ", " + note_);
  if (bar_) {
    bar_->set_option(indicators::option::PostfixText{status});
    bar_->set_progress(done_);
  } else {
    const double seconds = std::chrono::duration<double>(now - start_).count();
    const auto left = std::llround(seconds * (total_ - done_) / (done_ - options_.done));
    *options_.stream << title_ + ": " + status +
                            (left > 0 ? ", about " + std::to_string(left) + " s left\n" : "\n")
                     << std::flush;
  }
}

void Progress::set_note(std::string note) { note_ = std::move(note); }

}  // namespace tutti::app
