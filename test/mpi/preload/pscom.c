// The symbol by which ParaStation MPI is known.
int pscom_init(int version) { return version; }
