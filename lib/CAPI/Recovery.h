//===- Recovery.h - Surviving what would abort the host ---------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CAPI_RECOVERY_H
#define FP8ATTN_LIB_CAPI_RECOVERY_H

#include "llvm/ADT/STLFunctionalExtras.h"

namespace fp8attn {

/// Runs `work`, and abandons it where it would abort; its memory then leaks.
/// Returns null, or the reason, which lasts until this thread's next call.
const char *recoverFrom(llvm::function_ref<void()> work);

} // namespace fp8attn

#endif // FP8ATTN_LIB_CAPI_RECOVERY_H
