/* Compiles causal attention, runs it, and checks the result. */

#include "../reference.h"
#include "fp8attn-c/Compiler.h"

static const char source[] = {
#embed "attention.mlir"
};

static Fp8attnProgram *compileFor(Fp8attnDevice *device) {
  Fp8attnCompileOptions options = {.target = fp8attnDeviceGetTarget(device)};
  Fp8attnCompilation *compilation =
      fp8attnCompile(source, sizeof(source), &options);
  fputs(fp8attnCompilationGetDiagnostics(compilation), stderr);
  size_t size;
  const void *artifact = fp8attnCompilationGetOutput(compilation, &size);
  if (!artifact)
    exit(1);
  Fp8attnProgram *program;
  exitOn(fp8attnProgramLoad(device, artifact, size, &program));
  fp8attnCompilationDestroy(compilation);
  return program;
}

int main() {
  enum { Q, K, V, OUT, COUNT };
  static Tensor data[COUNT];
  Fp8attnDevice *device = openDevice();
  Fp8attnProgram *program = compileFor(device);

  /* The axes are batch, heads, tokens and channels; strides give the layout. */
  const Fp8attnTensor view = {
      .sizes = {1, HEADS, TOKENS, CHANNELS},
      .strides = {0, CHANNELS, (int64_t)HEADS * CHANNELS, 1}};
  Fp8attnTensor tensors[COUNT] = {view, view, view};
  size_t workspaceBytes;
  exitOn(fp8attnProgramInferShapes(program, tensors, COUNT, &workspaceBytes));
  tensors[OUT] = view;

  void *workspace;
  exitOn(fp8attnDeviceAllocate(device, workspaceBytes, &workspace));
  for (int i = 0; i < COUNT; ++i)
    exitOn(fp8attnDeviceAllocate(device, sizeof(Tensor), &tensors[i].data));
  for (int i = Q; i <= V; ++i) {
    fillRandom(data[i]);
    exitOn(fp8attnDeviceCopy(device, tensors[i].data, data[i], sizeof(Tensor)));
  }
  exitOn(fp8attnProgramRun(program, tensors, COUNT, workspace, workspaceBytes,
                           /*stream=*/nullptr));
  exitOn(
      fp8attnDeviceCopy(device, data[OUT], tensors[OUT].data, sizeof(Tensor)));

  for (int i = 0; i < COUNT; ++i)
    fp8attnDeviceDeallocate(device, tensors[i].data);
  fp8attnDeviceDeallocate(device, workspace);
  fp8attnProgramDestroy(program);
  fp8attnDeviceDestroy(device);
  return compare(data[Q], data[K], data[V], 0.125, data[OUT]);
}
