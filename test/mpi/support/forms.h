// Every form of send, receive and exchange behind one interface, so that a case can go through them all.
#pragma once

#include "data.h"

// A call that this MPI's header may lack. The preloaded library has them all; without it, skips the case.
void *exported(const char *name);
// Whether the MPI itself has a call.
#define LIBRARY_HAS(name) (library_symbol("PMPI_" #name) != NULL)

typedef enum { STANDARD, BUFFERED, SYNCHRONOUS, READY } Mode;
// The last two are receives of a message from MPI_Mprobe.
typedef enum { BLOCKING, NONBLOCKING, PERSISTENT, MATCHED, MATCHED_NONBLOCKING } Timing;

typedef struct {
    char name[32];
    Timing timing;
    Mode mode;
    bool large;   // the `_c` form
    bool replace; // of an exchange
} Form;

enum { SEND_FORMS = 24, RECEIVE_FORMS = 10, EXCHANGE_FORMS = 8 };
Form send_form(int index), receive_form(int index), exchange_form(int index);
// Whether a receive is posted by a call that does not wait for the message.
bool posts_early(Form receive);

typedef struct {
    int rank, tag;
    MPI_Comm comm;
} Envelope;

typedef struct {
    MPI_Request request; // null after a blocking call
    MPI_Message message; // null unless a matched receive failed to take it
    MPI_Status status;
} Transfer;

// Each starts the operation, which a blocking form also completes, and returns the first error.
int send_begin(Form form, const Data *data, Envelope to, Transfer *transfer);
int receive_begin(Form form, const Data *data, Envelope from, Transfer *transfer);
// A `_replace` form uses only `in`.
int exchange_begin(Form form, const Data *out, Envelope to, const Data *in, Envelope from,
                   Transfer *transfer);
// Waits, and frees a persistent request.
int transfer_end(Transfer *transfer);

// Attaches room for buffered sends, for the rest of the process.
void need_send_buffer(void);

// MPI_Waitall and MPI_Request_free on each of an array.
int wait_all(int count, MPI_Request *requests);
void free_all(int count, MPI_Request *requests);

// Whether an error is of class MPI_ERR_OTHER, or of the class that stands in for it where the MPI would
// otherwise lose its string.
bool is_other_error(int error);

// The other calls that MPI 3.1 lacks: NEWER(Pready)(0, request).
#define NEWER(name) ((Newer_##name *)exported("MPI_" #name))
typedef int Newer_Request_get_status_any(int, const MPI_Request *, int *, int *, MPI_Status *);
typedef int Newer_Request_get_status_all(int, const MPI_Request *, int *, MPI_Status *);
typedef int Newer_Request_get_status_some(int, const MPI_Request *, int *, int *, MPI_Status *);
typedef int Newer_Psend_init(void *, int, MPI_Count, MPI_Datatype, int, int, MPI_Comm, MPI_Info,
                             MPI_Request *);
typedef Newer_Psend_init Newer_Precv_init;
typedef int Newer_Pready(int, MPI_Request);
typedef int Newer_Pready_range(int, int, MPI_Request);
typedef int Newer_Pready_list(int, const int *, MPI_Request);
typedef int Newer_Parrived(MPI_Request, int, int *);
