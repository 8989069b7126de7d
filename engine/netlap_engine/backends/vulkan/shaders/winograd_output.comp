// From a patch's products to its results. An invocation computes one quad of two lines, which it may then pool.
#version 450
#extension GL_GOOGLE_include_directive : require
#define IN_QUADS
#include "common.glsl"
#include "epilogue.glsl"
#include "winograd.glsl"

layout(constant_id = 60) const uint RESULT_WIDTH = 1;
layout(constant_id = 61) const bool POOLS = false;

vec4 own_bias;

void finish_at(uint y, uint x, uint quad, vec4 values, uvec4 residual) {
    if (x < RESULT_WIDTH && y < ROWS / RESULT_WIDTH) finish_with(y * RESULT_WIDTH + x, quad, values, own_bias, residual);
}

void main() {
    uint quad = invocation_index() % QUADS, job = invocation_index() / QUADS;
    uint first_line = job % (TILE / 2) * 2, index = job / (TILE / 2);
    if (index >= PATCHES) return;
    uint top = index / PATCHES_ACROSS * TILE + first_line, left = index % PATCHES_ACROSS * TILE;

    uvec4 residuals[2 * TILE];  // before any store, behind which they would wait
    own_bias = load_bias(quad);
    [[unroll]] for (uint n = 0; n < 2 * TILE; n++)
        residuals[n] = load_residual(min((top + n / TILE) * RESULT_WIDTH + left + n % TILE, ROWS - 1), quad);

    vec4 lines[2 * SIDE];
    [[unroll]] for (uint n = 0; n < 2 * SIDE; n++) lines[n] = vec4(0.0);
    [[unroll]] for (uint y = 0; y < SIDE; y++) {
        vec2 shares = shares_of(true, first_line, y);
        [[unroll]] for (uint x = 0; x < SIDE; x++) {
            vec4 products = widen(read_source(quad_address(SOURCE, (y * SIDE + x) * PATCHES + index, quad)));
            lines[x] += shares.x * products;
            lines[SIDE + x] += shares.y * products;
        }
    }
    [[unroll]] for (uint x = 0; x < TILE; x += 2) {
        vec4 square[4];
        [[unroll]] for (uint n = 0; n < 4; n++) {
            square[n] = vec4(0.0);
            [[unroll]] for (uint i = 0; i < SIDE; i++)
                if (back(x + n % 2, i) != 0.0) square[n] += back(x + n % 2, i) * lines[n / 2 * SIDE + i];
            if (!POOLS) finish_at(top + n / 2, left + x + n % 2, quad, square[n], residuals[n / 2 * TILE + x + n % 2]);
        }
        vec4 largest = max(max(square[0], square[1]), max(square[2], square[3]));
        if (POOLS) finish_at(top / 2, (left + x) / 2, quad, largest, uvec4(0));
    }
}
