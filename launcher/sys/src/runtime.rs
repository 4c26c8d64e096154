//! Settings of the C library and the scheduler, made once at the start.

/// By default a thread's heap grows by one system call a page.
pub fn let_the_heap_grow_in_strides() {
    // Setting one of these fixes the other, which would be at 128 KiB.
    for (setting, bytes) in [(libc::M_TOP_PAD, 16 << 20), (libc::M_MMAP_THRESHOLD, 1 << 20)] {
        // SAFETY: these settings take any size, and no other thread allocates yet.
        unsafe { libc::mallopt(setting, bytes) };
    }
}

/// A static program cannot load the host's name service modules, which may be for another libc.
pub fn keep_name_lookups_built_in() {
    unsafe extern "C" {
        fn __nss_configure_lookup(
            database: *const libc::c_char,
            services: *const libc::c_char,
        ) -> libc::c_int;
    }
    for (database, services) in [(c"passwd", c"files"), (c"group", c"files"), (c"hosts", c"files dns")] {
        // SAFETY: both are C strings, and no other thread looks a name up yet.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}

/// From Linux 6.12, a thread with a short time slice runs ahead of busy ones when it wakes. It gets no more time.
pub fn ask_for_quick_wakeups() {
    // SAFETY: `sched_attr` is plain data, for which zero is valid.
    let mut attributes: libc::sched_attr = unsafe { std::mem::zeroed() };
    // SAFETY: the kernel fills at most the size that it is given.
    let read = unsafe {
        libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size_of_val(&attributes), 0)
    };
    if read == 0 && attributes.sched_policy == libc::SCHED_OTHER as u32 {
        attributes.sched_runtime = 100_000;
        // SAFETY: the kernel reads the structure, whose size it has set itself.
        unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
    }
}
