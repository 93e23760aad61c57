#include "binding.inc"

! MPI_BOTTOM and MPI_IN_PLACE, whose addresses the bindings translate. They are scalars, and gfortran
! wants a file's calls to agree on rank where there is no interface, so buffers here are first elements.
module sentinels
    use support
    implicit none
    private
    public :: struct_from_bottom, reductions_in_place, gather_in_place

contains

    ! Every third element of each of two allocations, by absolute address.
    HANDLE(MPI_Datatype) function both(a, b) result(datatype)
        integer, pointer, contiguous, intent(in) :: a(:), b(:)
        integer(MPI_ADDRESS_KIND) :: addresses(2)
        HANDLE(MPI_Datatype) :: part
        call MPI_Type_create_subarray(2, [3, selected], [1, selected], [0, 0], MPI_ORDER_FORTRAN, MPI_INTEGER, &
                                      part, ierr)
        call MPI_Get_address(a(1), addresses(1), ierr)
        call MPI_Get_address(b(1), addresses(2), ierr)
        call MPI_Type_create_struct(2, [1, 1], addresses, [part, part], datatype, ierr)
        call MPI_Type_commit(datatype, ierr)
        call MPI_Type_free(part, ierr)
    end function

    ! As WRF sends its fields.
    subroutine struct_from_bottom()
        integer, pointer, contiguous :: u(:), v(:), new_u(:), new_v(:)
        HANDLE(MPI_Datatype) :: sent, received
        HANDLE(MPI_Request) :: send
        u => on_device(pattern(rank))
        v => on_device(pattern(rank + 2))
        new_v => on_device(blank())
        new_u => on_device(blank())
        sent = both(u, v)
        received = both(new_u, new_v)
        call MPI_Isend(MPI_BOTTOM, 1, sent, peer, 0, world, send, ierr)
        call MPI_Recv(MPI_BOTTOM, 1, received, peer, 0, world, MPI_STATUS_IGNORE, ierr)
        call MPI_Wait(send, MPI_STATUS_IGNORE, ierr)
        FINISH(new_u, thirds_of(peer, selected))
        FINISH(new_v, thirds_of(peer + 2, selected))
        FINISH(u, pattern(rank))
        FINISH(v, pattern(rank + 2))
        call MPI_Type_free(sent, ierr)
        call MPI_Type_free(received, ierr)
    end subroutine

    subroutine reductions_in_place()
        integer, pointer, contiguous :: sums(:), largest(:)
        HANDLE(MPI_Request) :: request
        sums => on_device(pattern(rank))
        largest => on_device(pattern(rank))
        call MPI_Iallreduce(MPI_IN_PLACE, largest(1), n, MPI_INTEGER, MPI_MAX, world, request, ierr)
        call MPI_Allreduce(MPI_IN_PLACE, sums(1), n, MPI_INTEGER, MPI_SUM, world, ierr)
        call MPI_Wait(request, MPI_STATUS_IGNORE, ierr)
        FINISH(sums, pattern(0) + pattern(1))
        FINISH(largest, pattern(1))
    end subroutine

    subroutine gather_in_place()
        integer, pointer, contiguous :: halves(:)
        integer :: i
        halves => on_device(pattern(rank))
        call MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, halves(1), n/2, MPI_INTEGER, world, ierr)
        FINISH(halves, merge(pattern(0), pattern(1), [(i <= n/2, i=1, n)]))
    end subroutine
end module
