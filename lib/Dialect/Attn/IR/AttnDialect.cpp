//===- AttnDialect.cpp - The attn dialect and its generated ops -----------===//

#include "fp8attn/Dialect/Attn/IR/Attn.h"

#include "mlir/IR/Builders.h"

using namespace mlir;
using namespace fp8attn::attn;

/// An attribute without its `#attn` prefix, which `oilist` would insist on.
template <typename AttrT>
static ParseResult parseStripped(OpAsmParser &parser, AttrT &attr) {
  return parser.parseCustomAttributeWithFallback(attr);
}

template <typename AttrT>
static void printStripped(OpAsmPrinter &printer, Operation *, AttrT attr) {
  printer.printStrippedAttrOrType(attr);
}

/// `(%data, %scale blocks [...] : type, type)`, for an optional operand.
static ParseResult
parseScaledTensor(OpAsmParser &parser,
                  std::optional<OpAsmParser::UnresolvedOperand> &data,
                  std::optional<OpAsmParser::UnresolvedOperand> &scale,
                  BlocksAttr &blocks, Type &dataType, Type &scaleType) {
  return failure(parser.parseLParen() || parser.parseOperand(data.emplace()) ||
                 parser.parseComma() || parser.parseOperand(scale.emplace()) ||
                 parser.parseKeyword("blocks") ||
                 parseStripped(parser, blocks) ||
                 parser.parseColonType(dataType) || parser.parseComma() ||
                 parser.parseType(scaleType) || parser.parseRParen());
}

static void printScaledTensor(OpAsmPrinter &printer, Operation *, Value data,
                              Value scale, BlocksAttr blocks, Type dataType,
                              Type scaleType) {
  printer << "(" << data << ", " << scale << " blocks " << blocks.str() << " : "
          << dataType << ", " << scaleType << ")";
}

#include "fp8attn/Dialect/Attn/IR/AttnDialect.cpp.inc"
#include "fp8attn/Dialect/Attn/IR/AttnInterfaces.cpp.inc"

#define GET_OP_CLASSES
#include "fp8attn/Dialect/Attn/IR/AttnOps.cpp.inc"

void AttnDialect::initialize() {
  registerAttributes();
  addOperations<
#define GET_OP_LIST
#include "fp8attn/Dialect/Attn/IR/AttnOps.cpp.inc"
      >();
}
