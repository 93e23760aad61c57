! Runs the cases named on the command line, on two ranks. Rank 0 reports each to test/suite/src/batch.rs.
program main
    use, intrinsic :: iso_fortran_env, only: output_unit
    use datatypes
    use groups
    use messages
    use requests
    use sentinels
    implicit none
    character(64) :: name
    integer :: i, provided

    if (is_set("TEST_THREAD_MULTIPLE")) then
        call MPI_Init_thread(MPI_THREAD_MULTIPLE, provided, ierr)
    else
        call MPI_Init(ierr)
    end if
    world = MPI_COMM_WORLD
    call MPI_Comm_rank(world, rank, ierr)
    peer = 1 - rank
    control_run = is_set("TEST_CONTROL")
    if (.not. control_run) call start_driver(0)

    do i = 1, command_argument_count()
        call get_command_argument(i, name)
        skip_reason = ""
        call run_case()
        call MPI_Barrier(world, ierr)
        if (rank == 0 .and. skip_reason == "") print "('passed ', a)", trim(name)
        if (rank == 0 .and. skip_reason /= "") print "('skipped ', a, ': ', a)", trim(name), skip_reason
        flush (output_unit)
    end do
    call MPI_Finalize(ierr)

contains

    logical function is_set(variable)
        character(*), intent(in) :: variable
        integer :: status
        call get_environment_variable(variable, status=status)
        is_set = status == 0
    end function

    subroutine run_case()
        select case (name)
        case ("every_send_mode"); call every_send_mode()
        case ("short_host_message"); call short_host_message()
        case ("sendrecv_and_replace"); call sendrecv_and_replace()
        case ("probes_and_matched_receives"); call probes_and_matched_receives()
        case ("truncation_is_returned"); call truncation_is_returned()
        case ("every_completion_call"); call every_completion_call()
        case ("persistent_requests"); call persistent_requests()
        case ("cancelled_and_freed_requests"); call cancelled_and_freed_requests()
        case ("narrow_faces_of_a_large_grid"); call narrow_faces_of_a_large_grid()
        case ("packed_subarrays"); call packed_subarrays()
        case ("fortran_basic_types"); call fortran_basic_types()
        case ("remade_types"); call remade_types()
        case ("array_sections"); call array_sections()
        case ("struct_from_bottom"); call struct_from_bottom()
        case ("reductions_in_place"); call reductions_in_place()
        case ("gather_in_place"); call gather_in_place()
        case ("transpose_by_alltoallw"); call transpose_by_alltoallw()
        case ("user_operator"); call user_operator()
        case ("file_round_trip"); call file_round_trip()
        case default; error stop "there is no case named "//trim(name)
        end select
    end subroutine
end program
