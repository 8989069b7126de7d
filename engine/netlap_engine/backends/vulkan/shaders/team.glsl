// A workgroup as teams of TEAM threads, each team reducing one thing. Members are TEAM_STRIDE threads apart.
// Both are powers of two. Every thread must reach `team_total`, so spare teams repeat the last one's work.
layout(constant_id = 47) const uint TEAM = 1;
layout(constant_id = 48) const uint TEAM_STRIDE = 1;

#ifndef Totals
#define Totals vec4
#endif

shared Totals team_values[THREADS];

uint member() { return thread_index() / TEAM_STRIDE % TEAM; }

uint team_index() {
    uint in_group = thread_index() / (TEAM * TEAM_STRIDE) * TEAM_STRIDE + thread_index() % TEAM_STRIDE;
    return group_index() * (THREADS / TEAM) + in_group;
}

Totals combine(bool largest, Totals a, Totals b) { return largest ? max(a, b) : a + b; }

// The sum or the maximum of the members' values, for every member.
Totals team_total(bool largest, Totals value) {
    if (TEAM == 1) return value;
    team_values[thread_index()] = value;
    barrier();
    [[unroll]] for (uint distance = TEAM / 2; distance > 0; distance /= 2) {
        if (member() < distance) {
            value = combine(largest, value, team_values[thread_index() + distance * TEAM_STRIDE]);
            team_values[thread_index()] = value;
        }
        barrier();
    }
    value = team_values[thread_index() - member() * TEAM_STRIDE];
    barrier();
    return value;
}
