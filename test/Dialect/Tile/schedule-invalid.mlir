// RUN: fp8attn-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: memref<?x?xf32>, %n: index) {
  // expected-error @+1 {{has 1 sizes for 2 axes}}
  tile.bind_shape %x[%n] : memref<?x?xf32>
  return
}

// -----

!map = !tile.tensor_map<box = [64, 32], swizzle = 32>
func.func @f(%x: memref<2x64x32xi8>) {
  // expected-error @+1 {{has 2 box sizes for 3 axes}}
  %map = tile.tensor_map %x : memref<2x64x32xi8> -> !map
  return
}

// -----

!map = !tile.tensor_map<box = [64, 32], swizzle = 32>
func.func @f(%x: memref<64x32xf16>) {
  // expected-error @+1 {{needs contiguous box rows of 32 bytes, got 32 elements}}
  %map = tile.tensor_map %x : memref<64x32xf16> -> !map
  return
}

// -----

!map = !tile.tensor_map<box = [64, 32], swizzle = 32>
func.func @f(%x: memref<64x32xi8, strided<[64, 2]>>) {
  // expected-error @+1 {{needs contiguous box rows}}
  %map = tile.tensor_map %x : memref<64x32xi8, strided<[64, 2]>> -> !map
  return
}

// -----

!map = !tile.tensor_map<box = [64, 32], swizzle = 32>
func.func @f(%x: memref<64x32xindex>) {
  // expected-error @+1 {{needs contiguous box rows}}
  %map = tile.tensor_map %x : memref<64x32xindex> -> !map
  return
}

// -----

