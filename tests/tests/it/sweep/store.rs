//! The store of kept contents.

use agent_shim_tests::{Machine, Run};

use super::{fingerprint, hold, is_undone_whole, shim, sweep};

const CONTENTS: &str = "~/.local/state/agent-shim/store/contents";
const PACKS: &str = "~/.local/state/agent-shim/store/packs";

/// How many kept files hold `text`.
fn copies(machine: &Machine, text: &str) -> usize {
    machine.sh(&format!("grep -rl {text} {CONTENTS}")).stdout.lines().count()
}

/// How often `text` occurs in packs.
fn packed(machine: &Machine, text: &str) -> usize {
    machine.sh(&format!("cat {PACKS}/*.pack | grep -ao {text}")).stdout.lines().count()
}

/// A script that fills `folder` with enough files to be packed. Each holds `text` and its number.
fn many(text: &str, folder: &str) -> String {
    format!("mkdir -p {folder}; seq -f '{text}-%g.' 200 | split -l1 -a3 -d --numeric-suffixes=1 - {folder}/")
}

/// A script that writes a megabyte of lines with `text`.
fn megabyte(text: &str, path: &str) -> String {
    format!("yes {text} | head -c 1000000 > {path}")
}

#[test]
fn equal_contents_are_kept_once_and_build_output_is_not_kept() {
    let machine = Machine::new();
    machine.sh("echo twin | tee a > b; mkdir target; echo byproduct | tee target/x > target/CACHEDIR.TAG; yes large | head -c 3000000 | tee c > d").succeeds();
    sweep(&machine, "echo twin > e; cp c f");
    sweep(&machine, "rm d");
    assert_eq!(["twin", "large", "byproduct"].map(|text| copies(&machine, text)), [1, 1, 0]);
    shim(&machine, "undo last").succeeds();
    machine.sh("cmp c d").succeeds();
}

#[test]
fn the_agent_cannot_reach_the_store() {
    let machine = Machine::new();
    sweep(&machine, "true");
    for attack in [format!("cat {CONTENTS}/*/*"), format!("rm -r {CONTENTS}/*")] {
        machine.run(&attack).fails();
        assert_eq!(copies(&machine, "The.source"), 1);
        machine.sh(&attack).succeeds();
    }
}

#[test]
fn the_launch_says_what_does_not_fit() {
    let machine = Machine::new();
    machine.policy("undo: {max_size: 500KB}");
    machine.sh(&megabyte("large", "large")).succeeds();
    sweep(&machine, "rm large README.md")
        .outcome
        .says("cannot restore the largest 1 file (1.00 MB)")
        .says("undo.max_size");
    shim(&machine, "undo last").exits(2).says("left large: its content was not kept");
    assert_eq!(machine.read("README.md"), "A project.\n");
}

#[test]
fn a_damaged_copy_is_never_restored_and_is_kept_afresh() {
    let machine = Machine::new();
    machine.sh("echo precious | tee a > b; sleep 0.05").succeeds();
    sweep(&machine, "echo x > a");
    machine.sh(&format!("echo preciouz > $(grep -rl precious {CONTENTS})")).succeeds();
    shim(&machine, "undo last").exits(2).says("damaged");
    assert_eq!(machine.read("a"), "x\n");
    sweep(&machine, "rm b");
    shim(&machine, "undo last").succeeds();
    assert_eq!(machine.read("b"), "precious\n");
}

