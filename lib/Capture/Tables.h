//===- Tables.h - What constant tensors hold --------------------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CAPTURE_TABLES_H
#define FP8ATTN_LIB_CAPTURE_TABLES_H

#include "Element.h"

#include "fp8attn/Capture/Graph.h"

namespace fp8attn::capture {

/// Exporters fold ranges, triangles and broadcasts into constants. This finds
/// them again, reading each constant once for all attentions.
class Tables {
public:
  explicit Tables(ConstantReader readConstant);
  ~Tables();

  /// Puts what the constants in an expression evidently are in their place.
  Expr expand(Elements &e, Expr element);
  /// The largest magnitude of an element of a constant.
  std::optional<double> getBound(Expr element);
  /// Whether a condition on a constant holds for some `key` of every row.
  bool holdsInEveryRow(Elements &e, Expr condition, const Polynomial &key);

private:
  class Table;
  Table *find(Expr element);
  Expr expand(Elements &e, Expr element, Table &table);

  ConstantReader readConstant;
  DenseMap<Value, std::unique_ptr<Table>> tables;
};

} // namespace fp8attn::capture

#endif // FP8ATTN_LIB_CAPTURE_TABLES_H
