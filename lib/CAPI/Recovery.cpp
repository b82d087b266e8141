//===- Recovery.cpp - Surviving what would abort the host -----------------===//
//
// The library's LLVM and C++ runtime are private, so their ways to end the
// process are ours to redirect: by LLVM's handlers, and by the linker's --wrap.
// CrashRecoveryContext would take over the host's signals too.
//
//===----------------------------------------------------------------------===//

#include "Recovery.h"

#include "llvm/Support/ErrorHandling.h"

#include <csetjmp>
#include <cstdio>
#include <mutex>
#include <utility>

static thread_local std::jmp_buf *recovery = nullptr;
static thread_local char reason[1024];

/// Returns only if this thread has nothing to abandon. It does not allocate.
static void abandon(const char *what, const char *detail = "") {
  if (!recovery)
    return;
  std::snprintf(reason, sizeof(reason), "%s%s", what, detail);
  std::longjmp(*recovery, 1);
}

constexpr const char *kOutOfMemory = "the compiler ran out of memory";

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
[[noreturn]] void __real_abort();
[[noreturn]] void __real___assert_fail(const char *, const char *, unsigned,
                                       const char *);
[[noreturn]] void __real___cxa_throw(void *, void *, void (*)(void *));

void __wrap_abort() {
  abandon("the compiler gave up; this is a bug in fp8attn");
  __real_abort();
}

void __wrap___assert_fail(const char *condition, const char *file,
                          unsigned line, const char *function) {
  abandon("the compiler has a bug: it assumed ", condition);
  __real___assert_fail(condition, file, line, function);
}

/// Only the C++ runtime throws here, when it cannot make room.
void __wrap___cxa_throw(void *exception, void *type, void (*destroy)(void *)) {
  abandon(kOutOfMemory);
  __real___cxa_throw(exception, type, destroy);
}
}
// NOLINTEND(readability-identifier-naming)

static void installHandlers() {
  llvm::install_fatal_error_handler([](void *, const char *message, bool) {
    abandon("LLVM failed: ", message);
    std::fprintf(stderr, "LLVM ERROR: %s\n", message);
  });
  llvm::install_bad_alloc_error_handler([](void *, const char *, bool) {
    abandon(kOutOfMemory);
    __real_abort();
  });
}

const char *fp8attn::recoverFrom(llvm::function_ref<void()> work) {
  static std::once_flag installed;
  std::call_once(installed, installHandlers);
  std::jmp_buf point;
  std::jmp_buf *outer = std::exchange(recovery, &point);
  if (setjmp(point)) {
    recovery = outer;
    return reason;
  }
  work();
  recovery = outer;
  return nullptr;
}
