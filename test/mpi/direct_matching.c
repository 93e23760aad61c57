// Tickets among the application's own messages, and requests that are cancelled or freed.
#include <unistd.h>

#include "collectives.h"
#include "tickets.h"
#include "together.h"

enum { TAG = 7, MOST_INTS = 64, SPOILT = 999 };

// A message's bytes depend only on its length, so a wrong length or a wrong entry both show.
static Data message_of(Kind kind, int ints) { return data_new(kind, ints, MPI_INT, ints); }

static Data room_in(Kind kind) { return data_new(kind, MOST_INTS, MPI_INT, SPOILT); }

static void finish_with(Data in, int ints) {
    expect_message(&in, ints, MPI_INT, ints);
    FINISH(in);
}

typedef enum { PROBE, IPROBE, MPROBE, IMPROBE, NO_PROBE } Probe;

// Begins a receive, after a probe if there is one. Returns the ints that the probe found, or -1.
static int begin(Probe probe, Form form, Data *in, Envelope from, Transfer *transfer) {
    MPI_Status status;
    MPI_Message message;
    for (int found = probe == NO_PROBE; !found;) {
        found = true;
        probe == PROBE    ? MPI_Probe(from.rank, from.tag, from.comm, &status)
        : probe == IPROBE ? MPI_Iprobe(from.rank, from.tag, from.comm, &found, &status)
        : probe == MPROBE ? MPI_Mprobe(from.rank, from.tag, from.comm, &message, &status)
                          : MPI_Improbe(from.rank, from.tag, from.comm, &found, &message, &status);
    }
    if (probe == MPROBE || probe == IMPROBE) {
        MPI_Imrecv(DATA(*in), &message, &transfer->request);
    } else {
        receive_begin(form, in, from, transfer);
    }
    return probe == NO_PROBE ? -1 : count_of(&status, MPI_INT);
}

static Envelope with_wildcards(uint64_t *random, int source) {
    return (Envelope){random_between(random, 0, 1) ? source : MPI_ANY_SOURCE,
                      random_between(random, 0, 1) ? TAG : MPI_ANY_TAG, WORLD};
}

// Half are in device memory, and a third are empty.
static Data random_message(uint64_t *random, int ints) {
    int choice = random_between(random, 0, 5);
    return message_of(choice == 0 || choice == 4 ? HOST : DEVICE, choice < 4 ? ints : 0);
}

// Nonblocking or persistent, and standard or synchronous.
static Form random_send(uint64_t *random) {
    return send_form((int[]){8, 9, 12, 16, 17, 20}[random_between(random, 0, 5)]);
}

enum { RUN = 6 };

static void receive_run(uint64_t *random, const Data *sent) {
    Data in[RUN];
    Transfer transfers[RUN];
    int order[RUN];
    for (int i = 0; i < RUN; i++) {
        in[i] = room_in(random_between(random, 0, 2) ? DEVICE : HOST);
        // Mostly MPI_Irecv with no probe, so that several receives are open at once.
        Probe probe = random_between(random, 0, 1) ? NO_PROBE : random_between(random, PROBE, NO_PROBE);
        Form form = receive_form(random_between(random, 0, 1) ? 2 : random_between(random, 0, 9));
        int probed = begin(probe, form, &in[i], with_wildcards(random, 0), &transfers[i]);
        CHECK_EQ(probed, probe == NO_PROBE ? -1 : sent[i].count);
        int other = random_between(random, 0, i);
        order[i] = i, order[i] = order[other], order[other] = i;
    }
    for (int turn = 0; turn < RUN; turn++) {
        int i = order[turn];
        transfer_end(&transfers[i]);
        CHECK_STATUS(transfers[i].status, 0, TAG, sent[i].count, MPI_INT);
        finish_with(in[i], sent[i].count);
    }
}