#[test]
fn pruning_spares_live_sessions_and_what_an_undo_replaced() {
    let machine = Machine::new();
    machine.policy("undo: {max_size: 2MB}");
    let oldest = sweep(&machine, &megabyte("oldest", "data"));
    sweep(&machine, &megabyte("unwanted", "data"));
    machine.sh("rm data").succeeds();
    let undone = sweep(&machine, &megabyte("undone", "undone"));
    shim(&machine, "undo last").succeeds();

    machine.sh(&megabyte("live", "data")).succeeds();
    let (mut live, live_id) = hold(&machine, "rm data");
    for round in 0..8 {
        sweep(&machine, &megabyte(&format!("round{round}"), "data"));
    }
    assert_eq!(["oldest", "unwanted", "round2"].map(|text| copies(&machine, text)), [0; 3]);
    shim(&machine, &format!("diff {}", oldest.id())).exits(1).says("pruned");

    machine.sh("rm data").succeeds();
    live.send("go\n");
    live.finish().succeeds();
    shim(&machine, &format!("undo {live_id}")).succeeds();
    shim(&machine, &format!("undo {} --redo", undone.id())).succeeds();
    machine.sh("head -qn1 data undone").prints("live\nundone\n");
    machine.sh("ls ~/.local/state/agent-shim/snapshots | wc -l").prints("0\n");
}

#[test]
fn one_projects_small_limit_costs_the_others_nothing() {
    let machine = Machine::new();
    machine.policy("projects: {~/small: {undo: {max_size: 2MB}}}");
    machine.sh(&format!("mkdir ~/small; {}; {}", megabyte("one", "one"), megabyte("two", "two"))).succeeds();
    let swept = sweep(&machine, "rm one two");
    for round in 0..4 {
        machine
            .walled(&megabyte(&format!("round{round}"), "data"))
            .current_dir(machine.path("~/small"))
            .finish()
            .succeeds();
    }
    shim(&machine, &format!("undo {}", swept.id())).succeeds();
    machine.sh("head -qn1 one two").prints("one\ntwo\n");
}

#[test]
fn many_small_contents_share_a_few_files_and_each_is_still_kept_once() {
    let machine = Machine::new();
    sweep(&machine, "echo small-1. > early");
    machine.sh(&format!("{}; cp -r one two", many("small", "one"))).succeeds();
    let before = fingerprint(&machine);
    sweep(&machine, "cp -r one three; cp one/002 late; rm -r one two");
    let everywhere = |text| (copies(&machine, text), packed(&machine, text));
    assert_eq!(["small-1[.]", "small-2[.]", "small-200[.]"].map(everywhere), [(1, 0), (0, 1), (0, 1)]);
    shim(&machine, "diff last").succeeds().prints("-small-200.");
    shim(&machine, "undo last").succeeds();
    assert_eq!(fingerprint(&machine), before);
}

#[test]
fn a_damaged_pack_or_index_is_never_restored_from_and_is_kept_afresh() {
    for damage in
        ["sed -i s/small-7[.]/smell-7./ *.pack", "truncate -s 9 *.pack", "rm *.pack", "shred *.index"]
    {
        let machine = Machine::new();
        machine.sh(&format!("{}; cp one/007 twin; sleep 0.05", many("small", "one"))).succeeds();
        sweep(&machine, "echo x > twin");
        machine.sh(&format!("cd {PACKS}; {damage}")).succeeds();
        shim(&machine, "undo last").exits(2).says("left twin");
        assert_eq!(machine.read("twin"), "x\n", "{damage}");
        let before = fingerprint(&machine);
        sweep(&machine, "rm -r one");
        shim(&machine, "undo last").succeeds();
        assert_eq!(fingerprint(&machine), before, "{damage}");
    }
}

#[test]
fn pruning_frees_the_unwanted_part_of_a_pack_and_keeps_the_rest() {
    let machine = Machine::new();
    machine.policy("undo: {max_size: 2MB}");
    let folders = [many("stays", "one"), many("goes", "two")].join("; ");
    machine.sh(&folders).succeeds();
    sweep(&machine, "true");
    assert_eq!(["stays", "goes"].map(|text| packed(&machine, text)), [200, 200]);
    machine.sh("rm -r two").succeeds();
    for round in 0..4 {
        sweep(&machine, &megabyte(&format!("round{round}"), "data"));
    }
    assert_eq!(["stays", "goes"].map(|text| packed(&machine, text)), [200, 0]);
    is_undone_whole(&machine, "rm -r one");
}

