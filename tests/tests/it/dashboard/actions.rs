//! Each action, driven in the browser against real sessions, and its result on disk.

use agent_shim_tests::agents::{Agent, at_desk};
use agent_shim_tests::browser::Browser;
use agent_shim_tests::model::Step;
use agent_shim_tests::{Mode, Run, Signal, is_alive, send_signal, wait_until};
use serde_json::json;

use super::{VIOLATIONS, in_browser};
use crate::steps::Session;
use crate::week::GRANTS;

#[track_caller]
fn confirm(browser: &Browser, label: &str, result: &str) {
    browser.click_in("dialog", label);
    browser.wait_to_see("dialog h2", result);
    browser.click_in("dialog", "Close");
}

#[track_caller]
fn wait_for_title(browser: &Browser, start: &str) {
    wait_until(start, || browser.evaluate("document.title").as_str().unwrap().starts_with(start));
}

#[test]
fn what_a_real_agents_hook_refused_is_granted_to_the_session_or_the_project_and_nothing_else_is() {
    at_desk(|desk| {
        let Some(browser) = Browser::start() else { return };
        desk.policy("denied_commands: ['git tag*']");
        desk.write(".env.local", "KEY=local-value\n");
        desk.write(".env.production", "KEY=production-value\n");
        desk.write("wait.sh", "until [ -e go ]; do sleep 0.1; done\n");
        let shell = |line| Agent::Claude.shell(line);
        let steps = [
            Step::call("Read", json!({"file_path": desk.path(".env.local")})),
            shell("git tag v1"),
            shell("sh wait.sh"),
            shell("sh -c 'cat .env.* > seen'"),
            shell("git tag v1"),
            shell("git tag v2"),
        ];
        let dashboard = desk.dashboard();
        browser.open(&dashboard.link);
        let agent = desk.task(Agent::Claude, steps).start();
        browser.wait_to_see("#needs", "claude in project was refused 2 things");
        wait_for_title(&browser, "(1) ");

        browser.click_in("#needs .refusal:last-child", "Allow…");
        browser.click_in("dialog", "For this session");
        browser.wait_to_see("dialog", "it is secret");
        assert!(!desk.log().iter().any(|event| event.to_string().contains("has granted")));
        confirm(&browser, "Yes, allow it", "Granted");
        browser.wait_to_see("#needs", "was refused 1 thing");
        assert!(!desk.exists(GRANTS));

        browser.click_in("#needs", "Allow…");
        browser.wait_to_see("dialog .command", "--once command 'git tag v1'");
        browser.click_in("dialog", "For this project");
        confirm(&browser, "Yes, allow it", "Granted");
        wait_for_title(&browser, "Active");

        desk.write("go", "");
        agent.finish().succeeds();
        assert!(desk.read("seen").contains("local-value") && !desk.read("seen").contains("production-value"));
        assert_eq!(desk.sh("git tag").stdout, "v1\n");
        assert_eq!(desk.shim(["allow", "list", "--all", "--json"]).finish().json_lines().len(), 1);
        desk.run("cat .env.local").never_shows("local-value");
        browser.click("History");
        browser.wait_to_see("#found .outcome", "3 refusals");
        assert_eq!(browser.errors(), [""; 0]);
    });
}

#[test]
fn steps_appear_live_and_each_kind_of_undo_is_shown_first_done_and_redone() {
    in_browser(|m, browser| {
        m.write("AGENT_SCOPE.yaml", "write: [src/]\n");
        let (dashboard, mut session) = (m.dashboard(), Session::start(m));
        let files = || ["src/a", "src/b", "src/c", "stray"].map(|path| u8::from(m.exists(path)));
        browser.open(&format!("{}#/session/last", dashboard.link));
        browser.wait_to_see("#steps", "no tool call");
        session.step("echo one > src/a");
        session.step("echo two > src/b");
        browser.click_in("#steps", "echo one > src/a");
        browser.click_in("#steps .file", "src/a");
        browser.wait_to_see("#steps .added", "+one");

        browser.click("Undo this step…");
        browser.wait_to_see("dialog .printed", "remove  src/a");
        assert_eq!(files(), [1, 1, 0, 0]);
        browser.click_in("dialog", "Copy");
        browser.wait_to_see("dialog", "Copied");
        assert_eq!(
            browser.clipboard(),
            format!("agent-shim undo {} --step 1", m.sessions()[0]["id"].as_str().unwrap())
        );
        confirm(browser, "Undo", "Undone");
        assert_eq!(files(), [0, 1, 0, 0]);
        browser.click("Redo…");
        confirm(browser, "Redo", "Redone");
        assert_eq!(files(), [1, 1, 0, 0]);

        browser.click_in("#steps", "echo two > src/b");
        browser.click_in(".step:first-child", "Undo from here on…");
        browser.wait_to_see("dialog .printed", "src/b");
        session.step("echo three > src/c");
        browser.click_in("dialog", "Undo");
        browser.wait_to_see("dialog", "More has changed meanwhile");
        assert_eq!(files(), [1, 1, 1, 0]);
        confirm(browser, "Undo", "Undone");
        assert_eq!(files(), [1, 0, 0, 0]);

        session.step("sh -c 'touch str''ay'");
        assert_eq!(session.finish(), ["stray"]);
        browser.wait_to_see(VIOLATIONS, "stray");
        browser.click("Active");
        browser.wait_to_see("#needs", "claude in project has 1 violation");
        browser.click("Undo violations…");
        confirm(browser, "Undo", "Undone");
        assert_eq!(files(), [1, 0, 0, 0]);
        wait_for_title(browser, "Active");

        browser.back();
        browser.wait_to_see("#session", "1 violation, undone");
        browser.click("Undo session…");
        confirm(browser, "Undo", "Undone");
        assert_eq!(files(), [0, 0, 0, 0]);
        browser.click("Redo all…");
        confirm(browser, "Redo", "Redone");
        assert_eq!(files(), [1, 1, 1, 1]);
        wait_for_title(browser, "(1) ");
        assert_eq!(browser.errors(), [""; 0]);
    });
}

