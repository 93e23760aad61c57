#include "binding.inc"

! Sends, receives, probes and errors.
module messages
    use support
    implicit none

contains

    subroutine every_send_mode()
        integer, parameter :: modes = 8
        integer, save :: attached(4*n + MPI_BSEND_OVERHEAD)
        integer, pointer, contiguous :: out(:), in(:)
        HANDLE(MPI_Datatype) :: column
        HANDLE(MPI_Request) :: receive, send
        STATUS(status)
        integer :: mode
        ! Left attached until MPI_Finalize, since the bindings disagree on how to detach it.
        call MPI_Buffer_attach(attached, 4*size(attached), ierr)
        column = every_third()
        do mode = 1, modes
            out => on_device(pattern(2*mode + rank))
            in => on_device(blank())
            call MPI_Irecv(in, 1, column, MPI_ANY_SOURCE, MPI_ANY_TAG, world, receive, ierr)
            call MPI_Barrier(world, ierr)
            send = MPI_REQUEST_NULL
            select case (mode)
            case (1); call MPI_Send(out, 1, column, peer, mode, world, ierr)
            case (2); call MPI_Ssend(out, 1, column, peer, mode, world, ierr)
            case (3); call MPI_Bsend(out, 1, column, peer, mode, world, ierr)
            case (4); call MPI_Rsend(out, 1, column, peer, mode, world, ierr)
            case (5); call MPI_Isend(out, 1, column, peer, mode, world, send, ierr)
            case (6); call MPI_Issend(out, 1, column, peer, mode, world, send, ierr)
            case (7); call MPI_Ibsend(out, 1, column, peer, mode, world, send, ierr)
            case (8); call MPI_Irsend(out, 1, column, peer, mode, world, send, ierr)
            end select
            call MPI_Wait(send, MPI_STATUS_IGNORE, ierr)
            call MPI_Wait(receive, status, ierr)
            CHECK(send == MPI_REQUEST_NULL .and. receive == MPI_REQUEST_NULL)
            CHECK(describes(status, mode, selected))
            FINISH(out, pattern(2*mode + rank))
            FINISH(in, thirds_of(2*mode + peer, selected))
        end do
        call MPI_Type_free(column, ierr)
    end subroutine

    subroutine short_host_message()
        integer, pointer, contiguous :: in(:)
        integer :: sent(n), out(7)
        HANDLE(MPI_Datatype) :: column
        HANDLE(MPI_Request) :: send
        STATUS(status)
        column = every_third()
        sent = pattern(rank)
        out = sent(1:21:3)
        in => on_device(blank())
        call MPI_Isend(out, 7, MPI_INTEGER, peer, 5, world, send, ierr)
        call MPI_Recv(in, 1, column, MPI_PROC_NULL, 5, world, status, ierr)
        CHECK(FIELD(status, MPI_SOURCE) == MPI_PROC_NULL)
        call MPI_Recv(in, 1, column, peer, 5, world, status, ierr)
        call MPI_Wait(send, MPI_STATUS_IGNORE, ierr)
        CHECK(describes(status, 5, 7))
        FINISH(in, thirds_of(peer, 7))
        call MPI_Type_free(column, ierr)
    end subroutine

    subroutine sendrecv_and_replace()
        integer, pointer, contiguous :: out(:), in(:)
        HANDLE(MPI_Datatype) :: column
        STATUS(status)
        column = every_third()
        out => on_device(pattern(rank))
        in => on_device(blank())
        call MPI_Sendrecv(out, 1, column, peer, 1, in, 1, column, peer, 1, world, status, ierr)
        CHECK(describes(status, 1, selected))
        call MPI_Sendrecv_replace(out, 1, column, peer, 2, peer, 2, world, MPI_STATUS_IGNORE, ierr)
        FINISH(in, thirds_of(peer, selected))
        FINISH(out, merge(pattern(peer), pattern(rank), thirds_of(peer, selected) /= blank()))
        call MPI_Type_free(column, ierr)
    end subroutine

    subroutine probes_and_matched_receives()
        integer, pointer, contiguous :: out(:), in(:)
        HANDLE(MPI_Datatype) :: column
        HANDLE(MPI_Request) :: send, receive
        HANDLE(MPI_Message) :: message
        STATUS(status)
        logical :: found
        integer :: way
        column = every_third()
        do way = 1, 4
            out => on_device(pattern(2*way + rank))
            in => on_device(blank())
            call MPI_Isend(out, 1, column, peer, way, world, send, ierr)
            found = way <= 2
            if (way == 1) call MPI_Probe(peer, way, world, status, ierr)
            if (way == 2) call MPI_Mprobe(peer, way, world, message, status, ierr)
            do while (.not. found)
                if (way == 3) call MPI_Iprobe(peer, way, world, found, status, ierr)
                if (way == 4) call MPI_Improbe(peer, way, world, found, message, status, ierr)
            end do
            CHECK(describes(status, way, selected))
            select case (way)
            case (1, 3)
                call MPI_Recv(in, 1, column, peer, way, world, status, ierr)
            case (2)
                call MPI_Mrecv(in, 1, column, message, status, ierr)
                CHECK(message == MPI_MESSAGE_NULL)
            case (4)
                call MPI_Imrecv(in, 1, column, message, receive, ierr)
                call MPI_Wait(receive, status, ierr)
                CHECK(message == MPI_MESSAGE_NULL)
            end select
            CHECK(describes(status, way, selected))
            call MPI_Wait(send, MPI_STATUS_IGNORE, ierr)
            FINISH(out, pattern(2*way + rank))
            FINISH(in, thirds_of(2*way + peer, selected))
        end do
        call MPI_Type_free(column, ierr)
    end subroutine

    subroutine truncation_is_returned()
        integer, pointer, contiguous :: out(:), in(:)
        HANDLE(MPI_Datatype) :: column
        HANDLE(MPI_Comm) :: comm
        HANDLE(MPI_Request) :: send
        integer :: code, class
        column = every_third()
        out => on_device(pattern(rank))
        in => on_device(blank())
        call MPI_Comm_dup(world, comm, ierr)
        call MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN, ierr)
        call MPI_Isend(out, selected + 1, MPI_INTEGER, peer, 0, comm, send, ierr)
        call MPI_Recv(in, 1, column, peer, 0, comm, MPI_STATUS_IGNORE, code)
        call MPI_Error_class(code, class, ierr)
        CHECK(class == MPI_ERR_TRUNCATE)
        call MPI_Wait(send, MPI_STATUS_IGNORE, ierr)
        call MPI_Sendrecv(out, 1, column, peer, 1, in, 1, column, peer, 1, comm, MPI_STATUS_IGNORE, code)
        CHECK(code == MPI_SUCCESS)
        FINISH(in, thirds_of(peer, selected))
        FINISH(out, pattern(rank))
        call MPI_Comm_free(comm, ierr)
        call MPI_Type_free(column, ierr)
    end subroutine
end module
