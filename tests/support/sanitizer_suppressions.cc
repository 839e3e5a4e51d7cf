// LLVM's OpenMP runtime never frees one small block of its own.
// NOLINTNEXTLINE
extern "C" const char* __lsan_default_suppressions() { return "leak:___kmp_allocate\n"; }

// Every operator sets one flag, always to true, on the nodes of its inputs, and replicas share some
// nodes. The sanitizer sees that only in a custom function, whose code is compiled here.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" const char* __tsan_default_suppressions() {
  return "race:torch::autograd::Node::topological_nr\n";
}
