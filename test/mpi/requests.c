// Completing, cancelling and freeing requests.
#include "completions.h"
#include "shapes.h"
#include "transfers.h"

// Ours, the library's and null requests in one array. The receives come first, and the tag is the index.
static void complete_a_mixture(Completion *form, bool with_statuses) {
    enum { RECEIVES = 5, SHORT = 3, HOLE = 2 * RECEIVES, BARRIER, NOWHERE, SLOTS };
    const Kind kinds[RECEIVES] = {DEVICE, HOST, DEVICE, DEVICE, DEVICE};
    const int counts[RECEIVES] = {1, 2, 3000, 5, 0};
    MPI_Datatype type = strided(4, 3);
    MPI_Request requests[SLOTS];
    Data in[RECEIVES], out[RECEIVES];
    for (int i = 0; i < RECEIVES; i++) {
        in[i] = data_new(kinds[i], counts[i] + (i == SHORT), type, 99);
        out[i] = data_new(kinds[(i + 1) % RECEIVES], counts[i], type, 2 * i + rank);
        expect_message(&in[i], counts[i], type, 2 * i + peer);
        MPI_Irecv(DATA(in[i]), i % 2 ? MPI_ANY_SOURCE : peer, i, WORLD, &requests[i]);
        MPI_Isend(DATA(out[i]), peer, i, WORLD, &requests[RECEIVES + i]);
    }
    requests[HOLE] = MPI_REQUEST_NULL;
    MPI_Ibarrier(WORLD, &requests[BARRIER]);
    MPI_Isend(DATA(out[1]), MPI_PROC_NULL, 0, WORLD, &requests[NOWHERE]);

    int reports[SLOTS] = {0};
    while (first_active(SLOTS, requests) < SLOTS) {
        int indices[SLOTS];
        MPI_Status statuses[SLOTS];
        int done = form(SLOTS, requests, indices, with_statuses ? statuses : MPI_STATUSES_IGNORE);
        for (int k = 0; k < done; k++) {
            int i = indices[k];
            describe("request %d", i);
            reports[i]++;
            CHECK(requests[i] == MPI_REQUEST_NULL);
            if (i < RECEIVES) {
                CHECK_DATA(in[i]);
            }
            if (i < RECEIVES && with_statuses) {
                CHECK_STATUS(statuses[k], peer, i, counts[i], type);
            } else if (i == HOLE && with_statuses) {
                CHECK_STATUS(statuses[k], MPI_ANY_SOURCE, MPI_ANY_TAG, 0, type);
            }
        }
    }
    for (int i = 0; i < SLOTS; i++) {
        CHECK(reports[i] == 1 || i == HOLE);
    }
    for (int i = 0; i < RECEIVES; i++) {
        FINISH(in[i]);
        FINISH(out[i]);
    }
    MPI_Type_free(&type);
}

// Rank 1 receives a halo's worth of different types, all of which arrive before it asks.
static void unpack_in_one_launch(Completion *form) {
    enum { FACES = 26 };
    MPI_Request requests[FACES];
    Data faces[FACES];
    for (int i = 0; i < FACES; i++) {
        MPI_Datatype type = i % 5 ? strided(2 + i / 3, 1 + i % 3) : ragged(6, 12, i);
        faces[i] = data_new(DEVICE, 1, type, rank * FACES + i);
        if (rank == 1) {
            MPI_Irecv(DATA(faces[i]), 0, i, WORLD, &requests[i]);
        }
    }
    MPI_Barrier(WORLD);
    for (int i = 0; i < FACES && rank == 0; i++) {
        MPI_Isend(DATA(faces[i]), 1, i, WORLD, &requests[i]);
    }
    if (rank == 0) {
        MPI_Waitall(FACES, requests, (MPI_Status[FACES]){0});
        LIBRARY(PMPI_Send)(NULL, 0, MPI_BYTE, 1, FACES, WORLD);
    } else {
        // Small messages arrive in order. The library's own call gives us no chance to unpack early.
        LIBRARY(PMPI_Recv)(NULL, 0, MPI_BYTE, 0, FACES, WORLD, MPI_STATUS_IGNORE);
    }
    long long launches = sim_count("launches");
    while (first_active(FACES, requests) < FACES) {
        form(FACES, requests, (int[FACES]){0}, (MPI_Status[FACES]){0});
    }
    CHECK_SIM(sim_count("launches") - launches, ==, rank == 1);
    for (int i = 0; i < FACES; i++) {
        FINISH_RECEIVED(faces[i], i);
        MPI_Type_free(&faces[i].type);
    }
}

