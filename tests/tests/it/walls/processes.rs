//! Reaching other processes, their terminals, and the parts of the kernel that would get round a wall.

use agent_shim_tests::{Host, Machine, Run, built, cannot_run, is_alive, on_each, on_every_host};

use super::{only_the_walls_stop, the_walls_allow};

const FIRST_ABI_WITH_SCOPES: u32 = 6;

#[test]
fn outside_processes_cannot_be_signalled_where_the_kernel_can_stop_it() {
    on_every_host(|m| {
        let bystander = m.unwalled("echo ready; exec sleep 600").start();
        bystander.expect("ready");
        the_walls_allow(m, &["sleep 600 & kill $!"]);
        if m.host.abi() >= FIRST_ABI_WITH_SCOPES {
            m.run("kill -KILL $PPID; echo survived").succeeds().prints("survived");
            only_the_walls_stop(m, &[&format!("kill -KILL {}", bystander.pid())]);
            assert!(!bystander.finish().status.success());
        } else {
            assert!(is_alive(bystander.pid()));
        }
    });
}

#[test]
fn outside_processes_cannot_be_inspected() {
    on_every_host(|m| {
        let bystander = m
            .unwalled("exec 5> ~/its-file; echo ready; read line")
            .stdin(std::process::Stdio::piped())
            .start();
        bystander.expect("ready");
        let process = format!("/proc/{}", bystander.pid());
        only_the_walls_stop(
            m,
            &[&format!("grep -q HOME {process}/environ"), &format!("echo x > {process}/fd/5")],
        );
    });
}

#[test]
fn io_uring_and_clone3_are_refused_and_threads_still_start() {
    // Hosts that imitate a lack of namespaces refuse clone3 themselves.
    on_each([Host::USER, Host::ROOT, Host::USER.with_abi(2)], |m| {
        only_the_walls_stop(m, &["attempt io_uring", "attempt clone3"]);
        the_walls_allow(m, &["attempt start-thread"]);
    });
}

#[test]
fn root_can_neither_mount_nor_load_bpf() {
    on_each([Host::ROOT, Host::ROOT.without_namespaces()], |m| {
        only_the_walls_stop(m, &["attempt bpf", "attempt mount_setattr"]);
    });
    on_each([Host::ROOT], |m| only_the_walls_stop(m, &["unshare --mount mount -t tmpfs none src"]));
}

#[test]
fn root_keeps_no_capability_that_gets_round_a_wall() {
    on_each([Host::ROOT, Host::ROOT.without_namespaces()], |m| {
        only_the_walls_stop(m, &["mknod device c 1 3", "unshare --uts true"]);
    });
}

#[test]
#[cfg(target_arch = "x86_64")]
fn calls_of_the_32_bit_abi_are_refused() {
    let m = Machine::new();
    m.add_program(built("attempt"));
    let kernel_has_them = m.sh("attempt 32-bit-call").status.success();
    if !kernel_has_them {
        return cannot_run("this kernel has no 32-bit system calls");
    }
    only_the_walls_stop(&m, &["attempt 32-bit-call"]);
}

#[test]
fn nothing_can_be_typed_into_the_operators_terminal() {
    // Where the kernel has legacy TIOCSTI off, only root can do it even without walls.
    on_each([Host::ROOT, Host::ROOT.without_namespaces(), Host::USER], |m| {
        m.add_program(built("attempt"));
        let script = "attempt type-into-terminal; echo status $?";
        m.terminal(&mut m.walled(script)).expect("status 1");
        if m.uid() == 0 {
            m.terminal(&mut m.unwalled(script)).expect("status 0");
        }
    });
}

#[test]
fn with_seals_the_operators_other_terminals_cannot_be_opened() {
    if !Host::USER.has_seals() {
        return cannot_run("this kernel gives ordinary users no namespaces");
    }
    on_each([Host::USER, Host::ROOT], |m| {
        let mut other = m.terminal(&mut m.unwalled("tty; read line"));
        only_the_walls_stop(m, &[&format!("attempt open-terminal {}", other.expect("\r\n"))]);
    });
}
