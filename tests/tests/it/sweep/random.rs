//! Random edits through `run`, `diff` and `undo`.

use agent_shim_tests::Machine;
use fastrand::Rng;

use super::{fingerprint, shim, sweep};

const NAMES: [&str; 5] = ["a", "b", "c d", "é", "a.b"];

fn path(random: &mut Rng) -> String {
    let names: Vec<_> = (0..random.usize(1..=3)).map(|_| NAMES[random.usize(..NAMES.len())]).collect();
    format!("'tree/{}'", names.join("/"))
}

/// A script of edits, any of which may fail. With `portable`, only those that git can carry.
fn edits(random: &mut Rng, portable: bool) -> String {
    let count = random.usize(10..40);
    some_edits(random, portable, count)
}

pub fn some_edits(random: &mut Rng, portable: bool, count: usize) -> String {
    let mut script = String::from("mkdir -p tree; exec 2> /dev/null\n");
    for _ in 0..count {
        let (one, other, number) = (path(random), path(random), random.u8(1..60));
        let step = match random.u8(..if portable { 11 } else { 16 }) {
            0 | 1 => format!("seq {number} 70 > {one}"),
            2 => format!("printf 'ragged{number}' >> {one}"),
            3 => format!("printf '\\0{number}' 1<> {one}"),
            4 => format!("sed -i '/{}/d' {one}", number % 10),
            5 => format!("rm -rf {one}"),
            6 => format!("mv -T {one} {other}"),
            7 => format!("rm -rf {one}; ln -s nowhere{number} {one}"),
            8 => format!("test -f {one} && chmod +x {one}"),
            9 => format!("rm -f {one}; mkdir -p {one}; seq {number} > {one}/a"),
            10 => format!(": > {one}"),
            11 => format!("mkdir -p {one}"),
            12 => format!("chmod {} {one}", ["700", "555", "1777", "2750"][usize::from(number % 4)]),
            13 => format!("ln {one} {other}"),
            14 => format!("mkfifo {one}.pipe"),
            _ => format!(
                "test -f {one} && touch -r {one} $TMPDIR/t && printf X 1<> {one} && touch -r $TMPDIR/t {one}"
            ),
        };
        // The last test keeps a write from going through a dangling link.
        script += &format!("(test ! -L {one} || rm {one}; {step}) || true\n");
    }
    script
}

#[test]
fn undo_gets_the_first_tree_back_and_redo_the_second() {
    for seed in 0..4 {
        let (machine, mut random) = (Machine::new(), Rng::with_seed(seed));
        machine.sh(&edits(&mut random, false)).succeeds();
        for round in 0..4 {
            let before = fingerprint(&machine);
            sweep(&machine, &edits(&mut random, false)).is_clean();
            let after = fingerprint(&machine);
            assert_ne!(after, before, "seed {seed}, round {round}");
            shim(&machine, "undo last").succeeds();
            assert_eq!(fingerprint(&machine), before, "seed {seed}, round {round}");
            shim(&machine, "undo last --redo").succeeds();
            assert_eq!(fingerprint(&machine), after, "seed {seed}, round {round}");
        }
    }
}

#[test]
fn the_patch_turns_the_first_tree_into_the_second() {
    let (machine, mut random) = (Machine::new(), Rng::with_seed(9));
    let drop_empty_folders = "find tree -type d -empty -delete";
    for round in 0..12 {
        sweep(&machine, &format!("{}{drop_empty_folders}", edits(&mut random, true))).is_clean();
        let after = fingerprint(&machine);
        shim(&machine, "undo last").succeeds();
        machine.sh("agent-shim diff last | git apply --allow-empty").succeeds();
        assert_eq!(fingerprint(&machine), after, "round {round}");
    }
}
