// LLVM's OpenMP runtime never frees one small block of its own.
// NOLINTNEXTLINE
extern "C" const char* __lsan_default_suppressions() { return "leak:___kmp_allocate\n"; }
