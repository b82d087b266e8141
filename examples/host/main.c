/* Calls the compiled layer in a session, and checks the result. */

#include "../reference.h"
#include "fp8attn-c/Session.h"

/* MLIR's descriptor of a memref. */
typedef struct Buffer {
  void *allocated, *aligned;
  int64_t offset, sizes[4], strides[4];
} Buffer;

void _mlir_ciface_layer(Buffer *queries, Buffer *keys, Buffer *values,
                        float gain, Buffer *output);

int main() {
  enum { Q, K, V, OUT, COUNT };
  constexpr int ROW = HEADS * CHANNELS;
  constexpr int ALL = TOKENS * ROW;
  static Tensor data[COUNT];
  Buffer buffers[COUNT];
  for (int i = 0; i < COUNT; ++i) {
    fillRandom(data[i]);
    buffers[i] = (Buffer){.aligned = data[i],
                          .sizes = {1, TOKENS, HEADS, CHANNELS},
                          .strides = {ALL, ROW, CHANNELS, 1}};
  }

  Fp8attnDevice *device = openDevice();
  Fp8attnSession *session;
  exitOn(fp8attnSessionCreate(device, FP8ATTN_MEMORY_HOST, /*stream=*/nullptr,
                              &session));
  fp8attnSessionMakeCurrent(session);
  constexpr float gain = 0.25f;
  _mlir_ciface_layer(&buffers[Q], &buffers[K], &buffers[V], gain,
                     &buffers[OUT]);
  exitOn(fp8attnSessionCheck(session));
  fp8attnSessionDestroy(session);
  fp8attnDeviceDestroy(device);
  return compare(data[Q], data[K], data[V], gain, data[OUT]);
}
