// RUN: fp8attn-opt %s --split-input-file --verify-diagnostics --tile-distribute | FileCheck %s

#lanes = #tile.layout<rows = [0, 0, 0, 0, 0], columns = [1, 2, 4, 8, 16]>
#copies = #tile.layout<rows = [0, 0, 0, 0, 0], columns = [0, 0, 0, 0, 0]>
#runs = #tile.layout<rows = [1, 2, 4, 8, 16], columns = [0, 0, 0, 0, 0]>

gpu.module @kernels {
  // CHECK-LABEL: @extract
  //       CHECK: gpu.shuffle idx %{{.*}}, %arg0,
  //       CHECK: nvvm.redux.sync add
  //   CHECK-NOT: gpu.shuffle
  gpu.func @extract(%i: i32) kernel {
    %row = tile.iota axis 1 : tensor<1x32xi32, #lanes>
    %0 = tile.extract %row[%i] : tensor<1x32xi32, #lanes>
    %sum = tile.reduce <add> %row : tensor<1x32xi32, #lanes> -> tensor<1x1xi32, #copies>
    %1 = tile.extract %sum[%i] : tensor<1x1xi32, #copies>
    gpu.return
  }

  //   CHECK-LABEL: @load_transposed
  //         CHECK: nvvm.ldmatrix {{.*}}layout = #nvvm.mma_layout<col>, num = 4
  // CHECK-COUNT-4: nvvm.prmt
  //         CHECK: nvvm.ldmatrix
  // CHECK-COUNT-4: nvvm.prmt
  //         CHECK: vector.bitcast {{.*}} to vector<32xf8E4M3FN>
  gpu.func @load_transposed(%s: !tile.slot<64x128xf8E4M3FN>, %i: i32) kernel {
    %0 = tile.load_transposed %s[%i, %i] rows 64 : !tile.slot<64x128xf8E4M3FN>
    gpu.return
  }

  // CHECK-LABEL: @scatter_rows
  //       CHECK: scf.if
  //       CHECK:   scf.if
  //  CHECK-NEXT:     vector.store {{.*}} vector<4xf32>
  //       CHECK:   scf.if
  //  CHECK-NEXT:     vector.store {{.*}} vector<4xf32>
  gpu.func @scatter_rows(%m: memref<?x16xf32>, %i: i32) kernel {
    %x = arith.constant dense<1.0> : tensor<32x8xf32, #runs>
    %rows = tile.iota axis 0 : tensor<32x1xi32, #runs>
    %mask = arith.trunci %rows : tensor<32x1xi32, #runs> to tensor<32x1xi1, #runs>
    tile.scatter %x if %mask, %m[%rows, %i]
        : tensor<32x8xf32, #runs>, tensor<32x1xi1, #runs>, memref<?x16xf32>, tensor<32x1xi32, #runs>, i32
    gpu.return
  }
}

// -----

#runs = #tile.layout<rows = [1, 2, 4, 8, 16], columns = [0, 0, 0, 0, 0]>
func.func @extract_from_a_column(%x: tensor<32x1xi32, #runs>, %i: i32) {
  // expected-error @+1 {{needs one element, or a row with one for each thread of a warp in order}}
  %0 = tile.extract %x[%i] : tensor<32x1xi32, #runs>
  return
}

// -----

func.func @transpose_wide_elements(%s: !tile.slot<64x64xf16>, %i: i32) {
  // expected-error @+1 {{expected a multiple of 32 rows of an 8-bit slot that has at least 64 columns}}
  %0 = tile.load_transposed %s[%i, %i] rows 64 : !tile.slot<64x64xf16>
  return
}

// -----

#runs = #tile.layout<rows = [1, 2, 4, 8, 16], columns = [0, 0, 0, 0, 0]>
!x = tensor<32x8xf32, #runs>
!mask = tensor<32x1xi1, #runs>
func.func @maximum_of_rows(%x: !x, %mask: !mask, %m: memref<?x16xf32>, %i: i32) {
  // expected-error @+1 {{writes whole rows only from a scalar column, and without a maximum}}
  tile.scatter maximum %x if %mask, %m[%i, %i] : !x, !mask, memref<?x16xf32>, i32, i32
  return
}

// -----

#runs = #tile.layout<rows = [1, 2, 4, 8, 16], columns = [0, 0, 0, 0, 0]>
!x = tensor<32x8xi32, #runs>
!mask = tensor<32x1xi1, #runs>
func.func @wide_row_index(%x: !x, %mask: !mask, %m: memref<?x16xi32>, %i: i32) {
  // expected-error @+1 {{for each row, got}}
  tile.scatter %x if %mask, %m[%x, %i] : !x, !mask, memref<?x16xi32>, !x, i32
  return
}

// -----

!map = !tile.tensor_map<box = [48, 32], swizzle = 32>
!ring = !tile.ring<2, !tile.slot<64x32xf8E4M3FN>>
gpu.module @kernels {
  gpu.func @too_many_boxes(%map: !map, %i: i32) kernel {
    %ring = tile.ring : !ring
    tile.roles warps [1, 4] registers [64, 64] {
    ^bb0(%group: i32):
      // expected-error @+1 {{cannot stack 2 boxes of 48 rows}}
      tile.copy %map[%i, %i, %i, %i] into %ring : !map, !ring
    }, {
    ^bb0(%group: i32):
      %slot = tile.acquire %ring : !ring
    }
    gpu.return
  }
}
