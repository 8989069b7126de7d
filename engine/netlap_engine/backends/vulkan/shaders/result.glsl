// The tensor that a shader writes, of whichever kind.
layout(constant_id = 80) const float RESULT_SCALE = 1.0;  // its grid, as in ops/quantize.py, if it has codes
layout(constant_id = 81) const int RESULT_ZERO = 0;
layout(constant_id = 82) const float RESULT_LOW = 0.0;  // these two in steps from the zero
layout(constant_id = 83) const float RESULT_HIGH = 0.0;
layout(constant_id = 84) const bool RESULT_HALVES_AWAY = false;

const uint RESULT = 0;
layout(binding = RESULT) writeonly buffer Floats { vec4 result_floats[]; };
layout(binding = RESULT) writeonly buffer Halves { uvec2 result_halves[]; };
layout(binding = RESULT) writeonly buffer Codes { uint result_codes[]; };

vec4 steps_of(vec4 values, float scale, float low, float high, bool halves_away) {
    precise vec4 scaled = values * scale;
    precise vec4 away = trunc(scaled + sign(scaled) * 0.49999997);
    return clamp(halves_away ? away : roundEven(scaled), low, high);
}

void write_quad(uint address, vec4 values) {
    if (RESULT_BITS == 32) result_floats[address] = values;
    else if (RESULT_BITS == 16) result_halves[address] = to_halves(values);
    else {
        vec4 steps = steps_of(values, RESULT_SCALE, RESULT_LOW, RESULT_HIGH, RESULT_HALVES_AWAY);
        uvec4 codes = uvec4(ivec4(steps) + RESULT_ZERO) & 255u;
        result_codes[address] = codes.x | codes.y << 8 | codes.z << 16 | codes.w << 24;
    }
}

// Padding is always written as zeros, so that a reader may multiply it by anything finite.
void store(uint row, uint quad, vec4 values) {
    const uint IN_VECTOR = 32 / RESULT_BITS;
    uint address = vector_address(RESULT, row, 0) * IN_VECTOR + quad;
    write_quad(address, fill_beyond(LANES, quad, values, 0.0));
    if (QUADS % IN_VECTOR != 0 && quad == QUADS - 1)
        for (uint i = 1; (quad + i) % IN_VECTOR != 0; i++) write_quad(address + i, vec4(0.0));
}
