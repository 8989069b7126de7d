// softmax(queries keys * SCALE + masks) values, a block of keys at a time. The softmax is an online one: each
// query has its highest score so far, and what has been summed shrinks when a later block beats that.
#include "heads.glsl"

layout(constant_id = 44) const float SCALE = 1.0;
layout(constant_id = 45) const uint MASKS = 0;
layout(constant_id = 46) const uint SHARED_VECTORS = 1;

const uint FIRST_MASK = 5, SECOND_MASK = 6;  // with a row for each query; their pitch may be 0
layout(binding = FIRST_MASK) readonly buffer FirstMask { Quad first_mask[]; };
layout(binding = SECOND_MASK) readonly buffer SecondMask { Quad second_mask[]; };

// The sum of the masks at a quad of keys, and minus infinity beyond the last key.
vec4 mask_at(uint query, uint quad) {
    uint row = min(query, ROWS - 1), within = min(quad, (KEYS - 1) / 4);
    vec4 mask = vec4(0.0);
    if (MASKS > 0) mask = widen(first_mask[in_head(FIRST_MASK, row, 0) * QUADS_PER_VECTOR + within]);
    if (MASKS > 1) mask += widen(second_mask[in_head(SECOND_MASK, row, 0) * QUADS_PER_VECTOR + within]);
    return mix(vec4(uintBitsToFloat(0xff800000u)), mask, lessThan(4 * quad + uvec4(0, 1, 2, 3), uvec4(KEYS)));
}

float largest_of(vec4 x) { return max(max(x.x, x.y), max(x.z, x.w)); }
float sum_of(vec4 x) { return x.x + x.y + (x.z + x.w); }