CASE(tickets_among_other_messages) {
    enum { RUNS = 200 };
    clear_the_way();
    for (uint64_t seed = 0; seed < RUNS; seed++) {
        describe("seed %lu", seed);
        uint64_t random = seed;
        Data out[RUN];
        Transfer transfers[RUN];
        for (int i = 0; i < RUN; i++) {
            out[i] = random_message(&random, 1 + (seed * RUN + i) % MOST_INTS);
        }
        for (int i = 0; i < RUN && rank == 0; i++) {
            send_begin(random_send(&random), &out[i], (Envelope){1, TAG, WORLD}, &transfers[i]);
        }
        // In even runs, the receiver races with the sender.
        seed % 2 ? meet() : (void)0;
        rank == 1 ? receive_run(&random, out) : (void)0;
        meet();
        for (int i = 0; i < RUN; i++) {
            rank == 0 ? transfer_end(&transfers[i]) : 0;
            FINISH(out[i]);
        }
    }
    CHECK(new_tickets() > RUNS || rank == 1 || control_run());
}

// Whichever call sends an empty message, the next is no ticket until that has been received.
CASE(every_empty_send_holds_tickets_back) {
    use_device(0);
    need_send_buffer();
    MPI_Datatype hollow;
    MPI_Type_contiguous(0, MPI_INT, &hollow);
    MPI_Type_commit(&hollow);
    clear_the_way();
    for (int i = 0; i < 2 * (SEND_FORMS + EXCHANGE_FORMS); i++) {
        bool is_exchange = i / 2 >= SEND_FORMS;
        Form form = is_exchange ? exchange_form(i / 2 - SEND_FORMS) : send_form(i / 2);
        describe("%s of %s", form.name, i % 2 ? "an empty type" : "no items");
        Data empty = data_new(i % 2 ? DEVICE : HOST, i % 2, i % 2 ? hollow : MPI_INT, 0);
        Data out = message_of(DEVICE, 5), in[] = {room_in(DEVICE), room_in(DEVICE), room_in(DEVICE)};
        Envelope to = {peer, TAG, WORLD}, back = {peer, TAG + 1, WORLD};
        MPI_Request receives[2], send;
        MPI_Status status;
        Transfer transfer;
        if (rank == 1) {
            MPI_Irecv(DATA(in[0]), 0, TAG, WORLD, &receives[0]);
            MPI_Irecv(DATA(in[1]), 0, TAG, WORLD, &receives[1]);
            is_exchange ? MPI_Send(NULL, 0, MPI_INT, 0, back.tag, WORLD) : 0;
        }
        meet();
        if (rank == 0) {
            is_exchange ? exchange_begin(form, &empty, to, &empty, back, &transfer)
                        : send_begin(form, &empty, to, &transfer);
            transfer_end(&transfer);
            new_tickets();
            MPI_Isend(DATA(out), 1, TAG, WORLD, &send);
            CHECK_TICKETS(0);
        }
        meet();
        for (int j = 1; j >= 0 && rank == 1; j--) {
            MPI_Wait(&receives[j], &status);
            CHECK_STATUS(status, 0, TAG, 5 * j, MPI_INT);
        }
        finish_calmly(0, receives, rank == 0, &send);
        rank == 0 ? MPI_Isend(DATA(out), 1, TAG, WORLD, &send)
                  : MPI_Irecv(DATA(in[2]), 0, TAG, WORLD, &receives[0]);
        finish_calmly(rank == 1, receives, rank == 0, &send);
        CHECK_TICKETS(rank == 0);
        for (int j = 0; j < LENGTH(in); j++) {
            finish_with(in[j], rank == 1 && j > 0 ? 5 : 0);
        }
        FINISH(out);
        FINISH(empty);
    }
    MPI_Type_free(&hollow);
}

CASE(any_source_takes_tickets_from_several_ranks) {
    enum { EACH = 5 };
    int count = EACH * ranks, next[ranks];
    Data out[EACH], in[count];
    MPI_Request sends[EACH], receives[count];
    MPI_Status statuses[count];
    clear_the_way();
    for (int i = 0; i < EACH; i++) {
        out[i] = message_of(DEVICE, i == 3 ? 0 : 1 + EACH * rank + i);
        MPI_Isend(DATA(out[i]), 0, TAG, WORLD, &sends[i]);
    }
    CHECK(new_tickets() >= 3 || control_run());
    if (rank == 0) {
        for (int i = 0; i < count; i++) {
            in[i] = room_in(i % 2 ? HOST : DEVICE), next[i % ranks] = 0;
            MPI_Irecv(DATA(in[i]), MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &receives[i]);
        }
        for (int i = count - 1; i >= 0; i--) {
            MPI_Wait(&receives[i], &statuses[i]);
        }
        for (int i = 0; i < count; i++) {
            int source = statuses[i].MPI_SOURCE, turn = next[source]++;
            int ints = turn == 3 ? 0 : 1 + EACH * source + turn;
            CHECK_EQ(count_of(&statuses[i], MPI_INT), ints);
            finish_with(in[i], ints);
        }
    }
    finish_calmly(0, receives, EACH, sends);
    for (int i = 0; i < EACH; i++) {
        FINISH(out[i]);
    }
}

