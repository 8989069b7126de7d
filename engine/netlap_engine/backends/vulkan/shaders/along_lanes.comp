// Softmax, layer normalisation, or a reduction, along the COUNT lanes of each row. A team takes one row.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "result.glsl"
#include "team.glsl"

const uint SOFTMAX = 0, LAYER_NORM = 1, SUM = 2, MEAN = 3, MAX = 4, RMS_NORM = 5;  // as in constants.py
layout(constant_id = 60) const uint OPERATION = 0;
layout(constant_id = 61) const uint COUNT = 1;
layout(constant_id = 62) const float EPSILON = 0.0;

const uint SOURCE = 1, SCALE = 2, BIAS = 3;
layout(binding = SOURCE) readonly buffer Source { Quad source[]; };
layout(binding = SCALE) readonly buffer Scale { vec4 scale[]; };
layout(binding = BIAS) readonly buffer Bias { vec4 bias[]; };

const uint SOURCE_QUADS = (COUNT + VECTOR_LANES - 1) / VECTOR_LANES * QUADS_PER_VECTOR;

vec4 load(uint quad) { return widen(source[quad_address(SOURCE, min(team_index(), ROWS - 1), quad)]); }

const uint PLAIN = 0, SQUARED = 1, EXPONENTIAL = 2;

// The sum or maximum over the row of a function of (value - centre).
float row_total(bool largest, uint function, float centre) {
    float neutral = largest ? LOWEST : 0.0;
    vec4 total = vec4(neutral);
    for (uint quad = member(); quad < SOURCE_QUADS; quad += TEAM) {
        vec4 x = load(quad) - centre;
        x = function == SQUARED ? x * x : function == EXPONENTIAL ? exp(x) : x;
        total = combine(largest, total, fill_beyond(COUNT, quad, x, neutral));
    }
    total = team_total(largest, total);
    total = combine(largest, total, total.zwxy);
    return combine(largest, total, total.yxwz).x;
}

void softmax(uint row) {
    float largest = row_total(true, PLAIN, 0.0);
    float factor = 1.0 / row_total(false, EXPONENTIAL, largest);
    for (uint quad = member(); quad < QUADS && row < ROWS; quad += TEAM)
        store(row, quad, exp(load(quad) - largest) * factor);
}

void layer_norm(uint row) {
    float mean = OPERATION == RMS_NORM ? 0.0 : row_total(false, PLAIN, 0.0) / float(COUNT);
    float factor = inversesqrt(row_total(false, SQUARED, mean) / float(COUNT) + EPSILON);
    for (uint quad = member(); quad < QUADS && row < ROWS; quad += TEAM)
        store(row, quad, (load(quad) - mean) * factor * scale[quad] + bias[quad]);
}

void reduce(uint row) {
    float total = row_total(OPERATION == MAX, PLAIN, 0.0) / (OPERATION == MEAN ? float(COUNT) : 1.0);
    for (uint quad = member(); quad < QUADS && row < ROWS; quad += TEAM) store(row, quad, vec4(total));
}

void main() {
    if (OPERATION == SOFTMAX) softmax(team_index());
    else if (OPERATION == LAYER_NORM || OPERATION == RMS_NORM) layer_norm(team_index());
    else reduce(team_index());
}
