// RUN: fp8attn-opt %s --tile-to-nvvm | fp8attn-opt | FileCheck %s --implicit-check-not=__nv_

gpu.module @kernels {
  //   CHECK-LABEL: @narrow
  // CHECK-COUNT-2: nvvm.convert.f32x2.to.f8x2 {{.*}}<rn>{{.*}}<satfinite>{{.*}}f8E5M2
  gpu.func @narrow(%x: vector<4xf32>) kernel {
    %y = tile.narrow %x : vector<4xf32> to vector<4xf8E5M2>
    gpu.return
  }

  //   CHECK-LABEL: @counts
  // CHECK-COUNT-2: nvvm.convert.f32x2.to.f16x2 {{.*}}relu = true
  // CHECK-COUNT-2: llvm.nvvm.fma.rn.relu.f16x2
  //         CHECK: nvvm.prmt
  gpu.func @counts(%x: vector<4xf32>, %h: vector<4xf16>) kernel {
    %0 = tile.fma_to_count %x, %x, %x : vector<4xf32> to vector<4xi16>
    %1 = tile.fma_to_count %h, %h, %h : vector<4xf16> to vector<4xi16>
    %bytes = arith.trunci %1 : vector<4xi16> to vector<4xi8>
    gpu.return
  }

  //   CHECK-LABEL: @round_to_bytes
  // CHECK-COUNT-2: cvt.pack.sat.u8.s32
  //     CHECK-NOT: llvm.fptoui
  //         CHECK: llvm.fptoui {{.*}} to vector<4xi16>
  gpu.func @round_to_bytes(%x: vector<4xf32>) kernel {
    %zero = arith.constant dense<0.0> : vector<4xf32>
    %positive = arith.maxnumf %x, %zero : vector<4xf32>
    %whole = math.roundeven %positive : vector<4xf32>
    %bytes = arith.fptoui %whole : vector<4xf32> to vector<4xi8>
    %wide = arith.fptoui %whole : vector<4xf32> to vector<4xi16>
    gpu.return
  }

  //   CHECK-LABEL: @pairs_of_f16
  // CHECK-COUNT-2: llvm.nvvm.ex2.approx.v2f16
  // CHECK-COUNT-2: nvvm.convert.f16x2.to.f8x2
  gpu.func @pairs_of_f16(%x: vector<4xf16>) kernel {
    %y = math.exp2 %x : vector<4xf16>
    %z = tile.narrow %y : vector<4xf16> to vector<4xf8E4M3FN>
    gpu.return
  }

  //   CHECK-LABEL: @extend
  // CHECK-COUNT-2: nvvm.convert.f8x2.to.f16x2 {{.*}}f8E4M3FN
  //         CHECK: llvm.fpext {{.*}} to vector<4xf32>
  gpu.func @extend(%x: vector<4xf8E4M3FN>) kernel {
    %y = arith.extf %x : vector<4xf8E4M3FN> to vector<4xf32>
    gpu.return
  }

  // One shift serves two values, if no bit leaves either.
  //   CHECK-LABEL: @shift_pairs
  // CHECK-COUNT-2: llvm.shl {{.*}} : i32
  //         CHECK: llvm.shl {{.*}} : vector<4xi16>
  gpu.func @shift_pairs(%x: vector<4xi16>) kernel {
    %bits = arith.constant dense<4> : vector<4xi16>
    %0 = arith.shli %x, %bits overflow<nuw> : vector<4xi16>
    %1 = arith.shli %x, %bits : vector<4xi16>
    gpu.return
  }

  // None of these may call libdevice, which is not linked.
  // CHECK-LABEL: @special_functions
  gpu.func @special_functions(%x: f32, %pair: vector<2xf32>) kernel {
    // CHECK-COUNT-2: llvm.nvvm.ex2.approx.ftz
    %0 = math.exp2 %pair : vector<2xf32>
    // CHECK: llvm.mlir.constant(1.44269502 : f32)
    // CHECK: llvm.nvvm.ex2.approx.ftz
    %1 = math.exp %x : f32
    // CHECK: llvm.nvvm.lg2.approx.ftz
    // CHECK: llvm.mlir.constant(0.693147182 : f32)
    %2 = math.log %x : f32
    // CHECK: llvm.nvvm.rsqrt.approx
    %3 = math.rsqrt %x : f32
    // CHECK: llvm.tanh.f32{{.*}}afn
    %4 = math.tanh %x : f32
    // CHECK: llvm.intr.sqrt
    %5 = math.sqrt %x : f32
    // CHECK: llvm.intr.fabs
    %6 = math.absf %x : f32
    gpu.return
  }
}
