#pragma once

#include <c10/core/Scalar.h>

#include <cstddef>
#include <span>
#include <string_view>

namespace tutti::train::internal {

// Python's arithmetic on sizes. It throws c10::Error on overflow and on a division by zero.
using Arithmetic = c10::Scalar (*)(std::span<const c10::Scalar>);

// By a sign such as "//", or by a name of Python, torch or SymPy, with or without its module. Null
// unless there is one that takes `count` operands.
Arithmetic find_arithmetic(std::string_view name, size_t count);

}  // namespace tutti::train::internal
