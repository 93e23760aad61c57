#include "trees.h"

#include "data.h"

enum { LONGEST_LIST = 400, MOST_DIMENSIONS = 4, ANY_LEAF = -1 };

typedef struct {
    uint64_t random;
    int leaf;
    int budget; // roughly the most bytes that one item may hold or span
    FILE *text;
} Grower;

typedef struct {
    MPI_Datatype type;
    MPI_Aint extent;
    int copies; // how many fit in the budget
} Child;

static int between(Grower *g, int low, int high) { return random_between(&g->random, low, high); }
static bool one_in(Grower *g, int n) { return between(g, 1, n) == 1; }
static int min(int a, int b) { return a < b ? a : b; }

// Mostly a few, sometimes many and rarely none. It takes its share of the child's copies.
static int repeats(Grower *g, Child *child) {
    int count = one_in(g, 40) ? 0 : between(g, 1, min(child->copies, one_in(g, 4) ? LONGEST_LIST : 5));
    child->copies /= count ?: 1;
    return count;
}

// From one block to the next: mostly past it, in either direction, and sometimes onto it.
static int stride_for(Grower *g, int block) {
    if (one_in(g, 12)) {
        return one_in(g, 2) ? 0 : between(g, 0, block);
    }
    int stride = block + (one_in(g, 5) ? 0 : between(g, 1, 9));
    return one_in(g, 4) ? -stride : stride;
}

static void print_list(Grower *g, const char *name, int count, const int *values) {
    fprintf(g->text, ", %s [", name);
    for (int i = 0; i < min(count, 8); i++) {
        fprintf(g->text, i ? " %d" : "%d", values[i]);
    }
    fprintf(g->text, count > 8 ? " ...]" : "]");
}

