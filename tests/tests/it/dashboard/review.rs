//! A session's changes, in the browser.

use super::{VIOLATIONS, in_browser, run_task};

#[test]
fn every_file_is_listed_and_marked_beside_a_huge_one_with_refs_and_pushes_until_the_record_is_pruned() {
    in_browser(|m, browser| {
        m.write("src/old", "gone\n");
        m.sh("git add . && git commit -qm Old && git init -q --bare src/remote.git && echo remote.git > src/.gitignore")
            .succeeds();
        let script = r"git checkout -qb topic; git push -q src/remote.git topic; seq 300000 > src/a-huge;
            printf '\0\1' > src/binary; rm src/old; echo późno > src/żółć; echo x > stray;
            echo first > src/$(printf '\376'); echo second > src/$(printf '\377');
            for n in $(seq 60); do echo $n > src/part-$n; done";
        let id = run_task(m, "Change much", script);
        let dashboard = m.dashboard();
        browser.open(&format!("{}#/session/{id}", dashboard.link));
        browser.wait_to_see("[role=tab] .count", "1,67");
        browser.click("Changes");
        let rows = || browser.text("#changes summary").split_whitespace().collect::<Vec<_>>().join(" ");
        browser.wait_to_see("#changes", "src/a-huge");
        let first =
            "added stray violation +1,added src/a-huge +300,000,added src/binary binary,deleted src/old −1";
        assert!(rows().starts_with(first), "{}", rows());
        assert_eq!(browser.text("#changes .patch"), "");
        browser.wait_to_see("#changes .refs", "refs/heads/topic");
        browser.wait_to_see("#changes .refs", "git push -q src/remote.git topic");

        browser.click_in("#changes", "Show more");
        browser.click_in("#changes", "src/żółć");
        browser.click_in("#changes .file:last-child", "src/\u{fffd}");
        browser.wait_to_see("#changes .added", "+późno,+second");
        browser.set("[role=tablist] + input", "HUGE");
        browser.wait_to_lose("#changes", "src/binary");
        browser.click_in("#changes", "src/a-huge");
        browser.click_in("#changes .file", "Show more");
        browser.wait_to_see("#changes .added", "+998,+999");

        // What pruning removes.
        m.sh(&format!("cd {}/store && rm records/{id} steps/{id}", agent_shim_tests::Machine::STATE))
            .succeeds();
        browser.wait_to_see("#changes", "has been pruned");
        browser.click("Diff");
        browser.wait_to_see(VIOLATIONS, "has been pruned");
        browser.click("Steps");
        browser.wait_to_see("#steps", "has been pruned");
        assert_eq!(browser.errors(), [""; 0]);
    });
}
