//! `agent-shim export --system`.

use std::fs;
use std::process::Command;

use agent_shim_tests::receiver::Receiver;
use agent_shim_tests::system::{MACHINE_POLICY, machine_policy, on_scratch_system};
use agent_shim_tests::{Host, Machine, Probe, Run, wait_until};

use super::{RECORDS, attribute};
use crate::verify::RECHAIN;

/// Each record that arrived, as its user and its name.
fn received(collector: &Receiver) -> Vec<String> {
    let mut all = Vec::new();
    for delivery in collector.deliveries() {
        let user =
            attribute(&delivery.body["resourceLogs"][0]["resource"], "user.name")["stringValue"].clone();
        let records = delivery.body.pointer(RECORDS).unwrap().as_array().unwrap();
        all.extend(records.iter().map(|it| format!("{user} {}", it["eventName"]).replace('"', "")));
    }
    all
}

#[test]
fn one_service_exports_every_users_trails_with_that_users_rights() {
    on_scratch_system(|| {
        let (probe, collector) = (Probe::shared().unwrap(), Receiver::start());
        let [root, user, other] =
            [Host::ROOT, Host::USER, Host::USER].map(|host| probe.machine(host).unwrap());
        let account =
            |name, m: &Machine| format!("{name}:x:{0}:{0}::{1}:/bin/sh\n", m.uid(), m.home.display());
        fs::write("/etc/passwd", account("root", &root) + &account("dev", &user) + &account("dev", &other))
            .unwrap();
        let export = |args: &[&str]| -> Command {
            let mut command = root.shim([&["export", "--system"], args].concat());
            command.env("KEY", "the-key");
            command
        };
        export(&["--once"]).finish().exits(1).says("names no receiver");
        machine_policy(&format!(
            "export: {{otlp: {{url: '{}', headers: {{x-key: '${{KEY}}'}}}}}}",
            collector.url
        ));
        export(&["--once"]).env_remove("KEY").finish().exits(1).says("export.env");
        user.shim(["export", "--system"]).finish().exits(1).says("as root");
        root.shim(["status"]).finish().prints("export of alerts has never run");

        root.run("true").succeeds();
        user.run("true").succeeds();
        user.write("AGENT_SCOPE.yaml", "write: [src/]\n");
        probe
            .watch(user.walled("touch stray"))
            .env("XDG_STATE_HOME", user.path("~/hidden"))
            .finish()
            .exits(2);
        probe
            .watch(user.command(user.copy_program("/bin/true".as_ref(), "~/elsewhere/codex")))
            .finish()
            .succeeds();
        wait_until("the alert", || !user.shim(["alerts"]).finish().stdout.is_empty());
        // Root would read its own events through this link, and pass them off as the user's.
        other.symlink(root.path(Machine::STATE).join("trail.db"), format!("{}/trail.db", Machine::STATE));
        user.shim(["status"]).finish().prints("the machine's otlp export is behind by");

        root.shim(["status"]).finish().prints("the machine's otlp export for dev is behind by");

        fs::write("/etc/agent-shim/export.env", "KEY=\"the-key\"\n").unwrap();
        export(&["--once"])
            .env_remove("KEY")
            .finish()
            .exits(1)
            .says("for dev: cannot read the trail")
            .says("denied");
        fs::remove_file("/etc/agent-shim/export.env").unwrap();
        let count = |record: &str| received(&collector).iter().filter(|it| *it == record).count();
        let names =
            ["root agent_shim.session_ended", "dev agent_shim.session_ended", "dev agent_shim.violation"];
        assert_eq!(names.map(count), [1, 2, 1]);
        assert_eq!(count("root agent_shim.unshimmed_agent"), 1);
        assert!(collector.deliveries()[0].head.contains("x-key: the-key"));
        assert_eq!(
            user.sh("find ~ ! -user dev; grep -r the-key /var/lib/agent-shim-export /etc/agent-shim").stdout,
            ""
        );
        user.shim(["status"]).finish().prints("the machine's otlp export is up to date");
        user.shim(["verify"]).finish().succeeds().prints("the machine's otlp export, through event");

        let mut service = export(&[]).start();
        user.open_trail().execute_batch(&format!("UPDATE events SET detail = '{{}}'; {RECHAIN}")).unwrap();
        user.shim(["verify"]).finish().exits(2).prints("is not what the machine's otlp export holds");
        wait_until("word of the edit", || count("dev agent_shim.trail_edited") > 0);
        user.sh("rm /var/lib/agent-shim-export/*.json").fails();
        user.shim(["verify"]).finish().exits(2);
        machine_policy("");
        assert!(service.wait().success());

        let check = || root.shim(["check", MACHINE_POLICY]).finish();
        machine_policy("export: {otlp: {url: collector.example.com}}");
        check().exits(1).says("full https://");
        machine_policy("export: {otlp: {url: 'https://example.com', headers: {x-key: $KEY}}}");
        check().succeeds().says("is sent as written");
        Command::new("chmod").args(["600", MACHINE_POLICY]).finish().succeeds();
        check().exits(1).says("chmod a+r");
    });
}
