// Sends and receives. The suite runs these on every route.
#include "shapes.h"
#include "transfers.h"
#include "trees.h"

// From rank 0 to rank 1, by the call that `style` picks.
static void transfer(Data *data, int style, MPI_Status *status) {
    MPI_Request request;
    if (style == 0) {
        rank == 0 ? MPI_Send(DATA(*data), 1, 7, WORLD) : MPI_Recv(DATA(*data), 0, 7, WORLD, status);
    } else if (style == 1) {
        rank == 0 ? MPI_Isend(DATA(*data), 1, 7, WORLD, &request)
                  : MPI_Irecv(DATA(*data), 0, 7, WORLD, &request);
        MPI_Wait(&request, status);
    } else if (rank == 0) {
        MPI_Sendrecv(DATA(*data), 1, 7, NULL, 0, MPI_INT, MPI_PROC_NULL, 0, WORLD, status);
    } else {
        MPI_Sendrecv(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, DATA(*data), 0, 7, WORLD, status);
    }
}

static void check_transfer(Data data, int style, int sent_count, MPI_Datatype sent_type, uint64_t seed) {
    MPI_Status status;
    transfer(&data, style, &status);
    if (rank == 1) {
        CHECK_STATUS(status, 0, 7, bytes_of(sent_count, sent_type), MPI_BYTE);
        expect_message(&data, sent_count, sent_type, seed);
    }
    FINISH(data);
}

// A type with room for `sent`, which is then mostly a short message.
static Tree receiving_tree(uint64_t *random, int leaf, const Tree *sent) {
    for (;;) {
        Tree tree = random_tree_of(random_next(random), leaf, bytes_of(sent->count, sent->type));
        if (!tree.overlaps) {
            return tree;
        }
        MPI_Type_free(&tree.type);
    }
}

static void check_trees(uint64_t seed, Tree *sent, Tree *received) {
    const Kind kinds[] = {DEVICE, DEVICE, DEVICE, DEVICE, HOST, PINNED};
    uint64_t random = 2 * seed + rank;
    Kind kind = kinds[random_between(&random, 0, LENGTH(kinds) - 1)];
    // Open MPI 5 itself misplaces bytes of misaligned elements in a message of several fragments.
    if (bytes_of(sent->count, sent->type) > 2048) {
        if (control_run()) {
            return;
        }
        kind = DEVICE;
    }
    int shift = random_between(&random, 0, 2) ? 0 : random_between(&random, 1, 15);
    int style = random_between(&random, 0, 2);
    describe("TEST_SEED=%lu: sent %d of %s\nreceived %d of %s\nthis side: %s memory shifted by %d, style %d",
             seed, sent->count, sent->text, received->count, received->text, KIND_NAMES[kind], shift, style);
    Tree *mine = rank == 0 ? sent : received;
    check_transfer(data_shifted(kind, mine->count, mine->type, seed + rank, shift), style, sent->count,
                   sent->type, seed);
}

CASE(random_trees) {
    for (uint64_t seed = first_seed(); seed < end_seed(120); seed++) {
        uint64_t random = seed;
        int leaf = seed % BASIC_LEAVES;
        Tree sent = random_tree_of(seed, leaf, 0), received = receiving_tree(&random, leaf, &sent);
        check_trees(seed, &sent, &received);
        Tree mixed = random_tree(seed);
        if (!mixed.overlaps) {
            check_trees(seed, &mixed, &mixed);
        }
        MPI_Type_free(&sent.type);
        MPI_Type_free(&received.type);
        MPI_Type_free(&mixed.type);
    }
}

static void exchange_shape(Shape shape) { check_exchange(DEVICE, shape.count, shape.type); }

CASE(shapes) { for_each_shape(exchange_shape); }

CASE(contiguous_sizes) {
    const int sizes[] = {0, 1, 15, 4096, 65537, 2 * MiB + 3};
    for (int i = 0; i < LENGTH(sizes); i++) {
        describe("%d bytes", sizes[i]);
        check_exchange(DEVICE, sizes[i], MPI_BYTE);
    }
}

static void check_ints_into(int ints, int count, MPI_Datatype type) {
    for (int style = 0; style < 3; style++) {
        describe("%d ints, style %d", ints, style);
        Data data = rank == 0 ? data_new(DEVICE, ints, MPI_INT, style) : data_new(DEVICE, count, type, 9);
        check_transfer(data, style, ints, MPI_INT, style);
    }
}

CASE(contiguous_into_strided) {
    MPI_Datatype type = strided(5000, 4);
    check_ints_into(20000, 1, type);
    MPI_Type_free(&type);
}

// The full message goes first, so that staging has stale bytes to offer.
CASE(short_receives_write_only_what_arrived) {
    const int ints[] = {600, 599, 301, 300, 4, 1, 0};
    MPI_Datatype types[] = {strided(100, 3), committed(transpose(20, 15, MPI_INT))};
    for (int i = 0; i < LENGTH(ints); i++) {
        check_ints_into(ints[i], 2, types[0]);
        check_ints_into(ints[i], 2, types[1]);
        check_ints_into(ints[i], 600, MPI_INT);
    }
    MPI_Type_free(&types[0]);
    MPI_Type_free(&types[1]);
}

