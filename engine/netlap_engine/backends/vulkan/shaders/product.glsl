// A convolution as a matrix product, without ever storing the matrix of patches:
//
//     result[pixel][filter] = sum over depth of patches[pixel][depth] * weights[filter][depth]
//
// Depth runs over taps, then channels. A workgroup computes one tile of the result, STEP vectors of depth at a
// time. Each step is fetched into registers while the one before it is being multiplied.
// A batch of plain matrix products is the same with a 1x1 window; ROWS then counts the rows of one product.
//
// A 2x2 max pooling can be taken along. Each row of the result then has four *corners*, the pixels under its
// window, and a tile's lines are [corner][row]. The maximum comes first, so the activation must be monotonic.
//
// A plain product can take its source's rows in an order of its own, and normalise them. Its weights then have
// the norm's scale in them and sum to zero, so all that is left is to divide each row of sums by its deviation.
#include "epilogue.glsl"
#include "groups.glsl"
#include "window.glsl"

layout(constant_id = 50) const uint TILE_ROWS = 16;
layout(constant_id = 51) const uint TILE_FILTERS = 16;
layout(constant_id = 52) const uint STEP = 1;
layout(constant_id = 53) const uint SPLIT = 1;              // workgroups that share a tile's depth
layout(constant_id = 54) const uint SOURCE_BATCH_ROWS = 0;  // 0: one matrix for the whole batch
layout(constant_id = 55) const uint WEIGHT_BATCH_VECTORS = 0;
layout(constant_id = 56) const uint SHARED_VECTORS = 1;
layout(constant_id = 57) const uint CORNERS = 1;  // 4 with pooling
layout(constant_id = 58) const bool PICKS = false;
layout(constant_id = 59) const uint NORM = 0;  // rows are then whole vectors long, and SPLIT is 1
layout(constant_id = 47) const bool FETCH_EARLY = false;  // bias and residual before the first step; it costs registers
layout(constant_id = 48) const uint PASSES = 1;  // over the tile's filters, if shared memory cannot hold all sums
layout(constant_id = 49) const float EPSILON = 0.0;
const uint NO_NORM = 0, LAYER_NORM = 1, RMS_NORM = 2;

layout(binding = 5) readonly buffer Order { uint order[]; };

shared uvec4 staged[SHARED_VECTORS];  // each shader has a layout of its own

const uint DEPTH = TAPS * SPAN;
const uint STEPS = (DEPTH + STEP * SPLIT - 1) / (STEP * SPLIT);  // for each workgroup
const uint CORNER_LINES = TILE_ROWS / CORNERS;
const uint ROW_TILES = (ROWS + CORNER_LINES - 1) / CORNER_LINES;
const uint FILTER_TILES = (LANES + TILE_FILTERS - 1) / TILE_FILTERS;
const uint TILE_QUADS = TILE_FILTERS / 4;

struct Tile {
    uint first_row;
    uint first_filter;
    uint share;  // which of the SPLIT parts of the depth
    uint batch;
};

Tile find_tile() {
    uint group = group_index(), area = ROW_TILES * FILTER_TILES;
    return Tile(group % ROW_TILES * CORNER_LINES, group / ROW_TILES % FILTER_TILES * TILE_FILTERS,
                group / area % SPLIT, group / (area * SPLIT));
}

// STEP divides THREADS, so a thread always fetches the same column of a step, from every FETCH_STRIDEth line.
const uint FETCH_STRIDE = THREADS / STEP;
const uint PATCH_FETCHES = (TILE_ROWS + FETCH_STRIDE - 1) / FETCH_STRIDE;
const uint WEIGHT_FETCHES = (TILE_FILTERS + FETCH_STRIDE - 1) / FETCH_STRIDE;
uvec4 next_patches[PATCH_FETCHES], next_weights[WEIGHT_FETCHES];

uint fetch_column() { return thread_index() % STEP; }
uint fetch_line(uint i) { return thread_index() / STEP + i * FETCH_STRIDE; }
bool is_within(uint line, uint lines) { return lines % FETCH_STRIDE == 0 || line < lines; }

// The convolution's pixel at a corner of a row of the result.
uint find_pixel(uint row, uint corner) {
    if (CORNERS == 1) return row;
    uint width = max(RESULT_WIDTH / 2, 1);
    return (row / width * 2 + corner / 2) * RESULT_WIDTH + row % width * 2 + corner % 2;
}

vec4 over_corners(uint corner, vec4 so_far, vec4 sums) { return corner == 0 ? sums : max(so_far, sums); }

// For each line that this thread fetches: its row, the sums of its values and of their squares, and in fp32
// its first value. That is taken from all the others, so that a large mean costs no digits.
uint picked[PATCH_FETCHES];
vec2 moments[PATCH_FETCHES];
float origins[PATCH_FETCHES];
const bool SHIFTS = NORM == LAYER_NORM && BITS == 32;

void begin_lines(Tile tile) {
    [[unroll]] for (uint i = 0; i < PATCH_FETCHES; i++) {
        uint row = min(tile.first_row + fetch_line(i), ROWS - 1);
        picked[i] = PICKS ? order[row] : row;
        moments[i] = vec2(0.0);
        origins[i] = SHIFTS ? uintBitsToFloat(read_source(vector_address(SOURCE, picked[i], 0)).x) : 0.0;
    }
}

void measure_lines() {
    [[unroll]] for (uint i = 0; i < PATCH_FETCHES; i++) {
        if (SHIFTS) next_patches[i] = floatBitsToUint(uintBitsToFloat(next_patches[i]) - origins[i]);
        [[unroll]] for (uint part = 0; part < QUADS_PER_VECTOR; part++) {
            vec4 values = quad_of(next_patches[i], part);
            [[unroll]] for (uint lane = 0; lane < 4; lane++)
                moments[i] = vec2(moments[i].x + values[lane], fma(values[lane], values[lane], moments[i].y));
        }
    }
}

