! Times, through `use mpi`, an 8-byte host message, a halo exchange or packing, and prints CSV.
!
! usage: bench pingpong|pingpong-cuda [SAMPLES]        on two ranks; the second starts CUDA first
!        bench halo|halo-host SAMPLES SIDE RADIUS QUANTITIES     SIDE is that of each rank's cube
!        bench halo-floors SAMPLES SIDE RADIUS QUANTITIES PTX    what halo is compared with: run it with no preload
!        bench pack-host SAMPLES SIDE RADIUS
program bench
    use, intrinsic :: iso_c_binding
    use, intrinsic :: iso_fortran_env, only: real64
    use mpi
    use driver
    implicit none

    type field
        real(real64), pointer, contiguous :: cells(:, :, :)
    end type

    ! A rank's part of the grid. Its messages are numbered by direction, and then by quantity.
    type part
        integer :: side, radius, grid, dims(3), place(3), toward(3, 26), to(26), from(26), sent(26), received(26)
        type(field), allocatable :: fields(:)
    end type

    ! Box and Chunk of the fused kernel.
    type, bind(c) :: box
        type(c_ptr) :: start
        integer(c_int) :: row_cells, plane_rows
    end type
    type, bind(c) :: chunk
        type(box) :: from, to
        integer(c_int) :: first, end, width, height
    end type

    integer, parameter :: threads = 256, chunk_cells = 4*threads
    character(32) :: what
    integer :: rank, ranks, samples, ierr
    logical :: on_device, reported = .false.

    call MPI_Init(ierr)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierr)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, ierr)
    call get_command_argument(1, what)
    samples = argument(2, 200)
    on_device = what == "halo" .or. what == "halo-floors"
    if (what == "pingpong-cuda" .or. on_device) call start_driver(rank)
    select case (what)
    case ("pingpong", "pingpong-cuda"); call pingpong()
    case ("halo", "halo-host"); call halo(own_part(), trim(what), to_nobody=.false.)
    case ("halo-floors"); call floors(own_part())
    case ("pack-host"); call pack_face(argument(3, 64), argument(4, 3))
    case default; error stop "expected pingpong, pingpong-cuda, halo, halo-host, halo-floors or pack-host"
    end select
    call MPI_Finalize(ierr)

