// Cooperative matrices in the device's own size: halves in, fp32 sums. This comes before common.glsl.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#pragma use_vulkan_memory_model

layout(constant_id = 91) const uint MATRIX_ROWS = 16;  // M, N and K
layout(constant_id = 92) const uint MATRIX_FILTERS = 16;
layout(constant_id = 93) const uint MATRIX_DEPTH = 16;

#define Left coopmat<float16_t, gl_ScopeSubgroup, MATRIX_ROWS, MATRIX_DEPTH, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, MATRIX_DEPTH, MATRIX_FILTERS, gl_MatrixUseB>
#define Totals coopmat<float, gl_ScopeSubgroup, MATRIX_ROWS, MATRIX_FILTERS, gl_MatrixUseAccumulator>
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor

const uint MATRIX_VECTORS = MATRIX_DEPTH / 8;
