// Convolution and matrix product on cooperative matrices: halves in, fp32 sums.
//
// A subgroup keeps SUBGROUP_DOWN x SUBGROUP_ACROSS matrices of sums. A small image gives too few tiles to
// fill a GPU, so the depth is split twice: among SLICES teams of subgroups within a workgroup, and among SPLIT
// workgroups. Partial sums are always added in the same order, so every run gives the same bits.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "matrices.glsl"
#include "common.glsl"
#include "product.glsl"

layout(constant_id = 63) const uint SUBGROUP_DOWN = 1;
layout(constant_id = 64) const uint SUBGROUP_ACROSS = 1;
layout(constant_id = 65) const uint SLICES = 1;
layout(constant_id = 67) const bool TWO_AREAS = false;  // a step is then staged while the one before is multiplied

layout(binding = 6) queuefamilycoherent buffer Partials { vec4 partials[]; };  // [row][corner][share][quad]
layout(binding = 7) queuefamilycoherent buffer Arrivals { uint arrivals[]; };  // for each tile; 0 between runs

const uint SUBGROUPS_DOWN = TILE_ROWS / (SUBGROUP_DOWN * MATRIX_ROWS);
const uint SUBGROUPS_ACROSS = TILE_FILTERS / (SUBGROUP_ACROSS * MATRIX_FILTERS);
const uint SLICE_MATRICES = STEP / (SLICES * MATRIX_VECTORS);  // along the depth of one step

// While multiplying: [the tile's pixels, then its filters][vector of depth]. Afterwards: [slice][line][column]
// of sums. Both pitches are odd, against bank conflicts.
const uint PITCH = STEP + 1, SUM_PITCH = PASS_QUADS + 1;
shared uint arrived_before;

void stage_step(uint area) {
    [[unroll]] for (uint i = 0; i < PATCH_FETCHES; i++)
        if (is_within(fetch_line(i), TILE_ROWS)) staged[area + fetch_line(i) * PITCH + fetch_column()] = next_patches[i];
    [[unroll]] for (uint i = 0; i < WEIGHT_FETCHES; i++)
        if (is_within(fetch_line(i), TILE_FILTERS))
            staged[area + (TILE_ROWS + fetch_line(i)) * PITCH + fetch_column()] = next_weights[i];
}

uint slice() { return gl_SubgroupID / (SUBGROUPS_DOWN * SUBGROUPS_ACROSS); }
uint own_line(uint i) { return (gl_SubgroupID % SUBGROUPS_DOWN * SUBGROUP_DOWN + i) * MATRIX_ROWS; }
uint own_filter(uint j) { return (j * SUBGROUPS_ACROSS + gl_SubgroupID / SUBGROUPS_DOWN % SUBGROUPS_ACROSS) * MATRIX_FILTERS; }

Totals sums[SUBGROUP_DOWN * SUBGROUP_ACROSS];

void multiply(uint depth) {
    Left patches[SUBGROUP_DOWN];
    [[unroll]] for (uint i = 0; i < SUBGROUP_DOWN; i++)
        coopMatLoad(patches[i], staged, own_line(i) * PITCH + depth, PITCH, BY_ROWS);
    [[unroll]] for (uint j = 0; j < SUBGROUP_ACROSS; j++) {
        Right filters;
        coopMatLoad(filters, staged, (TILE_ROWS + own_filter(j)) * PITCH + depth, PITCH, BY_COLUMNS);
        [[unroll]] for (uint i = 0; i < SUBGROUP_DOWN; i++)
            sums[i * SUBGROUP_ACROSS + j] = coopMatMulAdd(patches[i], filters, sums[i * SUBGROUP_ACROSS + j]);
    }
}

uint sum_slot(uint slice, uint line, uint column) { return (slice * TILE_ROWS + line) * SUM_PITCH + column % PASS_QUADS; }

void stage_sums(uint pass) {
    [[unroll]] for (uint n = 0; n < SUBGROUP_DOWN * SUBGROUP_ACROSS; n++) {
        if (n % SUBGROUP_ACROSS / (SUBGROUP_ACROSS / PASSES) != pass) continue;
        uint slot = sum_slot(slice(), own_line(n / SUBGROUP_ACROSS), own_filter(n % SUBGROUP_ACROSS) / 4);
        coopMatStore(sums[n], staged, slot, SUM_PITCH, BY_ROWS);
    }
}

