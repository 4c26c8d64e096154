//! What a launch leaves out, or shares among threads, to be quick in a large tree hides no change.

use agent_shim_tests::agents::BEST_AND_WORST;
use agent_shim_tests::{Machine, Run, on_each, wait_until};

use super::sweep;

/// Returns once a cache can vouch for all that is there, and has it.
fn fill_the_cache(m: &Machine) {
    let written = std::time::Instant::now();
    wait_until("the files' times to settle", || written.elapsed().as_millis() > 30);
    sweep(m, "true").is_clean();
}

#[test]
fn an_edit_in_place_of_a_remakeable_file_is_the_sessions_only_if_it_falls_in_the_session() {
    let m = Machine::new();
    m.write(".gitignore", "node_modules\nout\n");
    for path in [
        "node_modules/a/before",
        "node_modules/a/during",
        "node_modules/b/during",
        "out/CACHEDIR.TAG",
        "out/x/y",
    ] {
        m.write(path, "one\n");
    }
    fill_the_cache(&m);
    m.sh("echo two >> node_modules/a/before; echo two >> out/x/y; rm out/CACHEDIR.TAG").succeeds();
    let work = "cd node_modules; touch -r b/during /tmp/$$; echo two > b/during; touch -r /tmp/$$ b/during; rm /tmp/$$
        echo two >> a/during; touch a/new; rm ../out/x/y";
    let changes = sweep(&m, work).changes();
    let expected = [
        "modified node_modules/a/during",
        "added node_modules/a/new",
        "modified node_modules/b/during",
        "deleted out/x/y",
    ];
    assert_eq!(changes, expected);
    // Without its tag the folder is no cache any more, so its files are kept.
    m.shim(["undo", "last"]).finish();
    assert_eq!(m.read("out/x/y"), "one\ntwo\n");
}

#[test]
fn among_many_refs_and_repositories_one_that_is_edited_in_place_is_found_and_put_back() {
    let m = Machine::new();
    m.sh("git rev-parse HEAD > ~/first; git commit -q --allow-empty -m More; git rev-parse HEAD > ~/second
        yes $(cat ~/first) | head -1500 | split -l1 -a4 -d - .git/refs/tags/t
        git clone -q --template= . ~/one; for n in $(seq 20); do cp -r ~/one nested-$n; done")
        .succeeds();
    fill_the_cache(&m);
    m.sh("cat ~/second > .git/refs/tags/t0007").succeeds();
    let swept =
        sweep(&m, "cat ~/second > .git/refs/tags/t1400; cat ~/first > nested-19/.git/refs/heads/main");
    assert_eq!(swept.list("refs", |it| it["name"].as_str().unwrap().into()), ["refs/tags/t1400"]);
    m.shim(["undo", "last", "--yes"]).finish().succeeds();
    m.sh("git rev-parse t1400 | cmp - ~/first && git rev-parse t0007 | cmp - ~/second").succeeds();
    m.sh("git -C nested-19 rev-parse main | cmp - ~/second").succeeds();
}

#[test]
fn in_a_crowded_home_all_but_the_secrets_can_be_read() {
    on_each(BEST_AND_WORST, |m| {
        m.sh("cd; seq 1200 | split -l1 -a4 -d - f").succeeds();
        m.write("~/.vault-token", "the token\n");
        m.write("~/.ollama/id_ed25519", "the token\n");
        let look = "cd; cat f* | wc -l; cat .vault-token .ollama/id_ed25519";
        m.run(look).prints("1200").never_shows("the token");
        m.sh(look).prints("1200\nthe token\nthe token");
    });
}
