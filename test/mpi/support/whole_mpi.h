// Every call that an MPI declares, extensions too, for test/suite/src/areas/coverage.rs.
#include <mpi.h>
#if defined(OPEN_MPI) && __has_include(<mpi-ext.h>)
#include <mpi-ext.h>
#endif