uint partial_slot(Cell cell, uint corner, uint share) {
    return ((cell.row * CORNERS + corner) * SPLIT + share) * QUADS + cell.quad;
}

// Finishes the tile, or if its depth is shared with other workgroups, publishes this one's part.
void add_slices(Tile tile, uint pass) {
    [[unroll]] for (uint turn = pass * PASS_TURNS; turn < (pass + 1) * PASS_TURNS; turn++) {
        Cell cell = cell_in_turn(tile, turn);
        if (!cell.exists) continue;
        vec4 largest = vec4(0.0);
        [[unroll]] for (uint corner = 0; corner < CORNERS; corner++) {
            vec4 total = vec4(0.0);
            [[unroll]] for (uint s = 0; s < SLICES; s++)
                total += uintBitsToFloat(staged[sum_slot(s, corner * CORNER_LINES + cell.line, cell.column)]);
            if (SPLIT > 1) partials[partial_slot(cell, corner, tile.share)] = total;
            largest = over_corners(corner, largest, total);
        }
        if (SPLIT == 1) finish_turn(cell, turn, value_in(cell, largest));
    }
}

// True in one of a tile's workgroups, once all have published. None waits for another.
bool arrives_last(Tile tile) {
    uint counter = tile.batch * ROW_TILES * FILTER_TILES + group_index() % (ROW_TILES * FILTER_TILES);
    controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, gl_StorageSemanticsBuffer, gl_SemanticsAcquireRelease);
    if (thread_index() == 0) {
        arrived_before = atomicAdd(arrivals[counter], 1u, gl_ScopeQueueFamily, gl_StorageSemanticsBuffer,
                                   gl_SemanticsAcquireRelease);
        if (arrived_before == SPLIT - 1) arrivals[counter] = 0;
    }
    controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, gl_StorageSemanticsBuffer | gl_StorageSemanticsShared,
                   gl_SemanticsAcquireRelease);
    return arrived_before == SPLIT - 1;
}

void add_shares_and_finish(Tile tile) {
    [[unroll]] for (uint turn = 0; turn < TURNS; turn++) {
        Cell cell = cell_in_turn(tile, turn);
        if (!cell.exists) continue;
        vec4 largest = vec4(0.0);
        [[unroll]] for (uint corner = 0; corner < CORNERS; corner++) {
            vec4 total = vec4(0.0);
            [[unroll]] for (uint share = 0; share < SPLIT; share++)
                total += partials[partial_slot(cell, corner, share)];
            largest = over_corners(corner, largest, total);
        }
        finish_turn(cell, turn, largest);
    }
}

void main() {
    Tile tile = find_tile();
    [[unroll]] for (uint n = 0; n < SUBGROUP_DOWN * SUBGROUP_ACROSS; n++) sums[n] = Totals(0.0);

    begin_lines(tile);
    fetch(tile, 0);
    if (FETCH_EARLY) fetch_epilogue(tile);
    [[dont_unroll]] for (uint step = 0; step < STEPS; step++) {
        uint area = TWO_AREAS ? step % 2 * (TILE_ROWS + TILE_FILTERS) * PITCH : 0;
        receive(tile, step);
        stage_step(area);
        if (step + 1 < STEPS) fetch(tile, step + 1);
        barrier();
        [[unroll]] for (uint k = 0; k < SLICE_MATRICES; k++) multiply(area + (slice() * SLICE_MATRICES + k) * MATRIX_VECTORS);
        if (!TWO_AREAS) barrier();
    }
    if (TWO_AREAS) barrier();

    if (!FETCH_EARLY) fetch_epilogue(tile);
    find_line_factors();
    [[unroll]] for (uint pass = 0; pass < PASSES; pass++) {
        if (pass > 0) barrier();
        stage_sums(pass);
        barrier();
        add_slices(tile, pass);
    }
    if (SPLIT > 1 && arrives_last(tile)) add_shares_and_finish(tile);
}
