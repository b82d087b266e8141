/*===- Compiler.h - Compiling MLIR text from C --------------------*- C -*-===*\
|*                                                                            *|
|* The compiler needs no GPU. Every function may be called from any thread.   *|
|*                                                                            *|
\*===----------------------------------------------------------------------===*/

#ifndef FP8ATTN_C_COMPILER_H
#define FP8ATTN_C_COMPILER_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum Fp8attnEmit {
  /* What fp8attnProgramLoad takes. */
  FP8ATTN_EMIT_ARTIFACT = 0,
  /* The lowered module, as MLIR text. */
  FP8ATTN_EMIT_NVVM = 1,
  FP8ATTN_EMIT_PTX = 2,
  FP8ATTN_EMIT_CUBIN = 3
} Fp8attnEmit;

/* Every field but `target` may be NULL or zero. */
typedef struct Fp8attnCompileOptions {
  /* Such as "sm_90a". An artifact may have several, separated by commas. */
  const char *target;
  /* More options of --attn-to-nvvm, as "name=value name=value". */
  const char *pipelineOptions;
  /* The file name in diagnostics. */
  const char *sourceName;
  /* By default $FP8ATTN_PTXAS, else the one that pip installed with this
   * library, else the first in $PATH, $CUDA_HOME/bin and /usr/local/cuda/bin.
   */
  const char *ptxas;
  /* Keeps artifacts between processes. It is created, private to the user. */
  const char *cacheDirectory;
  /* An Fp8attnEmit. */
  int32_t emit;
} Fp8attnCompileOptions;

typedef struct Fp8attnCompilation Fp8attnCompilation;

/* Never returns NULL. The result owns everything that its getters return. */
Fp8attnCompilation *fp8attnCompile(const char *source, size_t size,
                                   const Fp8attnCompileOptions *options);
void fp8attnCompilationDestroy(Fp8attnCompilation *compilation);

/* NULL if the compilation failed. */
const void *fp8attnCompilationGetOutput(const Fp8attnCompilation *compilation,
                                        size_t *size);
/* Errors, warnings and remarks, with their locations; may be empty. */
const char *
fp8attnCompilationGetDiagnostics(const Fp8attnCompilation *compilation);
/* Each kernel's registers and memory, from ptxas; empty if it did not run. */
const char *fp8attnCompilationGetReport(const Fp8attnCompilation *compilation);

/* Every field may be NULL. */
typedef struct Fp8attnExplainOptions {
  /* "sm_90a" by default. */
  const char *target;
  /* Quantizes the operands that the graph leaves unquantized. */
  const char *recipe;
  /* The row-major elements of the value of that name, with a byte for each
   * boolean, or NULL if it is no constant. They need to last only until the
   * next call. Only masks and biases are asked for, so the graph's text can
   * leave the weights out. */
  const void *(*readConstant)(void *userData, const char *name, size_t *size);
  void *userData;
} Fp8attnExplainOptions;

/* Finds the attentions in a function of upstream and unregistered ops, whose
 * values are named by their locations. The output is JSON: for each attention,
 * either a function for fp8attnCompile and its place in the graph, or why there
 * is none. Never returns NULL. */
Fp8attnCompilation *fp8attnExplain(const char *graph, size_t size,
                                   const Fp8attnExplainOptions *options);

/* The named scale recipes. NULL if `index` is past the last. */
const char *fp8attnGetRecipeName(size_t index);
/* How a recipe scales operand 0 (Q), 1 (K) or 2 (V), as the text of an attn
 * attribute. NULL if either index is out of range. */
const char *fp8attnGetRecipeScaling(size_t index, size_t operand);

#ifdef __cplusplus
}
#endif

#endif /* FP8ATTN_C_COMPILER_H */