gpu.module @kernels {
  gpu.func @f() kernel {
    // expected-error @+1 {{needs a warp and a register count for each of its 1 roles}}
    tile.roles warps [4, 4] registers [64, 64] {
^bb0(%group: i32):
    }
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f() kernel {
    // expected-error @+1 {{role 0 needs one i32 argument}}
    tile.roles warps [4] registers [64] {
^bb0(%group: index):
    }
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f() kernel {
    // expected-error @+1 {{role 0 needs warps, and 24 to 256 registers in steps of 8, got 4 and 100}}
    tile.roles warps [4] registers [100] {
^bb0(%group: i32):
    }
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f() kernel {
    // expected-error @+1 {{got 0 and 64}}
    tile.roles warps [0] registers [64] {
^bb0(%group: i32):
    }
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f() kernel {
    // expected-error @+1 {{uses 92160 of a multiprocessor's 65536 registers}}
    tile.roles warps [12] registers [240] {
^bb0(%group: i32):
    }
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f() kernel {
    // expected-error @+1 {{needs 1 to 8 warpgroups, got 9}}
    tile.roles warps [1, 32] registers [24, 24] {
^bb0(%group: i32):
    }, {
^bb0(%group: i32):
    }
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f() kernel {
    // expected-error @+1 {{must be the kernel's last op}}
    tile.roles warps [4] registers [64] {
^bb0(%group: i32):
    }
    tile.admit_next
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f() kernel {
    // expected-error @+1 {{needs a role of at least 1 whole warpgroups, got 0 warps}}
    tile.sync
    gpu.return
  }
}

// -----

!slot = !tile.slot<64x32xf8E4M3FN>
!ring = !tile.ring<2, !slot>
gpu.module @kernels {
  gpu.func @f() kernel {
    // expected-error @+1 {{can only be filled, or copied into and acquired from inside a role, but is used by tile.acquire}}
    %ring = tile.ring : !ring
    %slot = tile.acquire %ring : !ring
    gpu.return
  }
}

// -----

!slot = !tile.slot<64x32xf8E4M3FN>
!ring = !tile.ring<2, !slot>
gpu.module @kernels {
  gpu.func @f() kernel {
    // expected-error @+1 {{needs one role that copies and others that acquire, got 0 copying and 1 acquiring}}
    %ring = tile.ring : !ring
    tile.roles warps [4] registers [64] {
^bb0(%group: i32):
      %slot = tile.acquire %ring : !ring
    }
    gpu.return
  }
}

// -----

!map = !tile.tensor_map<box = [64, 32], swizzle = 32>
!slot = !tile.slot<64x32xf8E4M3FN>
!ring = !tile.ring<2, !slot>
gpu.module @kernels {
  gpu.func @f(%map: !map, %i: i32) kernel {
    // expected-error @+1 {{got 1 copying and 0 acquiring}}
    %ring = tile.ring : !ring
    tile.roles warps [1] registers [64] {
^bb0(%group: i32):
      tile.copy %map[%i, %i] into %ring : !map, !ring
    }
    gpu.return
  }
}

// -----

!map = !tile.tensor_map<box = [64, 32], swizzle = 32>
!slot = !tile.slot<64x32xf8E4M3FN>
!ring = !tile.ring<2, !slot>
gpu.module @kernels {
  gpu.func @f(%map: !map, %i: i32) kernel {
    // expected-error @+1 {{needs one role that copies and others that acquire}}
    %ring = tile.ring : !ring
    tile.roles warps [1] registers [64] {
^bb0(%group: i32):
      tile.copy %map[%i, %i] into %ring : !map, !ring
      %slot = tile.acquire %ring : !ring
    }
    gpu.return
  }
}

// -----

!map = !tile.tensor_map<box = [64, 32], swizzle = 32>
!slot = !tile.slot<64x32xf8E4M3FN>
!ring = !tile.ring<2, !slot>
gpu.module @kernels {
  gpu.func @f(%map: !map, %i: i32) kernel {
    // expected-error @+1 {{got 2 copying and 1 acquiring}}
    %ring = tile.ring : !ring
    tile.roles warps [1, 1, 4] registers [64, 64, 64] {
^bb0(%group: i32):
      tile.copy %map[%i, %i] into %ring : !map, !ring
    }, {
^bb0(%group: i32):
      tile.copy %map[%i, %i] into %ring : !map, !ring
    }, {
^bb0(%group: i32):
      %slot = tile.acquire %ring : !ring
    }
    gpu.return
  }
}

// -----

!slot = !tile.slot<64x32xf8E4M3FN>
!ring = !tile.ring<2, !slot>
gpu.module @kernels {
  gpu.func @f(%ring: !ring) kernel {
    tile.roles warps [4] registers [64] {
^bb0(%group: i32):
      // expected-error @+1 {{needs a ring straight from tile.ring}}
      %slot = tile.acquire %ring : !ring
    }
    gpu.return
  }
}

// -----

!map = !tile.tensor_map<box = [64, 32], swizzle = 32>
!slot = !tile.slot<64x32xf8E4M3FN>
!ring = !tile.ring<2, !slot>
gpu.module @kernels {
  gpu.func @f(%ring: !ring, %map: !map, %i: i32) kernel {
    tile.roles warps [1] registers [64] {
^bb0(%group: i32):
      // expected-error @+1 {{needs a ring straight from tile.ring}}
      tile.copy %map[%i, %i] into %ring : !map, !ring
    }
    gpu.return
  }
}

// -----

!slot = !tile.slot<64x32xf8E4M3FN>
!ring = !tile.ring<2, !slot>
gpu.module @kernels {
  gpu.func @f(%ring: !ring) kernel {
    // expected-error @+1 {{needs a ring straight from tile.ring}}
    tile.fill %ring from 0 with(1.0 : f8E4M3FN) : !ring
    gpu.return
  }
}

// -----

!slot = !tile.slot<64x32xf8E4M3FN>
!ring = !tile.ring<2, !slot>
gpu.module @kernels {
  gpu.func @f() kernel {
    %ring = tile.ring : !ring
    // expected-error @+1 {{needs a float element and a row of a slot with one panel}}
    tile.fill %ring from 0 with(1.0 : f32) : !ring
    gpu.return
  }
}

// -----

!slot = !tile.slot<64x32xf8E4M3FN>
!ring = !tile.ring<2, !slot>
gpu.module @kernels {
  gpu.func @f() kernel {
    %ring = tile.ring : !ring
    // expected-error @+1 {{and row 64 of}}
    tile.fill %ring from 64 with(1.0 : f8E4M3FN) : !ring
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f() kernel {
    %ring = tile.ring : !tile.ring<2, <8x128xf16>>
    // expected-error @+1 {{with one panel}}
    tile.fill %ring from 0 with(1.0 : f16) : !tile.ring<2, <8x128xf16>>
    gpu.return
  }
}

// -----

!map = !tile.tensor_map<box = [64, 32], swizzle = 32>
!slot = !tile.slot<64x32xf8E4M3FN>
!ring = !tile.ring<2, !slot>
gpu.module @kernels {
  gpu.func @f(%map: !map, %i: i32) kernel {
    %ring = tile.ring : !ring
    tile.roles warps [1, 4] registers [64, 64] {
^bb0(%group: i32):
      // expected-error @+1 {{has 1 indices for 2 axes}}
      tile.copy %map[%i] into %ring : !map, !ring
    }, {
^bb0(%group: i32):
      %slot = tile.acquire %ring : !ring
    }
    gpu.return
  }
}

// -----

!slot = !tile.slot<64x32xf8E4M3FN>
!ring = !tile.ring<2, !slot>
gpu.module @kernels {
  gpu.func @f(%map: !tile.tensor_map<box = [128, 32], swizzle = 32>, %i: i32) kernel {
    %ring = tile.ring : !ring
    tile.roles warps [1, 4] registers [64, 64] {
^bb0(%group: i32):
      // expected-error @+1 {{cannot fit}}
      tile.copy %map[%i, %i] into %ring : !tile.tensor_map<box = [128, 32], swizzle = 32>, !ring
    }, {
^bb0(%group: i32):
      %slot = tile.acquire %ring : !ring
    }
    gpu.return
  }
}

// -----

!slot = !tile.slot<64x32xf8E4M3FN>
!ring = !tile.ring<2, !slot>
gpu.module @kernels {
  gpu.func @f(%map: !tile.tensor_map<box = [64, 64], swizzle = 64>, %i: i32) kernel {
    %ring = tile.ring : !ring
    tile.roles warps [1, 4] registers [64, 64] {
^bb0(%group: i32):
      // expected-error @+1 {{cannot fit}}
      tile.copy %map[%i, %i] into %ring : !tile.tensor_map<box = [64, 64], swizzle = 64>, !ring
    }, {
^bb0(%group: i32):
      %slot = tile.acquire %ring : !ring
    }
    gpu.return
  }
}

// -----

!slot = !tile.slot<64x32xf8E4M3FN>
!ring = !tile.ring<2, !slot>
gpu.module @kernels {
  gpu.func @f(%map: !tile.tensor_map<box = [64, 16], swizzle = 32>, %i: i32) kernel {
    %ring = tile.ring : !ring
    tile.roles warps [1, 4] registers [64, 64] {
^bb0(%group: i32):
      // expected-error @+1 {{cannot fit}}
      tile.copy %map[%i, %i] into %ring : !tile.tensor_map<box = [64, 16], swizzle = 32>, !ring
    }, {
^bb0(%group: i32):
      %slot = tile.acquire %ring : !ring
    }
    gpu.return
  }
}

// -----

!map = !tile.tensor_map<box = [64, 32], swizzle = 32>
!slot = !tile.slot<64x32xf8E4M3FN>
!ring = !tile.ring<2, !slot>
gpu.module @kernels {
  gpu.func @f(%map: !map, %i: i32) kernel {
    %ring = tile.ring : !ring
    tile.roles warps [4, 4] registers [64, 64] {
^bb0(%group: i32):
      // expected-error @+1 {{needs a role of one warp, got 4}}
      tile.copy %map[%i, %i] into %ring : !map, !ring
    }, {
^bb0(%group: i32):
      %slot = tile.acquire %ring : !ring
    }
    gpu.return
  }
}

// -----

!slot = !tile.slot<64x32xf8E4M3FN>
gpu.module @kernels {
  gpu.func @f(%slot: !slot) kernel {
    // expected-error @+1 {{must be inside a role}}
    tile.release %slot : !slot
    gpu.return
  }
}

// -----

!slot = !tile.slot<64x32xf8E4M3FN>
func.func @f() {
  // expected-error @+1 {{must be inside a kernel}}
  %slot = tile.scratch : !slot
  return
}

// -----

!slot = !tile.slot<64x32xf8E4M3FN>
gpu.module @kernels {
  gpu.func @f() kernel {
    // expected-error @+1 {{can only be read and written, but is used by tile.release}}
    %slot = tile.scratch : !slot
    tile.roles warps [4] registers [64] {
^bb0(%group: i32):
      tile.release %slot : !slot
    }
    gpu.return
  }
}

// -----

!slot = !tile.slot<64x32xf8E4M3FN>
gpu.module @kernels {
  gpu.func @f(%other: !slot, %c: i1) kernel {
    // expected-error @+1 {{is used by arith.select}}
    %slot = tile.scratch : !slot
    %either = arith.select %c, %slot, %other : !slot
    gpu.return
  }
}

// -----

!slot = !tile.slot<64x32xf8E4M3FN>
func.func @f(%slot: !slot, %i: i32) {
  // expected-error @+1 {{views up to 16 bytes of}}
  %run = tile.run %slot[%i, %i] : !slot -> memref<32xf8E4M3FN, #gpu.address_space<workgroup>>
  return
}

// -----

!slot = !tile.slot<64x32xf8E4M3FN>
func.func @f(%slot: !slot, %i: i32) {
  // expected-error @+1 {{views up to 16 bytes of}}
  %run = tile.run %slot[%i, %i] : !slot -> memref<4xf32, #gpu.address_space<workgroup>>
  return
}

// -----

!slot = !tile.slot<64x32xf8E4M3FN>
func.func @f(%slot: !slot, %i: i32) {
  // expected-error @+1 {{views up to 16 bytes of}}
  %run = tile.run %slot[%i, %i] : !slot -> memref<2x8xf8E4M3FN, #gpu.address_space<workgroup>>
  return
}

// -----

!slot = !tile.slot<64x32xf8E4M3FN>
func.func @f(%slot: !slot, %i: i32) {
  // expected-error @+1 {{views up to 16 bytes of}}
  %run = tile.run %slot[%i, %i] : !slot -> memref<16xf8E4M3FN>
  return
}

// -----

func.func @f(%x: i32) {
  // expected-error @+1 {{expected one or more rings}}
  %slot = tile.acquire %x : i32
  return
}

// -----

!map = !tile.tensor_map<box = [64, 32], swizzle = 32>
func.func @f(%map: !map, %i: i32) {
  // expected-error @+1 {{has 3 indices for 2 axes}}
  tile.prefetch %map[%i, %i, %i] panels 1 : !map
  return
}
