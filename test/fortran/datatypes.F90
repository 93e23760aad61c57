#include "binding.inc"

! The datatypes and packing that Fortran programs use.
module datatypes
    use support
    implicit none

contains

    ! As 2decomp&fft and uDALES exchange the faces across the contiguous axis: a new type each time.
    subroutine narrow_faces_of_a_large_grid()
        integer, parameter :: side = 256, rows = side*side, row = 2*side
        integer, pointer, contiguous :: grid(:), planes(:, :)
        integer, allocatable, target :: expected(:)
        HANDLE(MPI_Datatype) :: face
        HANDLE(MPI_Request) :: handles(2)
        integer :: width, first, ghost
        allocate (expected, source=pattern(rank, row*rows))
        planes(1:row, 1:rows) => expected
        grid => on_device(expected)
        do width = 1, 3
            first = 8*width + 1
            ghost = row - 8*width + 1
            call MPI_Type_vector(rows, width, side, MPI_DOUBLE_PRECISION, face, ierr)
            call MPI_Type_commit(face, ierr)
            call MPI_Irecv(grid(ghost:), 1, face, peer, width, world, handles(1), ierr)
            call MPI_Issend(grid(first:), 1, face, peer, width, world, handles(2), ierr)
            call MPI_Type_free(face, ierr)
            call MPI_Waitall(2, handles, MPI_STATUSES_IGNORE, ierr)
            planes(ghost:ghost + 2*width - 1, :) = planes(first:first + 2*width - 1, :) - rank + peer
        end do
        FINISH(grid, expected)
    end subroutine

    ! As in Comb: a subarray is packed and sent as MPI_PACKED, then received as a type or unpacked.
    subroutine packed_subarrays()
        integer, parameter :: sizes(3) = [10, 6, 5], part(3) = [3, 1, 4]
        integer, pointer, contiguous :: out(:), in(:), unpacked(:), packed(:)
        integer :: sent(10, 6, 5), expected(10, 6, 5), bytes, position
        HANDLE(MPI_Datatype) :: inner, outer
        HANDLE(MPI_Request) :: send
        call MPI_Type_create_subarray(3, sizes, part, [1, 2, 0], MPI_ORDER_FORTRAN, MPI_INTEGER, inner, ierr)
        call MPI_Type_create_subarray(3, sizes, part, [7, 5, 1], MPI_ORDER_FORTRAN, MPI_INTEGER, outer, ierr)
        call MPI_Type_commit(inner, ierr)
        call MPI_Type_commit(outer, ierr)
        out => on_device(pattern(rank))
        in => on_device(blank())
        unpacked => on_device(blank())
        packed => on_device(blank())
        bytes = 0
        call MPI_Pack(out, 1, inner, packed, 4*n, bytes, world, ierr)
        call MPI_Isend(packed, bytes, MPI_PACKED, peer, 0, world, send, ierr)
        call MPI_Recv(in, 1, outer, peer, 0, world, MPI_STATUS_IGNORE, ierr)
        call MPI_Wait(send, MPI_STATUS_IGNORE, ierr)
        position = 0
        call MPI_Unpack(packed, bytes, position, unpacked, 1, outer, world, ierr)
        CHECK(bytes == 4*product(part) .and. position == bytes)

        expected = -1
        sent = reshape(pattern(peer), sizes)
        expected(8:10, 6, 2:5) = sent(2:4, 3, 1:4)
        FINISH(in, [expected])
        sent = reshape(pattern(rank), sizes)
        expected(8:10, 6, 2:5) = sent(2:4, 3, 1:4)
        FINISH(unpacked, [expected])
        FINISH(packed, reshape(sent(2:4, 3, 1:4), [n], pad=[-1]))
        FINISH(out, pattern(rank))
        call MPI_Type_free(inner, ierr)
        call MPI_Type_free(outer, ierr)
    end subroutine

    ! Types that C programs never see, the parameterised ones among them: those can't be freed.
    subroutine fortran_basic_types()
        integer, pointer, contiguous :: out(:), in(:)
        HANDLE(MPI_Datatype) :: basics(10), alternate
        integer :: i, j, bytes, words
        basics(:7) = [MPI_LOGICAL, MPI_REAL, MPI_COMPLEX, MPI_DOUBLE_COMPLEX, MPI_INTEGER8, MPI_2INTEGER, &
                      MPI_2DOUBLE_PRECISION]
        call MPI_Type_create_f90_real(12, 100, basics(8), ierr)
        call MPI_Type_create_f90_complex(6, 30, basics(9), ierr)
        call MPI_Type_create_f90_integer(9, basics(10), ierr)
        do i = 1, size(basics)
            call MPI_Type_size(basics(i), bytes, ierr)
            words = bytes/4
            call MPI_Type_vector(20, 1, 2, basics(i), alternate, ierr)
            call MPI_Type_commit(alternate, ierr)
            out => on_device(pattern(rank))
            in => on_device(blank())
            call MPI_Sendrecv(out, 1, alternate, peer, i, in, 1, alternate, peer, i, world, MPI_STATUS_IGNORE, ierr)
            FINISH(in, merge(pattern(peer), blank(), [(mod(j/words, 2) == 0 .and. j < 40*words, j=0, n - 1)]))
            in => on_device(blank())
            call MPI_Sendrecv(out, 3, basics(i), peer, i, in, 3, basics(i), peer, i, world, MPI_STATUS_IGNORE, ierr)
            FINISH(in, reshape(pattern(peer, 3*words), [n], pad=[-1]))
            FINISH(out, pattern(rank))
            call MPI_Type_free(alternate, ierr)
        end do
    end subroutine

    ! Two types take turns, and probably share a handle.
    subroutine remade_types()
        integer, pointer, contiguous :: out(:), in(:)
        HANDLE(MPI_Datatype) :: column
        integer :: round, stride, j
        do round = 1, 10
            stride = 2 + mod(round, 2)
            call MPI_Type_vector(20, 1, stride, MPI_INTEGER, column, ierr)
            call MPI_Type_commit(column, ierr)
            out => on_device(pattern(rank))
            in => on_device(blank())
            call MPI_Sendrecv(out, 1, column, peer, 0, in, 1, column, peer, 0, world, MPI_STATUS_IGNORE, ierr)
            call MPI_Type_free(column, ierr)
            FINISH(in, merge(pattern(peer), blank(), [(mod(j, stride) == 0 .and. j < 20*stride, j=0, n - 1)]))
            FINISH(out, pattern(rank))
        end do
    end subroutine

    ! Here the binding makes a datatype of the section, and frees it as soon as the call returns.
    subroutine array_sections()
        integer, pointer, contiguous :: out(:), in(:)
        HANDLE(MPI_Request) :: handles(2)
        if (.not. MPI_SUBARRAYS_SUPPORTED) then
            skip_reason = "with this binding the compiler would copy the section, on the CPU"
            return
        end if
        out => on_device(pattern(rank))
        in => on_device(blank())
        call MPI_Irecv(in(::3), selected, MPI_INTEGER, peer, 0, world, handles(1), ierr)
        call MPI_Isend(out(::3), selected, MPI_INTEGER, peer, 0, world, handles(2), ierr)
        call MPI_Waitall(2, handles, MPI_STATUSES_IGNORE, ierr)
        FINISH(in, thirds_of(peer, selected))
        FINISH(out, pattern(rank))
    end subroutine
end module
