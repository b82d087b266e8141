// RUN: fp8attn-opt %s --tile-allocate --tile-to-nvvm --reconcile-unrealized-casts --canonicalize \
// RUN:   | fp8attn-opt | FileCheck %s --implicit-check-not='{{(tile|arith|scf|vector|memref)\.[a-z_]+ }}'

!map = !tile.tensor_map<box = [64, 128], swizzle = 128>
!slot = !tile.slot<64x256xf8E4M3FN>
!ring = !tile.ring<2, !slot>
!e5m2 = !tile.slot<64x64xf8E5M2>
!pending = !tile.pending<vector<4xf32>>

// CHECK: llvm.mlir.global external @shared_memory() {addr_space = 3 : i32, alignment = 1024 : i64}
gpu.module @kernels {
  // CHECK-LABEL: llvm.func @ring
  //  CHECK-SAME: llvm.align = 64 : i64, llvm.byval = !llvm.array<128 x i8>, nvvm.grid_constant
  //  CHECK-SAME: nvvm.minctasm = 1
  //   CHECK-DAG: %[[ONE:.*]] = llvm.mlir.constant(1 : i32)
  //   CHECK-DAG: %[[READERS:.*]] = llvm.mlir.constant(12 : i32)
  //   CHECK-DAG: %[[BYTES:.*]] = llvm.mlir.constant(16384 : i32)
  gpu.func @ring(%map: !map, %i: i32) kernel {
    // CHECK: nvvm.mbarrier.init %{{.*}}, %[[ONE]]
    // CHECK: nvvm.mbarrier.init %{{.*}}, %[[READERS]]
    %ring = tile.ring : !ring
    //      CHECK: nvvm.fence.proxy
    // CHECK-NEXT: nvvm.barrier0
    tile.roles warps [1, 12] registers [32, 160] {
    ^bb0(%group: i32):
      //         CHECK: nvvm.setmaxregister decrease 32
      //         CHECK: nvvm.mbarrier.try_wait
      //         CHECK: nvvm.elect.sync
      //         CHECK: nvvm.mbarrier.arrive.expect_tx %{{.*}}, %[[BYTES]]
      // CHECK-COUNT-2: nvvm.cp.async.bulk.tensor
      tile.copy %map[%i, %i] into %ring : !map, !ring
      // CHECK-COUNT-2: nvvm.cp.async.bulk.tensor{{.*}} l2_cache_hint
      tile.copy once %map[%i, %i] into %ring : !map, !ring
      // CHECK-COUNT-3: nvvm.cp.async.bulk.tensor.prefetch
      tile.prefetch %map[%i, %i] panels 3 : !map
    }, {
    ^bb0(%group: i32):
      // CHECK: nvvm.setmaxregister increase 160
      // CHECK: nvvm.mbarrier.try_wait
      %slot = tile.acquire %ring : !ring
      // CHECK: nvvm.elect.sync
      // CHECK: nvvm.mbarrier.arrive %
      tile.release %slot : !slot
    }
    gpu.return
  }

  // Each thread arrives at a ring that threads write. The kernel keeps its own
  // bound on resident blocks.
  // CHECK-LABEL: llvm.func @plain_ring
  //  CHECK-SAME: nvvm.minctasm = 2
  //       CHECK: %[[THREADS:.*]] = llvm.mlir.constant(128 : i32)
  gpu.func @plain_ring() kernel attributes {nvvm.minctasm = 2 : i32} {
    // CHECK-COUNT-4: nvvm.mbarrier.init %{{.*}}, %[[THREADS]]
    //     CHECK-NOT: nvvm.elect.sync
    %ring = tile.ring : !ring
    tile.roles warps [4, 4] registers [96, 160] {
    ^bb0(%group: i32):
      %slot = tile.reserve %ring : !ring
      tile.publish %slot : !slot
    }, {
    ^bb0(%group: i32):
      %slot = tile.acquire %ring : !ring
      tile.release %slot : !slot
    }
    gpu.return
  }

  // CHECK-LABEL: llvm.func @sync
  //       CHECK: %[[ONE_GROUP:.*]] = llvm.mlir.constant(128 : i32)
  //       CHECK: nvvm.setmaxregister
  //       CHECK: nvvm.fence.proxy
  //       CHECK: nvvm.barrier id = %{{.*}} number_of_threads = %[[ONE_GROUP]]
  gpu.func @sync() kernel {
    tile.roles warps [8] registers [128] {
    ^bb0(%group: i32):
      tile.sync
    }
    gpu.return
  }

  // CHECK-LABEL: llvm.func @products
  gpu.func @products(%a: vector<16xf8E4M3FN>, %c: vector<4xf32>, %i: i32) kernel {
    %slot = tile.scratch : !slot
    %e5m2 = tile.scratch : !e5m2
    // Without an initial value, the first step overwrites the accumulator.
    // CHECK: nvvm.wgmma.fence.aligned
    // CHECK: m64n8k32.f32.e5m2.e4m3 {$0, $1, $2, $3}, $4, $5, 0, 1, 1;
    // CHECK: m64n8k32.f32.e5m2.e4m3 {$0, $1, $2, $3}, $4, $5, 1, 1, 1;
    // CHECK: nvvm.wgmma.commit.group.sync.aligned
    %first = tile.mma %e5m2[%i], %slot[%i] depth 64 : !e5m2, !slot -> !pending
    // CHECK: nvvm.wgmma.fence.aligned
    // CHECK: m64n8k32.f32.e4m3.e4m3 {$0, $1, $2, $3}, {$4, $5, $6, $7}, $8, 1, 1, 1;
    // CHECK: nvvm.wgmma.commit.group.sync.aligned
    %second = tile.mma %a, %slot[%i] plus %c : vector<4xf32> depth 32 : vector<16xf8E4M3FN>, !slot -> !pending
    // CHECK: nvvm.wgmma.wait.group.sync.aligned 1
    %0 = tile.wait %first : !pending
    // CHECK-COUNT-8: llvm.inline_asm has_side_effects {{.*}}"", "=f,0"
    %1 = tile.anchor %0 : vector<4xf32>
    // CHECK-NEXT: nvvm.wgmma.wait.group.sync.aligned 0
    %2 = tile.wait %second : !pending
    gpu.return
  }

  // CHECK-LABEL: llvm.func @two_rings
  gpu.func @two_rings(%map: !map, %i: i32) kernel {
    %first = tile.ring : !ring
    %second = tile.ring : !ring
    tile.roles warps [1, 4] registers [32, 160] {
    ^bb0(%group: i32):
      tile.copy %map[%i, %i] into %first : !map, !ring
      tile.copy %map[%i, %i] into %second : !map, !ring
    }, {
    ^bb0(%group: i32):
      //      CHECK: nvvm.setmaxregister increase
      //      CHECK: nvvm.mbarrier.try_wait
      // CHECK-NEXT: nvvm.mbarrier.try_wait
      %a, %b = tile.acquire %first, %second : !ring, !ring
      // An f16 accumulator takes half the registers.
      // CHECK: m64n8k32.f16.e4m3.e4m3 {$0, $1}, $2, $3, 0, 1, 1;
      %product = tile.mma %a[%i], %b[%i] from %i depth 32 : !slot, !slot -> !tile.pending<vector<4xf16>>
      %0 = tile.wait %product : !tile.pending<vector<4xf16>>
      // A slot that threads read themselves is released after the whole warp has.
      //      CHECK: nvvm.bar.warp.sync
      // CHECK-NEXT: nvvm.elect.sync
      %run = tile.run %a[%i, %i] : !slot -> memref<4xf8E4M3FN, #gpu.address_space<workgroup>>
      tile.release %a : !slot
    }
    gpu.return
  }

  // CHECK-LABEL: llvm.func @launch_order
  //  CHECK-NEXT: nvvm.griddepcontrol launch_dependents
  //  CHECK-NEXT: nvvm.griddepcontrol wait
  gpu.func @launch_order() kernel {
    tile.admit_next
    tile.await_previous
    gpu.return
  }
}
