// RUN: fp8attn-opt %s | fp8attn-opt --tile-distribute --tile-allocate | fp8attn-opt > %t
// RUN: FileCheck %s --check-prefix=PLACE < %t
// RUN: fp8attn-opt %t --tile-to-nvvm --reconcile-unrealized-casts --canonicalize \
// RUN:   | FileCheck %s --implicit-check-not='{{(tile|arith|scf|vector|memref)\.[a-z_]+ [^=]}}'
// RUN: sed s/sm_100a/sm_90a/ %t | not fp8attn-opt --tile-to-nvvm 2>&1 | FileCheck %s --check-prefix=HOPPER
// HOPPER: 'tile.ring' op needs tensor memory, which sm_90a lacks

#rows = #tile.layout<rows = [1, 2, 4, 8, 16, 32, 64], columns = [0, 0, 0, 0, 0, 0, 0]>
#accumulator = #tile.layout<rows = [0, 0, 1, 2, 4, 16, 32], columns = [2, 4, 0, 0, 0, 0, 0]>
#left = #tile.layout<rows = [0, 0, 1, 2, 4, 16, 32], columns = [4, 8, 0, 0, 0, 0, 0]>
!matrix = !tile.slot<128x128xf8E4M3FN>
!product = !tile.slot<128x128xf32, tensor>
!products = !tile.ring<2, !product>
!left = !tile.slot<128x32xf8E5M2, tensor>
!lines = !tile.slot<32x16xi8>
!scales = !tile.slot<128x16xi8, tensor>

