#include "trees.h"

#include "data.h"
#include "typemap.h"

enum { LONGEST_LIST = 400, MOST_DIMENSIONS = 4, ANY_LEAF = -1 };

typedef struct {
    uint64_t random;
    int leaf;
    int budget; // roughly the most bytes that one item may hold or span
    FILE *text;
} Grower;

typedef struct {
    MPI_Datatype type;
    Typemap map;
    MPI_Aint extent;
    int copies; // how many fit in the budget
} Node;

static void place(Node *node, Node child, MPI_Aint offset, int copies) {
    typemap_append(&node->map, child.map, offset, copies, child.extent);
}

static int between(Grower *g, int low, int high) { return random_between(&g->random, low, high); }
static bool one_in(Grower *g, int n) { return between(g, 1, n) == 1; }
static int min(int a, int b) { return a < b ? a : b; }

// Mostly a few, sometimes many and rarely none. It takes its share of the child's copies.
static int repeats(Grower *g, Node *child) {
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

static Node leaf(Grower *g) {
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
    return (Node){.type = leaves[which].type, .map = typemap_of_predefined(leaves[which].type)};
}

static void contiguous(Grower *g, Node child, Node *node) {
    int count = repeats(g, &child);
    fprintf(g->text, "contiguous(%d)", count);
    MPI_Type_contiguous(count, child.type, &node->type);
    place(node, child, 0, count);
}

static void vector(Grower *g, Node child, Node *node) {
    int count = repeats(g, &child), length = repeats(g, &child), stride = stride_for(g, length);
    fprintf(g->text, "vector(%d, %d, %d)", count, length, stride);
    MPI_Type_vector(count, length, stride, child.type, &node->type);
    for (int i = 0; i < count; i++) {
        place(node, child, i * stride * child.extent, length);
    }
}

static void hvector(Grower *g, Node child, Node *node) {
    int count = repeats(g, &child), length = repeats(g, &child);
    int stride = stride_for(g, length * labs(child.extent));
    fprintf(g->text, "hvector(%d, %d, %d)", count, length, stride);
    MPI_Type_create_hvector(count, length, stride, child.type, &node->type);
    for (int i = 0; i < count; i++) {
        place(node, child, i * stride, length);
    }
}

static void shuffle_blocks(Grower *g, int count, int *lengths, int *offsets) {
    for (int i = count - 1; i > 0; i--) {
        int other = between(g, 0, i), length = lengths[i], offset = offsets[i];
        lengths[i] = lengths[other], offsets[i] = offsets[other];
        lengths[other] = length, offsets[other] = offset;
    }
}

// The four indexed constructors. A list is regular, regular but for one block, or irregular.
static void list(Grower *g, Node child, Node *node) {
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

    MPI_Aint byte_offsets[LONGEST_LIST] = {0};
    for (int i = 0; i < count; i++) {
        byte_offsets[i] = offsets[i] * (in_bytes ? 1 : child.extent);
        place(node, child, byte_offsets[i], lengths[i]);
    }
    if (in_bytes && same_length) {
        MPI_Type_create_hindexed_block(count, longest, byte_offsets, child.type, &node->type);
    } else if (in_bytes) {
        MPI_Type_create_hindexed(count, lengths, byte_offsets, child.type, &node->type);
    } else if (same_length) {
        MPI_Type_create_indexed_block(count, longest, offsets, child.type, &node->type);
    } else {
        MPI_Type_indexed(count, lengths, offsets, child.type, &node->type);
    }
}

enum { LONGEST_SIDE = 40 };

// A part of an array, which has the elements whose every coordinate is `taken`.
typedef struct {
    int dimensions, order, sizes[MOST_DIMENSIONS];
    bool taken[MOST_DIMENSIONS][LONGEST_SIDE];
} Array;

static Array random_array(Grower *g, Node child, const char *constructor) {
    Array array = {.dimensions = between(g, 1, MOST_DIMENSIONS)};
    array.order = one_in(g, 2) ? MPI_ORDER_FORTRAN : MPI_ORDER_C;
    for (int d = 0; d < array.dimensions; d++) {
        array.sizes[d] = between(g, 1, min(child.copies, one_in(g, 4) ? LONGEST_SIDE : 7));
        child.copies /= array.sizes[d];
    }
    fprintf(g->text, "%s(%s", constructor, array.order == MPI_ORDER_C ? "C" : "Fortran");
    print_list(g, "sizes", array.dimensions, array.sizes);
    return array;
}

static void place_part(Node *node, Node child, const Array *array) {
    for (int element = 0;; element++) {
        int rest = element;
        bool taken = true;
        for (int i = 0; i < array->dimensions; i++) {
            int d = array->order == MPI_ORDER_C ? array->dimensions - 1 - i : i;
            taken &= array->taken[d][rest % array->sizes[d]];
            rest /= array->sizes[d];
        }
        if (rest > 0) {
            return;
        }
        place(node, child, element * child.extent, taken);
    }
}

static void subarray(Grower *g, Node child, Node *node) {
    Array array = random_array(g, child, "subarray");
    int parts[MOST_DIMENSIONS] = {0}, starts[MOST_DIMENSIONS] = {0};
    for (int d = 0; d < array.dimensions; d++) {
        parts[d] = between(g, 1, array.sizes[d]);
        starts[d] = between(g, 0, array.sizes[d] - parts[d]);
        memset(&array.taken[d][starts[d]], true, parts[d]);
    }
    print_list(g, "subsizes", array.dimensions, parts);
    print_list(g, "starts", array.dimensions, starts);
    fprintf(g->text, ")");
    MPI_Type_create_subarray(array.dimensions, array.sizes, parts, starts, array.order, child.type,
                             &node->type);
    place_part(node, child, &array);
}

static void darray(Grower *g, Node child, Node *node) {
    Array array = random_array(g, child, "darray");
    int ways[MOST_DIMENSIONS] = {0}, blocks[MOST_DIMENSIONS] = {0}, grid[MOST_DIMENSIONS] = {0};
    int processes = 1, process = 0;
    for (int d = 0; d < array.dimensions; d++) {
        bool whole = one_in(g, 5), cyclic = one_in(g, 2), by_default = whole || one_in(g, 2);
        ways[d] = whole ? MPI_DISTRIBUTE_NONE : cyclic ? MPI_DISTRIBUTE_CYCLIC : MPI_DISTRIBUTE_BLOCK;
        processes *= grid[d] = whole ? 1 : between(g, 1, min(array.sizes[d], 3));
        int coordinate = between(g, 0, grid[d] - 1);
        process = process * grid[d] + coordinate;
        int block =
            (cyclic ? 1 : (array.sizes[d] + grid[d] - 1) / grid[d]) + (by_default ? 0 : between(g, 0, 2));
        blocks[d] = by_default ? MPI_DISTRIBUTE_DFLT_DARG : block;
        for (int i = 0; i < array.sizes[d]; i++) {
            array.taken[d][i] = i / block % grid[d] == coordinate;
        }
        fprintf(g->text, ", %s", whole ? "none" : cyclic ? "cyclic" : "block");
    }
    print_list(g, "blocks", array.dimensions, blocks);
    print_list(g, "grid", array.dimensions, grid);
    fprintf(g->text, ", rank %d)", process);
    MPI_Type_create_darray(processes, process, array.dimensions, array.sizes, ways, blocks, grid, array.order,
                           child.type, &node->type);
    place_part(node, child, &array);
}

// A small extent interleaves the items, as in a transpose.
static void resized(Grower *g, Node child, Node *node) {
    MPI_Aint true_lower, true_extent;
    MPI_Type_get_true_extent(child.type, &true_lower, &true_extent);
    int lower = between(g, -16, 16),
        extent = one_in(g, 4) ? 1 << between(g, 0, 4) : stride_for(g, true_extent);
    fprintf(g->text, "resized(%d, %d)", lower, extent);
    MPI_Type_create_resized(child.type, lower, extent, &node->type);
    place(node, child, 0, 1);
}

static void duplicate(Grower *g, Node child, Node *node) {
    fprintf(g->text, "dup");
    MPI_Type_dup(child.type, &node->type);
    place(node, child, 0, 1);
}

static void measure(Grower *g, Node *node) {
    MPI_Aint lower, true_extent;
    MPI_Type_get_extent(node->type, &lower, &node->extent);
    MPI_Type_get_true_extent(node->type, &lower, &true_extent);
    MPI_Aint bytes = labs(node->extent) > labs(true_extent) ? labs(node->extent) : labs(true_extent);
    node->copies = g->budget / (1 + (bytes > node->map.size ? bytes : node->map.size)) ?: 1;
}

// Inner types are freed as soon as they are built into another, as applications do.
static void release(Node node) {
    int integers, addresses, types, combiner;
    MPI_Type_get_envelope(node.type, &integers, &addresses, &types, &combiner);
    if (combiner != MPI_COMBINER_NAMED) {
        MPI_Type_free(&node.type);
    }
    free(node.map.offsets);
}

static Node grow(Grower *g, int depth);

static Node structure(Grower *g, int depth) {
    int count = between(g, 1, 4), lengths[4], next = between(g, -20, 20), direction = one_in(g, 4) ? -1 : 1;
    MPI_Aint offsets[4], lower, extent;
    MPI_Datatype types[4];
    Node members[4], node = {0};
    fprintf(g->text, "struct{");
    for (int i = 0; i < count; i++) {
        members[i] = grow(g, between(g, 0, depth - 1));
        members[i].copies = members[i].copies / count ?: 1;
        lengths[i] = members[i].map.size > 0 ? repeats(g, &members[i]) : 0; // As in wrap().
        MPI_Type_get_extent(types[i] = members[i].type, &lower, &extent);
        int room = lengths[i] * labs(extent) + (one_in(g, 3) ? 0 : between(g, 1, 16));
        offsets[i] = (direction < 0 ? next - room : next) - lower;
        next += direction * room;
        place(&node, members[i], offsets[i], lengths[i]);
        fprintf(g->text, " x%d at %ld%s", lengths[i], (long)offsets[i], i + 1 < count ? "; " : "}");
    }
    MPI_Type_create_struct(count, lengths, offsets, types, &node.type);
    for (int i = 0; i < count; i++) {
        release(members[i]);
    }
    return node;
}

static Node wrap(Grower *g, Node child) {
    static void (*const constructors[])(Grower *, Node, Node *) = {
        contiguous, vector, vector,   hvector, hvector, list,     list,
        list,       list,   subarray, darray,  resized, duplicate};
    if (child.map.size == 0) {
        return child; // Open MPI refuses some types made of an empty one, and MPICH divides by its size.
    }
    Node node = {0};
    fprintf(g->text, " | ");
    constructors[between(g, 0, LENGTH(constructors) - 1)](g, child, &node);
    release(child);
    return node;
}

static Node grow(Grower *g, int depth) {
    Node node = depth == 0 ? leaf(g) : one_in(g, 7) ? structure(g, depth) : wrap(g, grow(g, depth - 1));
    measure(g, &node);
    return node;
}

static bool overlaps(int count, MPI_Datatype type) {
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

Tree random_tree_of(uint64_t seed, int leaf, int least_bytes) {
    for (Grower g = {.random = seed, .leaf = leaf};;) {
        Tree tree = {0};
        g.text = fmemopen(tree.text, sizeof tree.text - 1, "w");
        g.budget = 1 << between(&g, 9, 16);
        Node root = grow(&g, between(&g, 1, 5));
        fclose(g.text);
        tree.type = root.type = committed(root.type);
        tree.count = one_in(&g, 3) ? 1 : repeats(&g, &root);
        if (least_bytes > 0 && root.map.size > 0) {
            tree.count = (least_bytes + root.map.size - 1) / root.map.size;
        }
        bool fits = tree.count * root.map.size >= least_bytes && tree.count * labs(root.extent) < (long)MiB;
        if (fits && library_agrees(root.map, tree.count, tree.type)) {
            tree.overlaps = overlaps(tree.count, tree.type);
            free(root.map.offsets);
            return tree;
        }
        release(root);
    }
}

Tree random_tree(uint64_t seed) { return random_tree_of(seed, ANY_LEAF, 0); }

uint64_t first_seed(void) { return strtoull(getenv("TEST_SEED") ?: "1", NULL, 0); }

uint64_t end_seed(int default_trees) {
    return first_seed() + (getenv("TEST_TREES") ? atoi(getenv("TEST_TREES")) : default_trees);
}
