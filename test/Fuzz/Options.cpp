//===- Options.cpp - The sanitizers' settings -----------------------------===//

/// LLVM's allocators poison memory in headers, and its libraries, which are not
/// instrumented, would use it without lifting that.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" const char *__asan_default_options() {
  return "allow_user_poisoning=0";
}
