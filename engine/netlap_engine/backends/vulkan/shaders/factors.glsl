// The source and the weights of a product, and its arithmetic: in fp32, or on codes in 32-bit integers.
// They are read in whole vectors, or in quads if the shader defines IN_QUADS.
// With TEXELS they are read as images, which some GPUs have a cache for. With DOT, four codes take one instruction.
const uint SOURCE = 1, WEIGHTS = 2;

#ifdef IN_QUADS
#define Piece Quad
#else
#define Piece uvec4
#endif

#if TEXELS
layout(binding = SOURCE) uniform utextureBuffer source;
layout(binding = WEIGHTS) uniform utextureBuffer weights;
Piece read_source(uint address) { return Piece(texelFetch(source, int(address))); }
Piece read_weights(uint address) { return Piece(texelFetch(weights, int(address))); }
#else
layout(binding = SOURCE) readonly buffer Source { Piece source[]; };
layout(binding = WEIGHTS) readonly buffer Weights { Piece weights[]; };
Piece read_source(uint address) { return source[address]; }
Piece read_weights(uint address) { return weights[address]; }
#endif

#if BITS == 8
#define Sum int
#define Sums ivec4
Sums factors_in(Quad quad) { return codes_in(quad); }
#if DOT
Sum dot_of(Quad a, Quad b) { return dotPacked4x8EXT(int(a), int(b)); }
#else
Sum dot_of(Quad a, Quad b) {
    ivec4 products = codes_in(a) * codes_in(b);
    return products.x + products.y + products.z + products.w;
}
#endif
#else
#define Sum float
#define Sums vec4
Sums factors_in(Quad quad) { return widen(quad); }
Sum dot_of(Quad a, Quad b) { return dot(widen(a), widen(b)); }
#endif
