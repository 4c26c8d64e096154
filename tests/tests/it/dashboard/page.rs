//! The page, in headless Chromium.

use agent_shim_tests::agents::{Agent, at_desk};
use agent_shim_tests::browser::Browser;
use agent_shim_tests::{Host, Machine, Mode, Probe, Run, is_alive, offline, wait_until};

use super::{VIOLATIONS, in_browser, run_task};

#[test]
fn a_real_agent_appears_and_goes_its_violation_has_a_diff_and_an_unshimmed_one_raises_an_alert() {
    at_desk(|desk| {
        let (Some(probe), Some(browser)) = (Probe::shared(), Browser::start()) else { return };
        probe.policy(desk, true, "");
        desk.write("AGENT_SCOPE.yaml", "task: Fix the source\nwrite: [src/]\n");
        desk.write(
            "src/stray.sh",
            "until [ -e src/go ]; do sleep 0.1; done; echo A stray line. >> README.md\n",
        );
        let dashboard = desk.dashboard();
        browser.open(&dashboard.link);
        browser.wait_to_see("#active", "No agent is running");
        browser.wait_to_see("#probe", "The probe is watching");
        browser.evaluate("window.neverReloaded = true");

        let agent = probe.start_watched(desk.task(Agent::Claude, [Agent::Claude.shell("sh src/stray.sh")]));
        let id = desk.wait_for_session("active")["id"].as_str().unwrap().to_owned();
        for shown in [&id, "claude", "nobody", desk.worktree.to_str().unwrap(), "Fix the source", "src/"] {
            browser.wait_to_see("#active tbody", shown);
        }
        browser.wait_to_see(".layer.on", "Landlock,seccomp,Seals,Probe");
        desk.write("src/go", "");
        agent.finish().succeeds();
        browser.wait_to_see("#active", "No agent is running");
        assert_eq!(browser.text("#alerts"), "");

        browser.click("History");
        browser.wait_to_see("#found", "1 violation");
        browser.click("claude");
        for shown in ["README.md", "outside the scope", "/dash"] {
            browser.wait_to_see(VIOLATIONS, shown);
        }
        browser.click("Diff");
        browser.wait_to_see(&format!("{VIOLATIONS} .added"), "+A stray line.");

        browser.click("Active");
        let unshimmed = probe.start_watched(desk.unshimmed_task(Agent::Claude, []));
        for shown in
            ["1 unshimmed agent", "claude", &unshimmed.pid().to_string(), desk.worktree.to_str().unwrap()]
        {
            browser.wait_to_see("#alerts", shown);
        }
        unshimmed.finish().succeeds();
        browser.click("Acknowledge");
        browser.wait_to_lose("#alerts", "unshimmed");
        assert_eq!(browser.evaluate("window.neverReloaded"), true);
        assert_eq!(browser.errors(), [""; 0]);
    });
}

#[test]
fn what_an_agent_names_stays_text_and_fits_a_narrow_screen_in_light_and_dark() {
    in_browser(|m, browser| {
        let markup = "<img src=x onerror=alert(1)>";
        let script = format!("echo '{markup}' > '{markup}\u{202e}'; git push '{markup}' {}", "x".repeat(300));
        m.policy("denied_commands: ['git push*']");
        let id = run_task(m, markup, &script);
        let dashboard = m.dashboard();
        browser.resize(360, 700);
        let check = |screen: &str, places: &[&str], text: &str| {
            browser.open(&format!("{}#/{screen}", dashboard.link));
            places.iter().for_each(|place| browser.wait_to_see(place, text));
            assert_eq!(
                browser.evaluate("document.querySelector('main img, dialog img')"),
                serde_json::Value::Null
            );
            assert_eq!(
                browser.evaluate("document.documentElement.scrollWidth <= innerWidth"),
                true,
                "{screen}"
            );
        };
        check("", &["#probe"], "cannot see unshimmed agents");
        check("", &["#needs"], markup);
        check("history", &["#found"], markup);
        let session = format!("session/{id}");
        check(&session, &[VIOLATIONS, "[aria-label=Refused]", "#steps"], markup);
        browser.click("Timeline");
        check(&session, &[".timeline"], markup);
        browser.click("Changes");
        browser.click_in("#changes", "added");
        check(&session, &["#changes .added"], markup);
        browser.click("Undo violations…");
        check(&session, &["dialog"], markup);
        browser.wait_to_see(".subject", r"\u{202e}");

        let [light, dark] = ["light", "dark"].map(|scheme| {
            browser.prefer(scheme);
            browser.evaluate("getComputedStyle(document.body).backgroundColor")
        });
        assert_ne!(light, dark);
        assert_eq!(browser.errors(), [""; 0]);
    });
}

