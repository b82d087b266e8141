/* Drives the C API on the simulator, and prints what api.test checks. */

#include "fp8attn-c/Compiler.h"
#include "fp8attn-c/Runtime.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static Fp8attnDevice *device;
static Fp8attnProgram *program;

static void show(const char *label, Fp8attnError *error) {
  printf("%s: %s\n", label, error ? fp8attnErrorGetMessage(error) : "ok");
  fp8attnErrorDestroy(error);
}

typedef struct Call {
  alignas(FP8ATTN_WORKSPACE_ALIGNMENT) char workspace[512];
  float x[24], y[12];
  Fp8attnTensor tensors[2];
} Call;

/* x is three rows of four, eight apart. */
static void prepare(Call *call) {
  memset(call, 0xFF, sizeof(*call));
  for (int i = 0; i < 24; ++i)
    call->x[i] = (float)i;
  call->tensors[0] = (Fp8attnTensor){call->x, {3, 4}, {8, 1}};
  call->tensors[1] = (Fp8attnTensor){call->y, {3, 4}, {4, 1}};
}

static Fp8attnError *run(Call *call) {
  return fp8attnProgramRun(program, call->tensors, 2, call->workspace, 256,
                           nullptr);
}

/* Runs after `change` has altered the call, whose tensors are x and y. */
#define TRY(label, change)                                                     \
  do {                                                                         \
    Call call;                                                                 \
    prepare(&call);                                                            \
    Fp8attnTensor *x = call.tensors, *y = x + 1;                               \
    change;                                                                    \
    show(label, run(&call));                                                   \
    printf("  y: %g %g %g\n", call.y[1], call.y[4], call.y[11]);               \
    (void)y;                                                                   \
  } while (0)

static void testRun() {
  TRY("strided", );
  TRY("broadcast", x->strides[0] = 0);
  TRY("unit axis", (x->sizes[0] = y->sizes[0] = 1, x->strides[0] = -7));
  TRY("empty", (x->sizes[0] = y->sizes[0] = 0, x->data = y->data = nullptr));
  TRY("shape", y->sizes[1] = 5);
  TRY("negative size", x->sizes[0] = -3);
  TRY("null", x->data = nullptr);
  TRY("address", x->data = call.x + 1);
  TRY("inner stride", x->strides[1] = 2);
  TRY("outer stride", x->strides[0] = 6);
  TRY("two unit strides", x->strides[0] = 1);
  TRY("negative stride", x->strides[0] = -8);
  TRY("huge stride", x->strides[0] = INT64_MAX / 4);
  TRY("TMA stride", x->strides[0] = INT64_C(1) << 38);
  TRY("broadcast result", y->strides[0] = 0);
  TRY("grid", x->sizes[0] = y->sizes[0] = INT64_C(1) << 31);

  Call call;
  prepare(&call);
  show("count",
       fp8attnProgramRun(program, call.tensors, 1, nullptr, 0, nullptr));
  show("small workspace", fp8attnProgramRun(program, call.tensors, 2,
                                            call.workspace, 255, nullptr));
  show("odd workspace", fp8attnProgramRun(program, call.tensors, 2,
                                          call.workspace + 16, 256, nullptr));
  show("no program",
       fp8attnProgramRun(nullptr, call.tensors, 2, nullptr, 0, nullptr));
}

static void testShapes() {
  const Fp8attnTensorInfo *info;
  for (size_t i = 0; (info = fp8attnProgramGetTensorInfo(program, i)); ++i)
    printf("%s %s: %s of %d bytes, rank %d, sizes %d %d\n",
           i < fp8attnProgramGetNumArguments(program) ? "argument" : "result",
           info->name, info->elementType, info->elementBytes, info->rank,
           (int)info->sizes[0], (int)info->sizes[1]);

  Fp8attnTensor tensors[2] = {{nullptr, {30, 7}}};
  size_t bytes;
  show("infer", fp8attnProgramInferShapes(program, tensors, 2, &bytes));
  printf("sizes %d %d, strides %d %d, workspace %zu\n",
         (int)tensors[1].sizes[0], (int)tensors[1].sizes[1],
         (int)tensors[1].strides[0], (int)tensors[1].strides[1], bytes);
  tensors[0].sizes[1] = 101;
  show("require", fp8attnProgramInferShapes(program, tensors, 2, &bytes));
}

