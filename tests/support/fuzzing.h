#pragma once

#include <cstdint>
#include <exception>
#include <filesystem>
#include <span>
#include <string_view>
#include <vector>

namespace tutti::testing {

// Writes a fuzzer's input as the named files of an otherwise empty folder, which it returns. Form
// feeds separate the files; the last takes all that is left, and those with no part are absent.
std::filesystem::path unpack_input(std::span<const uint8_t> input,
                                   const std::vector<std::string_view>& names);

// Aborts unless the message names that folder or a file in it.
void check_refusal(const std::exception& error);

}  // namespace tutti::testing
