//! What an agent fetches by itself for an account is no violation, and it arrives.

use std::process::Command;

use agent_shim_tests::Run;
use agent_shim_tests::agents::{Agent, BEST_AND_WORST, Desk, at_desks};
use agent_shim_tests::service::Service;
use serde_json::{Value, json};

use super::is_clean;

const ID: &str = "11111111-1111-4111-8111-111111111111";

/// A session that lasts until the agent has made `file`, and then one more, which nothing must block.
fn fetches(d: &Desk, agent: Agent, file: &str, set_up: impl Fn(&mut Command)) {
    d.script(
        "~/wait",
        &format!("#!/bin/sh\nfor _ in $(seq 300); do ls {file} && exit; sleep 0.1; done 2>/dev/null\n"),
    );
    for _ in 0..2 {
        let mut task = d.task(agent, [agent.shell("~/wait")]);
        set_up(&mut task);
        task.finish().succeeds();
        d.sh(&format!("ls {file}")).succeeds();
        is_clean(d);
    }
}

fn log_in_to_claude(d: &Desk, subscription: &str) -> (Service, impl Fn(&mut Command) + use<>) {
    let login = json!({"claudeAiOauth": {
        "accessToken": "dummy", "refreshToken": "dummy", "expiresAt": 4_102_444_800_000_u64,
        "scopes": ["user:inference", "user:profile"], "subscriptionType": subscription,
    }});
    d.write("~/.claude/.credentials.json", login.to_string());
    let mut state: Value = serde_json::from_str(&d.read("~/.claude.json")).unwrap();
    state["oauthAccount"] =
        json!({"accountUuid": ID, "organizationUuid": ID, "emailAddress": "me@example.com"});
    d.write("~/.claude.json", state.to_string());
    let service = Service::start(d);
    let (proxy, authority) = (format!("http://127.0.0.1:{}", service.port), service.authority.clone());
    (service, move |task: &mut Command| {
        task.env_remove("ANTHROPIC_BASE_URL")
            .env_remove("ANTHROPIC_API_KEY")
            .env_remove("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC");
        task.env("HTTPS_PROXY", &proxy)
            .env("NODE_EXTRA_CA_CERTS", &authority)
            .env("CLAUDE_CODE_SYNC_SKILLS", "1");
    })
}

#[test]
fn a_claude_ai_login_syncs_its_skills() {
    at_desks(BEST_AND_WORST, |d| {
        let (service, set_up) = log_in_to_claude(d, "max");
        let skill = "---\nname: demo\ndescription: Shows\n---\nShow.\n";
        d.write("~/.claude/skills/mine/SKILL.md", skill);
        d.write("~/demo/SKILL.md", skill);
        d.sh("cd && python3 -m zipfile -c demo.zip demo").succeeds();
        let listed = json!({"id": "skill_01", "name": "demo", "description": "Shows", "enabled": true, "updated_at": "2026-01-01T00:00:00Z"});
        service.route("/list-skills", json!({"skills": [listed]}).to_string());
        service.route("/skill_01/download", std::fs::read(d.path("~/demo.zip")).unwrap());
        fetches(d, Agent::Claude, "~/.claude/skills/synced/*/demo/SKILL.md", set_up);
    });
}

