import models

import harness

q, k, v = harness.tensors(64, head_size=64)
builder = models.Builder()
builder.save("model.onnx", builder.attention(*builder.operands()))
