import harness

q, k, v = (x.transpose(1, 2) for x in harness.tensors(64, head_size=64, batch=2))
lengths, offsets = harness.integers([64, 20]), harness.integers([0, 20, 128])
