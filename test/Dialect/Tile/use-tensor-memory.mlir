// RUN: fp8attn-opt %s --tile-use-tensor-memory | fp8attn-opt > %t
// RUN: FileCheck %s --implicit-check-not=tile.mma --implicit-check-not=tile.wait \
// RUN:   --implicit-check-not=tensor_sync --implicit-check-not=tensor_load \
// RUN:   --implicit-check-not=tensor_store < %t
// RUN: fp8attn-opt %t --tile-distribute --tile-allocate --tile-to-nvvm \
// RUN:   | FileCheck %s --check-prefix=NVVM

#accumulator = #tile.layout<rows = [0, 0, 1, 2, 4, 16, 32], columns = [2, 4, 0, 0, 0, 0, 0]>
#left = #tile.layout<rows = [0, 0, 1, 2, 4, 16, 32], columns = [4, 8, 0, 0, 0, 0, 0]>
!matrix = !tile.slot<128x128xf8E4M3FN>
!left = tensor<64x32xf8E4M3FN, #left>
!sum = tensor<64x64xf32, #accumulator>
!halves = tensor<64x32xf16, #accumulator>

gpu.module @kernels [#nvvm.target<chip = "sm_100a">] {
  // Two products overlap, and a third takes the place of the first. Four warpgroups form two
  // pairs.
  // CHECK-LABEL: func @overlapping
  //       CHECK: tile.scratch : !tile.slot<128x192xf32, tensor>
  //  CHECK-NEXT: %[[FIRST:.*]] = tile.signal
  //  CHECK-NEXT: %[[SECOND:.*]] = tile.signal
  //  CHECK-NEXT: tile.roles
  //       CHECK: tile.tensor_sync
  //  CHECK-NEXT: tile.tensor_mma {{.*}} plus %false{{.*}} width 64 depth 128
  //  CHECK-NEXT: tile.commit %[[FIRST]]
  //       CHECK: tile.tensor_mma {{.*}} width 32 from %arg0 depth 32 {{.*}}64x32xf16, tensor>
  //  CHECK-NEXT: tile.commit %[[SECOND]]
  //  CHECK-NEXT: tile.await %[[FIRST]]
  //       CHECK: %[[SUM:.*]] = tile.tensor_load
  //  CHECK-NEXT: %[[TWICE:.*]] = arith.addf %[[SUM]], %[[SUM]]
  //       CHECK: tile.tensor_store %[[TWICE]], {{.*}} awaited
  //       CHECK: tile.tensor_sync
  //  CHECK-NEXT: tile.tensor_mma {{.*}} plus %true
  //  CHECK-NEXT: tile.commit %[[FIRST]]
  //  CHECK-NEXT: tile.await %[[FIRST]]
  //  CHECK-NEXT: tile.await %[[SECOND]]
  //       CHECK: tile.tensor_load {{.*}}xf16

  // NVVM-LABEL: llvm.func @overlapping
  //       NVVM: nvvm.tcgen05.fence <before>
  //       NVVM: nvvm.barrier id
  //  NVVM-NEXT: nvvm.tcgen05.fence <after>
  //       NVVM: llvm.mlir.constant([[#0x04100010]] : i32)
  //       NVVM: nvvm.tcgen05.commit
  //       NVVM: llvm.mlir.constant([[#0x04080000]] : i32)
  //       NVVM: nvvm.tcgen05.commit
  //       NVVM: nvvm.mbarrier.try_wait
  //       NVVM: nvvm.tcgen05.fence <after>
  //       NVVM: nvvm.tcgen05.ld {{.*}}shape_16x256b
  //       NVVM: nvvm.tcgen05.st {{.*}}shape_16x256b
  //  NVVM-NEXT: nvvm.tcgen05.wait <store>
  //       NVVM: nvvm.tcgen05.ld {{.*}} pack {{.*}}shape_16x128b
  gpu.func @overlapping(%i: i32) kernel {
    %m = tile.scratch : !matrix
    tile.roles warps [16] registers [128] {
    ^bb0(%group: i32):
      %p = tile.mma %m[%i], %m[%i] depth 128 : !matrix, !matrix -> !tile.pending<!sum>
      %q = tile.mma %m[%i], %m[%i] from %i depth 32 : !matrix, !matrix -> !tile.pending<!halves>
      %sum = tile.wait %p : !tile.pending<!sum>
      %again = tile.wait %p : !tile.pending<!sum>
      %twice = arith.addf %sum, %again : !sum
      %r = tile.mma %m[%i], %m[%i] plus %twice : !sum depth 32
          : !matrix, !matrix -> !tile.pending<!sum>
      %unused = tile.wait %r : !tile.pending<!sum>
      %halves = tile.wait %q : !tile.pending<!halves>
      %kept = tile.anchor %halves : !halves
    }
    gpu.return
  }

  // The left operand is stored once, and the sum leaves tensor memory only to be rescaled.
  // CHECK-LABEL: func @resident
  //       CHECK: tile.scratch : !tile.slot<128x80xf32, tensor>
  //       CHECK: tile.tensor_store {{.*}}xf32
  //       CHECK: tile.tensor_store {{.*}}xf8E4M3FN
  //  CHECK-NEXT: {{^ *}}scf.for
  //  CHECK-NEXT: {{^ *}}scf.if
  //       CHECK: tile.tensor_load
  //  CHECK-NEXT: arith.mulf
  //       CHECK: tile.tensor_store
  //  CHECK-NEXT: }
  //       CHECK: tile.tensor_sync
  //  CHECK-NEXT: tile.tensor_mma {{.*}} plus %true
  //  CHECK-NEXT: tile.commit
  //  CHECK-NEXT: tile.await
  //  CHECK-NEXT: }
  //       CHECK: %[[TOTAL:.*]] = tile.tensor_load
  //  CHECK-NEXT: arith.negf %[[TOTAL]]
  gpu.func @resident(%i: i32, %n: i32, %rescales: i1) kernel {
    %m = tile.scratch : !matrix
    tile.roles warps [8] registers [128] {
    ^bb0(%group: i32):
      %left = arith.constant dense<1.0> : !left
      %start = arith.constant dense<2.0> : !sum
      %total = scf.for %k = %i to %n step %i iter_args(%sum = %start) -> !sum : i32 {
        %scaled = scf.if %rescales -> !sum {
          %smaller = arith.mulf %sum, %start : !sum
          scf.yield %smaller : !sum
        } else {
          scf.yield %sum : !sum
        }
        %p = tile.mma %left, %m[%k] plus %scaled : !sum depth 32
            : !left, !matrix -> !tile.pending<!sum>
        %next = tile.wait %p : !tile.pending<!sum>
        %anchored = tile.anchor %next : !sum
        scf.yield %anchored : !sum
      }
      %read = arith.negf %total : !sum
    }
    gpu.return
  }

  // The old sum is read after the product has overwritten it, so it stays in registers.
  // CHECK-LABEL: func @read_late
  //       CHECK: scf.for {{.*}} iter_args(%[[SUM:.*]] = %
  //       CHECK: tile.tensor_store %[[SUM]]
  //       CHECK: tile.tensor_sync
  //       CHECK: %[[NEXT:.*]] = tile.tensor_load
  //  CHECK-NEXT: arith.subf %[[NEXT]], %[[SUM]]
  gpu.func @read_late(%i: i32, %n: i32) kernel {
    %m = tile.scratch : !matrix
    tile.roles warps [4] registers [128] {
    ^bb0(%group: i32):
      %start = arith.constant dense<2.0> : !sum
      %total = scf.for %k = %i to %n step %i iter_args(%sum = %start) -> !sum : i32 {
        %p = tile.mma %m[%i], %m[%k] plus %sum : !sum depth 32
            : !matrix, !matrix -> !tile.pending<!sum>
        %next = tile.wait %p : !tile.pending<!sum>
        %change = arith.subf %next, %sum : !sum
        scf.yield %next : !sum
      }
    }
    gpu.return
  }
}
