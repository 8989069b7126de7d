// Arithmetic on each value alone, and every copy. An invocation computes one quad.
// A join is the SUM of operands whose holes complement each other. A truth value is 0 or 1.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "activation.glsl"
#include "operands.glsl"
#include "result.glsl"

// As ARITHMETIC in constants.py.
const uint SUM = 0, SUBTRACT = 1, MULTIPLY = 2, DIVIDE = 3, MAX = 4, MIN = 5, MULTIPLY_ADD = 6, WHERE = 7,
           EQUAL = 8, NOT_EQUAL = 9, LESS = 10, LESS_EQUAL = 11, GREATER = 12, GREATER_EQUAL = 13;
layout(constant_id = 60) const uint OPERATION = 0;

vec4 operate(vec4 a, vec4 b, vec4 c) {
    switch (OPERATION) {
    case SUBTRACT: return a - b;
    case MULTIPLY: return a * b;
    case DIVIDE: return a / b;
    case MAX: return max(a, b);
    case MIN: return min(a, b);
    case MULTIPLY_ADD: return a * b + c;
    case WHERE: return mix(c, b, notEqual(a, vec4(0.0)));
    case EQUAL: return vec4(equal(a, b));
    case NOT_EQUAL: return vec4(notEqual(a, b));
    case LESS: return vec4(lessThan(a, b));
    case LESS_EQUAL: return vec4(lessThanEqual(a, b));
    case GREATER: return vec4(greaterThan(a, b));
    case GREATER_EQUAL: return vec4(greaterThanEqual(a, b));
    default: return a + b + c;
    }
}

void main() {
    uint quad = invocation_index() % QUADS, row = invocation_index() / QUADS;
    if (row >= ROWS) return;
    vec4 values = operate(read_quad(FIRST, row, quad), read_quad(SECOND, row, quad), read_quad(THIRD, row, quad));
    store(row, quad, final_activation(first_activation(values)));
}