gpu.module @kernels [#nvvm.target<chip = "sm_100a">] {
  // PLACE: tile.tensor_memory = array<i32: 256, 17456>
  // PLACE: tile.ring {barriers = 17408 : i32, buffers = 1 : i32, offset = 0 : i32, readers = 4 : i32}
  // PLACE: tile.ring {barriers = 17440 : i32, offset = 16384 : i32, readers = 1 : i32}
  // PLACE: tile.scratch {offset = 128 : i32}
  // PLACE: tile.scratch {offset = 136 : i32}

  // CHECK-LABEL: llvm.func @pipeline
  //   CHECK-DAG: %[[PLAIN:.*]] = llvm.mlir.constant([[#0x08200010]] : i32)
  //   CHECK-DAG: %[[TRANSPOSED:.*]] = llvm.mlir.constant([[#0x08110090]] : i32)
  //   CHECK-DAG: %[[BLOCK0:.*]] = llvm.mlir.constant([[#0x08A00000]] : i32)
  //   CHECK-DAG: %[[BLOCK1:.*]] = llvm.mlir.constant([[#0x28A00010]] : i32)
  //       CHECK: nvvm.tcgen05.alloc
  //  CHECK-NEXT: nvvm.tcgen05.relinquish_alloc_permit
  //       CHECK: nvvm.griddepcontrol launch_dependents
  gpu.func @pipeline(%add: i1) kernel {
    tile.admit_next
    %zero = arith.constant 0 : i32
    %products = tile.ring {buffers = 1 : i32} : !products
    %lines = tile.ring : !tile.ring<1, !lines>
    %matrix = tile.scratch : !matrix
    %left = tile.scratch : !left
    %scales = tile.scratch : !scales
    tile.roles warps [1, 1, 8] registers [40, 40, 232] {
    ^bb0(%group: i32):
      // CHECK: nvvm.setmaxregister decrease 40
      // CHECK: nvvm.mbarrier.try_wait
      // CHECK: nvvm.fence.proxy
      // CHECK: nvvm.mbarrier.arrive
      %slot = tile.reserve %lines : !tile.ring<1, !lines>
      tile.publish %slot : !lines
    }, {
    ^bb0(%group: i32):
      // CHECK-NOT: nvvm.setmaxregister
      //     CHECK: nvvm.tcgen05.fence <after>
      %product = tile.reserve %products : !products
      // CHECK: nvvm.tcgen05.mma {{.*}}, %[[PLAIN]], %arg0 {{.*}}f8f6f4{{.*}} (!llvm.ptr<6>, i64, i64,
      tile.tensor_mma %matrix[%zero], %matrix[%zero] into %product[0] plus %add
          width 128 depth 32 : !matrix, !matrix, !product
      // CHECK: nvvm.tcgen05.mma {{.*}}, %[[TRANSPOSED]], {{.*}} (!llvm.ptr<6>, !llvm.ptr<6>, i64,
      tile.tensor_mma %left[%zero], transposed %matrix[%zero] into %product[64] plus %add
          width 64 depth 32 : !left, !matrix, !product
      // CHECK: nvvm.tcgen05.cp {{.*}}warpx4{{.*}}shape_32x128b
      // CHECK: nvvm.tcgen05.commit
      %slot = tile.acquire %lines : !tile.ring<1, !lines>
      tile.copy_scales %slot[0] into %scales : !lines, !scales
      tile.release %slot after_products : !lines
      // CHECK: nvvm.tcgen05.mma.block_scale {{.*}}, %[[BLOCK0]], %arg0,
      // CHECK: nvvm.tcgen05.mma.block_scale {{.*}}, %[[BLOCK1]],
      // CHECK: nvvm.tcgen05.commit
      tile.tensor_mma %matrix[%zero], %matrix[%zero] into %product[0] plus %add
          scales(%scales, %scales : !scales, !scales)
          width 128 depth 64 : !matrix, !matrix, !product
      tile.publish %product after_products : !product
    }, {
    ^bb0(%group: i32):
      // CHECK: nvvm.setmaxregister increase 232
      // CHECK: nvvm.tcgen05.fence <after>
      tile.skip %products by %group : !products
      %product = tile.acquire %products : !products
      // CHECK: nvvm.tcgen05.ld {{.*}}shape_32x32b{{.*}} vector<32xi32>
      // CHECK: nvvm.tcgen05.ld {{.*}}shape_32x32b{{.*}} vector<8xi32>
      // CHECK: nvvm.tcgen05.wait <load>
      %tile = tile.tensor_load %product[%zero] : !product -> tensor<128x40xf32, #rows>
      %twice = tile.concat %tile, %tile : tensor<128x40xf32, #rows>, tensor<128x40xf32, #rows>
      // CHECK-COUNT-2: nvvm.tcgen05.st {{.*}}shape_32x32b{{.*}} vector<32xi32>
      //         CHECK: nvvm.tcgen05.st {{.*}}shape_32x32b{{.*}} vector<16xi32>
      tile.tensor_store %twice, %product[%zero] : tensor<128x80xf32, #rows>, !product
      //      CHECK: nvvm.tcgen05.wait <store>
      // CHECK-NEXT: nvvm.tcgen05.fence <before>
      //      CHECK: nvvm.mbarrier.arrive
      tile.release %product : !product
    }
    // CHECK: nvvm.barrier0
    // CHECK: nvvm.tcgen05.dealloc
    gpu.return
  }

  // CHECK-LABEL: llvm.func @half_height
  gpu.func @half_height(%column: i32) kernel {
    %wide = tile.scratch : !tile.slot<64x32xf32, tensor>
    %narrow = tile.scratch : !tile.slot<64x32xf8E4M3FN, tensor>
    // CHECK: nvvm.tcgen05.ld {{.*}}shape_16x256b{{.*}} vector<16xi32>
    %tile = tile.tensor_load %wide[%column]
        : !tile.slot<64x32xf32, tensor> -> tensor<64x32xf32, #accumulator>
    %codes = arith.constant dense<1.0> : tensor<64x32xf8E4M3FN, #left>
    // CHECK: nvvm.tcgen05.st {{.*}}shape_16x128b{{.*}} vector<4xi32>
    tile.tensor_store %codes, %narrow[%column]
        : tensor<64x32xf8E4M3FN, #left>, !tile.slot<64x32xf8E4M3FN, tensor>
    gpu.return
  }
}