static void *runOften(void *right) {
  for (int i = 0; i < 50; ++i) {
    Call call;
    prepare(&call);
    call.x[1] = (float)i;
    *(int *)right += !run(&call) && call.y[1] == (float)(2 * i);
  }
  return nullptr;
}

static void testThreads() {
  pthread_t threads[4];
  int right[4] = {};
  for (int i = 0; i < 4; ++i)
    pthread_create(&threads[i], nullptr, runOften, &right[i]);
  for (int i = 0; i < 4; ++i)
    pthread_join(threads[i], nullptr);
  printf("threads: %d right\n", right[0] + right[1] + right[2] + right[3]);
}

/* Returns 1 if the bytes are refused. */
static int refuses(const char *bytes, size_t size) {
  Fp8attnProgram *loaded;
  Fp8attnError *error = fp8attnProgramLoad(device, bytes, size, &loaded);
  if (loaded) {
    Fp8attnTensor tensors[2] = {{nullptr, {3, 4}}};
    size_t workspace;
    fp8attnErrorDestroy(
        fp8attnProgramInferShapes(loaded, tensors, 2, &workspace));
  }
  int refused = error != nullptr;
  fp8attnErrorDestroy(error);
  fp8attnProgramDestroy(loaded);
  return refused;
}

static void testDamage(const char *artifact, size_t size) {
  /* At an odd address. */
  char *storage = malloc(size + 1), *copy = memcpy(storage + 1, artifact, size);
  size_t prefixes = 0, flips = 0;
  for (size_t i = 0; i < size; ++i) {
    prefixes += refuses(copy, i);
    copy[i] ^= 0x44;
    flips += i % 4 == 0 && refuses(copy, size);
    copy[i] ^= 0x44;
  }
  printf("damage: %zu prefixes load, %s flips are refused, the whole %s\n",
         size - prefixes, flips ? "some" : "no",
         refuses(copy, size) ? "is refused" : "loads");
  free(storage);
}

static void testCompileErrors() {
  const Fp8attnCompileOptions options[] = {
      {.target = "sm_90a"}, {.emit = 0}, {.target = "sm_90a", .emit = 9}};
  for (int i = 0; i < 3; ++i) {
    Fp8attnCompilation *compilation =
        fp8attnCompile("nonsense", 8, &options[i]);
    if (!fp8attnCompilationGetOutput(compilation, nullptr))
      fputs(fp8attnCompilationGetDiagnostics(compilation), stdout);
    fp8attnCompilationDestroy(compilation);
  }
}

static void testNullHandles() {
  fp8attnDeviceDeallocate(nullptr, &device);
  printf("null handles: '%s%s%s%s' %zu %d\n", fp8attnDeviceGetName(nullptr),
         fp8attnDeviceGetTarget(nullptr),
         fp8attnCompilationGetDiagnostics(nullptr),
         fp8attnCompilationGetReport(nullptr),
         fp8attnProgramGetNumArguments(nullptr) +
             fp8attnProgramGetNumResults(nullptr),
         fp8attnProgramGetTensorInfo(nullptr, 0) ||
             fp8attnCompilationGetOutput(nullptr, nullptr));
}

int main() {
  static char source[1 << 16];
  size_t size = fread(source, 1, sizeof(source), stdin);
  Fp8attnCompileOptions options = {.target = "sm_90a"};
  Fp8attnCompilation *compilation = fp8attnCompile(source, size, &options);
  const void *artifact = fp8attnCompilationGetOutput(compilation, &size);
  fputs(fp8attnCompilationGetDiagnostics(compilation), stdout);

  show("completion", fp8attnDeviceOpenSimulator("sm_90a", 7, 0, &device));
  show("open", fp8attnDeviceOpenSimulator("sm_90a", 0, 0, &device));
  show("foreign", fp8attnProgramLoad(device, source, 100, &program));
  show("load", fp8attnProgramLoad(device, artifact, size, &program));
  if (!program)
    return 1;
  testDamage(artifact, size);
  /* A program needs neither of these any more. */
  fp8attnCompilationDestroy(compilation);
  fp8attnDeviceDestroy(device);

  testShapes();
  testRun();
  testThreads();
  fp8attnProgramDestroy(program);

  testCompileErrors();
  testNullHandles();
  for (size_t i = 0; fp8attnGetRecipeName(i); ++i)
    printf("recipe %s: V is %s\n", fp8attnGetRecipeName(i),
           fp8attnGetRecipeScaling(i, 2));
  return 0;
}