enum { PAIRS = 3, EACH_THREAD = 12 };
static uint64_t round_seed;
// By length: how many were sent, less how many were received.
static atomic_int balance[MOST_INTS + 1];

static void send_or_receive(int thread) {
    uint64_t random = (round_seed * 2 * PAIRS + thread) * ranks + rank;
    for (int i = 0; i < EACH_THREAD; i++) {
        Transfer transfer;
        if (thread < PAIRS) {
            Data out = random_message(&random, 1 + thread * EACH_THREAD + i);
            Form form = i % 3 ? random_send(&random) : send_form(0);
            send_begin(form, &out, (Envelope){peer, TAG, WORLD}, &transfer);
            transfer_end(&transfer);
            balance[out.count]++;
            FINISH(out);
            continue;
        }
        // Another thread may take what a plain probe found, so only that there is such a length is known.
        MPI_Status status;
        int found;
        MPI_Iprobe(peer, TAG, WORLD, &found, &status);
        CHECK(!found || count_of(&status, MPI_INT) <= PAIRS * EACH_THREAD);
        Data in = room_in(random_between(&random, 0, 2) ? DEVICE : HOST);
        Probe probe = random_between(&random, MPROBE, NO_PROBE);
        Form form = receive_form(random_between(&random, 0, RECEIVE_FORMS - 1));
        int probed = begin(probe, form, &in, with_wildcards(&random, peer), &transfer);
        transfer_end(&transfer);
        int ints = count_of(&transfer.status, MPI_INT);
        CHECK(probed == -1 || probed == ints);
        finish_with(in, ints);
        balance[ints]--;
    }
}

CASE(threads_share_one_tag) {
    int tickets = 0;
    for (round_seed = 0; round_seed < 10; round_seed++) {
        clear_the_way();
        on_threads(2 * PAIRS, send_or_receive);
        tickets += new_tickets();
        int totals[LENGTH(balance)];
        LIBRARY(PMPI_Allreduce)(balance, totals, LENGTH(totals), MPI_INT, MPI_SUM, WORLD);
        for (int ints = 0; ints < LENGTH(totals); ints++) {
            describe("messages of %d ints in round %lu", ints, round_seed);
            CHECK_EQ(totals[ints], 0);
        }
    }
    CHECK(tickets > 0 || control_run());
}

static bool cancel_and_wait(MPI_Request *request) {
    MPI_Status status;
    int cancelled;
    MPI_Cancel(request);
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    return cancelled;
}

// One that has its ticket is too late to cancel, and one that has none leaves the ticket to the next.
CASE(receive_is_cancelled) {
    for (int i = 0; i < 4; i++) {
        bool matched = i % 2;
        Data out = message_of(DEVICE, 5 + i), first = room_in(i / 2 ? HOST : DEVICE), next = room_in(DEVICE);
        MPI_Request receive, send;
        clear_the_way();
        MPI_Irecv(DATA(first), peer, TAG, WORLD, &receive);
        CHECK(matched || cancel_and_wait(&receive));
        meet();
        MPI_Isend(DATA(out), peer, TAG, WORLD, &send);
        CHECK_TICKETS(1);
        // A later message shows that the ticket has come.
        MPI_Sendrecv_replace(&(int){0}, 1, MPI_INT, peer, TAG + 1, peer, TAG + 1, WORLD, MPI_STATUS_IGNORE);
        if (matched) {
            CHECK(!cancel_and_wait(&receive));
        } else {
            MPI_Irecv(DATA(next), peer, TAG, WORLD, &receive);
        }
        finish_calmly(1, &receive, 1, &send);
        finish_with(first, matched ? out.count : 0);
        finish_with(next, matched ? 0 : out.count);
        FINISH(out);
    }
}

