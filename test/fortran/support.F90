#include "binding.inc"

module binding
#if defined(BINDING_f08)
    use mpi_f08
#elif defined(BINDING_mpi)
    use mpi
#else
    implicit none
    include "mpif.h"
#endif
end module

! Device arrays of integers, and checks. Tests work out what they expect with array sections.
module support
    use, intrinsic :: iso_c_binding
    use, intrinsic :: iso_fortran_env, only: error_unit
    use binding
    use driver
    implicit none

    ! The length of most arrays, and how many of their elements every_third() selects.
    integer, parameter :: n = 300, selected = n/3
    ! Errors are fatal unless a case says otherwise, so ierr is seldom read.
    integer :: rank, peer, ierr
    HANDLE(MPI_Comm) :: world
    ! In a control run, the arrays are in host memory.
    logical :: control_run = .false.
    character(:), allocatable :: skip_reason

contains

    subroutine check_at(condition, file, line)
        logical, intent(in) :: condition
        character(*), intent(in) :: file
        integer, intent(in) :: line
        if (condition) return
        write (error_unit, "(a, ':', i0, ': rank ', i0, ' failed')") file, line, rank
        error stop 1, quiet = .true.
    end subroutine

    ! Values that differ from each other, and from those of any other seed.
    function pattern(seed, length) result(values)
        integer, intent(in) :: seed
        integer, intent(in), optional :: length
        integer, allocatable :: values(:)
        integer :: i, last
        last = n
        if (present(length)) last = length
        allocate (values(last))
        do i = 1, last
            values(i) = 32*i + seed
        end do
    end function

    function blank()
        integer :: blank(n)
        blank = -1
    end function

    ! A blank array, after it has received the first `count` of every_third() from pattern(seed).
    function thirds_of(seed, count) result(values)
        integer, intent(in) :: seed, count
        integer :: values(n), sent(n)
        values = blank()
        sent = pattern(seed)
        values(1:3*count:3) = sent(1:3*count:3)
    end function

    HANDLE(MPI_Datatype) function every_third() result(datatype)
        call MPI_Type_vector(selected, 1, 3, MPI_INTEGER, datatype, ierr)
        call MPI_Type_commit(datatype, ierr)
    end function

    function on_device(values) result(array)
        integer, intent(in), target, contiguous :: values(:)
        integer, pointer, contiguous :: array(:)
        if (control_run) then
            allocate (array, source=values)
        else
            call c_f_pointer(device_allocate(bytes_of(values)), array, shape(values))
            call copy_bytes(c_loc(array), c_loc(values), bytes_of(values))
        end if
    end function

    integer(c_size_t) function bytes_of(values)
        integer, intent(in) :: values(:)
        bytes_of = size(values, kind=c_size_t)*c_sizeof(0)
    end function

    ! Checks every element of a device array, and frees it.
    subroutine finish_at(array, expected, file, line)
        integer, pointer, contiguous, intent(inout) :: array(:)
        integer, intent(in) :: expected(:), line
        character(*), intent(in) :: file
        integer, allocatable, target :: found(:)
        integer :: i
        allocate (found(size(array)))
        if (control_run) then
            found = array
            deallocate (array)
        else
            call copy_bytes(c_loc(found), c_loc(array), bytes_of(found))
            call device_free(c_loc(array))
        end if
        call check_at(size(found) == size(expected), file, line)
        if (all(found == expected)) return
        i = findloc(found == expected, .false., dim=1)
        write (error_unit, "('element ', i0, ' is ', i0, ', not ', i0)") i, found(i), expected(i)
        call check_at(.false., file, line)
    end subroutine

    ! Whether the status is that of `count` integers from the peer.
    logical function describes(status, tag, count)
        STATUS(status)
        integer, intent(in) :: tag, count
        integer :: received
        call MPI_Get_count(status, MPI_INTEGER, received, ierr)
        describes = FIELD(status, MPI_SOURCE) == peer .and. FIELD(status, MPI_TAG) == tag .and. received == count
    end function
end module
