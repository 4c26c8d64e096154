//! History, in the browser.

use agent_shim_tests::browser::Browser;
use agent_shim_tests::{Machine, Mode, wait_until};

use super::{in_browser, run_task};

const HOUR: i64 = 60 * 60 * 1000;

/// Copies of the first session, in another project and `hours` before it.
fn add_copies(m: &Machine, project: &str, hours: impl IntoIterator<Item = i64>) {
    let sql =
        "INSERT INTO sessions (id, agent, user, pid, worktree, task, run, holds, started, ended, verdict)
               SELECT printf('%012x', ?2), 'acme', user, pid, '/work/' || ?1, ?2 || ' hours ago', run, holds,
                      started - ?2 * ?3, started - ?2 * ?3 + 1000, 'clean' FROM sessions WHERE seq = 1";
    let trail = m.open_trail();
    hours.into_iter().for_each(|hours| _ = trail.execute(sql, (project, hours, HOUR)).unwrap());
}

#[track_caller]
fn wait_for_rows(browser: &Browser, count: usize) {
    wait_until(&format!("{count} rows"), || {
        browser.evaluate("document.querySelectorAll('#found tbody tr').length") == count
    });
}

#[test]
fn a_longer_list_stays_live_and_back_returns_to_the_same_place() {
    in_browser(|m, browser| {
        let (agent, _) = m.start_waiting_agent(Mode::Supervise);
        add_copies(m, "billing", 1..=70);
        let dashboard = m.dashboard();
        browser.open(&format!("{}#/history", dashboard.link));
        wait_for_rows(browser, 50);
        browser.click("Show more");
        wait_for_rows(browser, 71);
        browser.wait_to_see("#found .outcome", "Active");
        agent.finish().succeeds();
        run_task(m, "Stray", "touch stray");
        browser.wait_to_see("#found .outcome", "1 violation,Clean");
        browser.wait_to_see(".series strong", "72,1");
        wait_for_rows(browser, 72);

        browser.evaluate("document.querySelector('#found tr:nth-child(60)').scrollIntoView()");
        let top = browser.evaluate("scrollY");
        assert!(top.as_f64().unwrap() > 2000.0);
        browser.click_in("#found tr:nth-child(62)", "acme");
        browser.wait_to_see("#session", "60 hours ago");
        browser.back();
        wait_for_rows(browser, 72);
        assert_eq!(browser.evaluate("scrollY"), top);
        assert_eq!(browser.errors(), [""; 0]);
    });
}

#[test]
fn the_filters_are_exact_and_the_search_finds_violations_and_refusals() {
    in_browser(|m, browser| {
        m.policy("denied_commands: ['git tag*']");
        run_task(m, "Refused", "git tag release-7");
        run_task(m, "Strayed", "touch notes.txt");
        run_task(m, "Strayed unseen", "touch other.txt");
        let incomplete = "UPDATE sessions SET verdict = 'incomplete' WHERE task = 'Strayed unseen'";
        m.open_trail().execute(incomplete, []).unwrap();
        add_copies(m, "billing", [7 * 24 - 1, 7 * 24 + 1, 10 * 24, 11 * 24, 12 * 24, 13 * 24]);
        add_copies(m, "billing-ui", [2]);
        let dashboard = m.dashboard();
        browser.open(&format!("{}#/history", dashboard.link));
        let expect = |tasks: &str| {
            wait_until(tasks, || browser.text("#found .task") == tasks);
            let count = tasks.split(',').count().to_string();
            wait_until("the chart to agree", || browser.text(".sessions strong") == count);
        };

        browser.set("[name=verdict]", "violations");
        expect("Strayed unseen,Strayed");
        browser.set("[name=verdict]", "");
        browser.set("[name=q]", "notes.txt");
        expect("Strayed");
        browser.set("[name=q]", "tag release-7");
        expect("Refused");
        assert_eq!(browser.text("#found .outcome"), "1 refusal");

        browser.set("[name=q]", "");
        browser.set("[name=agent]", "acme");
        browser.set("[name=span]", "week");
        expect("2 hours ago,167 hours ago");
        browser.set("[name=worktree]", "/work/billing");
        expect("167 hours ago");
        browser.set("[name=span]", "range");
        for (field, row) in [("[name=from]", 12 * 24), ("[name=to]", 11 * 24)] {
            let started = &dashboard.get(&format!("sessions/{row:012x}"))["started"];
            let day = browser.evaluate(&format!("new Date({started}).toLocaleDateString('sv')"));
            browser.set(field, day.as_str().unwrap());
        }
        expect("264 hours ago,288 hours ago");
        assert_eq!(browser.errors(), [""; 0]);
    });
}