static MPI_Datatype leaf(Grower *g) {
#define NAMED(type)                                                                                          \
    { type, #type }
    // No long double: some MPIs copy it by value, which drops its padding.
    const struct {
        MPI_Datatype type;
        const char *name;
    } leaves[] = {NAMED(MPI_BYTE),      NAMED(MPI_SHORT),     NAMED(MPI_INT),
                  NAMED(MPI_FLOAT),     NAMED(MPI_DOUBLE),    NAMED(MPI_C_DOUBLE_COMPLEX),
                  NAMED(MPI_SHORT_INT), NAMED(MPI_FLOAT_INT), NAMED(MPI_DOUBLE_INT),
                  NAMED(MPI_LONG_INT),  NAMED(MPI_2INT)};
    int which =
        g->leaf != ANY_LEAF ? g->leaf : between(g, 0, (one_in(g, 2) ? LENGTH(leaves) : BASIC_LEAVES) - 1);
    fprintf(g->text, "%s", leaves[which].name);
    return leaves[which].type;
}

static void contiguous(Grower *g, Child child, MPI_Datatype *type) {
    int count = repeats(g, &child);
    fprintf(g->text, "contiguous(%d)", count);
    MPI_Type_contiguous(count, child.type, type);
}

static void vector(Grower *g, Child child, MPI_Datatype *type) {
    int count = repeats(g, &child), length = repeats(g, &child), stride = stride_for(g, length);
    fprintf(g->text, "vector(%d, %d, %d)", count, length, stride);
    MPI_Type_vector(count, length, stride, child.type, type);
}

static void hvector(Grower *g, Child child, MPI_Datatype *type) {
    int count = repeats(g, &child), length = repeats(g, &child);
    int stride = stride_for(g, length * labs(child.extent));
    fprintf(g->text, "hvector(%d, %d, %d)", count, length, stride);
    MPI_Type_create_hvector(count, length, stride, child.type, type);
}

static void shuffle_blocks(Grower *g, int count, int *lengths, int *offsets) {
    for (int i = count - 1; i > 0; i--) {
        int other = between(g, 0, i), length = lengths[i], offset = offsets[i];
        lengths[i] = lengths[other], offsets[i] = offsets[other];
        lengths[other] = length, offsets[other] = offset;
    }
}

// The four indexed constructors. A list is regular, regular but for one block, or irregular.
static void list(Grower *g, Child child, MPI_Datatype *type) {
    bool in_bytes = one_in(g, 2), same_length = one_in(g, 2), regular = one_in(g, 3);
    int count = repeats(g, &child), longest = repeats(g, &child), unit = in_bytes ? labs(child.extent) : 1;
    int stride = stride_for(g, longest * unit), odd_one = one_in(g, 3) ? between(g, 0, count) : -1;
    int lengths[LONGEST_LIST] = {0}, offsets[LONGEST_LIST] = {0}, next = between(g, -20, 20);
    for (int i = 0; i < count; i++) {
        lengths[i] = same_length || regular ? longest : between(g, 0, longest);
        offsets[i] = next;
        next += regular ? stride + (i == odd_one) : lengths[i] * unit + between(g, 0, 3);
    }
    if (!regular && one_in(g, 2)) {
        shuffle_blocks(g, count, lengths, offsets);
    }
    fprintf(g->text, "%sindexed%s(%d", in_bytes ? "h" : "", same_length ? "_block" : "", count);
    print_list(g, "lengths", count, lengths);
    print_list(g, "at", count, offsets);
    fprintf(g->text, ")");

    MPI_Aint byte_offsets[LONGEST_LIST];
    for (int i = 0; i < LONGEST_LIST; i++) {
        byte_offsets[i] = offsets[i];
    }
    if (in_bytes && same_length) {
        MPI_Type_create_hindexed_block(count, longest, byte_offsets, child.type, type);
    } else if (in_bytes) {
        MPI_Type_create_hindexed(count, lengths, byte_offsets, child.type, type);
    } else if (same_length) {
        MPI_Type_create_indexed_block(count, longest, offsets, child.type, type);
    } else {
        MPI_Type_indexed(count, lengths, offsets, child.type, type);
    }
}

static int array_sizes(Grower *g, Child child, int *sizes) {
    int dimensions = between(g, 1, MOST_DIMENSIONS);
    for (int d = 0; d < dimensions; d++) {
        sizes[d] = between(g, 1, min(child.copies, one_in(g, 4) ? 40 : 7));
        child.copies /= sizes[d];
    }
    return dimensions;
}

static int array_order(Grower *g, const char *constructor) {
    bool fortran = one_in(g, 2);
    fprintf(g->text, "%s(%s", constructor, fortran ? "Fortran" : "C");
    return fortran ? MPI_ORDER_FORTRAN : MPI_ORDER_C;
}

static void subarray(Grower *g, Child child, MPI_Datatype *type) {
    int sizes[MOST_DIMENSIONS], parts[MOST_DIMENSIONS], starts[MOST_DIMENSIONS];
    int dimensions = array_sizes(g, child, sizes), order = array_order(g, "subarray");
    for (int d = 0; d < dimensions; d++) {
        parts[d] = between(g, 1, sizes[d]);
        starts[d] = between(g, 0, sizes[d] - parts[d]);
    }
    print_list(g, "sizes", dimensions, sizes);
    print_list(g, "subsizes", dimensions, parts);
    print_list(g, "starts", dimensions, starts);
    fprintf(g->text, ")");
    MPI_Type_create_subarray(dimensions, sizes, parts, starts, order, child.type, type);
}

static void darray(Grower *g, Child child, MPI_Datatype *type) {
    int sizes[MOST_DIMENSIONS], ways[MOST_DIMENSIONS], blocks[MOST_DIMENSIONS], grid[MOST_DIMENSIONS];
    int dimensions = array_sizes(g, child, sizes), order = array_order(g, "darray"), processes = 1;
    for (int d = 0; d < dimensions; d++) {
        int way = between(g, 0, 4);
        ways[d] = way == 0 ? MPI_DISTRIBUTE_NONE : way < 3 ? MPI_DISTRIBUTE_BLOCK : MPI_DISTRIBUTE_CYCLIC;
        processes *= grid[d] = way == 0 ? 1 : between(g, 1, min(sizes[d], 3));
        int least = ways[d] == MPI_DISTRIBUTE_BLOCK ? (sizes[d] + grid[d] - 1) / grid[d] : 1;
        blocks[d] = way == 0 || one_in(g, 2) ? MPI_DISTRIBUTE_DFLT_DARG : between(g, least, least + 2);
        fprintf(g->text, ", %s", way == 0 ? "none" : way < 3 ? "block" : "cyclic");
    }
    int process = between(g, 0, processes - 1);
    print_list(g, "sizes", dimensions, sizes);
    print_list(g, "blocks", dimensions, blocks);
    print_list(g, "grid", dimensions, grid);
    fprintf(g->text, ", rank %d)", process);
    MPI_Type_create_darray(processes, process, dimensions, sizes, ways, blocks, grid, order, child.type,
                           type);
}

// A small extent interleaves the items, as in a transpose.
static void resized(Grower *g, Child child, MPI_Datatype *type) {
    MPI_Aint true_lower, true_extent;
    MPI_Type_get_true_extent(child.type, &true_lower, &true_extent);
    int lower = between(g, -16, 16),
        extent = one_in(g, 4) ? 1 << between(g, 0, 4) : stride_for(g, true_extent);
    fprintf(g->text, "resized(%d, %d)", lower, extent);
    MPI_Type_create_resized(child.type, lower, extent, type);
}

static void duplicate(Grower *g, Child child, MPI_Datatype *type) {
    fprintf(g->text, "dup");
    MPI_Type_dup(child.type, type);
}

static MPI_Datatype grow(Grower *g, int depth);

static Child measure(Grower *g, MPI_Datatype type) {
    MPI_Aint lower, extent, true_extent;
    int size;
    MPI_Type_get_extent(type, &lower, &extent);
    MPI_Type_get_true_extent(type, &lower, &true_extent);
    MPI_Type_size(type, &size);
    MPI_Aint bytes = labs(extent) > true_extent ? labs(extent) : true_extent;
    return (Child){type, extent, g->budget / (1 + (bytes > size ? bytes : size)) ?: 1};
}

// Inner types are freed as soon as they are built into another, as applications do.
static void release(MPI_Datatype type) {
    int integers, addresses, types, combiner;
    MPI_Type_get_envelope(type, &integers, &addresses, &types, &combiner);
    if (combiner != MPI_COMBINER_NAMED) {
        MPI_Type_free(&type);
    }
}

static MPI_Datatype structure(Grower *g, int depth) {
    int count = between(g, 1, 4), lengths[4], next = between(g, -20, 20), direction = one_in(g, 4) ? -1 : 1;
    MPI_Aint offsets[4], lower, extent;
    MPI_Datatype members[4], type;
    fprintf(g->text, "struct{");
    for (int i = 0; i < count; i++) {
        Child member = measure(g, members[i] = grow(g, between(g, 0, depth - 1)));
        member.copies = member.copies / count ?: 1;
        lengths[i] = bytes_of(1, member.type) > 0 ? repeats(g, &member) : 0; // As in grow().
        MPI_Type_get_extent(member.type, &lower, &extent);
        int room = lengths[i] * labs(extent) + between(g, 0, 2) * between(g, 1, 8);
        offsets[i] = (direction < 0 ? next - room : next) - lower;
        next += direction * room;
        fprintf(g->text, " x%d at %ld%s", lengths[i], (long)offsets[i], i + 1 < count ? "; " : "}");
    }
    MPI_Type_create_struct(count, lengths, offsets, members, &type);
    for (int i = 0; i < count; i++) {
        release(members[i]);
    }
    return type;
}

static MPI_Datatype grow(Grower *g, int depth) {
    static void (*const constructors[])(Grower *, Child, MPI_Datatype *) = {
        contiguous, vector, vector,   hvector, hvector, list,     list,
        list,       list,   subarray, darray,  resized, duplicate};
    if (depth == 0) {
        return leaf(g);
    }
    if (one_in(g, 7)) {
        return structure(g, depth);
    }
    MPI_Datatype inner = grow(g, depth - 1);
    if (bytes_of(1, inner) == 0) {
        return inner; // Open MPI refuses some types made of an empty one, and MPICH divides by its size.
    }
    Child child = measure(g, inner);
    MPI_Datatype type;
    fprintf(g->text, " | ");
    constructors[between(g, 0, LENGTH(constructors) - 1)](g, child, &type);
    release(child.type);
    return type;
}

bool overlaps(int count, MPI_Datatype type) {
    int bytes = bytes_of(count, type), written = 0;
    char *ones = memset(malloc(bytes), 1, bytes);
    Data data = data_new(HOST, count, type, 0);
    memset(data.mirror, 0, data.memory.bytes);
    unpack_mirror(ones, 0, &data);
    for (size_t i = 0; i < data.memory.bytes; i++) {
        written += data.mirror[i];
    }
    data_free(&data);
    free(ones);
    return written < bytes;
}

Tree random_tree_of(uint64_t seed, int leaf) {
    Tree tree = {0};
    Grower g = {.random = seed, .leaf = leaf, .text = fmemopen(tree.text, sizeof tree.text - 1, "w")};
    g.budget = 1 << between(&g, 9, 16);
    tree.type = committed(grow(&g, between(&g, 1, 5)));
    fclose(g.text);
    Child whole = measure(&g, tree.type);
    tree.count = one_in(&g, 3) ? 1 : repeats(&g, &whole);
    tree.overlaps = overlaps(tree.count, tree.type);
    return tree;
}

Tree random_tree(uint64_t seed) { return random_tree_of(seed, ANY_LEAF); }

uint64_t first_seed(void) { return strtoull(getenv("TEST_SEED") ?: "1", NULL, 0); }

uint64_t end_seed(int default_trees) {
    return first_seed() + (getenv("TEST_TREES") ? atoi(getenv("TEST_TREES")) : default_trees);
}
