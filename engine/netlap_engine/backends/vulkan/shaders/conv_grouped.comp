// Convolution in groups too narrow to fill a tile. An invocation computes four filters at RUN pixels.
#version 450
#extension GL_GOOGLE_include_directive : require
#define IN_QUADS
#include "common.glsl"
#include "epilogue.glsl"
#include "groups.glsl"
#include "window.glsl"

layout(constant_id = 60) const uint RUN = 1;

const uint SPAN_QUADS = SPAN * QUADS_PER_VECTOR;

void main() {
    // Neighbouring invocations take the same filters, so that they share their loads of the weights.
    const uint RUNS = (ROWS + RUN - 1) / RUN, SIDE_BY_SIDE = 2;
    uint index = invocation_index();
    uint quad = index / (RUNS * SIDE_BY_SIDE) * SIDE_BY_SIDE + index % SIDE_BY_SIDE;
    uint first_pixel = index / SIDE_BY_SIDE % RUNS * RUN;
    if (quad >= QUADS) return;
    uint first_channels = span_start(4 * quad) * QUADS_PER_VECTOR;

    Sums sums[RUN];
    [[unroll]] for (uint i = 0; i < RUN; i++) sums[i] = Sums(0);
    for (uint tap = 0; tap < TAPS; tap++) {
        for (uint channels = 0; channels < SPAN_QUADS; channels++) {
            Quad filters[4];
            [[unroll]] for (uint lane = 0; lane < 4; lane++)
                filters[lane] = read_weights(quad_address(WEIGHTS, min(4 * quad + lane, LANES - 1), tap * SPAN_QUADS + channels));
            [[unroll]] for (uint i = 0; i < RUN; i++) {
                uint row;
                Quad loaded = Quad(ZEROS);
                if (find_tap(first_pixel + i, tap / KERNEL_WIDTH, tap % KERNEL_WIDTH, row) && first_pixel + i < ROWS)
                    loaded = read_source(quad_address(SOURCE, row, first_channels + channels));
                [[unroll]] for (uint lane = 0; lane < 4; lane++) sums[i][lane] += dot_of(loaded, filters[lane]);
            }
        }
    }
    [[unroll]] for (uint i = 0; i < RUN; i++)
        if (first_pixel + i < ROWS) finish(first_pixel + i, quad, value_of(sums[i], quad));
}
