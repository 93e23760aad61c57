#include "binding.inc"

! Completion calls and persistent requests. The bindings convert each handle, both ways, in every call.
module requests
    use support
    implicit none
    private
    public :: every_completion_call, persistent_requests, cancelled_and_freed_requests

    ! The requests of one exchange: a device receive, a host receive, a null one, and two sends.
    integer, parameter :: total = 5, on_the_device = 1, on_the_host = 2
    enum, bind(c)
        enumerator :: by_wait = 1, by_test, by_get_status, by_waitall, by_testall
        enumerator :: by_waitany, by_testany, by_waitsome, by_testsome
    end enum

contains

    ! The mpi_f08 of MPICH 4.0 counts from 0. Ask the library, with a request that isn't ours.
    integer function first_index()
        HANDLE(MPI_Request) :: only(1)
        call MPI_Ibarrier(MPI_COMM_SELF, only(1), ierr)
        call MPI_Waitany(1, only, first_index, MPI_STATUS_IGNORE, ierr)
    end function

    ! One call of a family. It gives the number of requests that it completed, and which.
    subroutine complete_some(family, handles, pending, count, indices, statuses)
        integer, intent(in) :: family
        HANDLE(MPI_Request), intent(inout) :: handles(total)
        logical, intent(in) :: pending(total)
        integer, intent(out) :: count, indices(total)
        STATUSES(statuses, total)
        logical :: done
        integer :: i
        done = .true.
        count = 1
        indices = findloc(pending, .true., dim=1)
        select case (family)
        case (by_wait); call MPI_Wait(handles(indices(1)), STATUS_AT(statuses, 1), ierr)
        case (by_test); call MPI_Test(handles(indices(1)), done, STATUS_AT(statuses, 1), ierr)
        case (by_get_status)
            call MPI_Request_get_status(handles(indices(1)), done, STATUS_AT(statuses, 1), ierr)
            if (done) call MPI_Wait(handles(indices(1)), MPI_STATUS_IGNORE, ierr)
        case (by_waitall); call MPI_Waitall(total, handles, statuses, ierr)
        case (by_testall); call MPI_Testall(total, handles, done, statuses, ierr)
        case (by_waitany); call MPI_Waitany(total, handles, indices(1), STATUS_AT(statuses, 1), ierr)
        case (by_testany); call MPI_Testany(total, handles, indices(1), done, STATUS_AT(statuses, 1), ierr)
        case (by_waitsome); call MPI_Waitsome(total, handles, count, indices, statuses, ierr)
        case (by_testsome); call MPI_Testsome(total, handles, count, indices, statuses, ierr)
        end select
        if (family == by_waitall .or. family == by_testall) then
            count = total
            indices = [(i, i=1, total)]
        end if
        if (.not. done) count = 0
        if (family >= by_waitany .and. count > 0) indices(:count) = indices(:count) + 1 - first_index()
    end subroutine

    subroutine complete_all(family, handles)
        integer, intent(in) :: family
        HANDLE(MPI_Request), intent(inout) :: handles(total)
        STATUSES(statuses, total)
        logical :: pending(total)
        integer :: count, indices(total), i
        pending = [(handles(i) /= MPI_REQUEST_NULL, i=1, total)]
        do while (any(pending))
            call complete_some(family, handles, pending, count, indices, statuses)
            CHECK(count >= 0)
            do i = 1, count
                CHECK(pending(indices(i)) .or. count == total)
                pending(indices(i)) = .false.
                if (indices(i) <= on_the_host) CHECK(describes(STATUS_AT(statuses, i), indices(i), selected))
            end do
        end do
    end subroutine

    subroutine every_completion_call()
        integer, pointer, contiguous :: out(:), in(:)
        integer, volatile :: host(n)
        HANDLE(MPI_Datatype) :: column
        HANDLE(MPI_Request) :: handles(total)
        integer :: family, i
        column = every_third()
        do family = by_wait, by_testsome
            out => on_device(pattern(2*family + rank))
            in => on_device(blank())
            host = blank()
            call MPI_Irecv(in, 1, column, peer, on_the_device, world, handles(1), ierr)
            call MPI_Irecv(host, 1, column, peer, on_the_host, world, handles(2), ierr)
            handles(3) = MPI_REQUEST_NULL
            call MPI_Isend(out, 1, column, peer, on_the_host, world, handles(4), ierr)
            call MPI_Issend(out, 1, column, peer, on_the_device, world, handles(5), ierr)
            call complete_all(family, handles)
            CHECK(all([(handles(i) == MPI_REQUEST_NULL, i=1, total)]))
            CHECK(all(host == thirds_of(2*family + peer, selected)))
            FINISH(in, thirds_of(2*family + peer, selected))
            FINISH(out, pattern(2*family + rank))
        end do
        call MPI_Type_free(column, ierr)
    end subroutine

    ! The same requests go round once for each family, after their type has been freed.
    subroutine persistent_requests()
        integer, pointer, contiguous :: out(:), in(:)
        integer, volatile :: host(n)
        integer :: fresh(n), family, i
        HANDLE(MPI_Datatype) :: column
        HANDLE(MPI_Request) :: handles(total)
        column = every_third()
        out => on_device(blank())
        in => on_device(blank())
        host = blank()
        call MPI_Recv_init(in, 1, column, peer, on_the_device, world, handles(1), ierr)
        call MPI_Recv_init(host, 1, column, peer, on_the_host, world, handles(2), ierr)
        handles(3) = MPI_REQUEST_NULL
        call MPI_Send_init(out, 1, column, peer, on_the_host, world, handles(4), ierr)
        call MPI_Ssend_init(out, 1, column, peer, on_the_device, world, handles(5), ierr)
        call MPI_Type_free(column, ierr)
        do family = by_wait, by_testsome
            fresh = pattern(2*family + rank)
            call MPI_Sendrecv(fresh, n, MPI_INTEGER, 0, 0, out, n, MPI_INTEGER, 0, 0, MPI_COMM_SELF, &
                              MPI_STATUS_IGNORE, ierr)
            call MPI_Startall(2, handles, ierr)
            call MPI_Start(handles(4), ierr)
            call MPI_Start(handles(5), ierr)
            call complete_all(family, handles)
            CHECK(all(host == thirds_of(2*family + peer, selected)))
        end do
        do i = 1, total
            CHECK((handles(i) == MPI_REQUEST_NULL) .eqv. (i == 3))
            if (i /= 3) call MPI_Request_free(handles(i), ierr)
            CHECK(handles(i) == MPI_REQUEST_NULL)
        end do
        FINISH(in, thirds_of(2*by_testsome + peer, selected))
        FINISH(out, fresh)
    end subroutine

    subroutine cancelled_and_freed_requests()
        integer, pointer, contiguous :: out(:), in(:), untouched(:)
        HANDLE(MPI_Datatype) :: column
        HANDLE(MPI_Request) :: request
        STATUS(status)
        logical :: cancelled
        column = every_third()
        out => on_device(pattern(rank))
        in => on_device(blank())
        untouched => on_device(blank())
        call MPI_Irecv(untouched, 1, column, peer, 1, world, request, ierr)
        call MPI_Cancel(request, ierr)
        call MPI_Wait(request, status, ierr)
        call MPI_Test_cancelled(status, cancelled, ierr)
        CHECK(cancelled)
        call MPI_Isend(out, 1, column, peer, 2, world, request, ierr)
        call MPI_Request_free(request, ierr)
        CHECK(request == MPI_REQUEST_NULL)
        call MPI_Recv(in, 1, column, peer, 2, world, MPI_STATUS_IGNORE, ierr)
        call MPI_Barrier(world, ierr)
        FINISH(untouched, blank())
        FINISH(in, thirds_of(peer, selected))
        FINISH(out, pattern(rank))
        call MPI_Type_free(column, ierr)
    end subroutine
end module