shared float line_factors[NORM == NO_NORM ? 1 : TILE_ROWS];

// After the last step, while nothing else is staged.
void find_line_factors() {
    if (NORM == NO_NORM) return;
    [[unroll]] for (uint i = 0; i < PATCH_FETCHES; i++)
        if (is_within(fetch_line(i), TILE_ROWS))
            staged[fetch_line(i) * (STEP + 1) + fetch_column()].xy = floatBitsToUint(moments[i]);
    barrier();
    for (uint line = thread_index(); line < TILE_ROWS; line += THREADS) {
        vec2 means = vec2(0.0);
        [[unroll]] for (uint i = 0; i < STEP; i++) means += uintBitsToFloat(staged[line * (STEP + 1) + i].xy);
        means /= float(SPAN * VECTOR_LANES);
        line_factors[line] = inversesqrt(max(means.y - (NORM == LAYER_NORM ? means.x * means.x : 0.0), 0.0) + EPSILON);
    }
    barrier();
}

// Loads are made whatever the outcome, which lets them all be in flight together. What lies beyond the rows or
// the filters reaches no result; padding, and what lies beyond the depth, is blanked once it has arrived.
bool is_real[PATCH_FETCHES];

void fetch(Tile tile, uint step) {
    uint depth = (tile.share * STEPS + step) * STEP + fetch_column();
    bool in_depth = DEPTH % (STEP * SPLIT) == 0 || depth < DEPTH;
    depth = in_depth ? depth : 0;
    uint tap = TAPS == 1 ? 0 : depth / SPAN;
    uint channels = span_start(tile.first_filter) + depth - tap * SPAN;

    [[unroll]] for (uint i = 0; i < PATCH_FETCHES; i++) {
        uint line = is_within(fetch_line(i), TILE_ROWS) ? fetch_line(i) : TILE_ROWS - 1, row;
        uint result_row = min(tile.first_row + (CORNERS == 1 ? line : line % CORNER_LINES), ROWS - 1);
        bool in_image = find_tap(find_pixel(result_row, line / CORNER_LINES), tap / KERNEL_WIDTH, tap % KERNEL_WIDTH, row);
        row = PICKS ? picked[i] : in_image ? row : 0;
        next_patches[i] = read_source(vector_address(SOURCE, tile.batch * SOURCE_BATCH_ROWS + row, channels));
        is_real[i] = in_depth && in_image;
    }
    [[unroll]] for (uint i = 0; i < WEIGHT_FETCHES; i++) {
        uint line = is_within(fetch_line(i), TILE_FILTERS) ? fetch_line(i) : TILE_FILTERS - 1;
        uint row = min(tile.first_filter + line, LANES - 1);
        next_weights[i] = read_weights(vector_address(WEIGHTS, row, tile.batch * WEIGHT_BATCH_VECTORS + depth));
    }
}

// Makes a step's vectors ready to be staged.
void receive(Tile tile, uint step) {
    bool in_depth = DEPTH % (STEP * SPLIT) == 0 || (tile.share * STEPS + step) * STEP + fetch_column() < DEPTH;
    [[unroll]] for (uint i = 0; i < PATCH_FETCHES; i++) next_patches[i] = is_real[i] ? next_patches[i] : uvec4(ZEROS);
    [[unroll]] for (uint i = 0; i < WEIGHT_FETCHES; i++) next_weights[i] = in_depth ? next_weights[i] : uvec4(0);
    if (NORM != NO_NORM && in_depth) measure_lines();
}

// After the last step, threads take the tile's quads in turns, so that neighbours write neighbouring memory.
const uint PASS_QUADS = TILE_QUADS / PASSES, PASS_TURNS = (CORNER_LINES * PASS_QUADS + THREADS - 1) / THREADS;
const uint TURNS = PASSES * PASS_TURNS;

struct Cell {
    uint line, column;  // in the tile
    uint row, quad;     // in the result
    bool exists;
};

Cell find_cell(Tile tile, uint line, uint column) {
    uint row = tile.first_row + line, quad = tile.first_filter / 4 + column;
    return Cell(line, column, tile.batch * ROWS + row, quad, line < CORNER_LINES && row < ROWS && quad < QUADS);
}

vec4 value_in(Cell cell, Sums sums) {
    return NORM == NO_NORM ? value_of(sums, cell.quad) : value_of(sums, cell.quad) * line_factors[cell.line];
}

Cell cell_in_turn(Tile tile, uint turn) {
    uint index = turn % PASS_TURNS * THREADS + thread_index();
    return find_cell(tile, index / PASS_QUADS, turn / PASS_TURNS * PASS_QUADS + index % PASS_QUADS);
}

// Where PASS_QUADS divides THREADS, a thread finishes the same filters in every turn of a pass.
const uint BIAS_TURNS = THREADS % PASS_QUADS == 0 ? PASS_TURNS : 1;
vec4 own_biases[TURNS / BIAS_TURNS];
uvec4 own_residuals[TURNS];

void fetch_epilogue(Tile tile) {
    [[unroll]] for (uint turn = 0; turn < TURNS; turn++) {
        Cell cell = cell_in_turn(tile, turn);
        if (turn % BIAS_TURNS == 0) own_biases[turn / BIAS_TURNS] = load_bias(min(cell.quad, QUADS - 1));
        own_residuals[turn] = cell.exists ? load_residual(cell.row, cell.quad) : uvec4(0);
    }
}

void finish_turn(Cell cell, uint turn, vec4 total) {
    finish_with(cell.row, cell.quad, total, own_biases[turn / BIAS_TURNS], own_residuals[turn]);
}
