// What happens to the sums of every shader that multiplies by weights.
#include "activation.glsl"
#include "factors.glsl"
#include "result.glsl"

layout(constant_id = 40) const bool HAS_BIAS = false;
layout(constant_id = 41) const uint RESIDUAL_BITS = 0;  // 0: there is none
layout(constant_id = 85) const int RESIDUAL_ZERO = 0;
layout(constant_id = 86) const float RESIDUAL_UNIT = 1.0;
layout(constant_id = 87) const float ADDEND_SCALE = 0.0;  // unless 0, a grid that takes the first activation's place
layout(constant_id = 88) const float ADDEND_LOW = 0.0;
layout(constant_id = 89) const float ADDEND_HIGH = 0.0;
layout(constant_id = 90) const bool ADDEND_HALVES_AWAY = false;

const uint BIAS = 3, RESIDUAL = 4;
// In fp32. For codes it has two more rows: each filter's scale, and minus its sum over an input of zeros.
layout(binding = BIAS) readonly buffer Bias { uvec4 bias[]; };
layout(binding = RESIDUAL) readonly buffer ResidualFloats { uvec4 residual_floats[]; };
layout(binding = RESIDUAL) readonly buffer ResidualHalves { uvec2 residual_halves[]; };
layout(binding = RESIDUAL) readonly buffer ResidualCodes { uint residual_codes[]; };

vec4 load_bias(uint quad) { return HAS_BIAS ? uintBitsToFloat(bias[vector_address(BIAS, 0, quad)]) : vec4(0.0); }

// What a quad of sums stands for.
vec4 value_of(Sums sums, uint quad) {
#if BITS == 8
    ivec4 of_steps = sums + ivec4(bias[vector_address(BIAS, 2, quad)]);
    return vec4(of_steps) * uintBitsToFloat(bias[vector_address(BIAS, 1, quad)]);
#else
    return sums;
#endif
}

// As it lies, so that nothing waits for it yet.
uvec4 load_residual(uint row, uint quad) {
    if (RESIDUAL_BITS == 0 || (LANES < 4 * QUADS && 4 * quad >= LANES)) return uvec4(0);
    uint first = vector_address(RESIDUAL, row, 0);
    if (RESIDUAL_BITS == 32) return residual_floats[first + quad];
    return RESIDUAL_BITS == 16 ? residual_halves[2 * first + quad].xyxy : uvec4(residual_codes[4 * first + quad]);
}

vec4 widen_residual(uvec4 residual) {
    if (RESIDUAL_BITS == 32) return uintBitsToFloat(residual);
    return RESIDUAL_BITS == 16 ? from_halves(residual.xy) : vec4(codes_in(residual.x) - RESIDUAL_ZERO) * RESIDUAL_UNIT;
}

// For shaders that load these two before they multiply, so as not to wait for memory once more at the end.
void finish_with(uint row, uint quad, vec4 values, vec4 own_bias, uvec4 own_residual) {
    values = first_activation(HAS_BIAS ? values + own_bias : values);
    if (ADDEND_SCALE != 0.0)
        values = steps_of(values, ADDEND_SCALE, ADDEND_LOW, ADDEND_HIGH, ADDEND_HALVES_AWAY) * (1.0 / ADDEND_SCALE);
    if (RESIDUAL_BITS != 0) values += widen_residual(own_residual);
    store(row, quad, final_activation(values));
}

void finish(uint row, uint quad, vec4 values) {
    finish_with(row, quad, values, load_bias(quad), load_residual(row, quad));
}
