// Winograd's F(2x2, 3x3) and F(4x4, 3x3), at the points 0, 1, -1, 2, -2 and infinity. A patch of SIDE x SIDE pixels
// gives TILE x TILE results. Transformed tensors have a row for each [position in the patch][patch], and one batch
// of plain products goes from one to the other. plan/winograd.py transforms the weights.
layout(constant_id = 42) const uint TILE = 2;
layout(constant_id = 43) const uint PATCHES = 1;
layout(constant_id = 44) const uint PATCHES_ACROSS = 1;

const uint SIDE = TILE + 2;

// [position][pixel]. F(2x2)'s is halved, so that no transformed value is larger than the largest pixel.
const float FORTH_2[16] = {0.5, 0, -0.5, 0, 0, 0.5, 0.5, 0, 0, -0.5, 0.5, 0, 0, 0.5, 0, -0.5};
const float FORTH_4[36] = {4, 0,  -5, 0, 1, 0, 0, -4, -4, 1,  1, 0, 0, 4, -4, -1, 1, 0,
                           0, -2, -1, 2, 1, 0, 0, 2,  -1, -2, 1, 0, 0, 4, 0,  -5, 0, 1};
// [result][position]
const float BACK_2[8] = {2, 2, 2, 0, 0, 2, -2, -2};
const float BACK_4[24] = {1, 1, 1, 1, 1, 0, 0, 1, -1, 2, -2, 0, 0, 1, 1, 4, 4, 0, 0, 1, -1, 8, -8, 1};

float forth(uint position, uint pixel) { return TILE == 2 ? FORTH_2[4 * position + pixel] : FORTH_4[6 * position + pixel]; }
float back(uint result, uint position) { return TILE == 2 ? BACK_2[4 * result + position] : BACK_4[6 * result + position]; }

// What a pixel or a position counts for in a pair of lines. Indexing by a variable would put the tables in memory.
vec2 shares_of(bool going_back, uint first_line, uint index) {
    vec2 shares = vec2(0.0);
    [[unroll]] for (uint line = 0; line < (going_back ? TILE : SIDE); line += 2) {
        vec2 own = going_back ? vec2(back(line, index), back(line + 1, index)) : vec2(forth(line, index), forth(line + 1, index));
        shares = line == first_line ? own : shares;
    }
    return shares;
}
