/* Calls the runtime as generated code does. The standard input is MLIR whose
 * result is twice its argument. */

#include "fp8attn-c/Session.h"
#include "fp8attn-c/Compiler.h"

#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

enum { THREADS = 4 };

static char source[1 << 16];
static const void *artifact;
static size_t artifactSize;
static Fp8attnDevice *device;
alignas(16) static const float x[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};

static Fp8attnCompilation *compile(size_t size) {
  Fp8attnCompileOptions options = {.target = "sm_90a"};
  return fp8attnCompile(source, size, &options);
}

static Fp8attnSession *enter(Fp8attnMemory memory) {
  Fp8attnSession *session;
  fp8attnErrorDestroy(fp8attnSessionCreate(device, memory, nullptr, &session));
  fp8attnSessionMakeCurrent(session);
  return session;
}

static Fp8attnTensor call(Fp8attnTensor argument, float *y) {
  Fp8attnTensor tensors[2] = {argument};
  fp8attnLinkedInferShapes(artifact, artifactSize, 1, tensors, 2);
  tensors[1].data = y;
  tensors[1].strides[0] = tensors[1].sizes[1];
  tensors[1].strides[1] = 1;
  fp8attnLinkedRun(artifact, artifactSize, 1, tensors, 2);
  return tensors[1];
}

static void show(const char *name, Fp8attnSession *session,
                 Fp8attnTensor argument) {
  alignas(16) float y[128] = {};
  Fp8attnTensor result = call(argument, y);
  Fp8attnError *error = fp8attnSessionCheck(session);
  printf("%s: %dx%d: %g %g %g: %s\n", name, (int)result.sizes[0],
         (int)result.sizes[1], y[0], y[1], y[4],
         error ? fp8attnErrorGetMessage(error) : "ok");
  fp8attnErrorDestroy(error);
}

static const Fp8attnTensor plain = {(void *)x, {2, 4}, {4, 1}};
static const Fp8attnTensor odd = {(void *)&x[11], {2, 4}, {-1, -2}};
static const Fp8attnTensor wide = {(void *)x, {1, 101}, {0, 0}};
static const Fp8attnTensor empty = {nullptr, {0, 4}, {4, 1}};

static void *work(void *right) {
  Fp8attnCompilation *own = compile(strlen(source));
  size_t size;
  const void *bytes = fp8attnCompilationGetOutput(own, &size);
  int isSame = size == artifactSize && !memcmp(bytes, artifact, size);
  fp8attnCompilationDestroy(own);
  Fp8attnSession *session = enter(FP8ATTN_MEMORY_HOST);
  for (int i = 0; i < 25; ++i) {
    float y[8];
    call(odd, y);
    *(int *)right += isSame && y[4] == 22;
  }
  fp8attnSessionDestroy(session);
  return nullptr;
}

static void repeatCalls(int rounds) {
  for (int round = 0; round < rounds; ++round) {
    fp8attnCompilationDestroy(compile(strlen(source)));
    fp8attnCompilationDestroy(compile(strlen(source) / 2));
    Fp8attnSession *session = enter(round % 2);
    alignas(16) float y[128];
    for (int i = 0; i < 10000; ++i)
      call(i % 100 == 0 ? plain : i % 2 ? empty : wide, y);
    fp8attnSessionDestroy(session);
  }
}

static size_t getHeapBytes() {
  return mallinfo2().uordblks + mallinfo2().hblkhd;
}

int main() {
  Fp8attnCompilation *compilation =
      compile(fread(source, 1, sizeof(source) - 1, stdin));
  artifact = fp8attnCompilationGetOutput(compilation, &artifactSize);
  fp8attnErrorDestroy(fp8attnDeviceOpenSimulator("sm_90a", 0, 0, &device));

  for (Fp8attnMemory memory = 0; memory <= FP8ATTN_MEMORY_DEVICE; ++memory) {
    Fp8attnSession *session = enter(memory);
    show("empty", session, empty);
    show("plain", session, plain);
    show("odd", session, odd);
    show("wide", session, wide);
    show("again", session, plain);
    fp8attnSessionDestroy(session);
  }
  Fp8attnSession *session;
  Fp8attnError *error = fp8attnSessionCreate(device, 2, nullptr, &session);
  puts(fp8attnErrorGetMessage(error));
  fp8attnErrorDestroy(error);

  repeatCalls(2);
  size_t before = getHeapBytes();
  repeatCalls(10);
  printf("100,000 calls kept %d KiB\n",
         getHeapBytes() > before ? (int)((getHeapBytes() - before) >> 10) : 0);

  pthread_t threads[THREADS];
  int right[THREADS] = {};
  for (int i = 0; i < THREADS; ++i)
    pthread_create(&threads[i], nullptr, work, &right[i]);
  for (int i = 0; i < THREADS; ++i) {
    pthread_join(threads[i], nullptr);
    printf("thread: %d right\n", right[i]);
  }
  fp8attnDeviceDestroy(device);
  fp8attnCompilationDestroy(compilation);
  return 0;
}
