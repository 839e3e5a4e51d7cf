#pragma once

#include <string>
#include <string_view>

// A file's name may hold any bytes. These functions make it fit for a line of output or for JSON.
namespace tutti::io {

// Writes control characters, line separators and bytes that are not UTF-8 as \t, \n, \r or \xHH.
// For people to read: backslashes stay as they are.
std::string escape_controls(std::string_view text);

// Also doubles backslashes, so that `printf %b` gives the bytes back.
std::string escape(std::string_view text);

// A name as UTF-8 that no other name gives: itself if it is UTF-8 and has no "\x", else escape()'s.
std::string utf8_name(std::string_view name);

}  // namespace tutti::io
