/*===- Session.h - Running the code of a host compiler ------------*- C -*-===*\
|*                                                                            *|
|* The calls that --attn-link generates run in the thread's current session,  *|
|* which chooses their device and stream, and keeps their programs and their  *|
|* workspace. See docs/embedding.md.                                          *|
|*                                                                            *|
\*===----------------------------------------------------------------------===*/

#ifndef FP8ATTN_C_SESSION_H
#define FP8ATTN_C_SESSION_H

#include "fp8attn-c/Runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Where the generated code keeps its tensors. */
typedef enum Fp8attnMemory {
  /* A call copies them to the device and back, and waits for that. A tensor
   * that turns out to be in the device's memory is used in place. */
  FP8ATTN_MEMORY_HOST = 0,
  /* A call only enqueues its launches on the stream. */
  FP8ATTN_MEMORY_DEVICE = 1
} Fp8attnMemory;

/* Serves one thread at a time. */
typedef struct Fp8attnSession Fp8attnSession;

/* `memory` is an Fp8attnMemory, and `stream` a CUstream. */
Fp8attnError *fp8attnSessionCreate(Fp8attnDevice *device, int32_t memory,
                                   void *stream, Fp8attnSession **session);
/* Its launches must have finished, and no other thread may have it current. */
void fp8attnSessionDestroy(Fp8attnSession *session);

/* Sets this thread's session, and returns the previous one. Without a session,
 * calls take host memory, run on GPU 0 or on the simulator that
 * $FP8ATTN_SIMULATE names, and print their errors. */
Fp8attnSession *fp8attnSessionMakeCurrent(Fp8attnSession *session);

/* The first error since the last check. The results of a failed call are NaN
 * in host memory, and unwritten in device memory. */
Fp8attnError *fp8attnSessionCheck(Fp8attnSession *session);

/* What generated code calls. `key` is a hash of the artifact, and the tensors
 * are as for fp8attnProgramRun. The first writes the results' sizes, even for a
 * call that will fail. */
void fp8attnLinkedInferShapes(const void *artifact, size_t size, uint64_t key,
                              Fp8attnTensor *tensors, size_t count);
void fp8attnLinkedRun(const void *artifact, size_t size, uint64_t key,
                      const Fp8attnTensor *tensors, size_t count);

#ifdef __cplusplus
}
#endif

#endif /* FP8ATTN_C_SESSION_H */
