#include "tutti/tests/support/fuzzing.h"

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <string>

namespace tutti::testing {
namespace {

namespace fs = std::filesystem;

struct Scratch {
  Scratch() {
    std::string name = fs::temp_directory_path() / "tutti-fuzz-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) std::abort();
    path = name;
  }
  ~Scratch() { fs::remove_all(path); }

  fs::path path;
};

const fs::path& scratch() {
  static const Scratch folder;
  return folder.path;
}

}  // namespace

fs::path unpack_input(std::span<const uint8_t> input, const std::vector<std::string_view>& names) {
  const std::string_view bytes(reinterpret_cast<const char*>(input.data()), input.size());
  size_t start = 0;
  for (const std::string_view name : names) {
    fs::remove(scratch() / name);
    if (start > bytes.size()) continue;
    const size_t end =
        name == names.back() ? bytes.size() : std::min(bytes.find('\f', start), bytes.size());
    std::ofstream(scratch() / name, std::ios::binary) << bytes.substr(start, end - start);
    start = end + 1;
  }
  return scratch();
}

void check_refusal(const std::exception& error) {
  if (std::string_view(error.what()).find(scratch().string()) != std::string_view::npos) return;
  std::cerr << "This message names no file: " << error.what() << '\n';
  std::abort();
}

}  // namespace tutti::testing
