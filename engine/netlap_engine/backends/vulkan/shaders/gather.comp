// Picks along one axis, as an embedding picks its rows. An invocation writes one quad.
// FIRST's table says where each value would lie if its index were 0, and SECOND's which index is its own.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "operands.glsl"
#include "result.glsl"

layout(constant_id = 60) const uint SIZE = 1;    // of the axis
layout(constant_id = 61) const uint STRIDE = 1;  // along it, in values

layout(binding = 5) readonly buffer Indices { uint indices[]; };  // checked by the host

void main() {
    uint quad = invocation_index() % QUADS, row = invocation_index() / QUADS;
    if (row >= ROWS) return;
    vec4 values = vec4(0.0);
    [[unroll]] for (uint i = 0; i < 4; i++) {
        uint lane = 4 * quad + i;
        if (lane >= LANES) break;
        uint index = min(indices[look_up(SECOND, row, lane)], SIZE - 1);  // the tuner sends none
        uint address = look_up(FIRST, row, lane) + index * STRIDE;
        values[i] = load(FIRST, address / 4)[address % 4];
    }
    store(row, quad, values);
}
