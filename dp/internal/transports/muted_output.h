#pragma once

namespace tutti::dp::internal {

// While any of these lives, std::cout drops what muted threads write, and passes on the rest.
class OutputFilter {
 public:
  OutputFilter();
  OutputFilter(const OutputFilter&) = delete;
  ~OutputFilter();

  static void mute_this_thread();
};

}  // namespace tutti::dp::internal
