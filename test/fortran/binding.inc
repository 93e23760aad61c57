! What differs between the bindings, so that one source serves all three.
! The build defines BINDING_mpif, BINDING_mpi or BINDING_f08.
#ifdef BINDING_f08
#define HANDLE(kind) type(kind)
#define STATUS(name) type(MPI_Status) :: name
#define STATUSES(name, count) type(MPI_Status) :: name(count)
#define STATUS_AT(name, i) name(i)
#define FIELD(name, member) name%member
#else
#define HANDLE(kind) integer
#define STATUS(name) integer :: name(MPI_STATUS_SIZE)
#define STATUSES(name, count) integer :: name(MPI_STATUS_SIZE, count)
#define STATUS_AT(name, i) name(:, i)
#define FIELD(name, member) name(member)
#endif

#define CHECK(condition) call check_at(condition, __FILE__, __LINE__)
#define FINISH(array, expected) call finish_at(array, expected, __FILE__, __LINE__)
