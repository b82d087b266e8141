/* Test data for the examples, and attention in double precision. */

#ifndef FP8ATTN_EXAMPLES_REFERENCE_H
#define FP8ATTN_EXAMPLES_REFERENCE_H

#include "fp8attn-c/Runtime.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

constexpr int TOKENS = 150;
constexpr int HEADS = 2;
constexpr int CHANNELS = 64;

typedef float Tensor[TOKENS][HEADS][CHANNELS];

static void exitOn(Fp8attnError *error) {
  if (!error)
    return;
  fprintf(stderr, "error: %s\n", fp8attnErrorGetMessage(error));
  exit(1);
}

/* GPU 0, or the simulator where there is none. */
static Fp8attnDevice *openDevice() {
  int32_t gpus;
  Fp8attnDevice *device;
  exitOn(fp8attnGetCudaDeviceCount(&gpus));
  exitOn(gpus ? fp8attnDeviceOpenCuda(0, &device)
              : fp8attnDeviceOpenSimulator("sm_90a", FP8ATTN_COMPLETION_RANDOM,
                                           0, &device));
  printf("device: %s\n", fp8attnDeviceGetName(device));
  return device;
}

static void fillRandom(Tensor tensor) {
  for (int i = 0; i < TOKENS; ++i)
    for (int h = 0; h < HEADS; ++h)
      for (int c = 0; c < CHANNELS; ++c)
        tensor[i][h][c] = 2.0f * (float)rand() / (float)RAND_MAX - 1;
}

/* Prints how far `out` is from causal attention, and gives the exit status. The
 * error includes that of rounding Q, K and V to FP8. */
static int compare(Tensor q, Tensor k, Tensor v, double scale, Tensor out) {
  double error = 0, norm = 0;
  for (int i = 0; i < TOKENS; ++i)
    for (int h = 0; h < HEADS; ++h) {
      double total = 0, sums[CHANNELS] = {};
      for (int j = 0; j <= i; ++j) {
        double score = 0;
        for (int c = 0; c < CHANNELS; ++c)
          score += scale * q[i][h][c] * k[j][h][c];
        total += exp(score);
        for (int c = 0; c < CHANNELS; ++c)
          sums[c] += exp(score) * v[j][h][c];
      }
      for (int c = 0; c < CHANNELS; ++c) {
        error += pow(out[i][h][c] - sums[c] / total, 2);
        norm += pow(sums[c] / total, 2);
      }
    }
  printf("relative L2 error: %.1f%%\n", 100 * sqrt(error / norm));
  return sqrt(error / norm) < 0.06 ? 0 : 1;
}

#endif /* FP8ATTN_EXAMPLES_REFERENCE_H */
