// RUN: fp8attn-opt %s --tile-distribute | fp8attn-opt | FileCheck %s --implicit-check-not=tensor

// A thread of #acc holds rows r and r + 8, and two neighbouring columns of every 8.
#acc = #tile.layout<rows = [0, 0, 1, 2, 4, 16, 32], columns = [2, 4, 0, 0, 0, 0, 0]>
#rows = #tile.layout<rows = [0, 0, 1, 2, 4, 16, 32], columns = [0, 0, 0, 0, 0, 0, 0]>
#copies = #tile.layout<rows = [0, 0, 0, 0, 0, 0, 0], columns = [0, 0, 0, 0, 0, 0, 0]>
#runs = #tile.layout<rows = [1, 2, 4, 8, 16], columns = [0, 0, 0, 0, 0]>

!f32 = tensor<64x16xf32, #acc>
!row = tensor<64x1xf32, #rows>
!slot = !tile.slot<64x32xf8E4M3FN>

gpu.module @kernels {
  // CHECK-LABEL: @elementwise_in_a_loop
  gpu.func @elementwise_in_a_loop(%n: index, %s: f32) kernel {
    // CHECK: %[[ONE:.*]] = arith.constant dense<1.000000e+00> : vector<8xf32>
    %one = arith.constant dense<1.0> : !f32
    // CHECK: %[[S:.*]] = vector.broadcast %arg1 : f32 to vector<8xf32>
    %splat = tile.broadcast %s : f32 -> !f32
    // CHECK: scf.for {{.*}} iter_args(%[[X:.*]] = %[[ONE]]) -> (vector<8xf32>)
    %product = scf.for %i = %n to %n step %n iter_args(%x = %one) -> !f32 {
      // CHECK: arith.mulf %[[X]], %[[S]] fastmath<contract> : vector<8xf32>
      %next = arith.mulf %x, %splat fastmath<contract> : !f32
      scf.yield %next : !f32
    }
    // CHECK: tile.narrow %{{.*}} : vector<8xf32> to vector<8xf8E4M3FN>
    %fp8 = tile.narrow %product : !f32 to tensor<64x16xf8E4M3FN, #acc>
    gpu.return
  }

  // CHECK-LABEL: @product
  gpu.func @product(%s: !slot, %i: i32) kernel {
    // CHECK: tile.mma {{.*}} -> !tile.pending<vector<8xf32>>
    %p = tile.mma %s[%i], %s[%i] depth 32 : !slot, !slot -> !tile.pending<!f32>
    %x = tile.wait %p : !tile.pending<!f32>
    // CHECK: tile.anchor %{{.*}} : vector<8xf32>
    %y = tile.anchor %x : !f32
    gpu.return
  }

  // CHECK-LABEL: @views_stay_in_the_thread
  //   CHECK-NOT: gpu.shuffle
  gpu.func @views_stay_in_the_thread() kernel {
    %x = arith.constant dense<1.0> : !f32
    %row = arith.constant dense<1.0> : !row
    // CHECK: vector.shuffle {{.*}} [0, 0, 0, 0, 1, 1, 1, 1] : vector<2xf32>
    %wide = tile.broadcast %row : !row -> !f32
    // CHECK: vector.shuffle {{.*}} [0, 4, 1, 5, 2, 6, 3, 7]
    %transposed = tile.transpose %x : !f32
    // CHECK: vector.shuffle {{.*}} [0, 2, 1, 3, 4, 6, 5, 7]
    %permuted = tile.permute %x axis 1 bits [3, 1, 2, 0] : !f32
    // CHECK: vector.shuffle {{.*}} [2, 3, 6, 7]
    %slice = tile.slice %x from 8 : !f32 -> tensor<64x8xf32, #acc>
    gpu.return
  }

  // CHECK-LABEL: @coordinates
  gpu.func @coordinates() kernel {
    // CHECK: arith.constant dense<[0, 0, 0, 0, 8, 8, 8, 8]>
    // CHECK: gpu.thread_id x
    %rows = tile.iota axis 0 : tensor<64x16xi32, #acc>
    %limit = arith.constant dense<5> : tensor<64x1xi32, #rows>
    // CHECK: %[[COLUMNS:.*]] = arith.constant dense<[0, 1, 8, 9, 0, 1, 8, 9]>
    // CHECK: arith.cmpi slt, %[[COLUMNS]], %{{.*}} : vector<8xi32>
    %mask = tile.columns_before %limit : tensor<64x1xi32, #rows> -> tensor<64x16xi1, #acc>
    // CHECK: nvvm.vote.sync any
    %any = tile.any %mask : tensor<64x16xi1, #acc>
    gpu.return
  }

  // Two rows, each shared by four lanes.
  //   CHECK-LABEL: @reduce_within_a_warp
  // CHECK-COUNT-4: gpu.shuffle xor
  //     CHECK-NOT: {{gpu.shuffle|gpu.barrier|tile.scratch}}
  //         CHECK: vector.from_elements {{.*}} : vector<2xf32>
  gpu.func @reduce_within_a_warp() kernel {
    %x = arith.constant dense<1.0> : !f32
    %max = tile.reduce <maxnumf> %x : !f32 -> !row
    gpu.return
  }

  //   CHECK-LABEL: @reduce_across_warps
  // CHECK-COUNT-5: gpu.shuffle xor
  //         CHECK: tile.scratch
  //         CHECK: memref.store
  //         CHECK: gpu.barrier
  // CHECK-COUNT-3: memref.load
  //     CHECK-NOT: gpu.barrier
  gpu.func @reduce_across_warps() kernel {
    %x = arith.constant dense<1.0> : !f32
    %sum = tile.reduce <add> %x : !f32 -> tensor<1x1xf32, #copies>
    gpu.return
  }

  // The next iteration must not overwrite what another warp still reads.
  //   CHECK-LABEL: @reduce_in_a_loop
  // CHECK-COUNT-2: gpu.barrier
  gpu.func @reduce_in_a_loop(%n: index) kernel {
    %x = arith.constant dense<1.0> : !f32
    scf.for %i = %n to %n step %n {
      %sum = tile.reduce <add> %x : !f32 -> tensor<1x1xf32, #copies>
    }
    gpu.return
  }

  //   CHECK-LABEL: @pairs_of_16_bits
  // CHECK-COUNT-2: arith.maxnumf {{.*}} : vector<2xbf16>
  //         CHECK: gpu.shuffle xor {{.*}} : f32
  //     CHECK-NOT: arith.extf
  //         CHECK: vector.bitcast {{.*}} to vector<4xi32>
  gpu.func @pairs_of_16_bits(%s: bf16) kernel {
    %x = tile.broadcast %s : bf16 -> tensor<64x16xbf16, #acc>
    %max = tile.reduce <maxnumf> %x : tensor<64x16xbf16, #acc> -> !row
    %wide = arith.extf %x : tensor<64x16xbf16, #acc> to !f32
    gpu.return
  }

  //   CHECK-LABEL: @gather_rows
  // CHECK-COUNT-2: vector.load %arg0{{.*}} vector<8xf16>
  gpu.func @gather_rows(%m: memref<?x16xf16>) kernel {
    %at = tile.iota axis 0 : tensor<32x1xi32, #runs>
    %x = tile.gather %m[%at] : (memref<?x16xf16>, tensor<32x1xi32, #runs>) -> tensor<32x16xf16, #runs>
    gpu.return
  }

  // A run of 32 bytes takes two accesses, and needs no check inside the memref.
  //   CHECK-LABEL: @whole_runs
  //     CHECK-NOT: scf.if
  // CHECK-COUNT-2: vector.load {{.*}} {alignment = 16 : i64} : memref<32x16xf16, {{.*}}>, vector<8xf16>
  //     CHECK-NOT: {{scf.if|vector.load}}
  // CHECK-COUNT-2: tile.run {{.*}} -> memref<8xf16, #gpu.address_space<workgroup>>
  // CHECK-COUNT-2: vector.store
  gpu.func @whole_runs(%m: memref<?x16xf16>, %s: !tile.slot<32x16xf16>, %i: i32) kernel {
    %zero = arith.constant 0 : i32
    %x = tile.load %m[%i, %zero] : memref<?x16xf16> -> tensor<32x16xf16, #runs>
    tile.store %x, %s[%zero, %zero] : tensor<32x16xf16, #runs>, !tile.slot<32x16xf16>
    gpu.return
  }

  // CHECK-LABEL: @bounds
  gpu.func @bounds(%m: memref<?x8xf16>, %i: i32, %rows: i32) kernel {
    %zero = arith.constant 0 : i32
    //      CHECK: %[[INSIDE:.*]] = arith.cmpi slt, %{{.*}}, %arg2
    //      CHECK: %[[ZEROS:.*]] = arith.constant dense<0.000000e+00> : vector<8xf16>
    // CHECK-NEXT: scf.if %[[INSIDE]]
    // CHECK-NEXT:   vector.load
    //      CHECK: else
    // CHECK-NEXT:   scf.yield %[[ZEROS]]
    %x = tile.load %m[%i, %zero] rows %rows : memref<?x8xf16> -> tensor<32x8xf16, #runs>
    //      CHECK: %[[INSIDE:.*]] = arith.cmpi slt, %{{.*}}, %c8_i32
    //      CHECK: scf.if %[[INSIDE]]
    // CHECK-NEXT:   vector.store
    tile.store %x, %m[%zero, %i] : tensor<32x8xf16, #runs>, memref<?x8xf16>
    gpu.return
  }

  // CHECK-LABEL: @indexed
  gpu.func @indexed(%m: memref<?xf32>) kernel {
    %at = tile.iota axis 0 : tensor<64x1xi32, #rows>
    %all = arith.constant dense<true> : tensor<64x1xi1, #rows>
    // CHECK-COUNT-2: memref.load %arg0
    %x = tile.gather %m[%at] : (memref<?xf32>, tensor<64x1xi32, #rows>) -> !row
    // Of the four lanes that hold each element, the first writes.
    //         CHECK: arith.constant 3 : i32
    //         CHECK: arith.cmpi eq
    // CHECK-COUNT-2: memref.atomic_rmw maxs
    tile.scatter maximum %x if %all, %m[%at] : !row, tensor<64x1xi1, #rows>, memref<?xf32>, tensor<64x1xi32, #rows>
    gpu.return
  }
}
