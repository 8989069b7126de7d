// A matrix times one vector, which is all of the source's rows. Reading the weights is the whole cost,
// so a team reads four filters side by side, 16 bytes a thread.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "epilogue.glsl"
#define Totals Sums
#include "team.glsl"

layout(constant_id = 60) const uint SOURCE_ROWS = 1;
layout(constant_id = 61) const uint SOURCE_VECTORS = 1;  // in a row

void main() {
    uint quad = team_index();
    vec4 own_bias = load_bias(min(quad, QUADS - 1));
    Sums sums = Sums(0);
    for (uint depth = member(); depth < SOURCE_ROWS * SOURCE_VECTORS; depth += TEAM) {
        uvec4 values = read_source(vector_address(SOURCE, depth / SOURCE_VECTORS, depth % SOURCE_VECTORS));
        [[unroll]] for (uint lane = 0; lane < 4; lane++) {
            uvec4 factors = read_weights(vector_address(WEIGHTS, min(4 * quad + lane, LANES - 1), depth));
            [[unroll]] for (uint i = 0; i < QUADS_PER_VECTOR; i++)
                sums[lane] += dot_of(quad_in(values, i), quad_in(factors, i));
        }
    }
    sums = team_total(false, sums);
    if (member() == 0 && quad < QUADS) finish_with(0, quad, value_of(sums, quad), own_bias, load_residual(0, quad));
}
