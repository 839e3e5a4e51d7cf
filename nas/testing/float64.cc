// Linked into a program, this makes its models and images float64.

#include <c10/core/DefaultDtype.h>
#include <c10/util/typeid.h>

namespace {

[[maybe_unused]] const bool kSet = (c10::set_default_dtype(caffe2::TypeMeta::Make<double>()), true);

}  // namespace
