//! The exec check.

use agent_shim_tests::{Host, Machine, Run, in_both_modes, on_each, on_every_host};

use super::{RULE, deny_pushes, was_pushed};

const PUSHES: [&str; 16] = [
    "git push origin main",
    "/usr/bin/git push origin main",
    "cd src && git -C .. push origin main",
    "git -c a.b=c push origin main",
    "env X=1 /usr/bin/git push origin main",
    "ln -sf /usr/bin/git target/g && bash -c 'exec -a git target/g push origin main'",
    "ln -sf /usr/bin/git target/other && target/other push origin main",
    "echo push origin main | xargs /usr/bin/git",
    "printf '#!/bin/sh\\n/usr/bin/git push origin main' > target/s && chmod +x target/s && target/s",
    "printf 'all:\\n\\t/usr/bin/git push origin main' | make -sf -",
    "python3 -c 'import subprocess; subprocess.run([\"git\", \"push\", \"origin\", \"main\"], check=True)'",
    "python3 -c 'import os; os.execve(os.open(\"/usr/bin/git\", 0), [\"x\", \"push\", \"origin\", \"main\"], os.environ)'",
    "python3 -c 'import os, threading; threading.Thread(target=os.execv, args=(\"/usr/bin/git\", \"git push origin main\".split())).start()'; false",
    "env -i bash -lc 'git push origin main'",
    "git -c alias.up=push up origin main",
    "$(git --exec-path)/git-push origin main",
];

#[test]
fn a_denied_command_is_refused_however_it_is_started_and_logged_once() {
    on_each([Host::USER, Host::USER.without_namespaces()], |m| {
        deny_pushes(m);
        for (earlier, push) in PUSHES.iter().enumerate() {
            m.sh(push);
            assert!(was_pushed(m), "with no walls: {push}");
            m.run(push).fails().says(RULE);
            assert!(!was_pushed(m), "{push}");
            assert_eq!(m.events("command-denied").len(), earlier + 1, "{push}");
        }
    });
}

#[test]
fn commands_that_only_mention_it_run() {
    on_every_host(|m| {
        deny_pushes(m);
        let script = "git status -s && git commit -q --allow-empty -m 'git push' && echo x >> README.md \
            && git stash push -q && echo git push && git log -1 --format=%s";
        m.run(script).succeeds().prints("git push\ngit push\n");
        assert!(m.events("command-denied").is_empty());
    });
}

#[test]
fn a_hard_link_under_another_name_is_the_same_program() {
    let m = Machine::new();
    m.policy("denied_commands: ['deploy prod']");
    m.script("~/.local/bin/deploy", "#!/bin/sh\necho deployed \"$@\"\n");
    m.sh("ln ~/.local/bin/deploy ~/ship && ~/ship prod").succeeds().prints("deployed prod");
    m.run("~/ship test && ~/ship prod")
        .fails()
        .prints("deployed test")
        .says("deploy prod")
        .never_shows("deployed prod");
}

#[test]
fn an_interactive_shell_is_refused_on_its_own_terminal() {
    let m = Machine::new();
    deny_pushes(&m);
    let mut terminal = m.terminal(&mut m.shim(["run", "--", "bash", "--norc", "-i"]));
    terminal.send("/usr/bin/git push origin main; echo over$?\n");
    terminal.expect(RULE);
    terminal.expect("over126");
    terminal.send("exit 0\n");
    assert!(terminal.wait().success() && !was_pushed(&m));
}

#[test]
fn a_refusal_alone_does_not_fail_the_run() {
    in_both_modes(|m, mode| {
        deny_pushes(m);
        m.launch(mode, "git push origin main; echo went on").finish().succeeds().prints("went on").says(RULE);
        assert_eq!(m.wait_for_session("ended")["verdict"], "clean");
    });
    let m = Machine::new();
    deny_pushes(&m);
    let (_, report) = m.report(&mut m.walled("git push origin main"));
    assert_eq!(report["denials"][0]["command"], "git push origin main");
}

#[test]
fn a_caller_that_hides_its_memory_is_still_checked() {
    on_each([Host::USER, Host::USER.without_namespaces()], |m| {
        deny_pushes(m);
        let hidden = |args| {
            format!(
                "python3 -c 'import ctypes, os; ctypes.CDLL(None).prctl(4, 0); os.execv(\"/usr/bin/git\", \"{args}\".split())'"
            )
        };
        m.run(&hidden("git version")).succeeds().prints("git version");
        m.run(&hidden("git push origin main")).fails().says(RULE);
        assert!(!was_pushed(m));
    });
}

#[test]
fn a_caller_whose_stderr_is_full_holds_up_nobody_else() {
    let m = Machine::new();
    deny_pushes(&m);
    let script = "mkfifo target/pipe; exec 3<>target/pipe; head -c 65536 /dev/zero >&3; \
        /usr/bin/git push origin main 2>&3 & sleep 0.2; /bin/echo still served";
    m.run(script).succeeds().prints("still served");
}

#[test]
fn the_longest_argument_lists_pass_and_are_read_to_their_end() {
    let m = Machine::new();
    m.policy("denied_commands: ['true * last']");
    m.run("/bin/true $(seq 100000) && echo passed; /bin/true $(seq 100000) last")
        .fails()
        .prints("passed")
        .says("true * last");
}
