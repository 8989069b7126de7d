// The portable attention. A team shares OWN_QUERIES queries: each member scores a quad of a block's keys, and
// then sums every TEAMth quad of the values.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "scores.glsl"

layout(constant_id = 60) const uint TEAM = 8;
layout(constant_id = 61) const uint OWN_QUERIES = 2;

const uint BLOCK = 4 * TEAM, TEAMS = THREADS / TEAM;
const uint DEPTH_QUADS = DEPTH_VECTORS * QUADS_PER_VECTOR, WIDTH_QUADS = WIDTH_VECTORS * QUADS_PER_VECTOR;
const uint OWN_QUADS = (WIDTH_QUADS + TEAM - 1) / TEAM;

// The queries, their scores, and a block's keys or values. The pitches are odd, against bank conflicts.
const uint DEPTH_PITCH = DEPTH_QUADS | 1, WIDTH_PITCH = WIDTH_QUADS | 1, SCORE_PITCH = TEAM + 1;
const uint SCORES_AT = QUERY_TILE * DEPTH_PITCH, BLOCK_AT = SCORES_AT + QUERY_TILE * SCORE_PITCH;
shared vec4 staged[SHARED_VECTORS];

uint member() { return thread_index() % TEAM; }
uint own_line(uint i) { return thread_index() / TEAM + i * TEAMS; }
uint score_slot(uint i, uint quad) { return SCORES_AT + own_line(i) * SCORE_PITCH + quad; }

// Keys are dealt out by their lane, so that neighbouring members read neighbouring lines.
void stage(uint binding, uint first, uint count, uint vectors, uint start, uint pitch) {
    [[unroll]] for (uint turn = 0; turn < (count * vectors + THREADS - 1) / THREADS; turn++) {
        uint index = turn * THREADS + thread_index(), token = index / vectors, vector = index % vectors;
        if (token >= count) break;
        uvec4 found = fetch(binding, first + token, vector);
        uint line = binding == KEY ? token % 4 * TEAM + token / 4 : token;
        [[unroll]] for (uint i = 0; i < QUADS_PER_VECTOR; i++)
            staged[start + line * pitch + vector * QUADS_PER_VECTOR + i] = quad_of(found, i);
    }
}

vec4 scores[OWN_QUERIES], sums[OWN_QUERIES * OWN_QUADS];
float highest[OWN_QUERIES], totals[OWN_QUERIES];

void score(uint first_key) {
    [[unroll]] for (uint i = 0; i < OWN_QUERIES; i++) scores[i] = vec4(0.0);
    for (uint quad = 0; quad < DEPTH_QUADS; quad++) {
        mat4 own_keys;
        [[unroll]] for (uint j = 0; j < 4; j++) own_keys[j] = staged[BLOCK_AT + (j * TEAM + member()) * DEPTH_PITCH + quad];
        [[unroll]] for (uint i = 0; i < OWN_QUERIES; i++) scores[i] += staged[own_line(i) * DEPTH_PITCH + quad] * own_keys;
    }
    [[unroll]] for (uint i = 0; i < OWN_QUERIES; i++) {
        scores[i] = scores[i] * SCALE + mask_at(first_query() + own_line(i), first_key / 4 + member());
        staged[score_slot(i, member())].x = largest_of(scores[i]);
    }
}

void exponentiate() {
    [[unroll]] for (uint i = 0; i < OWN_QUERIES; i++) {
        float former = highest[i];
        [[unroll]] for (uint other = 0; other < TEAM; other++) highest[i] = max(highest[i], staged[score_slot(i, other)].x);
        float shrink = exp(former - highest[i]);
        totals[i] *= shrink;
        [[unroll]] for (uint j = 0; j < OWN_QUADS; j++) sums[i * OWN_QUADS + j] *= shrink;
        scores[i] = exp(scores[i] - highest[i]);
    }
    barrier();
    [[unroll]] for (uint i = 0; i < OWN_QUERIES; i++) staged[score_slot(i, member())] = scores[i];
}

void mix_values() {
    for (uint quad = 0; quad < TEAM; quad++) {
        [[unroll]] for (uint i = 0; i < OWN_QUERIES; i++) {
            scores[i] = staged[score_slot(i, quad)];
            totals[i] += sum_of(scores[i]);
        }
        [[unroll]] for (uint j = 0; j < OWN_QUADS; j++) {
            uint corner = BLOCK_AT + 4 * quad * WIDTH_PITCH + min(j * TEAM + member(), WIDTH_QUADS - 1);
            [[unroll]] for (uint key = 0; key < 4; key++) {
                vec4 value = staged[corner + key * WIDTH_PITCH];
                [[unroll]] for (uint i = 0; i < OWN_QUERIES; i++) sums[i * OWN_QUADS + j] += value * scores[i][key];
            }
        }
    }
}

void main() {
    find_starts();
    [[unroll]] for (uint i = 0; i < OWN_QUERIES; i++) highest[i] = LOWEST, totals[i] = 0.0;
    [[unroll]] for (uint n = 0; n < OWN_QUERIES * OWN_QUADS; n++) sums[n] = vec4(0.0);
    stage(QUERY, first_query(), QUERY_TILE, DEPTH_VECTORS, 0, DEPTH_PITCH);
    [[dont_unroll]] for (uint first_key = 0; first_key < KEYS; first_key += BLOCK) {
        stage(KEY, first_key, BLOCK, DEPTH_VECTORS, BLOCK_AT, DEPTH_PITCH);
        barrier();
        score(first_key);
        barrier();
        stage(VALUE, first_key, BLOCK, WIDTH_VECTORS, BLOCK_AT, WIDTH_PITCH);
        exponentiate();
        barrier();
        mix_values();
        barrier();
    }
    [[unroll]] for (uint n = 0; n < OWN_QUERIES * OWN_QUADS; n++)
        store_answer(first_query() + own_line(n / OWN_QUADS), n % OWN_QUADS * TEAM + member(), sums[n] / totals[n / OWN_QUADS]);
}
