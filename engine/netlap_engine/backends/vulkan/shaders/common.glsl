// What every shader shares: how tensors are stored, and how an invocation finds its work.
//
// A tensor is a matrix. One of its axes, the channels of an image, runs along the *lanes* of a row; the other
// axes, in order, number the rows. A row is padded with zeros to whole *vectors* of 16 bytes. Arithmetic is
// in fp32, on *quads* of four values. Five channels of two pixels, in fp32:
//
//     a0 a1 a2 a3 | a4 0 0 0 | (other tensors' lanes, if the pitch is wider)
//     b0 b1 b2 b3 | b4 0 0 0 |
//
// A shader is built for each kind of value that it can read: BITS is 32 for floats, 16 for halves and 8 for the
// codes of a grid. They lie in 32-bit words, which needs no device feature. Any build can write any kind.
//
// The host finds constants by name. Their numbers only have to differ: 0-9 are here, 10-19 in activation.glsl,
// 20-39 in window.glsl, 60-79 in the shaders, and the rest in the other includes.
#extension GL_EXT_control_flow_attributes : require
#if DOT
#extension GL_EXT_integer_dot_product : require
#endif

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint THREADS = 64;
layout(constant_id = 1) const uint ROWS = 1;   // of the result
layout(constant_id = 2) const uint LANES = 1;  // of the result, without padding
layout(constant_id = 3) const uint RESULT_BITS = 32;

// Where a tensor lies in its binding, in vectors.
struct Place {
    uint offset;
    uint pitch;
};

layout(push_constant) uniform Call {
    uint first_group;  // a long dispatch is cut into several
    Place places[8];   // one for each binding
};

vec4 from_halves(uvec2 quad) { return vec4(unpackHalf2x16(quad.x), unpackHalf2x16(quad.y)); }
uvec2 to_halves(vec4 values) { return uvec2(packHalf2x16(values.xy), packHalf2x16(values.zw)); }
ivec4 codes_in(uint quad) { return ivec4(int(quad) << 24, int(quad) << 16, int(quad) << 8, quad) >> 24; }

#if BITS == 8
layout(constant_id = 4) const int ZERO = 0;      // the code of 0
layout(constant_id = 5) const float UNIT = 1.0;  // from one code to the next
#define Quad uint
#define ZEROS ((uint(ZERO) & 255u) * 0x01010101u)
vec4 widen(Quad quad) { return vec4(codes_in(quad) - ZERO) * UNIT; }
Quad quad_in(uvec4 vector, uint index) { return vector[index]; }
#elif BITS == 16
#define Quad uvec2
#define ZEROS 0u
vec4 widen(Quad quad) { return from_halves(quad); }
Quad quad_in(uvec4 vector, uint index) { return index == 0 ? vector.xy : vector.zw; }
#else
#define Quad uvec4
#define ZEROS 0u
vec4 widen(Quad quad) { return uintBitsToFloat(quad); }
Quad quad_in(uvec4 vector, uint index) { return vector; }
#endif

vec4 quad_of(uvec4 vector, uint index) { return widen(quad_in(vector, index)); }

const uint QUADS_PER_VECTOR = 32 / BITS, VECTOR_LANES = 4 * QUADS_PER_VECTOR;
// The quads of a row that are computed: those that both the operands and the result have room for.
const uint COMMON_QUADS = RESULT_BITS > BITS ? 32 / RESULT_BITS : QUADS_PER_VECTOR;
const uint QUADS = (LANES + 4 * COMMON_QUADS - 1) / (4 * COMMON_QUADS) * COMMON_QUADS;
const float LOWEST = -3.402823466e38;

uint group_index() { return first_group + gl_WorkGroupID.x; }
uint thread_index() { return gl_LocalInvocationID.x; }
uint invocation_index() { return group_index() * THREADS + thread_index(); }

uint vector_address(uint binding, uint row, uint vector) {
    return places[binding].offset + row * places[binding].pitch + vector;
}

uint quad_address(uint binding, uint row, uint quad) {
    return vector_address(binding, row, 0) * QUADS_PER_VECTOR + quad;
}

// `values`, with `filler` in the lanes from `count` on.
vec4 fill_beyond(uint count, uint quad, vec4 values, float filler) {
    if (count % VECTOR_LANES == 0) return values;
    return mix(vec4(filler), values, lessThan(4 * quad + uvec4(0, 1, 2, 3), uvec4(count)));
}
