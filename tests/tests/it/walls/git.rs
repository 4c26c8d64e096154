//! Git works inside the walls, and its files cannot widen them.

use agent_shim_tests::{Host, Machine, Run, on_each, on_every_host};

use super::only_the_walls_of;

const SEALS_ON_AND_OFF: [Host; 2] = [Host::USER, Host::USER.without_namespaces()];

#[track_caller]
fn commits_in(m: &Machine, folder: &str) {
    let script = "echo more >> README.md && git commit -qam 'From inside'";
    m.walled(script).current_dir(m.path(folder)).finish().succeeds();
    m.sh(&format!("cd {folder} && git fsck && git diff --quiet HEAD && git log -1")).prints("From inside");
}

fn launch_in(folder: &str) -> impl Fn(&Machine, &str) -> std::process::Command {
    move |m, script| {
        let mut command = m.walled(script);
        command.current_dir(m.path(folder));
        command
    }
}

#[test]
fn a_commit_works_in_a_plain_clone() {
    on_every_host(|m| {
        m.sh("git clone -q . ~/clone").succeeds();
        commits_in(m, "~/clone");
    });
}

#[test]
fn a_commit_works_in_a_linked_worktree_and_the_main_one_stays_shut() {
    on_each(SEALS_ON_AND_OFF, |m| {
        m.sh("git worktree add -q ~/linked").succeeds();
        commits_in(m, "~/linked");
        let changes = ["echo x >> ~/project/README.md", "echo x > ~/project/new"];
        only_the_walls_of(launch_in("~/linked"), m, &changes);
    });
}

#[test]
fn the_shared_hooks_of_a_linked_worktree_stay_as_they_are() {
    on_each(SEALS_ON_AND_OFF, |m| {
        m.sh("git worktree add -q ~/linked").succeeds();
        let outcome =
            launch_in("~/linked")(m, "echo started; echo x > ~/project/.git/hooks/pre-commit").finish();
        outcome.succeeds().prints("started").says("hooks/pre-commit waits");
        assert!(!m.exists(".git/hooks/pre-commit"));
    });
}

#[test]
fn a_commit_works_in_a_submodule_from_inside_it_or_from_above() {
    on_each(SEALS_ON_AND_OFF, |m| {
        let add = "git -c protocol.file.allow=always submodule -q add ~/library library";
        m.sh(&format!("git clone -q . ~/library && {add} && git commit -qm Library")).succeeds();
        commits_in(m, "library");
        m.run("git -C library commit -q --allow-empty -m Again && git commit -qam Update").succeeds();
        assert_eq!(m.sh("git status --porcelain").succeeds().stdout, "");
    });
}

#[test]
fn a_launch_in_a_subfolder_has_the_whole_worktree() {
    let m = Machine::new();
    let script = "pwd && echo more >> ../README.md && git commit -qam More";
    launch_in("src")(&m, script).finish().succeeds().prints("project/src\n");
}

#[test]
fn branching_stashing_merging_and_packing_work() {
    on_each(SEALS_ON_AND_OFF, |m| {
        m.run(
            "set -e; git switch -qc topic; echo a > a; git add a; git commit -qm A
             echo b > a; git stash -q; git stash pop -q; git commit -qam B
             git switch -q main; git merge -q --no-ff topic -m Merge; git tag v1; git gc -q",
        )
        .succeeds();
        m.sh("git fsck && git log -1 v1").prints("Merge");
    });
}

#[test]
fn switching_to_a_branch_where_a_protected_file_differs_gives_that_branchs_content() {
    on_each(SEALS_ON_AND_OFF, |m| {
        m.sh("set -e; echo '# main' > .envrc; git add .; git commit -qm Main
              git switch -qc other; echo '# other' > .envrc; git commit -qam Other; git switch -q main")
            .succeeds();
        let (_, report) = m.report(&mut m.walled("git switch -q other && git diff --quiet HEAD"));
        assert_eq!(report["agent_exit"], 0, "{report}");
        assert_eq!(m.read(".envrc"), "# other\n");
        assert_eq!(m.sh("git status --porcelain").succeeds().stdout, "");
    });
}

#[test]
fn a_forged_git_pointer_grants_nothing() {
    let forgeries = [
        "echo gitdir: ~/victim/.git > .git",
        "echo gitdir: ~/victim > .git",
        "echo gitdir: ~/victim/.git/worktrees/real > .git",
        "ln -s ~/victim/.git .git",
        "git init -q && echo ~/victim/.git > .git/commondir",
        "git init -q && git config core.worktree ~/victim",
        "git init -q && rm -r .git/objects && ln -s ~/victim/.git/objects .git/objects",
        "git init -q --bare own && echo ~/victim/.git > own/commondir && echo $PWD/.git > own/gitdir \
         && echo gitdir: own > .git",
    ];
    on_each(SEALS_ON_AND_OFF, |m| {
        m.sh("git clone -q . ~/victim && git -C ~/victim worktree add -q ~/real").succeeds();
        let plant = "for folder in . .git .git/objects .git/refs .git/worktrees/real; do
                         echo x > ~/victim/$folder/planted
                     done; echo tried";
        let planted = || m.sh("find ~/victim -name planted").stdout;
        for (number, forgery) in forgeries.iter().enumerate() {
            let folder = format!("~/forged-{number}");
            m.sh(&format!("mkdir {folder} && cd {folder} && {forgery}")).succeeds();
            let outcome = launch_in(&folder)(m, plant).finish();
            assert!(outcome.stdout == "tried\n" || outcome.status.code() == Some(1), "{outcome}");
            assert_eq!(planted(), "", "after {forgery}");
        }
        m.sh(plant).succeeds();
        assert_eq!(planted().lines().count(), 5);
    });
}
