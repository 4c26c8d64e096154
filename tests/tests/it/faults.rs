//! Whatever breaks, there is never an agent without walls, nor a clean verdict that was not earned.

use std::time::Duration;

use agent_shim_tests::{
    Host, Machine, Mode, Run, Signal, in_both_modes, is_alive, on_each, send_signal, wait_until,
};
use rustix::process::{Pid, kill_process};

const SCOPE: &str = "task: Fix the source\nwrite: [src/]\n";

/// Keeps every other writer out of the trail until it is dropped.
fn lock_trail(m: &Machine) -> rusqlite::Connection {
    let trail = m.open_trail();
    trail.execute_batch("BEGIN IMMEDIATE").unwrap();
    trail
}

fn wait_until_quiet(m: &Machine) {
    wait_until("the watchers to end", || m.watchers().is_empty() && m.guardians().is_empty());
}

/// The next launch sweeps the lost session, and finds the stray file that it wrote.
#[track_caller]
fn the_stray_file_is_found_later(m: &Machine) {
    let lost = m.wait_for_session("lost");
    assert_ne!(lost["verdict"], "clean");
    m.run("true").says("stray");
    let violations = m.events("violation");
    assert!(matches!(&violations[..], [event] if event["session"] == lost["id"]), "{violations:?}");
}

#[test]
fn killing_the_shim_or_the_watcher_at_any_moment_of_a_launch_leaves_no_agent_unwalled_or_off_record() {
    in_both_modes(|m, mode| {
        let launch = |number| m.launch(mode, &format!("echo x > ~/escaped; : > ran-{number}")).start();
        let started = std::time::Instant::now();
        launch(0).finish().succeeds();
        let whole_launch = started.elapsed();
        wait_until_quiet(m);

        let (mut random, mut kills) = (fastrand::Rng::with_seed(9), 0);
        for number in 1..=30 {
            let rows = m.sessions().len();
            let shim = launch(number);
            std::thread::sleep(whole_launch.mul_f64(random.f64()));
            if let Some(victim) = random.choice(m.watchers()) {
                // It may have ended by itself since.
                kills +=
                    usize::from(kill_process(Pid::from_raw(victim as i32).unwrap(), Signal::KILL).is_ok());
            }
            let outcome = shim.finish();
            wait_until_quiet(m);
            wait_until("no row to be active", || m.sessions().iter().all(|row| row["state"] != "active"));
            assert!(!m.exists("~/escaped"), "{outcome}");
            assert!(!m.exists(format!("ran-{number}")) || m.sessions().len() == rows + 1, "{outcome}");
        }
        assert!(kills > 0);
        launch(31).finish().succeeds();
        m.sh("echo x > ~/escaped").succeeds();
    });
}

#[test]
fn an_agent_that_outlives_its_watcher_is_still_walled_and_is_swept_at_the_next_launch() {
    in_both_modes(|m, mode| {
        m.write("AGENT_SCOPE.yaml", SCOPE);
        let (mut agent, pid) = m.start_waiting_agent(mode);
        agent.send("echo x > stray; echo written\n");
        agent.expect("written");
        m.kill_watcher();
        if mode == Mode::Exec {
            agent.send("echo x > ~/escaped; echo tried\n");
            agent.expect("tried");
        }
        agent.finish();
        wait_until("the agent to end", || !is_alive(pid));
        assert!(!m.exists("~/escaped"));
        the_stray_file_is_found_later(m);
    });
}

#[test]
fn a_watcher_killed_before_it_recorded_the_sweep_leaves_a_session_that_is_swept_again() {
    in_both_modes(|m, mode| {
        m.write("AGENT_SCOPE.yaml", SCOPE);
        let (mut agent, pid) = m.start_waiting_agent(mode);
        let lock = lock_trail(m);
        agent.send("echo x > stray; exit\n");
        wait_until("the agent to end", || !is_alive(pid));
        m.kill_watcher();
        drop(lock);
        the_stray_file_is_found_later(m);
    });
}

#[test]
fn a_launch_waits_for_a_trail_that_is_briefly_locked() {
    in_both_modes(|m, mode| {
        m.run("true").succeeds();
        let lock = lock_trail(m);
        let shim = m.launch(mode, "echo started").start();
        std::thread::sleep(Duration::from_millis(300));
        assert_eq!(shim.stdout(), "", "the agent started before its row was open");
        drop(lock);
        shim.finish().succeeds().prints("started");
    });
}