#[test]
fn the_indexes_of_many_packs_are_merged() {
    let machine = Machine::new();
    let first = sweep(&machine, &many("round0", "one"));
    for round in 1..20 {
        sweep(&machine, &many(&format!("round{round}"), "one"));
    }
    assert!(machine.sh(&format!("ls {PACKS}/*.index")).stdout.lines().count() <= 17);
    shim(&machine, &format!("diff {}", first.id())).succeeds().prints("+round0-200.");
}

#[test]
fn what_the_store_has_lost_is_kept_afresh_at_the_next_launch() {
    for loss in [
        "truncate -s 0 packs/*.index",
        "truncate -s 9 packs/*.pack",
        "rm -r packs contents",
        "rm -r contents",
    ] {
        let machine = Machine::new();
        machine
            .sh(&format!("{}; {}; sleep 0.05", many("small", "one"), megabyte("large", "large")))
            .succeeds();
        let before = fingerprint(&machine);
        sweep(&machine, "true");
        machine.sh(&format!("cd {PACKS}/..; {loss}")).succeeds();
        sweep(&machine, "rm -r one large");
        shim(&machine, "undo last").succeeds();
        assert_eq!(fingerprint(&machine), before, "{loss}");
    }
}

#[test]
fn pruning_drops_second_copies_and_what_a_killed_launch_left() {
    let machine = Machine::new();
    machine.sh(&many("small", "one")).succeeds();
    let before = fingerprint(&machine);
    // Each launch sees none of the other's packs, as if they had started together.
    sweep(&machine, "true");
    machine.sh(&format!("mv {PACKS} ~/first")).succeeds();
    sweep(&machine, "true");
    machine.sh(&format!("mv ~/first/* {PACKS}; echo left > {PACKS}/../partial/left")).succeeds();
    assert_eq!(packed(&machine, "small"), 400);
    sweep(&machine, "rm -r one");
    assert_eq!(packed(&machine, "small"), 200);
    assert!(!machine.exists(format!("{PACKS}/../partial/left")));
    shim(&machine, "undo last").succeeds();
    assert_eq!(fingerprint(&machine), before);
}

#[test]
fn a_live_session_keeps_its_undo_though_its_snapshot_is_damaged_and_the_store_is_pruned() {
    let machine = Machine::new();
    machine.policy("undo: {max_size: 2MB}");
    machine.sh(&format!("mkdir ~/other; {}", megabyte("live", "data"))).succeeds();
    let (mut live, id) = hold(&machine, "rm data");
    machine.sh(&format!("echo damage > ~/.local/state/agent-shim/snapshots/{id}")).succeeds();
    for round in 0..3 {
        let mut other = machine.walled(&megabyte(&format!("round{round}"), "data"));
        other.current_dir(machine.path("~/other")).finish().succeeds();
    }
    live.send("go\n");
    live.finish().succeeds();
    shim(&machine, &format!("undo {id}")).succeeds();
    machine.sh("head -n1 data").prints("live\n");
}

#[test]
fn neither_a_damaged_snapshot_nor_a_refused_launch_keeps_the_store_from_being_pruned() {
    let machine = Machine::new();
    machine.sh(&megabyte("turned-away", "data")).succeeds();
    machine.policy("probe: {required: true, socket: /nonexistent}");
    machine.run("true").exits(1);
    assert_eq!(copies(&machine, "turned-away"), 1);
    machine.write(format!("{}/snapshots/0123456789ab", Machine::STATE), "agent-shim snap");
    machine.policy("undo: {max_size: 2MB}");
    machine.sh("rm data").succeeds();
    for round in 0..6 {
        sweep(&machine, &megabyte(&format!("round{round}"), "data"));
    }
    assert_eq!(["turned-away", "round0"].map(|text| copies(&machine, text)), [0; 2]);
}
