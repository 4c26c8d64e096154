//! Headless Chromium, driven through chromedriver. Use it inside [`crate::offline`].

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::dashboard::{http, json_of};
use crate::{Run, Running, cannot_run, wait_for, wait_until};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server";
/// The key under which WebDriver gives an element's id.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

pub struct Browser {
    /// The address of the WebDriver session.
    session: String,
    driver: Running,
    _home: TempDir,
}

impl Browser {
    pub const ENTER: &str = "\u{e007}";

    /// A new browser with an empty profile, or `None`, after saying why, if there is none.
    pub fn start() -> Option<Self> {
        if Command::new("chromedriver").arg("--version").output().is_err() {
            cannot_run("it needs chromium and chromedriver on PATH");
            return None;
        }
        let home = TempDir::new().unwrap();
        let driver = Command::new("chromedriver")
            .arg("--port=0")
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .envs([("HOME", home.path()), ("TMPDIR", home.path())])
            .process_group(0)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .start();
        let port: u16 = wait_for("chromedriver's port", || {
            driver.stdout().split_once("successfully on port ")?.1.split_once('.')?.0.parse().ok()
        });
        let as_root = rustix::process::getuid().is_root().then_some("--no-sandbox");
        let flags: Vec<_> = FLAGS.split_whitespace().chain(as_root).collect();
        let wishes = json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": flags}}}});
        let address = format!("http://127.0.0.1:{port}/session");
        let answer = json_of(http("POST", &address, &[], &wishes.to_string()), 200);
        let session = format!("{address}/{}", answer["value"]["sessionId"].as_str().unwrap());
        let browser = Self { session, driver, _home: home };
        browser.resize(1280, 800);
        Some(browser)
    }

    pub fn process_group(&self) -> u32 {
        self.driver.pid()
    }

    /// `None` if the driver refuses, as it does when an element is not there, or has just been replaced.
    fn attempt(&self, command: &str, body: &Value) -> Option<Value> {
        let response = http("POST", &format!("{}/{command}", self.session), &[], &body.to_string());
        (response.status() == 200).then(|| json_of(response, 200)["value"].take())
    }

    #[track_caller]
    fn order(&self, command: &str, body: Value) -> Value {
        json_of(http("POST", &format!("{}/{command}", self.session), &[], &body.to_string()), 200)["value"]
            .take()
    }

    fn devtools(&self, command: &str, params: Value) {
        self.order("goog/cdp/execute", json!({"cmd": command, "params": params}));
    }

    pub fn open(&self, url: &str) {
        self.order("url", json!({"url": url}));
    }

    pub fn resize(&self, width: u32, height: u32) {
        let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", metrics);
    }

    /// `scheme` is `light` or `dark`.
    pub fn prefer(&self, scheme: &str) {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.devtools("Emulation.setEmulatedMedia", features);
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.order("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// The text that can be seen in the elements that match.
    pub fn text(&self, selector: &str) -> String {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let text = self
            .evaluate(&format!("{all}.filter(it => it.checkVisibility()).map(it => it.innerText).join()"));
        text.as_str().unwrap().into()
    }

    #[track_caller]
    pub fn wait_to_see(&self, selector: &str, text: &str) {
        wait_until(&format!("`{text}` in {selector}"), || self.text(selector).contains(text));
    }

    #[track_caller]
    pub fn wait_to_lose(&self, selector: &str, text: &str) {
        wait_until(&format!("`{text}` to leave {selector}"), || !self.text(selector).contains(text));
    }

    /// Clicks the first link, button or summary with this text, once it can be clicked.
    #[track_caller]
    pub fn click(&self, label: &str) {
        self.click_in("body", label);
    }

    /// The same within the elements that match.
    #[track_caller]
    pub fn click_in(&self, selector: &str, label: &str) {
        wait_for(&format!("a click on `{label}` in {selector}"), || {
            let element = self.find(selector, label);
            self.attempt(&format!("element/{}/click", element[ELEMENT].as_str()?), &json!({}))
        });
    }

    /// `label` is all of one piece of its text.
    fn find(&self, selector: &str, label: &str) -> Value {
        let script =
            "return [...document.querySelectorAll(`:is(${arguments[0]}) :is(a, button, summary)`)].find(it =>
            it.checkVisibility() && [it, ...it.querySelectorAll('*')].some(part =>
                [...part.childNodes].some(text => text.data === arguments[1])))";
        self.order("execute/sync", json!({"script": script, "args": [selector, label]}))
    }

    /// Both clicks are at one place, and `between` runs after the first.
    pub fn double_click(&self, label: &str, between: impl Fn()) {
        let element = wait_for(label, || Some(self.find("body", label)).filter(Value::is_object));
        let script = "return arguments[0].getBoundingClientRect().toJSON()";
        let place = self.order("execute/sync", json!({"script": script, "args": [element]}));
        let [x, y] = ["x", "y"].map(|axis| place[axis].as_f64().unwrap() + 8.0);
        for count in [1, 2] {
            for kind in ["mousePressed", "mouseReleased"] {
                let event = json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": count});
                self.devtools("Input.dispatchMouseEvent", event);
            }
            (count == 1).then(&between);
        }
    }

    /// Gives a field or a list of choices this value, once it takes it.
    #[track_caller]
    pub fn set(&self, selector: &str, value: &str) {
        let script = "const it = document.querySelector(arguments[0]);
            return it && (it.value = arguments[1]) === it.value && it.dispatchEvent(new Event('input', {bubbles: true}))";
        wait_until(&format!("{selector} to take `{value}`"), || {
            self.order("execute/sync", json!({"script": script, "args": [selector, value]})) == true
        });
    }

    pub fn back(&self) {
        self.order("back", json!({}));
    }

    pub fn clipboard(&self) -> Value {
        let permissions = json!({"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]});
        self.devtools("Browser.grantPermissions", permissions);
        self.evaluate("navigator.clipboard.readText()")
    }

    pub fn press(&self, keys: &str) {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({"type": it, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": strokes.collect::<Value>()});
        self.order("actions", json!({"actions": [keyboard]}));
    }

    /// The errors in the console since the last call: exceptions, failed requests and broken page policy.
    pub fn errors(&self) -> Vec<String> {
        let log = self.order("se/log", json!({"type": "browser"}));
        let severe = log.as_array().unwrap().iter().filter(|entry| entry["level"] == "SEVERE");
        severe.map(|entry| entry["message"].to_string()).collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let script = json!({"script": "return document.body.innerText", "args": []});
            eprintln!("the page: {}", self.attempt("execute/sync", &script).unwrap_or_default());
        }
        http("DELETE", &self.session, &[], "");
    }
}
