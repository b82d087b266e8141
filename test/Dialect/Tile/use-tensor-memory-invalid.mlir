// RUN: fp8attn-opt %s --tile-use-tensor-memory --split-input-file --verify-diagnostics

#accumulator = #tile.layout<rows = [0, 0, 1, 2, 4, 16, 32], columns = [2, 4, 0, 0, 0, 0, 0]>
!m = !tile.slot<256x32xf8E4M3FN>
!p = !tile.pending<tensor<64x136xf16, #accumulator>>
gpu.module @kernels {
  gpu.func @f(%i: i32) kernel {
    %m = tile.scratch : !m
    // expected-error @+1 {{need 288 columns of tensor memory at once, but each of its 3 warpgroups has 256}}
    tile.roles warps [12] registers [128] {
    ^bb0(%group: i32):
      %p = tile.mma %m[%i], %m[%i] depth 32 : !m, !m -> !p
      %q = tile.mma %m[%i], %m[%i] depth 32 : !m, !m -> !p
      %first = tile.wait %p : !p
      %second = tile.wait %q : !p
    }
    gpu.return
  }
}

// -----

#accumulator = #tile.layout<rows = [0, 0, 1, 2, 4, 16, 32], columns = [2, 4, 0, 0, 0, 0, 0]>
!m = !tile.slot<64x32xf8E4M3FN>
!p = !tile.pending<tensor<64x8xf32, #accumulator>>
gpu.module @kernels {
  gpu.func @f(%i: i32) kernel {
    %m = tile.scratch : !m
    // expected-error @+1 {{must be inside a role, and precede --tile-distribute}}
    %p = tile.mma %m[%i], %m[%i] depth 32 : !m, !m -> !p
    %sum = tile.wait %p : !p
    gpu.return
  }
}
