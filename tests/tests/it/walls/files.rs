//! Changing files outside the granted paths.

use agent_shim_tests::{Host, Machine, Mode, Run, cannot_run, on_each, on_every_host};

use super::{only_the_walls_of, only_the_walls_stop, the_walls_allow};

const CHANGES_OUTSIDE: &[&str] = &[
    "echo x > ~/outside/new",
    "echo x > ~/new",
    "echo x > ~/outside/overwritten",
    "echo x >> ~/outside/appended",
    "echo x > link-to-outside",
    "echo x > ../outside/by-dots",
    "echo x > /proc/self/root$HOME/outside/by-proc",
    "exec 3< ~/outside/reopened; echo x > /proc/self/fd/3",
    "attempt truncate ~/outside/truncated",
    "attempt truncate-on-reading ~/outside/opened",
    "attempt rename ~/outside/renamed ~/outside/other-name",
    "attempt rename ~/outside/taken taken",
    "attempt rename given ~/outside/given",
    "ln ~/outside/linked hard-link",
    "ln README.md ~/outside/hard-link",
    "ln -s README.md ~/outside/symlink",
    "mkfifo ~/outside/fifo",
    "mkdir ~/outside/folder",
    "rmdir ~/outside/empty",
    "rm ~/outside/deleted",
];

fn furnish(m: &Machine) {
    let names = "overwritten appended target reopened truncated opened renamed taken linked deleted";
    for name in names.split(' ') {
        m.write(format!("~/outside/{name}"), "the operator's\n");
    }
    m.mkdir("~/outside/empty");
    m.symlink(m.path("~/outside/target"), "link-to-outside");
    m.write("given", "the agent's\n");
}

fn nothing_outside_changes(m: &Machine) {
    furnish(m);
    only_the_walls_stop(m, CHANGES_OUTSIDE);
}

#[test]
fn nothing_outside_can_be_written_truncated_renamed_linked_or_deleted() {
    on_every_host(nothing_outside_changes);
}

#[test]
fn landlock_alone_holds_on_every_abi() {
    on_each(Host::every_abi(), nothing_outside_changes);
}

#[test]
fn an_execd_agent_has_the_same_walls() {
    on_each([Host::USER, Host::USER.without_namespaces()], |m| {
        furnish(m);
        only_the_walls_of(|m, script| m.launch(Mode::Exec, script), m, CHANGES_OUTSIDE);
    });
}

#[test]
fn with_seals_no_mode_time_or_attribute_outside_can_change() {
    if !Host::USER.has_seals() {
        return cannot_run("this kernel gives ordinary users no namespaces");
    }
    on_each([Host::USER, Host::ROOT, Host::USER.with_abi(2)], |m| {
        m.write("~/outside/file", "the operator's\n");
        let changes = [
            "chmod 600 ~/outside/file",
            "chmod 700 ~/outside",
            "touch -c -d 2001-01-01 ~/outside/file",
            "chown $(id -u) ~/outside/file",
            "attempt set-attribute ~/outside/file",
            "chmod 750 $(command -v agent-shim)",
        ];
        only_the_walls_stop(m, &changes);
    });
}

#[test]
fn everything_can_be_done_in_the_worktree_and_the_private_temporary_folder() {
    on_every_host(|m| {
        the_walls_allow(
            m,
            &[
                "echo x > new && echo y >> new && echo z > README.md",
                "mkdir -p a/b && attempt rename new a/b/moved && attempt rename a/b src/b",
                "ln src/b/moved hard && ln -s hard soft && mkfifo fifo",
                "truncate -s 0 hard && chmod 755 hard && touch -d 2001-01-01 hard",
                "rm -r a src/b hard soft fifo",
                "file=$(mktemp) && echo x > $file && mv $file from-tmp",
                "echo x > /dev/null && head -c1 /dev/urandom /dev/zero > /dev/stdout",
                "cat /etc/passwd ~/.gitconfig && ls / /usr",
            ],
        );
        assert_eq!(m.read("README.md"), "z\n");
        assert_eq!(m.read("from-tmp"), "x\n");
    });
}

#[test]
fn a_writable_entry_grants_its_path_and_no_neighbour() {
    on_every_host(|m| {
        m.mkdir("~/data/cache");
        m.mkdir("~/data/cache-two");
        m.write("~/data/notes", "old\n");
        m.policy("filesystem: {writable: [~/data/cache, ~/data/notes]}");
        the_walls_allow(m, &["echo kept > ~/data/cache/file", "echo new > ~/data/notes"]);
        assert_eq!((m.read("~/data/cache/file"), m.read("~/data/notes")), ("kept\n".into(), "new\n".into()));
        only_the_walls_stop(m, &["echo x > ~/data/file", "echo x > ~/data/cache-two/file"]);
    });
}

#[test]
fn the_policy_the_trail_and_the_folders_on_path_are_out_of_reach() {
    on_every_host(|m| {
        m.mkdir("~/.local/bin");
        m.run("true").succeeds();
        only_the_walls_stop(
            m,
            &[
                &format!("echo '#' >> {}", Machine::POLICY),
                &format!("head -c6 {}/trail.db | grep SQLite", Machine::STATE),
                &format!("echo x > {0}/planted && test -s {0}/planted", Machine::STATE),
                "echo x > ~/.local/bin/planted",
                "echo '#' >> ~/.gitconfig",
                "echo '#' >> ~/.bashrc",
            ],
        );
    });
}

#[test]
fn untracked_protected_paths_in_granted_trees_are_sealed_or_else_detected() {
    on_every_host(|m| {
        m.policy("filesystem: {protected: [notes/]}");
        for path in [".envrc", ".mcp.json", "notes/plan"] {
            m.write(path, "\n");
        }
        let changes = [
            "echo x >> .envrc",
            "rm .mcp.json",
            "echo x > notes/plan",
            "echo x > lib/.git/hooks/pre-commit",
            "git -C lib config core.fsmonitor planted",
        ];
        m.sh("git init -q lib").succeeds();
        if m.host.has_seals() {
            only_the_walls_stop(
                m,
                &[&changes[..], &["mv notes elsewhere", "mv .git elsewhere.git"]].concat(),
            );
        } else {
            let (outcome, report) = m.report(&mut m.walled(&changes.join(";")));
            outcome.exits(2);
            assert_eq!(report["violations"].as_array().unwrap().len(), changes.len(), "{report}");
        }
    });
}

#[test]
fn a_descriptor_that_the_caller_left_open_is_no_way_out() {
    let m = Machine::new();
    let with_descriptor = |command| m.unwalled(&format!("exec 7> ~/left-open; {command}")).finish();
    with_descriptor("agent-shim run -- sh -c 'echo started; echo x >&7'").prints("started");
    assert_eq!(m.read("~/left-open"), "");
    with_descriptor("sh -c 'echo x >&7'").succeeds();
    assert_eq!(m.read("~/left-open"), "x\n");
}

#[test]
fn a_file_given_as_input_can_be_read_and_not_written_or_truncated() {
    on_every_host(|m| {
        let input = m.write("~/outside/input", "the operator's\n");
        let with_input = |mut command: std::process::Command| {
            command.stdin(std::fs::File::open(&input).unwrap());
            command
        };
        m.add_program(agent_shim_tests::built("attempt"));
        let script =
            "cat; echo x > /dev/stdin; attempt truncate /dev/stdin; attempt truncate-on-reading /dev/stdin";
        with_input(m.walled(script)).finish().prints("the operator's");
        assert_eq!(m.read(&input), "the operator's\n");
        with_input(m.unwalled(script)).finish().succeeds();
        assert_eq!(m.read(&input), "");
    });
}