#[test]
fn history_is_searched_and_a_session_opened_and_ended_from_the_keyboard() {
    in_browser(|m, browser| {
        run_task(m, "Fix the parser", "touch stray");
        run_task(m, "Update the manual", "true");
        let (_agent, pid) = m.start_waiting_agent(Mode::Exec);
        let dashboard = m.dashboard();
        browser.open(&dashboard.link);
        browser.wait_to_see("#active", "claude");
        browser.press(&format!("jj{}", Browser::ENTER));
        browser.wait_to_see("#session", "Active");
        browser.press(&format!("\t{}", Browser::ENTER));
        browser.wait_to_see("dialog", "End this session?");
        assert!(is_alive(pid));
        browser.press(&format!("\t{}", Browser::ENTER));
        wait_until("the agent to end", || !is_alive(pid));
        wait_until("the outcome", || browser.text("#session .outcome") == "Ended by you");
        browser.wait_to_lose("dialog", "End");

        browser.press("h");
        browser.wait_to_see(".series.sessions strong", "3");
        browser.press("/parser");
        browser.wait_to_lose("#found", "manual");
        browser.wait_to_see("#found", "1 violation");
        browser.wait_to_see(".series strong", "1,1");
        browser.press("\t\t\tNo");
        browser.wait_to_see("#found", "No session matches");
        browser.click("clear the filters");
        browser.wait_to_see("#found", "manual");
        assert_eq!(browser.errors(), [""; 0]);
    });
}

#[test]
fn the_page_survives_a_reload_and_says_when_it_is_locked_out_stopped_or_restarted() {
    in_browser(|m, browser| {
        let dashboard = m.dashboard();
        for _ in 0..2 {
            browser.open(&dashboard.link);
            browser.wait_to_see("#active", "Your sessions only");
        }
        browser.evaluate("localStorage.clear()");
        browser.open(&dashboard.link);
        browser.wait_to_see("main", "This link has been used");

        browser.open(m.shim(["dashboard"]).finish().stdout.trim());
        browser.wait_to_see("#connection", "Live");
        let (origin, link) = (dashboard.origin.clone(), dashboard.link.clone());
        drop(dashboard);
        browser.wait_to_see("main", "The dashboard has stopped");
        browser.wait_to_see("main", "Run agent-shim dashboard");
        assert_eq!(browser.text("#active, #trouble"), "");

        let again = m.shim(["dashboard", "--port", origin.rsplit(':').next().unwrap()]).start();
        browser.wait_to_see("main", "The dashboard was restarted");
        for address in [origin, link] {
            browser.open(&address);
            browser.wait_to_see("main", "Run agent-shim dashboard in a terminal");
        }
        browser.open(&again.first_line());
        browser.wait_to_see("#active", "Your sessions only");
    });
}

#[test]
fn a_browser_that_could_be_a_sessions_needs_the_token_pasted() {
    offline(|| {
        // Another user's dashboard would trust root's browser without a look.
        let Some(m) = Machine::on(Host::ROOT) else { return };
        let Some(browser) = Browser::start() else { return };
        let dashboard = m.dashboard();
        browser.open(&dashboard.link);
        browser.wait_to_see("#active", "No agent is running");

        let mark = m.run("ulimit -Hw").stdout;
        let group = browser.process_group();
        m.sh(&format!("pgrep -g {group} | xargs -n 1 prlimit --locks={} --pid", mark.trim()));
        browser.evaluate("localStorage.clear()");
        browser.open(m.shim(["dashboard"]).finish().stdout.trim());
        browser.wait_to_see("main", "dashboard.header");
        browser.set("main input", &m.read(format!("{}/dashboard.header", Machine::STATE)).replace('\n', ""));
        browser.wait_to_see("#active", "No agent is running");
    });
}

#[test]
fn a_double_click_acknowledges_one_alert_history_keeps_them_all_and_a_stopped_probe_is_named() {
    offline(|| {
        let (Some(mut probe), Some(browser)) = (Probe::stopped(), Browser::start()) else { return };
        let m = probe.machine(Host::USER).unwrap();
        let dashboard = m.dashboard();
        probe.start();
        let program = m.copy_program("/bin/true".as_ref(), "~/elsewhere/claude");
        (0..24).for_each(|_| drop(probe.watch(m.command(&program)).finish().succeeds()));
        browser.open(&dashboard.link);
        browser.wait_to_see("#alerts", "24 unshimmed agents");
        browser.double_click("Acknowledge", || browser.wait_to_see("#alerts", "23 unshimmed agents"));
        browser.click("History");
        browser.wait_to_see("main", "No session matches");
        assert_eq!(m.events("alert-acknowledged").len(), 1);

        browser.click("Active");
        browser.click("Acknowledge all");
        browser.wait_to_lose("#alerts", "unshimmed");
        browser.click("History");
        for shown in [10, 20, 24] {
            let alerts = "[aria-label='Unshimmed agents']";
            wait_until("the alerts", || browser.text(alerts).matches("elsewhere/claude").count() == shown);
            (shown < 24).then(|| browser.click_in(alerts, "Show more"));
        }

        browser.click("Active");
        browser.wait_to_see("#probe", "The probe is watching");
        probe.signal(agent_shim_tests::Signal::TERM);
        browser.wait_to_see("#probe", "The probe has stopped");
        browser.wait_to_see("#needs", "The probe has stopped");
        assert!(!browser.text("#probe").contains("install"));
    });
}
