// The operands of attention: for each head, matrices with a row for each token. The result has ROWS queries of
// LANES values for each head, and its rows go [item][query][head], which is how the next product reads them.
#include "result.glsl"

layout(constant_id = 40) const uint KEYS = 1;
layout(constant_id = 41) const uint DEPTH_VECTORS = 1;  // of a query and of a key
layout(constant_id = 42) const uint HEADS = 1;          // of one item
layout(constant_id = 43) const uint QUERY_TILE = 16;    // for a workgroup

const uint STARTS = 1, QUERY = 2, KEY = 3, VALUE = 4;
layout(binding = STARTS) readonly buffer Starts { uint starts[]; };  // [head][operand], in vectors
layout(binding = QUERY) readonly buffer Queries { uvec4 queries[]; };
layout(binding = KEY) readonly buffer Keys { uvec4 keys[]; };
layout(binding = VALUE) readonly buffer Values { uvec4 values[]; };

const uint WIDTH_VECTORS = (LANES + VECTOR_LANES - 1) / VECTOR_LANES;
const uint QUERY_TILES = (ROWS + QUERY_TILE - 1) / QUERY_TILE;

uint head() { return group_index() / QUERY_TILES; }
uint first_query() { return group_index() % QUERY_TILES * QUERY_TILE; }

uint own_starts[5];

void find_starts() {
    [[unroll]] for (uint i = 0; i < 5; i++) own_starts[i] = starts[5 * head() + i];
}

uint in_head(uint binding, uint token, uint vector) {
    return own_starts[binding - QUERY] + token * places[binding].pitch + vector;
}

// Beyond the matrix are zeros.
uvec4 fetch(uint binding, uint token, uint vector) {
    uvec4 found = uvec4(0);
    if (token < (binding == QUERY ? ROWS : KEYS) && vector < (binding == VALUE ? WIDTH_VECTORS : DEPTH_VECTORS)) {
        uint address = in_head(binding, token, vector);
        found = binding == QUERY ? queries[address] : binding == KEY ? keys[address] : values[address];
    }
    return found;
}

void store_answer(uint query, uint quad, vec4 answer) {
    if (query < ROWS && quad < QUADS) store((head() / HEADS * ROWS + query) * HEADS + head() % HEADS, quad, answer);
}
