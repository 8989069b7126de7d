// Transforms patches of an image. An invocation computes one quad, at two lines of one patch's positions.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "result.glsl"
#include "window.glsl"
#include "winograd.glsl"

const uint SOURCE = 1;
layout(binding = SOURCE) readonly buffer Source { Quad source[]; };

void main() {
    uint quad = invocation_index() % QUADS, job = invocation_index() / QUADS;
    uint first_line = job % (SIDE / 2) * 2, index = job / (SIDE / 2);
    if (index >= PATCHES) return;
    uint top = index / PATCHES_ACROSS * TILE - PAD_TOP, left = index % PATCHES_ACROSS * TILE - PAD_LEFT;

    vec4 lines[2 * SIDE];
    [[unroll]] for (uint n = 0; n < 2 * SIDE; n++) lines[n] = vec4(0.0);
    [[unroll]] for (uint y = 0; y < SIDE; y++) {
        vec2 shares = shares_of(false, first_line, y);
        [[unroll]] for (uint x = 0; x < SIDE; x++) {
            bool in_image = top + y < HEIGHT && left + x < WIDTH;
            Quad loaded = source[quad_address(SOURCE, in_image ? (top + y) * WIDTH + left + x : 0, quad)];
            loaded = in_image ? loaded : Quad(0);
            lines[x] += shares.x * widen(loaded);
            lines[SIDE + x] += shares.y * widen(loaded);
        }
    }
    [[unroll]] for (uint n = 0; n < 2 * SIDE; n++) {
        vec4 value = vec4(0.0);
        [[unroll]] for (uint x = 0; x < SIDE; x++)
            if (forth(n % SIDE, x) != 0.0) value += forth(n % SIDE, x) * lines[n / SIDE * SIDE + x];
        store((first_line * SIDE + n) * PATCHES + index, quad, value);
    }
}
