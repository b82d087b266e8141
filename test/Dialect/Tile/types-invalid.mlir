// RUN: fp8attn-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{each of 5 to 10 thread bits, got 5 and 6}}
#bad = #tile.layout<rows = [0, 0, 0, 0, 0], columns = [0, 0, 0, 0, 0, 0]>

// -----

// expected-error @+1 {{thread bits, got 4 and 4}}
#bad = #tile.layout<rows = [0, 0, 0, 0], columns = [0, 0, 0, 0]>

// -----

// expected-error @+1 {{thread bits, got 11 and 11}}
#bad = #tile.layout<rows = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0], columns = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]>

// -----

// expected-error @+1 {{thread bit 0 must take at most one unused coordinate bit, but steps by (3, 0)}}
#bad = #tile.layout<rows = [3, 0, 0, 0, 0], columns = [0, 0, 0, 0, 0]>

// -----

// expected-error @+1 {{steps by (1, 1)}}
#bad = #tile.layout<rows = [1, 0, 0, 0, 0], columns = [1, 0, 0, 0, 0]>

// -----

// expected-error @+1 {{thread bit 1 must take}}
#bad = #tile.layout<rows = [0, 0, 0, 0, 0], columns = [2, 2, 0, 0, 0]>

// -----

// expected-error @+1 {{thread bit 0 must take}}
#bad = #tile.layout<rows = [-9223372036854775808, 0, 0, 0, 0], columns = [0, 0, 0, 0, 0]>

// -----

#acc = #tile.layout<rows = [0, 0, 1, 2, 4, 16, 32], columns = [2, 4, 0, 0, 0, 0, 0]>
// expected-error @+1 {{a register tile needs two static, nonzero sizes}}
!bad = tensor<64xf32, #acc>

// -----

#acc = #tile.layout<rows = [0, 0, 1, 2, 4, 16, 32], columns = [2, 4, 0, 0, 0, 0, 0]>
// expected-error @+1 {{two static, nonzero sizes}}
!bad = tensor<64x?xf32, #acc>

// -----

#acc = #tile.layout<rows = [0, 0, 1, 2, 4, 16, 32], columns = [2, 4, 0, 0, 0, 0, 0]>
// expected-error @+1 {{holds integers or floats, got 'index'}}
!bad = tensor<64x8xindex, #acc>

// -----

#acc = #tile.layout<rows = [0, 0, 1, 2, 4, 16, 32], columns = [2, 4, 0, 0, 0, 0, 0]>
// expected-error @+1 {{does not fit in registers}}
!bad = tensor<64x8000000000xf32, #acc>

// -----

#acc = #tile.layout<rows = [0, 0, 1, 2, 4, 16, 32], columns = [2, 4, 0, 0, 0, 0, 0]>
// expected-error @+1 {{axis 1 has 12 elements, but its threads repeat every 8}}
!bad = tensor<64x12xf32, #acc>

// -----

// expected-error @+1 {{expected two dimensions}}
!bad = !tile.slot<2x8x32xi8>

// -----

// expected-error @+1 {{slot elements must have 8, 16 or 32 bits, got 'f64'}}
!bad = !tile.slot<8x16xf64>

// -----

// expected-error @+1 {{a slot needs rows of 16, 32, 64 or a multiple of 128 bytes, got 8 rows of 96}}
!bad = !tile.slot<8x96xi8>

// -----

// expected-error @+1 {{got 0 rows}}
!bad = !tile.slot<0x32xi8>

// -----

// expected-error @+1 {{does not fit in shared memory}}
!bad = !tile.slot<4611686018427387904x32xi8>

// -----

!slot = !tile.slot<64x32xf8E4M3FN>
// expected-error @+1 {{ring depth must be a power of two up to 128, got 3}}
!bad = !tile.ring<3, !slot>

// -----

!slot = !tile.slot<64x32xf8E4M3FN>
// expected-error @+1 {{up to 128, got 256}}
!bad = !tile.ring<256, !slot>

// -----

// expected-error @+1 {{TMA takes 2 to 5 box sizes from 1 to 256, got [32]}}
!bad = !tile.tensor_map<box = [32], swizzle = 32>

// -----

// expected-error @+1 {{got [257, 32]}}
!bad = !tile.tensor_map<box = [257, 32], swizzle = 32>

// -----

// expected-error @+1 {{TMA swizzles 32, 64 or 128 bytes, got 48}}
!bad = !tile.tensor_map<box = [8, 48], swizzle = 48>
