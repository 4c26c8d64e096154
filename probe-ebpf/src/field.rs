//! The members of kernel structures that the programs read. Rust has no CO-RE, so the service looks up
//! each offset in the running kernel's BTF and passes them in.

macro_rules! fields {
    ($($field:ident: $structure:literal $($member:literal)|+,)*) => {
        #[derive(Clone, Copy)]
        pub enum Field {
            $($field,)*
        }

        impl Field {
            /// In the enum's order: each structure, and the names that kernels have given the member.
            pub const ALL: &[(&str, &[&str])] = &[$(($structure, &[$($member),+]),)*];
            pub const COUNT: usize = Self::ALL.len();
        }
    };
}

fields! {
    TaskAtomicFlags: "task_struct" "atomic_flags",
    TaskCred: "task_struct" "cred",
    TaskFiles: "task_struct" "files",
    TaskFs: "task_struct" "fs",
    TaskLeader: "task_struct" "group_leader",
    TaskMm: "task_struct" "mm",
    TaskParent: "task_struct" "real_parent",
    TaskSeccompMode: "task_struct" "seccomp.mode",
    TaskStarted: "task_struct" "start_boottime",
    TaskTgid: "task_struct" "tgid",
    CredSecurity: "cred" "security",
    MmProgram: "mm_struct" "exe_file",
    MmArgumentsStart: "mm_struct" "arg_start",
    MmArgumentsEnd: "mm_struct" "arg_end",
    FsRoot: "fs_struct" "root",
    FsCurrent: "fs_struct" "pwd",
    FilesTable: "files_struct" "fdt",
    TableFiles: "fdtable" "fd",
    TableSize: "fdtable" "max_fds",
    FileInode: "file" "f_inode",
    FileMode: "file" "f_mode",
    FilePath: "file" "f_path",
    FilePosition: "file" "f_pos",
    PathMount: "path" "mnt",
    PathDentry: "path" "dentry",
    MountVfs: "mount" "mnt",
    MountRoot: "mount" "mnt.mnt_root",
    MountParent: "mount" "mnt_parent",
    MountPoint: "mount" "mnt_mountpoint",
    DentryParent: "dentry" "d_parent",
    DentryName: "dentry" "d_name.name",
    DentryNameLength: "dentry" "d_name.len",
    DentryShortName: "dentry" "d_shortname" | "d_iname",
    DentryAlias: "dentry" "d_alias" | "d_u.d_alias",
    InodeAliases: "inode" "i_dentry",
    InodeLinks: "inode" "i_nlink",
    InodeSize: "inode" "i_size",
    InodeMode: "inode" "i_mode",
    InodeModifiedSeconds: "inode" "i_mtime_sec" | "__i_mtime.tv_sec" | "i_mtime.tv_sec",
    InodeModifiedNanoseconds: "inode" "i_mtime_nsec" | "__i_mtime.tv_nsec" | "i_mtime.tv_nsec",
    ExecName: "linux_binprm" "filename",
    ExecInterpreter: "linux_binprm" "interp",
}