CASE(short_receive_reports_its_elements) {
    MPI_Datatype type = strided(10, 3);
    Data data = rank == 0 ? data_new(DEVICE, 41, MPI_INT, 0) : data_new(DEVICE, 2, type, 1);
    for (int style = 0; style < 3; style++) {
        MPI_Status status;
        int elements;
        transfer(&data, style, &status);
        if (rank == 1) {
            MPI_Get_elements(&status, type, &elements);
            CHECK_EQ(elements, 41);
            CHECK_EQ(count_of(&status, type), MPI_UNDEFINED);
        }
    }
    data_free(&data);
    MPI_Type_free(&type);
}

// Large device messages are followed by small host ones, which are ready sooner.
CASE(sends_do_not_overtake) {
    enum { MESSAGES = 12 };
    const int counts[] = {2000, 1, 3};
    MPI_Datatype type = strided(4, 2);
    MPI_Request requests[MESSAGES];
    Data data[MESSAGES];
    for (int i = 0; i < MESSAGES; i++) {
        Kind kind = i % (rank == 0 ? 3 : 4) == 1 ? HOST : DEVICE;
        data[i] = data_new(kind, rank == 0 ? counts[i % 3] : counts[0], type, rank * MESSAGES + i);
    }
    for (int i = 0; i < MESSAGES; i++) {
        if (rank == 1) {
            MPI_Irecv(DATA(data[i]), i % 2 ? 0 : MPI_ANY_SOURCE, i % 5 ? 0 : MPI_ANY_TAG, WORLD,
                      &requests[i]);
        } else if (i % 6 == 4) {
            MPI_Send(DATA(data[i]), 1, 0, WORLD);
            requests[i] = MPI_REQUEST_NULL;
        } else {
            MPI_Isend(DATA(data[i]), 1, 0, WORLD, &requests[i]);
        }
    }
    for (int i = MESSAGES - 1; i >= 0; i--) {
        describe("message %d", i);
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        if (rank == 1) {
            expect_message(&data[i], counts[i % 3], type, i);
        }
        FINISH(data[i]);
    }
    MPI_Type_free(&type);
}

// Not promised by the standard, but every MPI does it and programs depend on it.
CASE(small_sends_are_buffered) {
    MPI_Datatype type = strided(4, 2);
    Data out = data_new(DEVICE, 1, type, rank), in = data_new(DEVICE, 1, type, 9);
    MPI_Send(DATA(out), peer, 0, WORLD);
    FINISH(out);
    MPI_Recv(DATA(in), peer, 0, WORLD, MPI_STATUS_IGNORE);
    FINISH_RECEIVED(in, peer);
    MPI_Type_free(&type);
}

CASE(posted_receive_lets_a_large_send_finish) {
    MPI_Datatype type = strided(500, 100);
    Data out = data_new(DEVICE, 1, type, rank), in = data_new(DEVICE, 1, type, 9);
    MPI_Request request;
    MPI_Irecv(DATA(in), peer, 0, WORLD, &request);
    MPI_Send(DATA(out), peer, 0, WORLD);
    FINISH(out);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    FINISH_RECEIVED(in, peer);
    MPI_Type_free(&type);
}

CASE(sendrecv_round_a_ring) {
    MPI_Datatype type = strided(500, 100);
    int left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
    Data out = data_new(DEVICE, 1, type, rank), in = data_new(rank == 1 ? HOST : DEVICE, 1, type, ranks);
    MPI_Status status;
    MPI_Sendrecv(DATA(out), right, rank, DATA(in), MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
    CHECK_STATUS(status, left, left, 1, type);
    FINISH(out);
    FINISH_RECEIVED(in, left);
    MPI_Type_free(&type);
}

CASE(null_process_moves_nothing) {
    MPI_Datatype type = strided(10, 3);
    Data data = data_new(DEVICE, 1, type, rank);
    MPI_Status status;
    MPI_Send(DATA(data), MPI_PROC_NULL, 0, WORLD);
    MPI_Recv(DATA(data), MPI_PROC_NULL, 0, WORLD, &status);
    CHECK_STATUS(status, MPI_PROC_NULL, MPI_ANY_TAG, 0, type);
    FINISH(data);
    MPI_Type_free(&type);
}

CASE(from_bottom_over_several_allocations) {
    MPI_Datatype vector = strided(50, 3), list = ragged(80, 40, 1);
    Data parts[] = {data_new(DEVICE, 2, vector, rank), data_new(DEVICE, 1, list, 2 + rank)};
    Data whole = {.at = MPI_BOTTOM, .count = 1, .type = absolute_type(2, parts)};
    transfer(&whole, 1, MPI_STATUS_IGNORE);
    FINISH_RECEIVED(parts[0], 0);
    FINISH_RECEIVED(parts[1], 2);
    MPI_Type_free(&whole.type);
    MPI_Type_free(&vector);
    MPI_Type_free(&list);
}
