#pragma once

#include <string>

namespace tutti::io {

// A text file's bytes as UTF-8, with "\n" for every line end and without byte order marks.
std::string plain_text(std::string bytes);

}  // namespace tutti::io
