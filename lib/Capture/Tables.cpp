//===- Tables.cpp - What constant tensors hold ----------------------------===//

#include "Tables.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/AsmState.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Matchers.h"
#include "llvm/Support/Endian.h"

using namespace mlir;
using namespace fp8attn::capture;

class Tables::Table {
public:
  /// `inside` where `least <= column - row <= most`, and `outside` elsewhere.
  struct Band {
    unsigned rowAxis, columnAxis;
    std::optional<int64_t> least, most;
    double inside, outside;
  };

  /// `bytes` are row-major, with one for each boolean.
  Table(RankedTensorType type, ArrayRef<char> bytes);

  /// Along the axes that do not vary, only index 0 is kept.
  SmallVector<int64_t> shape, strides;
  std::vector<float> values;
  float low = 0, high = 0;
  /// Whether `values` lost nothing.
  bool isExact = true;
  bool hasTwoValues = false;
  /// The step along each axis, if the values are integers on a plane.
  std::optional<SmallVector<int64_t>> slopes;
  std::optional<Band> band;

private:
  void dropUniformAxes();
  void findSlopes();
  void findBand(unsigned rowAxis, unsigned columnAxis, float inside);
};

template <typename T, typename Convert>
static std::vector<float> decode(ArrayRef<char> bytes, Convert convert) {
  std::vector<float> values(bytes.size() / sizeof(T));
  for (auto [index, value] : llvm::enumerate(values))
    value = convert(llvm::support::endian::read<T>(
        bytes.data() + index * sizeof(T), llvm::endianness::native));
  return values;
}

Tables::Table::Table(RankedTensorType type, ArrayRef<char> bytes)
    : shape(type.getShape()) {
  Type element = type.getElementType();
  auto narrow = [&](auto value) {
    isExact &= double(float(value)) == double(value);
    return float(value);
  };
  if (element.isF16() || element.isBF16()) {
    const llvm::fltSemantics &format =
        cast<FloatType>(element).getFloatSemantics();
    std::vector<float> seen(1 << 16, NAN);
    values = decode<uint16_t>(bytes, [&](uint16_t code) {
      if (std::isnan(seen[code]))
        seen[code] = APFloat(format, APInt(16, code)).convertToFloat();
      return narrow(seen[code]);
    });
  } else {
    values = element.isF32()         ? decode<float>(bytes, narrow)
             : element.isF64()       ? decode<double>(bytes, narrow)
             : element.isInteger(64) ? decode<int64_t>(bytes, narrow)
             : element.isInteger(32) ? decode<int32_t>(bytes, narrow)
                                     : decode<int8_t>(bytes, narrow);
  }
  if (!isExact)
    return;
  dropUniformAxes();
  auto [least, most] = std::minmax_element(values.begin(), values.end());
  low = *least, high = *most;
  hasTwoValues =
      llvm::all_of(values, [&](float x) { return x == low || x == high; });
  findSlopes();
  auto axes =
      llvm::filter_to_vector(llvm::seq<unsigned>(shape.size()),
                             [&](unsigned axis) { return shape[axis] > 1; });
  if (hasTwoValues && axes.size() == 2)
    for (float inside : {high, low})
      if (!band)
        findBand(axes[0], axes[1], inside);
}

void Tables::Table::dropUniformAxes() {
  for (auto [axis, size] : llvm::enumerate(shape)) {
    size_t run = computeStrides(shape)[axis], period = run * size;
    bool isUniform = size > 1;
    for (size_t start = 0; isUniform && start < values.size(); start += period)
      isUniform = std::equal(&values[start], &values[start] + period - run,
                             &values[start + run]);
    if (!isUniform)
      continue;
    for (size_t n = 1; n * period < values.size(); ++n)
      std::copy_n(&values[n * period], run, &values[n * run]);
    values.resize(values.size() / size);
    size = 1;
  }
  values.shrink_to_fit();
  strides = computeStrides(shape);
}

void Tables::Table::findSlopes() {
  auto isInteger = [](float x) {
    return std::abs(x) < 0x1p24 && x == std::trunc(x);
  };
  if (hasTwoValues || !llvm::all_of(values, isInteger))
    return;
  SmallVector<int64_t> steps;
  for (auto [size, stride] : llvm::zip_equal(shape, strides))
    steps.push_back(size > 1 ? values[stride] - values[0] : 0);
  for (auto [position, value] : llvm::enumerate(values))
    if (value != values[0] + linearize(delinearize(position, strides), steps))
      return;
  slopes = steps;
}

void Tables::Table::findBand(unsigned rowAxis, unsigned columnAxis,
                             float inside) {
  int64_t rows = shape[rowAxis], columns = shape[columnAxis];
  for (int64_t row = 1; row < rows; ++row)
    if (!std::equal(&values[(row - 1) * columns], &values[row * columns - 1],
                    &values[row * columns + 1]))
      return;
  auto isInside = [&](int64_t diagonal) {
    return values[diagonal < 0 ? -diagonal * columns : diagonal] == inside;
  };
  auto kept = llvm::filter_to_vector(llvm::seq(1 - rows, columns), isInside);
  if (kept.empty() || kept.back() - kept.front() + 1 != std::ssize(kept))
    return;
  band = {rowAxis,      columnAxis, std::nullopt,
          std::nullopt, inside,     inside == high ? low : high};
  if (kept.front() > 1 - rows)
    band->least = kept.front();
  if (kept.back() < columns - 1)
    band->most = kept.back();
}

