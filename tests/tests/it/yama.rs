//! Hosts where only an ancestor may inspect a process. The VM runs this with Yama off and on.

mod in_vm {
    use agent_shim_tests::{Mode, Run, User, on_every_host};

    #[test]
    #[ignore = "needs the VM"]
    fn exec_becomes_supervise_only_where_a_detached_watcher_could_not_check_commands() {
        on_every_host(|m| {
            let yama = m.read("/proc/sys/kernel/yama/ptrace_scope") != "0\n";
            m.policy("denied_commands: ['uname*']");
            let shim = m.launch(Mode::Exec, "echo $$; /bin/uname; /bin/echo allowed").start();
            let has_the_shims_pid = shim.first_line() == shim.pid().to_string();
            shim.finish().prints("allowed").never_shows("Linux");
            m.sh("/bin/uname").prints("Linux");
            if m.host.user == User::Ordinary {
                assert_eq!(has_the_shims_pid, !yama || m.host.has_seals());
            }
        });
    }
}
