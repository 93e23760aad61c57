! The CUDA driver through iso_c_binding, found at run time: the real one or the simulator.
module driver
    use, intrinsic :: iso_c_binding
    implicit none
    private
    public :: start_driver, device_allocate, device_free, copy_bytes, pinned_allocate, is_paced, load_kernel, run_kernel

    interface
        type(c_ptr) function dlopen(file, mode) bind(c)
            import
            character(kind=c_char), intent(in) :: file(*)
            integer(c_int), value :: mode
        end function
        type(c_funptr) function dlsym(library, name) bind(c)
            import
            type(c_ptr), value :: library
            character(kind=c_char), intent(in) :: name(*)
        end function
    end interface

    ! Most calls used here take at most three integers or pointers, which all travel in registers.
    abstract interface
        integer(c_int) function driver_call(a, b, c) bind(c)
            import
            integer(c_intptr_t), value :: a, b, c
        end function
        integer(c_int) function launch_call(kernel, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, &
                                            parameters, extra) bind(c)
            import
            integer(c_int), value :: grid_x, grid_y, grid_z, block_x, block_y, block_z, shared
            type(c_ptr), value :: kernel, stream, extra
            type(c_ptr), intent(in) :: parameters(*)
        end function
    end interface

    integer(c_intptr_t), parameter :: zero = 0
    integer(c_int), parameter :: rtld_lazy = 1
    type(c_ptr) :: library = c_null_ptr
    ! Looked up once, since they are timed.
    procedure(launch_call), pointer :: launch => null()
    procedure(driver_call), pointer :: synchronize => null()

contains

    subroutine cu(name, a, b, c)
        character(*), intent(in) :: name
        integer(c_intptr_t), intent(in) :: a, b, c
        procedure(driver_call), pointer :: entry_point
        call c_f_procpointer(dlsym(library, name//c_null_char), entry_point)
        if (entry_point(a, b, c) /= 0) error stop name//" failed"
    end subroutine

    integer(c_intptr_t) function word(address)
        type(c_ptr), intent(in) :: address
        word = transfer(address, word)
    end function

    ! Makes a device's primary context current. Ranks take the devices in turn.
    subroutine start_driver(rank)
        integer, intent(in) :: rank
        integer(c_int), target, volatile :: devices
        type(c_ptr), target, volatile :: context
        library = dlopen("libcuda.so.1"//c_null_char, rtld_lazy)
        if (.not. c_associated(library)) error stop "there is no libcuda.so.1"
        call cu("cuInit", zero, zero, zero)
        call cu("cuDeviceGetCount", word(c_loc(devices)), zero, zero)
        call cu("cuDevicePrimaryCtxRetain", word(c_loc(context)), int(mod(rank, devices), c_intptr_t), zero)
        call cu("cuCtxSetCurrent", word(context), zero, zero)
    end subroutine

    type(c_ptr) function device_allocate(bytes)
        integer(c_size_t), intent(in) :: bytes
        type(c_ptr), target, volatile :: start
        call cu("cuMemAlloc_v2", word(c_loc(start)), bytes, zero)
        device_allocate = start
    end function

    subroutine device_free(start)
        type(c_ptr), intent(in) :: start
        call cu("cuMemFree_v2", word(start), zero, zero)
    end subroutine

    ! Between the host and the device, either way.
    subroutine copy_bytes(to, from, bytes)
        type(c_ptr), intent(in) :: to, from
        integer(c_size_t), intent(in) :: bytes
        call cu("cuMemcpy", word(to), word(from), bytes)
    end subroutine

    ! Kernels reach it at the same address.
    type(c_ptr) function pinned_allocate(bytes)
        integer(c_size_t), intent(in) :: bytes
        integer(c_intptr_t), parameter :: device_map = 2
        type(c_ptr), target, volatile :: start
        call cu("cuMemHostAlloc", word(c_loc(start)), bytes, device_map)
        pinned_allocate = start
    end function

    ! Whether the driver is the paced one, which moves no bytes.
    logical function is_paced()
        is_paced = c_associated(library)
        if (is_paced) is_paced = c_associated(dlsym(library, "tempi_paced_count"//c_null_char))
    end function

    type(c_ptr) function load_kernel(ptx_file, name)
        character(*), intent(in) :: ptx_file, name
        character(:), allocatable, target, volatile :: text
        type(c_ptr), target, volatile :: module, kernel
        integer :: unit, bytes
        open (newunit=unit, file=ptx_file, access="stream", action="read", status="old")
        inquire (unit, size=bytes)
        text = repeat(c_null_char, bytes + 1)
        read (unit) text(:bytes)
        close (unit)
        call cu("cuModuleLoadData", word(c_loc(module)), word(c_loc(text)), zero)
        text = name//c_null_char
        call cu("cuModuleGetFunction", word(c_loc(kernel)), word(module), word(c_loc(text)))
        call c_f_procpointer(dlsym(library, "cuLaunchKernel"//c_null_char), launch)
        call c_f_procpointer(dlsym(library, "cuStreamSynchronize"//c_null_char), synchronize)
        load_kernel = kernel
    end function

    ! Launches a kernel whose one parameter is an address, and waits for it.
    subroutine run_kernel(kernel, blocks, threads, address)
        type(c_ptr), intent(in) :: kernel
        integer, intent(in) :: blocks, threads
        type(c_ptr), intent(in), target :: address
        if (launch(kernel, blocks, 1, 1, threads, 1, 1, 0, c_null_ptr, [c_loc(address)], c_null_ptr) /= 0) &
            error stop "cuLaunchKernel failed"
        if (synchronize(zero, zero, zero) /= 0) error stop "cuStreamSynchronize failed"
    end subroutine
end module