#[test]
fn a_trail_that_stays_locked_refuses_the_launch() {
    let m = Machine::new();
    m.run("true").succeeds();
    let _lock = lock_trail(&m);
    m.run("echo agent-ran").exits(1).says("trail").never_shows("agent-ran");
}

#[test]
fn a_damaged_trail_refuses_the_launch_and_is_kept() {
    in_both_modes(|m, mode| {
        let (trail, damage) = (format!("{}/trail.db", Machine::STATE), "not a database".repeat(1000));
        m.write(&trail, &damage);
        for _ in 0..20 {
            m.launch(mode, "echo agent-ran").finish().exits(1).says("trail.db").never_shows("agent-ran");
        }
        wait_until_quiet(m);
        m.sh("ls -A $TMPDIR | wc -l").prints("0\n");
        m.shim(["sessions"]).finish().exits(1).says("trail.db");
        assert!(m.read(&trail) == damage);
    });
}

/// Runs `script` with the state folder on a small disk of its own, which `fill` fills.
fn on_a_small_disk(m: &Machine, script: &str) -> agent_shim_tests::Outcome {
    let disk = m.mkdir("~/.local/state").display().to_string();
    let fill = format!("fill() {{ cat /dev/zero > {disk}/filler 2> /dev/null; }}");
    let script = format!("mount -t tmpfs -o size=4m none {disk} || exit; {fill}; {script}");
    m.command("unshare").args(["--mount", "sh", "-c", &script]).finish()
}

#[test]
fn a_full_disk_refuses_the_launch_until_there_is_room_again() {
    on_each([Host::ROOT], |m| {
        let script = "agent-shim run -- true; fill; agent-shim run -- echo agent-ran; echo status $?
                      : > ~/.local/state/filler; agent-shim run -- echo room";
        assert_eq!(on_a_small_disk(m, script).succeeds().stdout, "status 1\nroom\n");
    });
}

#[test]
fn a_disk_that_fills_during_the_run_does_not_hide_a_violation() {
    on_each([Host::ROOT], |m| {
        m.write("AGENT_SCOPE.yaml", SCOPE);
        let script = "mkfifo ~/go
            { agent-shim run -- sh -c 'echo ready; read line < ~/go; echo x > stray'; echo $? > ~/status; } |
            { read line; fill; echo > ~/go; }";
        on_a_small_disk(m, script).says("stray");
        assert_eq!(m.read("~/status"), "2\n");
    });
}

#[test]
fn kept_contents_leave_room_on_the_disk_for_the_record() {
    // Those in packs, and those with a file each.
    for size in ["32K", "300K"] {
        on_each([Host::ROOT], |m| {
            let make =
                |folder| format!("mkdir {folder}; head -c 8M /dev/urandom | split -b {size} - {folder}/");
            m.sh(&make("data")).succeeds();
            let script = format!(
                "agent-shim run -- sh -c 'rm -r data; {}'; echo status $?
                 agent-shim diff last --stat | grep -c 'data/aa'; agent-shim run -- echo again",
                make("more")
            );
            let outcome = on_a_small_disk(m, &script).says("undo cannot restore").says("nearly full");
            assert_eq!(outcome.stdout, "status 0\n1\nagain\n", "{outcome}");
        });
    }
}

#[test]
fn changes_that_could_not_be_recorded_can_be_undone_once_there_is_room() {
    let m = Machine::new();
    m.run("true").succeeds();
    let records = format!("{}/store/records", Machine::STATE);
    m.chmod(&records, 0o500);
    m.run("rm README.md").succeeds().says("cannot record the changes");
    m.shim(["undo", "last"]).finish().exits(1).says("cannot record the changes");
    m.chmod(&records, 0o700);
    let id = m.sessions().pop().unwrap()["id"].as_str().unwrap().to_owned();
    m.run("true").succeeds();
    m.shim(["diff", &id]).finish().succeeds().says("swept later");
    m.shim(["undo", &id]).finish().succeeds().says("swept later").says("at the same time");
    assert_eq!(m.read("README.md"), "A project.\n");
    m.sh(&format!("ls {}/snapshots | wc -l", Machine::STATE)).prints("0\n");
}