#[test]
fn proposals_blocks_leftovers_and_lost_sessions_need_the_operator_until_each_is_settled() {
    in_browser(|m, browser| {
        let dashboard = m.dashboard();
        browser.open(&dashboard.link);
        m.run("git config core.pager accepted-pager").succeeds();
        m.run("git config core.editor dropped-editor").succeeds();
        wait_for_title(browser, "(2) ");
        browser.click("Review…");
        browser.wait_to_see("dialog .added", "accepted-pager");
        confirm(browser, "Accept", "Accepted");
        wait_for_title(browser, "(1) ");
        browser.click("Review…");
        browser.wait_to_see("dialog .added", "dropped-editor");
        confirm(browser, "Drop", "Dropped");
        assert!(m.read(".git/config").contains("accepted") && !m.read(".git/config").contains("dropped"));
        m.shim(["ack"]).finish().prints("nothing waits");

        for (choice, stays) in [("Put it back…", false), ("Accept", true)] {
            m.run("echo '{\"a\": 1}' > .mcp.json").exits(2);
            m.run("true").fails().says("ack");
            browser.wait_to_see("#needs", "No agent can start in project");
            browser.click("Review…");
            browser.wait_to_see("dialog .added", r#"+{"a": 1}"#);
            assert_eq!(browser.text("dialog .caution"), "");
            if stays {
                m.write(".mcp.json", r#"{"unseen": 1}"#);
                confirm(browser, choice, "That failed");
                let fresh = dashboard.list("attention", "waiting")[0]["id"].as_str().unwrap().to_owned();
                wait_until("the new change", || {
                    browser.click("Review…");
                    wait_until("the dialog", || !browser.text("dialog").contains("Looking"));
                    let is_fresh = browser.text("dialog .command").contains(&fresh);
                    (!is_fresh).then(|| browser.click_in("dialog", "Close"));
                    is_fresh
                });
                browser.wait_to_see("dialog .caution", "changed again");
            }
            browser.click_in("dialog", choice);
            (!stays).then(|| browser.click_in("dialog", "Undo"));
            browser.wait_to_see("dialog h2", if stays { "Accepted" } else { "Undone" });
            browser.click_in("dialog", "Close");
            assert_eq!(m.exists(".mcp.json"), stays);
            m.run("true").succeeds();
        }
        browser.wait_to_lose("#needs", "No agent can start");
        browser.click("Dismiss");
        wait_for_title(browser, "Active");

        let left = m.launch(Mode::Exec, "setsid sleep 600 >/dev/null 2>&1 & echo $!").finish();
        browser.wait_to_see("#needs", "left 1 process running");
        browser.click("End processes…");
        browser.click_in("dialog", "End it");
        wait_for_title(browser, "Active");
        assert!(!is_alive(left.stdout.trim().parse().unwrap()));

        wait_until("the last watcher to go", || m.watchers() == [dashboard.process.pid()]);
        let (_agent, _) = m.start_waiting_agent(Mode::Exec);
        m.wait_for_session("active");
        let watcher = m.watchers().into_iter().find(|&pid| pid != dashboard.process.pid()).unwrap();
        send_signal(watcher, Signal::KILL);
        browser.wait_to_see("#needs", "lost its watcher");
        browser.click("End processes…");
        browser.click_in("dialog", "End it");
        browser.wait_to_lose("#needs", "running");
        browser.click("Dismiss");
        wait_for_title(browser, "Active");
        assert_eq!(browser.errors(), [""; 0]);
    });
}
