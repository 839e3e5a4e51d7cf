#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

// JSON from users' files. The library's own errors and limits are not fit for users, so reading
// goes through these functions.
namespace tutti::io {

using Json = nlohmann::json;

// Parses text from a file. Throws std::runtime_error, with a reason fit for users, if it is not
// JSON or nests deeper than 64 levels.
Json parse_json(std::string_view text);

// Parses a file of up to 16 MiB. The message of what it throws starts with the path.
Json read_json(const std::filesystem::path& path);

// The reason in one of the JSON library's exceptions, without its identifier.
std::string json_reason(const Json::exception& error);

}  // namespace tutti::io