#[test]
fn a_worktree_that_is_deleted_or_replaced_during_the_run_is_not_clean() {
    for fate in ["rm -rf ~/project", "mv ~/project ~/moved && mkdir ~/project"] {
        let m = Machine::new();
        let (agent, _) = m.start_waiting_agent(Mode::Supervise);
        m.sh(fate).succeeds();
        agent.finish().exits(2);
        m.mkdir("~/project");
        assert_ne!(m.wait_for_session("ended")["verdict"], "clean");
    }
}

#[test]
fn a_worktree_that_is_deleted_during_the_sweep_is_not_clean() {
    for delay in [0, 2, 8] {
        let m = Machine::new();
        m.write("AGENT_SCOPE.yaml", SCOPE);
        m.sh("for n in $(seq 30); do mkdir $n; (cd $n; seq 100 | split -l1); done").succeeds();
        let (mut agent, pid) = m.start_waiting_agent(Mode::Supervise);
        let held = m.hold_sweeps();
        agent.send("exit 0\n");
        wait_until("the agent to end", || !is_alive(pid));
        m.sh("rm README.md").succeeds();
        let removal = m.unwalled("rm -rf ~/project").start();
        std::thread::sleep(Duration::from_millis(delay));
        drop(held);
        agent.finish().exits(2).never_shows("panicked");
        removal.finish().succeeds();
        m.mkdir("~/project");
        assert_ne!(m.wait_for_session("ended")["verdict"], "clean");
    }
}

#[test]
fn a_watcher_killed_during_the_sweep_leaves_a_session_that_is_swept_again() {
    in_both_modes(|m, mode| {
        m.write("AGENT_SCOPE.yaml", SCOPE);
        let (mut agent, pid) = m.start_waiting_agent(mode);
        let held = m.hold_sweeps();
        agent.send("echo x > stray; exit\n");
        wait_until("the agent to end", || !is_alive(pid));
        m.kill_watcher();
        drop(held);
        the_stray_file_is_found_later(m);
    });
}

#[test]
fn a_worktree_that_keeps_changing_during_the_sweep_does_not_hide_a_violation() {
    let m = Machine::new();
    m.write("AGENT_SCOPE.yaml", SCOPE);
    let churn =
        "while :; do mkdir -p src/a/b; echo x > src/a/b/c; rm -r src/a; ln -s .. src/a; rm src/a; done";
    let _churn = m.unwalled(churn).start();
    for number in 0..10 {
        m.run(&format!("echo x > stray-{number}")).exits(2).says(&format!("stray-{number}"));
    }
}

#[test]
fn stop_ends_every_process_of_a_session_and_of_no_other() {
    in_both_modes(|m, mode| {
        let (mut agent, pid) = m.start_waiting_agent(mode);
        let id = m.wait_for_session("active")["id"].as_str().unwrap().to_owned();
        let (_other, other_pid) = m.start_waiting_agent(mode);
        agent.send("trap '' TERM HUP; setsid sleep 600 & echo child $! started\n");
        agent.expect("started");
        let child = agent.stdout().split(' ').nth(1).unwrap().parse().unwrap();
        m.shim(["stop", &id]).finish().succeeds();
        assert_eq!(m.wait_for_session("ended")["id"], id);
        assert_eq!([pid, child, other_pid].map(is_alive), [false, false, true]);
        send_signal(other_pid, Signal::KILL);
    });
}

#[test]
fn hundreds_of_launches_leave_no_process_or_temporary_file_behind() {
    let m = Machine::new();
    // Each session has its record for `undo`. The caches have a folder for each that ran at the same time.
    let kept = "-name 'trail.db*' -o -path '*/store/*records/*' -o -path '*/store/steps/*' -o -path '*/.cache/agent-shim/*'";
    let files = || m.sh(&format!("find ~ $TMPDIR {kept} -o -print | sort")).stdout;
    for mode in Mode::BOTH {
        m.launch(mode, "true").finish().succeeds();
    }
    wait_until_quiet(&m);
    let before = files();
    std::thread::scope(|scope| {
        for mode in Mode::BOTH {
            let m = &m;
            scope.spawn(move || {
                (1..100).for_each(|_| drop(m.launch(mode, ": > $TMPDIR/x").finish().succeeds()))
            });
        }
    });
    wait_until_quiet(&m);
    assert_eq!(files(), before);
    assert!(m.sh("find ~/.cache").stdout.lines().count() < 100);
    let sessions = m.sessions();
    assert_eq!(sessions.len(), 200);
    assert!(sessions.iter().all(|session| session["state"] == "ended" && session["verdict"] == "clean"));
}
