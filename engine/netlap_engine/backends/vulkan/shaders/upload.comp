// Converts an input in logical order, of floats or of halves. An invocation writes one quad.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "result.glsl"

layout(constant_id = 60) const uint INNER = 1;  // the product of the axes after that of the lanes

layout(constant_id = 61) const bool AS_HALVES = false;

layout(binding = 1) readonly buffer Source { uint source[]; };  // [outer][lane][inner]

float load(uint index) { return AS_HALVES ? unpackHalf2x16(source[index / 2])[index % 2] : uintBitsToFloat(source[index]); }

void main() {
    uint quad = invocation_index() % QUADS, row = invocation_index() / QUADS;
    if (row >= ROWS) return;
    vec4 values = vec4(0.0);
    [[unroll]] for (uint i = 0; i < 4; i++) {
        uint lane = 4 * quad + i;
        if (lane < LANES) values[i] = load((row / INNER * LANES + lane) * INNER + row % INNER);
    }
    store(row, quad, values);
}
