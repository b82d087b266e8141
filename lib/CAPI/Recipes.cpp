//===- Recipes.cpp - The recipe table, for the C API ----------------------===//

#include "fp8attn/Dialect/Attn/Transforms/Recipes.h"

#include "fp8attn-c/Compiler.h"

using namespace mlir;
using namespace fp8attn::attn;

namespace {

struct RecipeText {
  std::string name;
  std::array<std::string, 3> scalings;
};

} // namespace

static std::vector<RecipeText> printRecipes() {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<AttnDialect>();
  std::vector<RecipeText> table;
  while (std::optional<Recipe> recipe = symbolizeRecipe(table.size())) {
    RecipeText &entry = table.emplace_back(stringifyRecipe(*recipe).str());
    for (auto [role, scaling] : llvm::enumerate(entry.scalings)) {
      Quantizer quantizer = getQuantizer(&context, *recipe, Role(role));
      llvm::raw_string_ostream(scaling) << DictionaryAttr::get(
          &context,
          {{"blocks", quantizer.blocks},
           {"centered", BoolAttr::get(&context, quantizer.isCentered)},
           {"data_type", TypeAttr::get(quantizer.dataType)},
           {"rounding", RoundingAttr::get(&context, quantizer.rounding)},
           {"scale_type", TypeAttr::get(quantizer.scaleType)}});
    }
  }
  return table;
}

static const RecipeText *getRecipe(size_t index) {
  static const std::vector<RecipeText> table = printRecipes();
  return index < table.size() ? &table[index] : nullptr;
}

const char *fp8attnGetRecipeName(size_t index) {
  const RecipeText *recipe = getRecipe(index);
  return recipe ? recipe->name.c_str() : nullptr;
}

const char *fp8attnGetRecipeScaling(size_t index, size_t operand) {
  const RecipeText *recipe = getRecipe(index);
  return recipe && operand < recipe->scalings.size()
             ? recipe->scalings[operand].c_str()
             : nullptr;
}
