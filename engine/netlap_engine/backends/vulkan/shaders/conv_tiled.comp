// The portable convolution and matrix product: plain Vulkan 1.0, with no subgroup operations.
//
// A thread keeps THREAD_ROWS x THREAD_QUADS quads of sums in registers. The workgroup is SLICES such teams,
// each covering the whole tile for its part of a step's depth, which keeps a large GPU busy on a small image.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "product.glsl"

layout(constant_id = 60) const uint THREAD_ROWS = 4;
layout(constant_id = 61) const uint THREAD_QUADS = 1;
layout(constant_id = 62) const uint UNROLL = 1;  // divides SLICE_DEPTH; slots are then read while others are multiplied

const uint THREADS_DOWN = TILE_ROWS / THREAD_ROWS, THREADS_ACROSS = TILE_QUADS / THREAD_QUADS;
const uint SLICES = THREADS / (THREADS_DOWN * THREADS_ACROSS);
const uint SLOTS = BITS == 16 ? 2 : 1;  // for a vector, since halves are staged as floats
const uint SLICE_DEPTH = STEP * SLOTS / SLICES;

// While multiplying: [slot of depth][the tile's pixels, then its filters], with an odd pitch against bank
// conflicts. Afterwards: [slice][line][column] of sums.
const uint PITCH = TILE_ROWS + TILE_FILTERS + 1;

// Filters are dealt out by their lane, so that neighbouring threads read neighbouring slots.
uint filter_slot(uint column, uint lane) { return TILE_ROWS + lane * TILE_QUADS + column; }

void stage(uint slot, uvec4 vector) {
    [[unroll]] for (uint i = 0; i < SLOTS; i++)
        staged[(fetch_column() * SLOTS + i) * PITCH + slot] = BITS == 16 ? floatBitsToUint(quad_of(vector, i)) : vector;
}

void stage_step() {
    [[unroll]] for (uint i = 0; i < PATCH_FETCHES; i++)
        if (is_within(fetch_line(i), TILE_ROWS)) stage(fetch_line(i), next_patches[i]);
    [[unroll]] for (uint i = 0; i < WEIGHT_FETCHES; i++)
        if (is_within(fetch_line(i), TILE_FILTERS))
            stage(filter_slot(fetch_line(i) / 4, fetch_line(i) % 4), next_weights[i]);
}

uint slice() { return thread_index() / (THREADS_DOWN * THREADS_ACROSS); }
uint own_line(uint i) { return thread_index() / THREADS_ACROSS % THREADS_DOWN + i * THREADS_DOWN; }
uint own_column(uint j) { return thread_index() % THREADS_ACROSS + j * THREADS_ACROSS; }

Sums sums[THREAD_ROWS * THREAD_QUADS];

#if BITS == 8
uvec4 to_bits(Sums values) { return uvec4(values); }
Sums from_bits(uvec4 bits) { return ivec4(bits); }
Sum plus_product(Sum total, uint a, uint b) { return total + dot_of(a, b); }
#else
uvec4 to_bits(Sums values) { return floatBitsToUint(values); }
Sums from_bits(uvec4 bits) { return uintBitsToFloat(bits); }
Sum plus_product(Sum total, uint a, uint b) { return total + uintBitsToFloat(a) * uintBitsToFloat(b); }
#endif

void multiply(uint depth) {
    uint base = depth * PITCH;
    uvec4 filters[THREAD_QUADS * 4];
    [[unroll]] for (uint j = 0; j < THREAD_QUADS * 4; j++)
        filters[j] = staged[base + filter_slot(own_column(j / 4), j % 4)];
    [[unroll]] for (uint i = 0; i < THREAD_ROWS; i++) {
        uvec4 pixel = staged[base + own_line(i)];
        [[unroll]] for (uint j = 0; j < THREAD_QUADS; j++)
            [[unroll]] for (uint k = 0; k < 4; k++) {
                Sums own = sums[i * THREAD_QUADS + j];
                [[unroll]] for (uint lane = 0; lane < 4; lane++)
                    own[lane] = plus_product(own[lane], filters[4 * j + lane][k], pixel[k]);
                sums[i * THREAD_QUADS + j] = own;
            }
    }
}

uint sum_slot(uint slice, uint line, uint column) { return (slice * TILE_ROWS + line) * TILE_QUADS + column; }

// A thread's lines are spread evenly over the tile, so it holds all the corners of its rows.
const uint CORNER_SUMS = THREAD_ROWS / CORNERS * THREAD_QUADS;

void finish_from_registers(Tile tile) {
    [[unroll]] for (uint n = 0; n < CORNER_SUMS; n++) {
        Cell cell = find_cell(tile, own_line(n / THREAD_QUADS), own_column(n % THREAD_QUADS));
        if (!cell.exists) continue;
        vec4 largest = vec4(0.0);
        [[unroll]] for (uint corner = 0; corner < CORNERS; corner++)
            largest = over_corners(corner, largest, value_in(cell, sums[corner * CORNER_SUMS + n]));
        finish(cell.row, cell.quad, largest);
    }
}

void add_slices_and_finish(Tile tile) {
    if (!FETCH_EARLY) fetch_epilogue(tile);
    [[unroll]] for (uint n = 0; n < THREAD_ROWS * THREAD_QUADS; n++)
        staged[sum_slot(slice(), own_line(n / THREAD_QUADS), own_column(n % THREAD_QUADS))] = to_bits(sums[n]);
    barrier();
    [[unroll]] for (uint turn = 0; turn < TURNS; turn++) {
        Cell cell = cell_in_turn(tile, turn);
        if (!cell.exists) continue;
        vec4 largest = vec4(0.0);
        [[unroll]] for (uint corner = 0; corner < CORNERS; corner++) {
            Sums total = Sums(0);
            [[unroll]] for (uint s = 0; s < SLICES; s++)
                total += from_bits(staged[sum_slot(s, corner * CORNER_LINES + cell.line, cell.column)]);
            largest = over_corners(corner, largest, value_in(cell, total));
        }
        finish_turn(cell, turn, largest);
    }
}

void main() {
    Tile tile = find_tile();
    [[unroll]] for (uint n = 0; n < THREAD_ROWS * THREAD_QUADS; n++) sums[n] = Sums(0);

    begin_lines(tile);
    fetch(tile, 0);
    if (FETCH_EARLY) fetch_epilogue(tile);
    [[dont_unroll]] for (uint step = 0; step < STEPS; step++) {
        receive(tile, step);
        stage_step();
        if (step + 1 < STEPS) fetch(tile, step + 1);
        barrier();
        for (uint k = 0; k < SLICE_DEPTH; k += UNROLL)
            [[unroll]] for (uint i = 0; i < UNROLL; i++) multiply(slice() * SLICE_DEPTH + k + i);
        barrier();
    }

    find_line_factors();
    if (SLICES == 1) finish_from_registers(tile);
    else add_slices_and_finish(tile);
}
