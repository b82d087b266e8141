// RUN: fp8attn-opt %s --split-input-file --tile-allocate --verify-diagnostics

// expected-error @+1 {{a slot in tensor memory needs 64 or 128 rows of whole words, got 32 rows}}
!slot = !tile.slot<32x8xf32, tensor>

// -----

gpu.module @kernels {
  gpu.func @f() kernel {
    // expected-error @+1 {{needs a power of two of buffers up to its depth, got 4}}
    %ring = tile.ring {buffers = 4 : i32} : !tile.ring<2, !tile.slot<128x64xf32, tensor>>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f() kernel {
    // expected-error @+1 {{is in tensor memory, which tile.fill cannot write}}
    %ring = tile.ring : !tile.ring<2, !tile.slot<128x64xf32, tensor>>
    tile.fill %ring from 0 with (1.0 : f32) : !tile.ring<2, !tile.slot<128x64xf32, tensor>>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  // expected-error @+1 {{needs 576 columns of tensor memory, but a block has 512}}
  gpu.func @f() kernel {
    %ring = tile.ring : !tile.ring<4, !tile.slot<128x144xf32, tensor>>
    gpu.return
  }
}

// -----

!m = !tile.slot<128x64xf8E4M3FN>
gpu.module @kernels {
  gpu.func @f(%i: i32, %p: i1) kernel {
    %m = tile.scratch : !m
    tile.roles warps [1] registers [64] {
    ^bb0(%group: i32):
      // expected-error @+1 {{needs a slot straight from tile.reserve}}
      tile.publish %m : !m
    }
    gpu.return
  }
}

// -----

!k = !tile.ring<2, !tile.slot<128x64xf8E4M3FN>>
gpu.module @kernels {
  gpu.func @f(%i: i32, %p: i1) kernel {
    %k = tile.ring : !k
    tile.roles warps [4] registers [64] {
    ^bb0(%group: i32):
      // expected-error @+1 {{needs a role of at least 2 whole warpgroups, got 4 warps}}
      tile.skip %k by %i : !k
    }
    gpu.return
  }
}

// -----

#rows = #tile.layout<rows = [1, 2, 4, 8, 16, 32, 64], columns = [0, 0, 0, 0, 0, 0, 0]>
!d = !tile.slot<128x64xf32, tensor>
gpu.module @kernels {
  gpu.func @f(%i: i32, %p: i1) kernel {
    %d = tile.scratch : !d
    tile.roles warps [1] registers [64] {
    ^bb0(%group: i32):
      // expected-error @+1 {{needs whole warpgroups, got 1 warps}}
      %0 = tile.tensor_load %d[%i] : !d -> tensor<128x8xf32, #rows>
    }
    gpu.return
  }
}

// -----

#rows = #tile.layout<rows = [1, 2, 4, 8, 16, 32, 64], columns = [0, 0, 0, 0, 0, 0, 0]>
!d = !tile.slot<128x64xf32, tensor>
gpu.module @kernels {
  gpu.func @f(%i: i32, %p: i1) kernel {
    %d = tile.scratch : !d
    tile.roles warps [4] registers [64] {
    ^bb0(%group: i32):
      // expected-error @+1 {{takes 72 columns from column 0}}
      %0 = tile.tensor_load %d[%i] : !d -> tensor<128x72xf32, #rows>
    }
    gpu.return
  }
}

// -----

#rows = #tile.layout<rows = [1, 2, 4, 8, 16, 32, 64], columns = [0, 0, 0, 0, 0, 0, 0]>
!d = !tile.slot<128x64xf32, tensor>
gpu.module @kernels {
  gpu.func @f(%i: i32, %p: i1) kernel {
    %d = tile.scratch : !d
    tile.roles warps [4] registers [64] {
    ^bb0(%group: i32):
      // expected-error @+1 {{needs the rows and elements of}}
      %0 = tile.tensor_load %d[%i] : !d -> tensor<128x8xf8E5M2, #rows>
    }
    gpu.return
  }
}

// -----

#rows = #tile.layout<rows = [1, 2, 4, 8, 16, 32, 64], columns = [0, 0, 0, 0, 0, 0, 0]>
!m = !tile.slot<128x64xf8E4M3FN>
gpu.module @kernels {
  gpu.func @f(%i: i32, %p: i1) kernel {
    %m = tile.scratch : !m
    tile.roles warps [4] registers [64] {
    ^bb0(%group: i32):
      // expected-error @+1 {{must be slot in tensor memory}}
      %0 = tile.tensor_load %m[%i] : !m -> tensor<128x8xf8E4M3FN, #rows>
    }
    gpu.return
  }
}

// -----

!m = !tile.slot<128x64xf8E4M3FN>
!d = !tile.slot<128x64xf32, tensor>
gpu.module @kernels {
  gpu.func @f(%i: i32, %p: i1) kernel {
    %m = tile.scratch : !m
    %d = tile.scratch : !d
    tile.roles warps [1] registers [64] {
    ^bb0(%group: i32):
      // expected-error @+1 {{sums FP8 values in steps of 32, got 48}}
      tile.tensor_mma %m[%i], %m[%i] into %d[0] plus %p width 64 depth 48 : !m, !m, !d
    }
    gpu.return
  }
}

// -----

!m = !tile.slot<128x64xf8E4M3FN>
!d = !tile.slot<128x64xf32, tensor>
gpu.module @kernels {
  gpu.func @f(%i: i32, %p: i1) kernel {
    %m = tile.scratch : !m
    %d = tile.scratch : !d
    tile.roles warps [1] registers [64] {
    ^bb0(%group: i32):
      // expected-error @+1 {{gives up to 256 columns of f32 or f16 in steps of 16, not 24}}
      tile.tensor_mma %m[%i], %m[%i] into %d[0] plus %p width 24 depth 64 : !m, !m, !d
    }
    gpu.return
  }
}

// -----

!m = !tile.slot<128x64xf8E4M3FN>
!d = !tile.slot<128x64xf32, tensor>
gpu.module @kernels {
  gpu.func @f(%i: i32, %p: i1) kernel {
    %m = tile.scratch : !m
    %d = tile.scratch : !d
    tile.roles warps [1] registers [64] {
    ^bb0(%group: i32):
      // expected-error @+1 {{takes 128 x 96 elements from (0, 0)}}
      tile.tensor_mma %m[%i], %m[%i] into %d[0] plus %p width 64 depth 96 : !m, !m, !d
    }
    gpu.return
  }
}

// -----

!m = !tile.slot<128x64xf8E4M3FN>
!d = !tile.slot<128x64xf32, tensor>
!a = !tile.slot<128x64xf8E4M3FN, tensor>
gpu.module @kernels {
  gpu.func @f(%i: i32, %p: i1) kernel {
    %m = tile.scratch : !m
    %d = tile.scratch : !d
    %a = tile.scratch : !a
    tile.roles warps [1] registers [64] {
    ^bb0(%group: i32):
      // expected-error @+1 {{needs the accumulator's 128 rows, from row 0}}
      tile.tensor_mma %a[%i], %m[%i] into %d[0] plus %p width 64 depth 64 : !a, !m, !d
    }
    gpu.return
  }
}

// -----

!m = !tile.slot<128x64xf8E4M3FN>
!d = !tile.slot<128x64xf32, tensor>
gpu.module @kernels {
  gpu.func @f(%i: i32, %p: i1) kernel {
    %m = tile.scratch : !m
    %d = tile.scratch : !d
    tile.roles warps [1] registers [64] {
    ^bb0(%group: i32):
      // expected-error @+1 {{transposes the start of one panel, got 80 columns}}
      tile.tensor_mma %m[%i], transposed %m[%i] into %d[0] plus %p width 80 depth 64 : !m, !m, !d
    }
    gpu.return
  }
}

// -----

!m = !tile.slot<128x64xf8E4M3FN>
!d = !tile.slot<128x64xf32, tensor>
!s = !tile.slot<128x4xi8, tensor>
gpu.module @kernels {
  gpu.func @f(%i: i32, %p: i1) kernel {
    %m = tile.scratch : !m
    %d = tile.scratch : !d
    %s = tile.scratch : !s
    tile.roles warps [1] registers [64] {
    ^bb0(%group: i32):
      // expected-error @+1 {{16 columns of scales for each operand}}
      tile.tensor_mma %m[%i], %m[%i] into %d[0] plus %p scales(%s, %s : !s, !s) width 64 depth 64 : !m, !m, !d
    }
    gpu.return
  }
}

// -----

!m = !tile.slot<128x64xf8E4M3FN>
!d = !tile.slot<128x64xf32, tensor>
gpu.module @kernels {
  gpu.func @f(%i: i32, %p: i1) kernel {
    %m = tile.scratch : !m
    %d = tile.scratch : !d
    tile.roles warps [2] registers [64] {
    ^bb0(%group: i32):
      // expected-error @+1 {{needs a role of whole warpgroups, got 2 warps}}
      tile.tensor_mma %m[%i], %m[%i] into %d[0] plus %p width 64 depth 64 : !m, !m, !d
    }
    gpu.return
  }
}

// -----

!m = !tile.slot<128x64xf8E4M3FN>
!s = !tile.slot<128x16xi8, tensor>
gpu.module @kernels {
  gpu.func @f(%i: i32, %p: i1) kernel {
    %m = tile.scratch : !m
    %s = tile.scratch : !s
    tile.roles warps [1] registers [64] {
    ^bb0(%group: i32):
      // expected-error @+1 {{copies lines of 16 x i8 to 128 rows of whole lines}}
      tile.copy_scales %m[0] into %s : !m, !s
    }
    gpu.return
  }
}

// -----

!m = !tile.slot<128x64xf8E4M3FN>
!d = !tile.slot<128x64xf32, tensor>
func.func @f(%m: !m, %d: !d, %i: i32, %p: i1) {
  // expected-error @+1 {{with scales or a transposed operand sums from column 0}}
  tile.tensor_mma %m[%i], transposed %m[%i] into %d[0] plus %p width 64 from %i depth 32 : !m, !m, !d
  return
}

// -----

!d = !tile.slot<128x64xf32, tensor>
func.func @f(%d: !d, %i: i32) {
  // expected-error @+1 {{views 64 rows inside a half of 128, got '!tile.slot<64x72xf16, tensor>' at half 0, column 0}}
  %view = tile.tensor_view %d[%i, %i] : !d -> !tile.slot<64x72xf16, tensor>
  return
}

// -----

gpu.module @kernels {
  gpu.func @f(%p: i1) kernel {
    // expected-error @+1 {{can only be committed to and awaited, but is used by arith.select}}
    %signal = tile.signal
    %either = arith.select %p, %signal, %signal : !tile.signal
    gpu.return
  }
}

// -----

func.func @f(%signal: !tile.signal) {
  // expected-error @+1 {{needs a signal straight from tile.signal}}
  tile.commit %signal
  return
}

// -----

gpu.module @kernels {
  gpu.func @f() kernel {
    %signal = tile.signal
    // expected-error @+1 {{needs a role of whole warpgroups, got 0 warps}}
    tile.await %signal
    gpu.return
  }
}

// -----

func.func @f() {
  // expected-error @+1 {{needs a role of whole warpgroups, got 0 warps}}
  tile.tensor_sync
  return
}