Tables::Tables(ConstantReader readConstant)
    : readConstant(std::move(readConstant)) {}
Tables::~Tables() = default;

Tables::Table *Tables::find(Expr element) {
  if (element->kind != Element::Kind::Opaque || !element->access)
    return nullptr;
  Value tensor = element->getInnermost()->tensor;
  auto [entry, isNew] = tables.try_emplace(tensor);
  auto type = cast<RankedTensorType>(tensor.getType());
  Type scalar = type.getElementType();
  if (!isNew || !type.hasStaticShape() || !type.getNumElements() ||
      !(scalar.isF16() || scalar.isBF16() || scalar.isF32() || scalar.isF64() ||
        scalar.isInteger(1) || scalar.isInteger(32) || scalar.isInteger(64)))
    return entry->second.get();

  ArrayRef<char> bytes;
  SmallVector<char> booleans;
  Attribute constant;
  if (!matchPattern(tensor, m_Constant(&constant))) {
    if (readConstant)
      bytes = readConstant(getValueName(tensor));
  } else if (auto dense = dyn_cast<DenseElementsAttr>(constant)) {
    if (scalar.isInteger(1))
      llvm::append_range(booleans, dense.getValues<bool>());
    bytes = scalar.isInteger(1) ? booleans : dense.getRawData();
  } else if (auto resource = dyn_cast<DenseResourceElementsAttr>(constant)) {
    bytes = resource.getData();
  }
  if (!bytes.empty() &&
      bytes.size() == size_t(type.getNumElements()) *
                          llvm::divideCeil(type.getElementTypeBitWidth(), 8))
    if (auto table = std::make_unique<Table>(type, bytes); table->isExact)
      entry->second = std::move(table);
  return entry->second.get();
}

Expr Tables::expand(Elements &e, Expr element, Table &table) {
  const Access &access = *element->getInnermost();
  Polynomials indices = access.indices;
  for (auto [index, size] : llvm::zip_equal(indices, table.shape))
    if (size == 1)
      index = 0;
  Polynomial position;
  for (auto [index, stride] : llvm::zip_equal(indices, table.strides))
    position = position + index * stride;
  Type type = element->type;
  if (auto n = position.getConstant(); n && size_t(*n) < table.values.size())
    return e.getConstant(type, table.values[*n]);

  if (table.slopes && type.getIntOrFloatBitWidth() >= 32) {
    Polynomial plane = int64_t(table.values[0]);
    for (auto [index, slope] : llvm::zip_equal(indices, *table.slopes))
      plane = plane + index * slope;
    if (Expr index = e.getIndex(type, plane); index->isComputable)
      return index;
  }
  auto choose = [&](Expr condition, double yes, double no) {
    return e.apply(Function::Select, {condition, e.getConstant(type, yes),
                                      e.getConstant(type, no)});
  };
  if (const std::optional<Table::Band> &band = table.band) {
    Polynomial diagonal = indices[band->columnAxis] - indices[band->rowAxis];
    Expr inside = e.apply(
        Function::And, {band->least ? e.getNonNegative(diagonal - *band->least)
                                    : e.getBool(true),
                        band->most ? e.getNonNegative(*band->most - diagonal)
                                   : e.getBool(true)});
    if (inside->isComputable)
      return choose(inside, band->inside, band->outside);
  }

  if (Expr reduced = e.withAccess(e.getOpaque(type), access.tensor, indices);
      reduced->isComputable)
    element = reduced;
  if (!table.hasTwoValues || type.isInteger(1))
    return element;
  return choose(
      e.apply(Function::Equal, {element, e.getConstant(type, table.high)}),
      table.high, table.low);
}

Expr Tables::expand(Elements &e, Expr element) {
  return e.rewrite(element, [&](Expr part) {
    Table *table = find(part);
    return table ? expand(e, part, *table) : nullptr;
  });
}

std::optional<double> Tables::getBound(Expr element) {
  Table *table = find(element);
  return table ? std::optional(std::max(-table->low, table->high))
               : std::nullopt;
}

bool Tables::holdsInEveryRow(Elements &e, Expr condition,
                             const Polynomial &key) {
  bool isNegated = condition->is(Function::Not);
  Expr element = isNegated ? condition->operands[0] : condition;
  std::optional<double> wanted = 1;
  if (element->is(Function::Equal)) {
    wanted = element->operands[1]->getConstant();
    element = element->operands[0];
  }
  Table *table = find(element);
  if (!table || !wanted)
    return false;
  const Access &access = *element->getInnermost();
  auto axes = llvm::filter_to_vector(
      llvm::seq(access.indices.size()), [&](size_t axis) {
        return e.space.dependsOn(access.indices[axis], key);
      });
  if (axes.size() != 1 || e.space.resolve(access.indices[axes[0]] - key) != 0)
    return false;
  std::optional<int64_t> keys =
      e.space.getExtent(e.space.getVariables(key)).getConstant();
  int64_t stride = table->strides[axes[0]], size = table->shape[axes[0]];
  return llvm::all_of(llvm::seq(table->values.size()), [&](int64_t start) {
    // A dynamic length is at least 1.
    return start / stride % size ||
           llvm::any_of(
               llvm::seq(std::min(keys.value_or(1), size)), [&](int64_t n) {
                 return (table->values[start + n * stride] == *wanted) !=
                        isNegated;
               });
  });
}
