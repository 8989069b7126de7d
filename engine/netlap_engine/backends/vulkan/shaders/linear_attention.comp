// q (k' v) / (q sum(k) + EPSILON), all in fp32. Each workgroup of a head sums its keys anew.
//
// The products k' v, with sum(k) as a further column, are cut into *cells* of 4 x 4. SLICES threads share a
// cell's tokens.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "activation.glsl"
#include "heads.glsl"

layout(constant_id = 60) const uint SLICES = 1;
layout(constant_id = 61) const uint DEPTH = 1;
layout(constant_id = 62) const float EPSILON = 0.0;

const uint DEPTH_QUADS = DEPTH_VECTORS * QUADS_PER_VECTOR, WIDTH_QUADS = WIDTH_VECTORS * QUADS_PER_VECTOR;
const uint CELLS = DEPTH_QUADS * WIDTH_QUADS;

// [slice][quad of depth]: for each quad of width a cell's four rows, and then the quad of sum(k).
const uint LINE = 4 * WIDTH_QUADS + 1, AREA = DEPTH_QUADS * LINE;
shared vec4 products[SLICES * AREA];

vec4 fetch_quad(uint binding, uint token, uint quad) {
    return quad_of(fetch(binding, token, quad / QUADS_PER_VECTOR), quad % QUADS_PER_VECTOR);
}

vec4 features(uint binding, uint token, uint quad) {
    return fill_beyond(DEPTH, quad, first_activation(fetch_quad(binding, token, quad)), 0.0);
}

void sum_keys() {
    for (uint job = thread_index(); job < SLICES * CELLS; job += THREADS) {
        uint slice = job / CELLS, down = job % CELLS / WIDTH_QUADS, across = job % WIDTH_QUADS;
        mat4 cell = mat4(0.0);
        vec4 total = vec4(0.0);
        for (uint first = slice; first < KEYS; first += 4 * SLICES)
            [[unroll]] for (uint i = 0; i < 4; i++) {  // so that their loads are in flight together
                uint token = first + i * SLICES;
                vec4 key = mix(vec4(0.0), features(KEY, token, down), bvec4(token < KEYS));
                cell += outerProduct(fetch_quad(VALUE, token, across), key);
                total += key;
            }
        uint line = slice * AREA + down * LINE;
        [[unroll]] for (uint i = 0; i < 4; i++) products[line + 4 * across + i] = cell[i];
        if (across == 0) products[line + LINE - 1] = total;
    }
    barrier();
    for (uint slot = thread_index(); slot < AREA; slot += THREADS) {
        vec4 total = products[slot];
        [[unroll]] for (uint slice = 1; slice < SLICES; slice++) total += products[slice * AREA + slot];
        products[slot] = total;
    }
    barrier();
}

void main() {
    find_starts();
    sum_keys();
    for (uint job = thread_index(); job < QUERY_TILE * QUADS; job += THREADS) {
        uint query = first_query() + job / QUADS, across = job % QUADS;
        vec4 answer = vec4(0.0);
        float total = 0.0;
        [[unroll]] for (uint down = 0; down < DEPTH_QUADS; down++) {
            vec4 own = features(QUERY, query, down);
            [[unroll]] for (uint i = 0; i < 4; i++) answer += own[i] * products[down * LINE + 4 * across + i];
            total += dot(own, products[down * LINE + LINE - 1]);
        }
        store_answer(query, across, answer / (total + EPSILON));
    }
}
