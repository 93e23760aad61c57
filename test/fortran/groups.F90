#include "binding.inc"

! Collectives and files, where the binding converts arrays of types, callbacks and file handles.
module groups
    use support
    implicit none
    private
    public :: transpose_by_alltoallw, user_operator, file_round_trip

contains

    ! The binding frees its converted arrays of types when the nonblocking call returns.
    subroutine transpose_by_alltoallw()
        integer, parameter :: sizes(2) = [20, 15], ones(2) = 1, zeros(2) = 0
        integer, pointer, contiguous :: out(:), in(:)
        integer :: sent(20, 15), expected(20, 15), other, way
        HANDLE(MPI_Datatype) :: halves(2)
        HANDLE(MPI_Request) :: request
        do other = 0, 1
            call MPI_Type_create_subarray(2, sizes, [10, 15], [10*other, 0], MPI_ORDER_FORTRAN, MPI_INTEGER, &
                                          halves(other + 1), ierr)
            call MPI_Type_commit(halves(other + 1), ierr)
            sent = reshape(pattern(other), sizes)
            expected(10*other + 1:10*other + 10, :) = sent(10*rank + 1:10*rank + 10, :)
        end do
        ! Open MPI 4.1 itself goes on using those arrays, and crashes in a control run.
        do way = 1, merge(1, 2, control_run)
            out => on_device(pattern(rank))
            in => on_device(blank())
            if (way == 1) then
                call MPI_Alltoallw(out, ones, zeros, halves, in, ones, zeros, halves, world, ierr)
            else
                call MPI_Ialltoallw(out, ones, zeros, halves, in, ones, zeros, halves, world, request, ierr)
                call MPI_Wait(request, MPI_STATUS_IGNORE, ierr)
            end if
            FINISH(in, [expected])
            FINISH(out, pattern(rank))
        end do
        call MPI_Type_free(halves(1), ierr)
        call MPI_Type_free(halves(2), ierr)
    end subroutine

#ifdef BINDING_f08
    subroutine add(from_address, into_address, count, datatype)
        type(c_ptr), value :: from_address, into_address
        integer :: count
        type(MPI_Datatype) :: datatype
        integer, pointer :: from(:), into(:)
        call c_f_pointer(from_address, from, [count])
        call c_f_pointer(into_address, into, [count])
#else
    subroutine add(from, into, count, datatype)
        integer :: count, datatype, from(count), into(count)
#endif
        CHECK(datatype == MPI_INTEGER)
        into = into + from
    end subroutine

    subroutine user_operator()
        integer, pointer, contiguous :: out(:), in(:)
        HANDLE(MPI_Op) :: addition
        out => on_device(pattern(rank))
        in => on_device(blank())
        call MPI_Op_create(add, .true., addition, ierr)
        call MPI_Allreduce(out, in, n, MPI_INTEGER, addition, world, ierr)
        call MPI_Op_free(addition, ierr)
        FINISH(in, pattern(0) + pattern(1))
        FINISH(out, pattern(rank))
    end subroutine

    subroutine file_round_trip()
        integer(MPI_OFFSET_KIND), parameter :: offset = 40
        integer, parameter :: mode = MPI_MODE_CREATE + MPI_MODE_RDWR + MPI_MODE_DELETE_ON_CLOSE
        integer, pointer, contiguous :: out(:), in(:)
        HANDLE(MPI_Datatype) :: column
        HANDLE(MPI_File) :: file
        HANDLE(MPI_Request) :: request
        character(64) :: path
        column = every_third()
        out => on_device(pattern(rank))
        in => on_device(blank())
        write (path, "('/tmp/tempi-fortran-', i0)") getpid()
        call MPI_File_open(MPI_COMM_SELF, trim(path), mode, MPI_INFO_NULL, file, ierr)
        CHECK(ierr == MPI_SUCCESS)
        call MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL, ierr)
        call MPI_File_write_at_all(file, offset, out, 1, column, MPI_STATUS_IGNORE, ierr)
        call MPI_File_iread_at(file, offset, in, 1, column, request, ierr)
        call MPI_Wait(request, MPI_STATUS_IGNORE, ierr)
        call MPI_File_close(file, ierr)
        FINISH(in, thirds_of(rank, selected))
        FINISH(out, pattern(rank))
        call MPI_Type_free(column, ierr)
    end subroutine
end module