// The wait does not depend on the receiver. The ticket can't be called back, so the message arrives.
CASE(send_is_cancelled) {
    use_device(0);
    for (int i = 0; i < 4; i++) {
        Data data = rank == 0 ? message_of(DEVICE, 5 + i) : room_in(DEVICE);
        Form form = send_form((int[]){8, 12, 16, 20}[i]);
        Transfer transfer;
        describe("%s", form.name);
        clear_the_way();
        if (rank == 0) {
            // Its status must not outlive it and become the send's.
            MPI_Irecv(&(int){0}, 1, MPI_INT, 1, TAG, WORLD, &transfer.request);
            CHECK(cancel_and_wait(&transfer.request));
            send_begin(form, &data, (Envelope){1, TAG, WORLD}, &transfer);
            CHECK_TICKETS(1);
            CHECK(!cancel_and_wait(&transfer.request));
            free_all(1, &transfer.request);
            data_free(&data);
        }
        meet();
        if (rank == 1) {
            MPI_Recv(DATA(data), 0, TAG, WORLD, MPI_STATUS_IGNORE);
            finish_with(data, 5 + i);
        }
    }
}

// A reply tells rank 0 that its freed send is over, and a later message tells rank 1 of its freed receive.
CASE(requests_are_freed) {
    for (int i = 0; i < 12; i++) {
        bool frees = (1 + i % 3) >> rank & 1, persistent = i / 3 % 2;
        Data data = rank == 0 ? message_of(DEVICE, 5 + i) : room_in(i / 6 ? HOST : DEVICE);
        Envelope with = {peer, TAG, WORLD};
        Transfer transfer;
        describe("round %d", i);
        clear_the_way();
        rank == 0 ? send_begin(send_form(persistent ? 16 : 8), &data, with, &transfer)
                  : receive_begin(receive_form(persistent ? 4 : 2), &data, with, &transfer);
        CHECK_TICKETS(rank == 0);
        frees ? MPI_Request_free(&transfer.request) : transfer_end(&transfer);
        for (int from = 0; from < 2; from++) {
            rank == from ? MPI_Send(&i, 1, MPI_INT, peer, TAG, WORLD)
                         : MPI_Recv(&(int){0}, 1, MPI_INT, peer, TAG, WORLD, MPI_STATUS_IGNORE);
        }
        finish_with(data, rank == 0 ? 0 : 5 + i);
    }
}

// The sender is already in MPI_Finalize when the receiver comes.
WHOLE_PROGRAM(freed_send_outlives_its_sender) {
    start_mpi();
    Data data = rank == 0 ? message_of(DEVICE, 5) : room_in(DEVICE);
    MPI_Request request;
    clear_the_way();
    if (rank == 0) {
        MPI_Isend(DATA(data), 1, TAG, WORLD, &request);
        MPI_Request_free(&request);
        CHECK_TICKETS(1);
    }
    meet();
    if (rank == 1) {
        usleep(50 * 1000);
        MPI_Recv(DATA(data), 0, TAG, WORLD, MPI_STATUS_IGNORE);
        finish_with(data, 5);
    }
    MPI_Finalize();
}

// The second message is sent only once the wait has returned.
CASE(waitall_gives_up_after_a_failure) {
    if (control_run() && mpich_version()) {
        skip("MPICH alone goes on waiting");
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    Data out = message_of(DEVICE, 9), small = message_of(rank ? HOST : DEVICE, 4),
         in = room_in(small.memory.kind);
    MPI_Request receives[2], send;
    MPI_Status statuses[2];
    clear_the_way();
    MPI_Irecv(DATA(small), peer, TAG, WORLD, &receives[0]);
    MPI_Irecv(DATA(in), peer, TAG + 1, WORLD, &receives[1]);
    MPI_Isend(DATA(out), peer, TAG, WORLD, &send);
    CHECK_EQ(class_of(MPI_Waitall(2, receives, statuses)), MPI_ERR_IN_STATUS);
    CHECK_EQ(class_of(statuses[0].MPI_ERROR), MPI_ERR_TRUNCATE);
    CHECK_EQ(class_of(statuses[1].MPI_ERROR), MPI_ERR_PENDING);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    meet();
    MPI_Send(DATA(out), peer, TAG + 1, WORLD);
    finish_calmly(1, &receives[1], 1, &send);
    finish_with(in, out.count);
    data_free(&small);
    FINISH(out);
}
