// RUN: fp8attn-opt %s --attn-to-tile=target=sm_100a --cse | fp8attn-opt \
// RUN:   | FileCheck %s --implicit-check-not=memref.alloc --implicit-check-not=gpu.launch_func

!x = tensor<?x2x?x128xf8E4M3FN>
!out = tensor<?x2x?x128xbf16>
!qk_scale = tensor<?x2x?x4xf8E8M0FNU>
!v_scale = tensor<?x2x?x128xf8E8M0FNU>
!qk_tiles = tensor<?x2x?x1x512xf8E8M0FNU>
!v_tiles = tensor<1x?x2x?x512xf8E8M0FNU>

// One launch without a workspace reads V and the swizzled scales where they lie. Its roles are
// the loader, the issuer, two warps for the scales, the correction and the softmax of two tiles.
// CHECK: tile.roles warps [1, 1, 1, 1, 4, 8]
// CHECK: tile.copy_scales
// CHECK: tile.tensor_mma {{.*}} scales(
// CHECK: tile.tensor_mma {{.*}} transposed {{.*}} scales(
// CHECK: gpu.launch_func @mxfp8_kernels::@attention
func.func @mxfp8(%q: !x, %k: !x, %v: !x, %qt: !qk_tiles, %kt: !qk_tiles, %vt: !v_tiles) -> !out {
  %qs = attn.unswizzle_scales %qt for %q blocks [1, 1, 1, 32] : !qk_tiles, !x -> !qk_scale
  %ks = attn.unswizzle_scales %kt for %k blocks [1, 1, 1, 32] : !qk_tiles, !x -> !qk_scale
  %vs = attn.unswizzle_scales %vt for %v blocks [1, 1, 32, 1] : !v_tiles, !x -> !v_scale
  %out = attn.fused query(%q, %qs blocks [1, 1, 1, 32] : !x, !qk_scale)
      key(%k, %ks blocks [1, 1, 1, 32] : !x, !qk_scale)
      value(%v, %vs blocks [1, 1, 32, 1] : !x, !v_scale) -> !out
  return %out : !out
}
