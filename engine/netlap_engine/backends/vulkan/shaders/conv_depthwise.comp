// Each channel by its own filter. An invocation computes one quad of RUN pixels side by side, and loads the
// columns that their windows share only once. RUN is 1 if the window is dilated.
//
// Under a large window, a workgroup first stages a tile's pixels and weights in shared memory.
// Without tiles, RUN divides RESULT_WIDTH.
#version 450
#extension GL_GOOGLE_include_directive : require
#define IN_QUADS
#include "common.glsl"
#include "epilogue.glsl"
#include "window.glsl"

layout(constant_id = 60) const uint RUN = 1;
layout(constant_id = 61) const uint TILE_HEIGHT = 0;  // 0: no tiles
layout(constant_id = 62) const uint TILE_RUNS = 1;    // side by side
layout(constant_id = 63) const uint TILE_QUADS = 1;

const bool STAGES = TILE_HEIGHT > 0;
const uint COLUMNS = (RUN - 1) * STRIDE_X + KERNEL_WIDTH;
const uint TILE_WIDTH = TILE_RUNS * RUN;
const uint PATCH_HEIGHT = STAGES ? (TILE_HEIGHT - 1) * STRIDE_Y + (KERNEL_HEIGHT - 1) * DILATION_Y + 1 : 1;
const uint PATCH_WIDTH = STAGES ? (TILE_WIDTH - 1) * STRIDE_X + (KERNEL_WIDTH - 1) * DILATION_X + 1 : 1;
const uint PATCH_QUADS = PATCH_HEIGHT * PATCH_WIDTH * TILE_QUADS, WEIGHT_QUADS = STAGES ? TAPS * TILE_QUADS : 1;

shared Quad patch_quads[PATCH_QUADS];  // [y][x][quad]
shared Quad weight_quads[WEIGHT_QUADS];  // [tap][quad], as in the buffer

Sums sums[RUN];

void add_row(Sums columns[COLUMNS], Sums taps[KERNEL_WIDTH]) {
    [[unroll]] for (uint x = 0; x < KERNEL_WIDTH; x++)
        [[unroll]] for (uint i = 0; i < RUN; i++) sums[i] += taps[x] * columns[i * STRIDE_X + x];
}

void finish_run(uint first_pixel, uint count, uint quad, vec4 own_bias) {
    [[unroll]] for (uint i = 0; i < RUN; i++)
        if (i < count)
            finish_with(first_pixel + i, quad, value_of(sums[i], quad), own_bias, load_residual(first_pixel + i, quad));
}

void from_memory() {
    uint quad = invocation_index() % QUADS, first_pixel = invocation_index() / QUADS * RUN;
    if (first_pixel >= ROWS) return;
    vec4 own_bias = load_bias(quad);
    [[unroll]] for (uint y = 0; y < KERNEL_HEIGHT; y++) {
        Sums columns[COLUMNS], taps[KERNEL_WIDTH];
        [[unroll]] for (uint x = 0; x < COLUMNS; x++) {
            uint row;
            bool in_image = find_tap(first_pixel, y, x, row);
            Quad loaded = read_source(quad_address(SOURCE, in_image ? row : 0, quad));
            columns[x] = factors_in(in_image ? loaded : Quad(ZEROS));
        }
        [[unroll]] for (uint x = 0; x < KERNEL_WIDTH; x++)
            taps[x] = factors_in(read_weights(quad_address(WEIGHTS, y * KERNEL_WIDTH + x, quad)));
        add_row(columns, taps);
    }
    finish_run(first_pixel, RUN, quad, own_bias);
}

// TILE_QUADS divides THREADS, so a thread stages and computes the same quad throughout.
void stage_tile(uint top, uint left, uint quad) {
    const uint PATCH_TURNS = (PATCH_QUADS + THREADS - 1) / THREADS, WEIGHT_TURNS = (WEIGHT_QUADS + THREADS - 1) / THREADS;
    Quad pixels[PATCH_TURNS], taps[WEIGHT_TURNS];
    [[unroll]] for (uint turn = 0; turn < PATCH_TURNS; turn++) {
        uint place = (turn * THREADS + thread_index()) / TILE_QUADS;
        uint y = top * STRIDE_Y - PAD_TOP + place / PATCH_WIDTH, x = left * STRIDE_X - PAD_LEFT + place % PATCH_WIDTH;
        pixels[turn] = Quad(ZEROS);
        if (y < HEIGHT && x < WIDTH) pixels[turn] = read_source(quad_address(SOURCE, y * WIDTH + x, quad));
    }
    [[unroll]] for (uint turn = 0; turn < WEIGHT_TURNS; turn++)
        taps[turn] = read_weights(quad_address(WEIGHTS, min((turn * THREADS + thread_index()) / TILE_QUADS, TAPS - 1), quad));
    [[unroll]] for (uint turn = 0; turn < PATCH_TURNS; turn++)
        if (turn * THREADS + thread_index() < PATCH_QUADS) patch_quads[turn * THREADS + thread_index()] = pixels[turn];
    [[unroll]] for (uint turn = 0; turn < WEIGHT_TURNS; turn++)
        if (turn * THREADS + thread_index() < WEIGHT_QUADS) weight_quads[turn * THREADS + thread_index()] = taps[turn];
    barrier();
}

void from_tiles() {
    const uint PARTS = (QUADS + TILE_QUADS - 1) / TILE_QUADS, ACROSS = (RESULT_WIDTH + TILE_WIDTH - 1) / TILE_WIDTH;
    uint top = group_index() / PARTS / ACROSS * TILE_HEIGHT, left = group_index() / PARTS % ACROSS * TILE_WIDTH;
    uint column = thread_index() % TILE_QUADS, quad = group_index() % PARTS * TILE_QUADS + column;
    uint own_y = thread_index() / TILE_QUADS / TILE_RUNS, own_x = thread_index() / TILE_QUADS % TILE_RUNS * RUN;
    vec4 own_bias = load_bias(min(quad, QUADS - 1));
    stage_tile(top, left, min(quad, QUADS - 1));
    if (quad >= QUADS || (top + own_y) * RESULT_WIDTH >= ROWS || left + own_x >= RESULT_WIDTH) return;

    for (uint y = 0; y < KERNEL_HEIGHT; y++) {
        uint first = (own_y * STRIDE_Y + y * DILATION_Y) * PATCH_WIDTH + own_x * STRIDE_X;
        Sums columns[COLUMNS], taps[KERNEL_WIDTH];
        [[unroll]] for (uint x = 0; x < COLUMNS; x++)
            columns[x] = factors_in(patch_quads[(first + x * DILATION_X) * TILE_QUADS + column]);
        [[unroll]] for (uint x = 0; x < KERNEL_WIDTH; x++)
            taps[x] = factors_in(weight_quads[(y * KERNEL_WIDTH + x) * TILE_QUADS + column]);
        add_row(columns, taps);
    }
    finish_run((top + own_y) * RESULT_WIDTH + left + own_x, RESULT_WIDTH - left - own_x, quad, own_bias);
}

void main() {
    [[unroll]] for (uint i = 0; i < RUN; i++) sums[i] = Sums(0);
    if (STAGES) from_tiles();
    else from_memory();
}
