// Attention on cooperative matrices. A subgroup takes MATRIX_ROWS queries and SLICE_KEYS of each block's keys;
// SLICES subgroups share a block, and their answers are joined at the end.
//
// A matrix does not tell which of its values a thread holds, so the scores pass through shared memory, where
// PARTS threads share each query's.
#version 450
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_shader_subgroup_shuffle : require
#include "matrices.glsl"
#include "common.glsl"
#include "scores.glsl"

layout(constant_id = 60) const uint SLICES = 1;
layout(constant_id = 61) const uint SLICE_KEYS = 32;

const uint DOWN = QUERY_TILE / MATRIX_ROWS, LINES = SLICES * QUERY_TILE, PARTS = THREADS / LINES;
const uint BLOCK = SLICES * SLICE_KEYS, OWN_VECTORS = SLICE_KEYS / 8 / PARTS;
const uint DEPTH_MATRICES = (DEPTH_VECTORS + MATRIX_VECTORS - 1) / MATRIX_VECTORS;
const uint WIDTH_MATRICES = (8 * WIDTH_VECTORS + MATRIX_FILTERS - 1) / MATRIX_FILTERS;
const uint DEPTH_SPAN = DEPTH_MATRICES * MATRIX_VECTORS, WIDTH_SPAN = WIDTH_MATRICES * MATRIX_FILTERS / 8;

// First the queries; then a block's keys, its values and each subgroup's scores; at last each one's sums.
// The pitches are odd, against bank conflicts.
const uint DEPTH_PITCH = DEPTH_SPAN | 1, WIDTH_PITCH = WIDTH_SPAN | 1;
const uint SCORE_PITCH = SLICE_KEYS / 4 + 1, SUM_PITCH = 2 * WIDTH_SPAN + 1;
const uint VALUES_AT = BLOCK * DEPTH_PITCH, SCORES_AT = VALUES_AT + BLOCK * WIDTH_PITCH;
shared uvec4 staged[SHARED_VECTORS];
shared float line_highest[LINES], line_factors[LINES];

uint first_line() { return gl_SubgroupID * MATRIX_ROWS; }
uint own_line() { return first_line() + gl_SubgroupInvocationID % MATRIX_ROWS; }
uint own_part() { return gl_SubgroupInvocationID / MATRIX_ROWS; }
uint slice_start() { return gl_SubgroupID / DOWN * SLICE_KEYS; }

const uint KEY_FETCHES = (BLOCK * DEPTH_SPAN + THREADS - 1) / THREADS;
const uint VALUE_FETCHES = (BLOCK * WIDTH_SPAN + THREADS - 1) / THREADS;
uvec4 next_keys[KEY_FETCHES], next_values[VALUE_FETCHES];

// The token and the vector that this thread moves in a turn.
uvec2 place_in(uint turn, uint span) {
    uint index = turn * THREADS + thread_index();
    return uvec2(index / span, index % span);
}

void fetch_block(uint first_key) {
    [[unroll]] for (uint i = 0; i < KEY_FETCHES; i++)
        next_keys[i] = fetch(KEY, first_key + place_in(i, DEPTH_SPAN).x, place_in(i, DEPTH_SPAN).y);
    [[unroll]] for (uint i = 0; i < VALUE_FETCHES; i++)
        next_values[i] = fetch(VALUE, first_key + place_in(i, WIDTH_SPAN).x, place_in(i, WIDTH_SPAN).y);
}

void stage_block() {
    [[unroll]] for (uint i = 0; i < KEY_FETCHES; i++) {
        uvec2 place = place_in(i, DEPTH_SPAN);
        if (place.x < BLOCK) staged[place.x * DEPTH_PITCH + place.y] = next_keys[i];
    }
    [[unroll]] for (uint i = 0; i < VALUE_FETCHES; i++) {
        uvec2 place = place_in(i, WIDTH_SPAN);
        if (place.x < BLOCK) staged[VALUES_AT + place.x * WIDTH_PITCH + place.y] = next_values[i];
    }
}

Left own_queries[DEPTH_MATRICES];
Totals sums[WIDTH_MATRICES];
vec4 masks[2 * OWN_VECTORS];
float highest = LOWEST, total = 0.0;

void load_queries() {
    [[unroll]] for (uint i = 0; i < (QUERY_TILE * DEPTH_SPAN + THREADS - 1) / THREADS; i++) {
        uvec2 place = place_in(i, DEPTH_SPAN);
        uvec4 found = fetch(QUERY, first_query() + place.x, place.y);
        if (place.x < QUERY_TILE) staged[place.x * DEPTH_PITCH + place.y] = found;
    }
    barrier();
    [[unroll]] for (uint k = 0; k < DEPTH_MATRICES; k++)
        coopMatLoad(own_queries[k], staged, first_line() % QUERY_TILE * DEPTH_PITCH + k * MATRIX_VECTORS, DEPTH_PITCH, BY_ROWS);
    barrier();
}

void load_masks(uint first_key) {
    uint first_quad = (first_key + slice_start()) / 4 + own_part() * 2 * OWN_VECTORS;
    [[unroll]] for (uint i = 0; i < 2 * OWN_VECTORS; i++) masks[i] = mask_at(first_query() + own_line() % QUERY_TILE, first_quad + i);
}