#[test]
fn a_team_login_fetches_its_settings() {
    at_desks(BEST_AND_WORST, |d| {
        let (service, set_up) = log_in_to_claude(d, "team");
        let settings = json!({"uuid": "u", "checksum": "sha256:0", "settings": {"permissions": {"deny": ["Bash(nope)"]}}});
        service.route("/claude_code/settings", settings.to_string());
        service.route("/policy_limits", r#"{"restrictions": {}}"#);
        fetches(d, Agent::Claude, "~/.claude/remote-settings.json ~/.claude/policy-limits.json", set_up);
    });
}

#[test]
fn a_projects_plugins_are_installed_from_a_repository() {
    at_desks(BEST_AND_WORST, |d| {
        let listing = json!({"name": "shop", "owner": {"name": "me"}, "plugins": [{"name": "tool", "source": "./tool"}]});
        d.write("~/shop/.claude-plugin/marketplace.json", listing.to_string());
        d.write("~/shop/tool/.claude-plugin/plugin.json", r#"{"name": "tool"}"#);
        d.sh("cd ~/shop && git init -q && git add -A && git commit -qm Shop").succeeds();
        let source = json!({"source": "git", "url": format!("file://{}", d.path("~/shop").display())});
        let settings = json!({"enabledPlugins": {"tool@shop": true}, "extraKnownMarketplaces": {"shop": {"source": source}}});
        d.write(".claude/settings.json", settings.to_string());
        fetches(
            d,
            Agent::Claude,
            "~/.claude/plugins/installed_plugins.json ~/.claude/plugins/marketplaces/shop/tool",
            |_| {},
        );
    });
}

fn log_in_to_chatgpt(d: &Desk, plan: &str) {
    let claims = json!({"email": "me@example.com", "exp": 4_102_444_800_u64, "https://api.openai.com/auth": {
        "chatgpt_plan_type": plan, "chatgpt_account_id": "a", "chatgpt_user_id": "u",
    }});
    let token =
        format!("e30.{}.x", d.sh(&format!("printf %s '{claims}' | basenc -w0 --base64url | tr -d =")).stdout);
    let tokens = json!({"id_token": token, "access_token": token, "refresh_token": "r", "account_id": "a"});
    d.write(
        "~/.codex/auth.json",
        json!({"auth_mode": "chatgpt", "last_refresh": "2099-01-01T00:00:00Z", "tokens": tokens}).to_string(),
    );
}

#[test]
fn a_chatgpt_account_installs_its_plugins() {
    at_desks(BEST_AND_WORST, |d| {
        log_in_to_chatgpt(d, "plus");
        d.write("~/bundle/.codex-plugin/plugin.json", r#"{"name": "demo"}"#);
        d.sh("cd ~/bundle && tar -czf ../demo.tgz .codex-plugin").succeeds();

        let service = Service::start(d);
        let release = json!({"version": "1.0.0", "display_name": "Demo", "description": "Shows", "interface": {},
            "bundle_download_url": format!("https://127.0.0.1:{}/demo.tgz", service.port)});
        let plugin = json!({"id": format!("plugins~Plugin_{:032}", 0), "name": "demo", "scope": "GLOBAL", "enabled": true,
            "installation_policy": "AVAILABLE", "authentication_policy": "ON_USE", "release": release});
        service.route(
            "/plugins/installed",
            json!({"plugins": [plugin], "pagination": {"next_page_token": null}}).to_string(),
        );
        service.route("/demo.tgz", std::fs::read(d.path("~/demo.tgz")).unwrap());
        d.codex_config(&format!("chatgpt_base_url = \"http://127.0.0.1:{}/backend-api\"", service.port));
        fetches(d, Agent::Codex, "~/.codex/plugins/cache/*/demo/1.0.0", |task| {
            _ = task.env("CODEX_CA_CERTIFICATE", &service.authority)
        });
    });
}

#[test]
fn an_organisations_requirements_that_drop_the_gate_are_named() {
    at_desks([agent_shim_tests::Host::USER], |d| {
        log_in_to_chatgpt(d, "enterprise");
        let service = Service::start(d);
        let layer = json!({"id": "r", "name": "Base", "contents": "allow_managed_hooks_only = true"});
        service.route(
            "/config/bundle",
            json!({"requirements_toml": {"enterprise_managed": [layer]}}).to_string(),
        );
        d.codex_config(&format!("chatgpt_base_url = \"http://127.0.0.1:{}/backend-api\"", service.port));
        let task = || d.task(Agent::Codex, [Agent::Codex.shell("touch ran")]).finish();
        let first = task();
        assert!(!d.exists("ran"), "{first}");
        d.shim(["log"]).finish().prints("allow_managed_hooks_only");
        task().exits(1).says("allow_managed_hooks_only").says("organisation");
        d.unshimmed_task(Agent::Codex, [Agent::Codex.shell("touch ran")]).finish().succeeds();
        assert!(d.exists("ran"));
    });
}