#define CASES_OF(form)                                                                                       \
    CASE(form) { complete_a_mixture(by_##form, true), complete_a_mixture(by_##form, false); }                \
    CASE(one_launch_for_##form) { unpack_in_one_launch(by_##form); }
CASES_OF(wait)
CASES_OF(waitany)
CASES_OF(waitall)
CASES_OF(waitsome)
CASES_OF(test)
CASES_OF(testany)
CASES_OF(testall)
CASES_OF(testsome)

// A device receive from the peer, which sends nothing until answer().
typedef struct {
    Data in;
    MPI_Request request;
    int tag;
} Pending;

static Pending post(int tag) {
    Pending pending = {.in = data_new(DEVICE, 1, strided(10, 3), 99), .tag = tag};
    MPI_Irecv(DATA(pending.in), peer, tag, WORLD, &pending.request);
    return pending;
}

static void answer(Pending *pending) {
    Data out = data_new(DEVICE, 1, pending->in.type, rank);
    MPI_Barrier(WORLD);
    MPI_Send(DATA(out), peer, pending->tag, WORLD);
    expect_message(&pending->in, 1, out.type, peer);
    FINISH(out);
}

static void finish(Pending *pending) {
    FINISH(pending->in);
    MPI_Type_free(&pending->in.type);
}

static void poll_status(MPI_Request request, MPI_Status *status) {
    for (int done = 0; !done;) {
        MPI_Request_get_status(request, &done, status);
    }
}

static bool was_cancelled(const MPI_Status *status) {
    int cancelled;
    MPI_Test_cancelled(status, &cancelled);
    return cancelled;
}

CASE(tests_leave_a_pending_request_alone) {
    Pending pending = post(0);
    MPI_Request original = pending.request;
    Completion *forms[] = {by_test, by_testany, by_testall, by_testsome};
    for (int i = 0; i < LENGTH(forms); i++) {
        CHECK_EQ(forms[i](1, &pending.request, &(int){0}, &(MPI_Status){0}), 0);
        CHECK(pending.request == original);
    }
    int done;
    MPI_Request_get_status(pending.request, &done, MPI_STATUS_IGNORE);
    CHECK(!done);
    CHECK_DATA(pending.in);
    answer(&pending);
    MPI_Wait(&pending.request, MPI_STATUS_IGNORE);
    finish(&pending);
}

CASE(testall_completes_all_or_none) {
    Pending early = post(0), late = post(1);
    answer(&early);
    poll_status(early.request, MPI_STATUS_IGNORE);
    MPI_Request requests[] = {early.request, late.request};
    MPI_Status statuses[2];
    CHECK_EQ(by_testall(2, requests, (int[2]){0}, statuses), 0);
    CHECK(requests[0] == early.request && requests[1] == late.request);
    answer(&late);
    MPI_Waitall(2, requests, statuses);
    CHECK_STATUS(statuses[0], peer, 0, 1, early.in.type);
    finish(&early);
    finish(&late);
}

CASE(waitany_does_not_wait_for_the_others) {
    Completion *forms[] = {by_waitany, by_waitsome};
    for (int i = 0; i < LENGTH(forms); i++) {
        Pending late = post(0), early = post(1);
        MPI_Request requests[] = {late.request, early.request};
        int indices[2];
        answer(&early);
        CHECK_EQ(forms[i](2, requests, indices, (MPI_Status[2]){0}), 1);
        CHECK_EQ(indices[0], 1);
        answer(&late);
        MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
        finish(&early);
        finish(&late);
    }
}

// One of our requests is pending elsewhere, so that the calls can't just be forwarded unseen.
CASE(arrays_of_null_requests) {
    Pending elsewhere = post(0);
    MPI_Request nulls[] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    MPI_Status statuses[2];
    int indices[2];
    for (int count = 0; count <= 2; count += 2) {
        CHECK(by_waitany(count, nulls, indices, statuses) && indices[0] == MPI_UNDEFINED);
        CHECK(by_testany(count, nulls, indices, statuses) && indices[0] == MPI_UNDEFINED);
        CHECK_EQ(by_waitsome(count, nulls, indices, statuses), MPI_UNDEFINED);
        CHECK_EQ(by_testsome(count, nulls, indices, statuses), MPI_UNDEFINED);
        CHECK_EQ(by_waitall(count, nulls, indices, statuses), count);
        CHECK_EQ(by_testall(count, nulls, indices, statuses), count);
    }
    answer(&elsewhere);
    MPI_Wait(&elsewhere.request, MPI_STATUS_IGNORE);
    finish(&elsewhere);
}

CASE(get_status_delivers_the_data_once) {
    Pending pending = post(5);
    MPI_Status status;
    answer(&pending);
    poll_status(pending.request, &status);
    CHECK_STATUS(status, peer, 5, 1, pending.in.type);
    CHECK_DATA(pending.in);

    // The buffer is the application's again, so the wait must not unpack into it.
    Memory *memory = &pending.in.memory;
    memory_copy(memory, memory->start, memset(pending.in.mirror, 0, memory->bytes), memory->bytes);
    MPI_Wait(&pending.request, memset(&status, 0, sizeof status));
    CHECK_STATUS(status, peer, 5, 1, pending.in.type);
    finish(&pending);
}

CASE(cancelled_receive_takes_no_message) {
    Pending cancelled = post(0), next = post(0);
    MPI_Status status;
    MPI_Cancel(&cancelled.request);
    MPI_Wait(&cancelled.request, &status);
    CHECK(was_cancelled(&status));
    answer(&next);
    MPI_Wait(&next.request, &status);
    CHECK(!was_cancelled(&status));
    finish(&cancelled);
    finish(&next);
}

CASE(cancel_comes_too_late) {
    Pending first = post(0), second = post(0);
    MPI_Status status;
    answer(&first);
    answer(&second);
    MPI_Wait(&second.request, MPI_STATUS_IGNORE);
    MPI_Cancel(&first.request);
    MPI_Wait(&first.request, &status);
    CHECK(!was_cancelled(&status));
    CHECK_STATUS(status, peer, 0, 1, first.in.type);
    finish(&first);
    finish(&second);
}

// The second send would reuse the first one's staging, if that were released with its request.
CASE(freed_sends_still_arrive) {
    MPI_Datatype type = strided(500, 100);
    Data data[2];
    for (int i = 0; i < 2; i++) {
        data[i] = data_new(DEVICE, 1, type, 2 * rank + i);
        if (rank == 0) {
            MPI_Request request;
            MPI_Isend(DATA(data[i]), 1, i, WORLD, &request);
            MPI_Request_free(&request);
            CHECK(request == MPI_REQUEST_NULL);
        }
    }
    MPI_Barrier(WORLD);
    for (int i = 0; i < 2 && rank == 1; i++) {
        MPI_Recv(DATA(data[i]), 0, i, WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Barrier(WORLD);
    FINISH_RECEIVED(data[0], 0);
    FINISH_RECEIVED(data[1], 1);
    MPI_Type_free(&type);
}

CASE(freed_receive_still_arrives) {
    Pending freed = post(0), next = post(0);
    MPI_Request_free(&freed.request);
    CHECK(freed.request == MPI_REQUEST_NULL);
    answer(&freed);
    answer(&next);
    MPI_Wait(&next.request, MPI_STATUS_IGNORE);
    finish(&freed);
    finish(&next);
}

CASE(type_freed_while_pending) {
    MPI_Datatype type = ragged(300, 50, 1), same = ragged(300, 50, 1);
    Data out = data_new(DEVICE, 1, same, rank), in = data_new(DEVICE, 1, same, 9);
    MPI_Request requests[2];
    MPI_Irecv(in.at, 1, type, peer, 0, WORLD, &requests[0]);
    MPI_Type_free(&type);
    MPI_Datatype usurper = ragged(300, 50, 2); // It may get the freed handle.
    check_packing(DEVICE, DEVICE, 1, usurper);
    MPI_Barrier(WORLD);
    MPI_Isend(DATA(out), peer, 0, WORLD, &requests[1]);
    MPI_Waitall(2, requests, (MPI_Status[2]){0});
    FINISH(out);
    FINISH_RECEIVED(in, peer);
    MPI_Type_free(&same);
    MPI_Type_free(&usurper);
}