void score() {
    [[unroll]] for (uint key = 0; key < SLICE_KEYS; key += MATRIX_FILTERS) {
        Totals scores = Totals(0.0);
        [[unroll]] for (uint k = 0; k < DEPTH_MATRICES; k++) {
            Right own_keys;
            coopMatLoad(own_keys, staged, (slice_start() + key) * DEPTH_PITCH + k * MATRIX_VECTORS, DEPTH_PITCH, BY_COLUMNS);
            scores = coopMatMulAdd(own_queries[k], own_keys, scores);
        }
        coopMatStore(scores, staged, SCORES_AT + first_line() * SCORE_PITCH + key / 4, SCORE_PITCH, BY_ROWS);
    }
}

// The scores give way to their powers, as halves.
void exponentiate() {
    uint line = SCORES_AT + own_line() * SCORE_PITCH;
    vec4 scores[2 * OWN_VECTORS];
    float former = highest;
    [[unroll]] for (uint i = 0; i < 2 * OWN_VECTORS; i++) {
        scores[i] = uintBitsToFloat(staged[line + own_part() * 2 * OWN_VECTORS + i]) * SCALE + masks[i];
        highest = max(highest, largest_of(scores[i]));
    }
    [[unroll]] for (uint distance = MATRIX_ROWS; distance < PARTS * MATRIX_ROWS; distance *= 2)
        highest = max(highest, subgroupShuffleXor(highest, distance));
    float shrink = exp(former - highest);
    total *= shrink;
    subgroupBarrier();
    [[unroll]] for (uint i = 0; i < OWN_VECTORS; i++) {
        vec4 low = exp(scores[2 * i] - highest), high = exp(scores[2 * i + 1] - highest);
        total += sum_of(low + high);
        staged[line + own_part() * OWN_VECTORS + i] = uvec4(to_halves(low), to_halves(high));
    }
    if (own_part() == 0) line_factors[own_line()] = shrink;
}

void mix_values() {
    Totals shrinks;
    coopMatLoad(shrinks, line_factors, first_line(), 0, BY_COLUMNS);
    [[unroll]] for (uint j = 0; j < WIDTH_MATRICES; j++) sums[j] = sums[j] * shrinks;
    [[unroll]] for (uint key = 0; key < SLICE_KEYS; key += MATRIX_DEPTH) {
        Left powers;
        coopMatLoad(powers, staged, SCORES_AT + first_line() * SCORE_PITCH + key / 8, SCORE_PITCH, BY_ROWS);
        [[unroll]] for (uint j = 0; j < WIDTH_MATRICES; j++) {
            Right own_values;
            uint corner = VALUES_AT + (slice_start() + key) * WIDTH_PITCH + j * MATRIX_FILTERS / 8;
            coopMatLoad(own_values, staged, corner, WIDTH_PITCH, BY_ROWS);
            sums[j] = coopMatMulAdd(powers, own_values, sums[j]);
        }
    }
}

void join_slices() {
    [[unroll]] for (uint j = 0; j < WIDTH_MATRICES; j++)
        coopMatStore(sums[j], staged, first_line() * SUM_PITCH + j * MATRIX_FILTERS / 4, SUM_PITCH, BY_ROWS);
    [[unroll]] for (uint distance = MATRIX_ROWS; distance < PARTS * MATRIX_ROWS; distance *= 2)
        total += subgroupShuffleXor(total, distance);
    if (own_part() == 0) line_highest[own_line()] = highest, line_factors[own_line()] = total;
    barrier();
    [[unroll]] for (uint turn = 0; turn < (QUERY_TILE * QUADS + THREADS - 1) / THREADS; turn++) {
        uvec2 place = place_in(turn, QUADS);
        if (place.x >= QUERY_TILE) break;
        float top = LOWEST, whole = 0.0;
        vec4 answer = vec4(0.0);
        [[unroll]] for (uint s = 0; s < SLICES; s++) top = max(top, line_highest[s * QUERY_TILE + place.x]);
        [[unroll]] for (uint s = 0; s < SLICES; s++) {
            uint line = s * QUERY_TILE + place.x;
            float share = exp(line_highest[line] - top);
            whole += share * line_factors[line];
            answer += share * uintBitsToFloat(staged[line * SUM_PITCH + place.y]);
        }
        store_answer(first_query() + place.x, place.y, answer / whole);
    }
}

void main() {
    find_starts();
    fetch_block(0);
    load_queries();
    [[unroll]] for (uint j = 0; j < WIDTH_MATRICES; j++) sums[j] = Totals(0.0);
    [[dont_unroll]] for (uint first_key = 0; first_key < KEYS; first_key += BLOCK) {
        load_masks(first_key);
        stage_block();
        barrier();
        if (first_key + BLOCK < KEYS) fetch_block(first_key + BLOCK);
        score();
        subgroupBarrier();
        exponentiate();
        subgroupBarrier();
        mix_values();
        barrier();
    }
    join_slices();
}