contains

    integer function argument(position, default)
        integer, intent(in) :: position, default
        character(32) :: text
        argument = default
        call get_command_argument(position, text)
        if (text /= "") read (text, *) argument
        if (argument < 1) error stop "numbers must be positive"
    end function

    ! The median on the slowest rank.
    subroutine report(name, seconds, right)
        character(*), intent(in) :: name
        real(real64), intent(inout) :: seconds(:)
        logical, intent(in) :: right
        real(real64) :: mine(2), worst(2)
        character(16) :: microseconds, status
        integer :: i
        do i = 1, size(seconds)/2
            seconds(maxloc(seconds, dim=1)) = 0
        end do
        mine = [maxval(seconds), merge(0.0_real64, 1.0_real64, right)]
        call MPI_Allreduce(mine, worst, 2, MPI_DOUBLE_PRECISION, MPI_MAX, MPI_COMM_WORLD, ierr)
        write (microseconds, "(f16.3)") 1e6_real64*worst(1)
        status = merge("wrong", "ok   ", worst(2) > 0)
        if (on_device) then
            if (is_paced()) status = "host-share"
        end if
        if (rank == 0 .and. .not. reported) print "(a)", "case,binding,ranks,us,samples,status"
        if (rank == 0) print "(a, ',fortran,', i0, ',', a, ',', i0, ',', a)", &
            name, ranks, trim(adjustl(microseconds)), size(seconds), trim(status)
        reported = .true.
        if (worst(2) > 0) stop 1
    end subroutine

    subroutine pingpong()
        integer, parameter :: batch = 100
        real(real64) :: seconds(samples), ball(1)
        integer :: sample, i
        if (ranks /= 2) error stop "a ping-pong needs two ranks"
        ball = 0
        do sample = 1, samples
            seconds(sample) = MPI_Wtime()
            do i = 1, 2*batch
                if (mod(i, 2) == rank) then
                    ball = ball + 1
                    call MPI_Send(ball, 1, MPI_DOUBLE_PRECISION, 1 - rank, 0, MPI_COMM_WORLD, ierr)
                else
                    call MPI_Recv(ball, 1, MPI_DOUBLE_PRECISION, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, ierr)
                end if
            end do
            seconds(sample) = (MPI_Wtime() - seconds(sample))/(2*batch)
        end do
        call report(trim(what), seconds, nint(ball(1)) == 2*batch*samples)
    end subroutine

    ! A rank's cells, ghosts included, each numbered by its place in the periodic grid.
    function numbered(side, radius, dims, place, quantity) result(cells)
        integer, intent(in) :: side, radius, dims(3), place(3), quantity
        real(real64), allocatable :: cells(:, :, :)
        integer :: x, y, z, at(3)
        allocate (cells(side + 2*radius, side + 2*radius, side + 2*radius))
        do concurrent(z=1:size(cells, 3), y=1:size(cells, 2), x=1:size(cells, 1))
            at = modulo(place*side + [x, y, z] - 1 - radius, dims*side)
            cells(x, y, z) = at(1) + 4096.0_real64*(at(2) + 4096.0_real64*(at(3) + 4096.0_real64*quantity))
        end do
    end function

    ! Where the cells on one side of a cube start: its own outermost ones, or the ghosts beyond them.
    function corner(side, radius, toward, ghosts)
        integer, intent(in) :: side, radius, toward(3)
        logical, intent(in) :: ghosts
        integer :: corner(3)
        corner = merge(side, radius, toward > 0) + merge(radius*toward, 0, ghosts)
    end function

    integer function region(side, radius, toward, ghosts) result(datatype)
        integer, intent(in) :: side, radius, toward(3)
        logical, intent(in) :: ghosts
        call MPI_Type_create_subarray(3, spread(side + 2*radius, 1, 3), merge(side, radius, toward == 0), &
                                      corner(side, radius, toward, ghosts), MPI_ORDER_FORTRAN, MPI_DOUBLE_PRECISION, &
                                      datatype, ierr)
        call MPI_Type_commit(datatype, ierr)
    end function

    subroutine pack_face(side, radius)
        integer, intent(in) :: side, radius
        real(real64), allocatable :: cells(:, :, :), packed(:, :, :)
        real(real64) :: seconds(samples)
        integer :: face, batch, sample, i, position
        character(64) :: name
        if (radius > side) error stop "the radius is larger than the cube"
        allocate (cells, source=numbered(side, radius, [1, 1, 1], [0, 0, 0], 0))
        allocate (packed(radius, side, side))
        face = region(side, radius, [-1, 0, 0], ghosts=.false.)
        batch = max(1, 10000/side**2)
        do sample = 1, samples
            seconds(sample) = MPI_Wtime()
            do i = 1, batch
                position = 0
                call MPI_Pack(cells, 1, face, packed, 8*size(packed), position, MPI_COMM_WORLD, ierr)
            end do
            seconds(sample) = (MPI_Wtime() - seconds(sample))/batch
        end do
        write (name, "('pack-host-', i0, '-r', i0)") side, radius
        associate (a => radius + 1, b => radius + side)
            call report(trim(name), seconds, all(abs(packed - cells(a:2*radius, a:b, a:b)) < 0.5))
        end associate
    end subroutine

    type(part) function own_part() result(own)
        integer :: way, q, edge
        own%side = argument(3, 64)
        own%radius = argument(4, 3)
        if (own%radius > own%side) error stop "the radius is larger than the cube"
        own%dims = 0
        call MPI_Dims_create(ranks, 3, own%dims, ierr)
        call MPI_Cart_create(MPI_COMM_WORLD, 3, own%dims, spread(.true., 1, 3), .false., own%grid, ierr)
        call MPI_Cart_coords(own%grid, rank, 3, own%place, ierr)
        do way = 1, 26
            own%toward(:, way) = mod(merge(way - 1, way, way <= 13)/[1, 3, 9], 3) - 1
            call MPI_Cart_rank(own%grid, own%place + own%toward(:, way), own%to(way), ierr)
            call MPI_Cart_rank(own%grid, own%place - own%toward(:, way), own%from(way), ierr)
            own%sent(way) = region(own%side, own%radius, own%toward(:, way), ghosts=.false.)
            own%received(way) = region(own%side, own%radius, -own%toward(:, way), ghosts=.true.)
        end do
        edge = own%side + 2*own%radius
        allocate (own%fields(argument(5, 8)))
        do q = 1, size(own%fields)
            if (on_device) then
                call c_f_pointer(device_allocate(8*int(edge, c_size_t)**3), own%fields(q)%cells, [edge, edge, edge])
            else
                allocate (own%fields(q)%cells(edge, edge, edge))
            end if
        end do
    end function

    ! What a field holds before an exchange, or after one.
    function contents(own, quantity, with_ghosts) result(cells)
        type(part), intent(in) :: own
        integer, intent(in) :: quantity
        logical, intent(in) :: with_ghosts
        real(real64), allocatable :: cells(:, :, :), whole(:, :, :)
        allocate (whole, source=numbered(own%side, own%radius, own%dims, own%place, quantity))
        allocate (cells, source=merge(whole, -1.0_real64, with_ghosts))
        associate (a => own%radius + 1, b => own%radius + own%side)
            cells(a:b, a:b, a:b) = whole(a:b, a:b, a:b)
        end associate
    end function

    subroutine blank_ghosts(own)
        type(part), intent(in) :: own
        real(real64), allocatable, target :: host(:, :, :)
        integer :: q
        do q = 1, size(own%fields)
            allocate (host, source=contents(own, q, with_ghosts=.false.))
            if (on_device) then
                call copy_bytes(c_loc(own%fields(q)%cells), c_loc(host), 8*size(host, kind=c_size_t))
            else
                own%fields(q)%cells = host
            end if
            deallocate (host)
        end do
    end subroutine

    subroutine check_and_report(own, label, seconds, with_ghosts)
        type(part), intent(in) :: own
        character(*), intent(in) :: label
        real(real64), intent(inout) :: seconds(:)
        logical, intent(in) :: with_ghosts
        real(real64), allocatable, target :: host(:, :, :)
        character(64) :: name
        logical :: right
        integer :: q
        right = .true.
        allocate (host, mold=own%fields(1)%cells)
        do q = 1, merge(0, size(own%fields), is_paced())
            if (on_device) then
                call copy_bytes(c_loc(host), c_loc(own%fields(q)%cells), 8*size(host, kind=c_size_t))
            else
                host = own%fields(q)%cells
            end if
            if (.not. all(abs(host - contents(own, q, with_ghosts)) < 0.5)) right = .false.
        end do
        write (name, "(a, '-', i0, '-r', i0, '-q', i0)") label, own%side, own%radius, size(own%fields)
        call report(trim(name), seconds, right)
    end subroutine

    ! Calls to MPI_PROC_NULL take the binding's own time, and little else.
    subroutine halo(own, label, to_nobody)
        type(part), intent(in) :: own
        character(*), intent(in) :: label
        logical, intent(in) :: to_nobody
        real(real64) :: seconds(0:samples)
        integer :: to(26), from(26), handles(size(own%fields), 26, 2), way, q, sample
        to = merge(MPI_PROC_NULL, own%to, to_nobody)
        from = merge(MPI_PROC_NULL, own%from, to_nobody)
        call blank_ghosts(own)
        ! Sample 0 is a warm-up.
        do sample = 0, samples
            call MPI_Barrier(own%grid, ierr)
            seconds(sample) = MPI_Wtime()
            do way = 1, 26
                do q = 1, size(own%fields)
                    call MPI_Irecv(own%fields(q)%cells, 1, own%received(way), from(way), 26*q + way, own%grid, &
                                   handles(q, way, 1), ierr)
                end do
            end do
            do way = 1, 26
                do q = 1, size(own%fields)
                    call MPI_Isend(own%fields(q)%cells, 1, own%sent(way), to(way), 26*q + way, own%grid, &
                                   handles(q, way, 2), ierr)
                end do
            end do
            call wait_for(size(handles), handles)
            seconds(sample) = MPI_Wtime() - seconds(sample)
        end do
        call check_and_report(own, label, seconds(1:), with_ghosts=.not. to_nobody)
    end subroutine

    subroutine wait_for(count, handles)
        integer, intent(in) :: count
        integer, intent(inout) :: handles(count)
        call MPI_Waitall(count, handles, MPI_STATUSES_IGNORE, ierr)
    end subroutine

    subroutine floors(own)
        type(part), intent(in) :: own
        character(4096) :: ptx_file
        type(c_ptr) :: kernel
        call get_command_argument(6, ptx_file)
        if (ptx_file == "") error stop "halo-floors needs the path of fused.ptx"
        kernel = load_kernel(trim(ptx_file), "halo_fused")
        call by_hand(own, "by-hand", kernel, fields_per_message=size(own%fields))
        call by_hand(own, "by-hand-split", kernel, fields_per_message=1)
        call halo(own, "calls", to_nobody=.true.)
    end subroutine

    ! The kernel's table, on the device, for packing into `wire` or for unpacking it into the ghosts.
    subroutine plan(own, wire, ghosts, table, blocks)
        type(part), intent(in) :: own
        real(real64), pointer, contiguous, intent(in) :: wire(:)
        logical, intent(in) :: ghosts
        type(c_ptr), intent(out) :: table
        integer, intent(out) :: blocks
        type(chunk), allocatable, target :: chunks(:)
        type(box) :: spread_out, packed
        integer :: way, q, first, at(3), lengths(3), offset, edge
        allocate (chunks(size(wire)/chunk_cells + 26*size(own%fields)))
        edge = own%side + 2*own%radius
        offset = 1
        blocks = 0
        do way = 1, 26
            lengths = merge(own%side, own%radius, own%toward(:, way) == 0)
            at = 1 + corner(own%side, own%radius, merge(-1, 1, ghosts)*own%toward(:, way), ghosts)
            do q = 1, size(own%fields)
                spread_out = box(c_loc(own%fields(q)%cells(at(1), at(2), at(3))), edge, edge)
                packed = box(c_loc(wire(offset)), lengths(1), lengths(2))
                do first = 0, product(lengths) - 1, chunk_cells
                    blocks = blocks + 1
                    chunks(blocks) = chunk(merge(packed, spread_out, ghosts), merge(spread_out, packed, ghosts), first, &
                                           min(product(lengths), first + chunk_cells), lengths(1), lengths(2))
                end do
                offset = offset + product(lengths)
            end do
        end do
        table = device_allocate(blocks*c_sizeof(chunks(1)))
        call copy_bytes(table, c_loc(chunks), blocks*c_sizeof(chunks(1)))
    end subroutine

    ! One launch into pinned memory, its messages, and one launch out.
    subroutine by_hand(own, label, kernel, fields_per_message)
        type(part), intent(in) :: own
        character(*), intent(in) :: label
        type(c_ptr), intent(in) :: kernel
        integer, intent(in) :: fields_per_message
        real(real64), pointer, contiguous :: outgoing(:), incoming(:)
        real(real64) :: seconds(0:samples)
        integer, dimension(26*size(own%fields)/fields_per_message) :: ways, starts, counts
        integer :: handles(2*size(ways)), blocks, sample, tag
        type(c_ptr) :: packing, unpacking
        do tag = 1, size(ways)
            ways(tag) = 1 + (tag - 1)*fields_per_message/size(own%fields)
            counts(tag) = fields_per_message*product(merge(own%side, own%radius, own%toward(:, ways(tag)) == 0))
            starts(tag) = 1 + sum(counts(:tag - 1))
        end do
        call c_f_pointer(pinned_allocate(8_c_size_t*sum(counts)), outgoing, [sum(counts)])
        call c_f_pointer(pinned_allocate(8_c_size_t*sum(counts)), incoming, [sum(counts)])
        call plan(own, outgoing, .false., packing, blocks)
        call plan(own, incoming, .true., unpacking, blocks)
        call blank_ghosts(own)
        do sample = 0, samples
            call MPI_Barrier(own%grid, ierr)
            seconds(sample) = MPI_Wtime()
            do tag = 1, size(ways)
                call MPI_Irecv(incoming(starts(tag):), counts(tag), MPI_DOUBLE_PRECISION, own%from(ways(tag)), tag, &
                               own%grid, handles(tag), ierr)
            end do
            call run_kernel(kernel, blocks, threads, packing)
            do tag = 1, size(ways)
                call MPI_Isend(outgoing(starts(tag):), counts(tag), MPI_DOUBLE_PRECISION, own%to(ways(tag)), tag, &
                               own%grid, handles(size(ways) + tag), ierr)
            end do
            call wait_for(size(handles), handles)
            call run_kernel(kernel, blocks, threads, unpacking)
            seconds(sample) = MPI_Wtime() - seconds(sample)
        end do
        call check_and_report(own, label, seconds(1:), with_ghosts=.true.)
    end subroutine
end program
