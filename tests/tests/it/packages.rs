//! The three ways to install, each outside the checkout. `cargo xtask test packages` builds them first.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use agent_shim_tests::system::on_scratch_system;
use agent_shim_tests::{Machine, Probe, Run, built};
use serde_json::Value;

const UNIT: &str = "lib/systemd/system/agent-shim-probe.service";
const CARRIED: [&str; 11] = [
    "share/agent-shim/policy.schema.json",
    "share/agent-shim/scope.schema.json",
    UNIT,
    "lib/sysusers.d/agent-shim.conf",
    "share/agent-shim/apparmor/agent-shim",
    "share/bash-completion/completions/agent-shim",
    "share/fish/vendor_completions.d/agent-shim.fish",
    "share/zsh/vendor-completions/_agent-shim",
    "share/man/man1/agent-shim-run.1",
    "share/man/man1/agent-shim-probe-serve.1",
    "share/doc/agent-shim/docs/reference/policy.md",
];

fn package(ending: &str) -> PathBuf {
    let packages = fs::read_dir(built("dist")).unwrap().map(|entry| entry.unwrap().path());
    packages.filter(|path| path.to_string_lossy().ends_with(ending)).max().unwrap()
}

/// A machine that has never seen agent-shim, with a stand-in for Codex that writes out of scope.
fn fresh_machine() -> Machine {
    let m = Machine::new();
    m.sh("rm -r ~/.config/agent-shim ~/../bin/agent-shim").succeeds();
    m.script("~/.local/bin/codex", "#!/bin/sh\necho changed > README.md; touch ~/outside\n");
    m.write("AGENT_SCOPE.yaml", "write: [src/]\n");
    m
}

fn governs_after_install(m: &Machine, launcher: &Path, probe: &Path) {
    m.command(launcher).arg("install").finish().succeeds();
    m.sh("codex exec -s workspace-write go").exits(2).says("README.md: outside the scope");
    m.sh("test ! -e ~/outside && agent-shim undo last && git diff --exit-code").succeeds();
    if let Some(mut probe) = Probe::stopped_from(probe) {
        probe.start();
        probe.policy(m, true, "");
        let run = m.unwalled("agent-shim run -- sh -c 'echo x > stray; rm stray'");
        probe.start_watched(run).finish().exits(2).says("created and deleted");
    }
    m.sh("agent-shim uninstall && codex && test -e ~/outside").succeeds();
}

fn is_whole(m: &Machine, prefix: &Path) {
    for file in CARRIED {
        assert!(m.read(prefix.join(file)).contains("agent"), "{file}");
    }
    for program in ["bin/agent-shim", "sbin/agent-shim-probe"] {
        let headers = Command::new("readelf")
            .arg("-l")
            .arg(prefix.join(program))
            .stdout(std::process::Stdio::piped())
            .finish();
        headers.succeeds().prints("LOAD").never_shows("INTERP");
    }
    let root = m.mkdir("~/system");
    m.command(prefix.join("sbin/agent-shim-probe"))
        .args(["install", "--root"])
        .arg(&root)
        .finish()
        .succeeds();
    assert!(m.exists(root.join("etc/systemd/system/agent-shim-probe.service")));
    governs_after_install(m, &prefix.join("bin/agent-shim"), &prefix.join("sbin/agent-shim-probe"));
}

#[test]
fn the_tarball_gives_a_working_product() {
    let m = fresh_machine();
    let prefix = m.mkdir("~/unpacked");
    Command::new("tar")
        .arg("--strip-components=1")
        .arg("-xf")
        .arg(package(".tar.gz"))
        .arg("-C")
        .arg(&prefix)
        .finish()
        .succeeds();
    is_whole(&m, &prefix);
}

#[test]
fn the_debian_package_gives_a_working_product() {
    let m = fresh_machine();
    let root = m.mkdir("~/root");
    m.mkdir(root.join("var/lib/dpkg"));
    let mut dpkg = Command::new("dpkg");
    dpkg.args(["--force-not-root", "--force-bad-path", "--force-script-chrootless", "--log=/dev/null"])
        .arg(format!("--root={}", root.display()));
    dpkg.arg("--install").arg(package(".deb")).finish().succeeds();
    assert!(m.read(root.join("usr").join(UNIT)).contains("ExecStart=/usr/sbin/agent-shim-probe"));
    is_whole(&m, &root.join("usr"));
}

#[test]
fn the_static_programs_load_no_name_service_and_still_know_a_directorys_users() {
    on_scratch_system(|| {
        let m = Machine::new();
        Command::new("dpkg-deb").arg("-x").arg(package(".deb")).arg("/run/package").finish().succeeds();
        fs::write("/etc/nsswitch.conf", "passwd: files systemd compat\ngroup: files systemd compat\n")
            .unwrap();
        fs::write("/etc/passwd", "root:x:0:0::/root:/bin/sh\n").unwrap();
        fs::write("/etc/group", "root:x:0:\n").unwrap();
        let directory = "#!/bin/sh\n[ $1 = passwd ] && echo from-ldap:x:$2:$2::/nowhere:/bin/sh\n";
        fs::write("/usr/bin/getent", directory).unwrap();
        let mut probe = Probe::stopped_from("/run/package/usr/sbin/agent-shim-probe".as_ref()).unwrap();
        probe.start();
        probe.policy(&m, true, "");
        let launch = m.unwalled("/run/package/usr/bin/agent-shim run -- sh -c 'cat /proc/$PPID/maps; true'");
        probe.start_watched(launch).finish().succeeds().never_shows("libnss");
        m.sh("agent-shim sessions --probe").succeeds().prints("from-ldap");
        assert!(!probe.mappings().contains(".so"), "{}", probe.mappings());
    });
}

#[test]
fn the_debian_package_loads_the_apparmor_profile_where_one_is_needed() {
    let m = Machine::new();
    m.script("~/tools/apparmor_parser", "#!/bin/sh\necho \"$1 $(grep -c userns \"$2\")\"\n");
    std::fs::copy(package(".deb"), m.path("~/package")).unwrap();
    m.sh("cd && dpkg-deb -R package root && mkdir -p etc/apparmor.d/abi").succeeds();
    // The scripts see a scratch /etc and /usr/share, and a stand-in for the parser.
    let run = |script: &str| {
        let view = "--dev-bind / / --tmpfs /run --tmpfs /var/lib --bind ~/etc /etc --bind ~/root/usr/share /usr/share";
        m.sh(&format!("PATH=~/tools:$PATH bwrap {view} ~/root/DEBIAN/{script}")).succeeds().stdout
    };
    assert_eq!(run("postinst configure"), "");
    m.write("~/etc/apparmor.d/abi/4.0", "");
    assert_eq!(run("postinst configure"), "--replace 1\n");
    assert_eq!(run("prerm remove"), "--remove 1\n");
    assert!(!m.path("~/etc/apparmor.d/agent-shim").is_symlink());
}

#[test]
fn cargo_install_from_git_gives_a_working_product() {
    let m = fresh_machine();
    let [launcher, probe] = ["agent-shim", "agent-shim-probe"]
        .map(|name| m.copy_program(&built(&format!("installed/bin/{name}")), format!("~/.cargo/bin/{name}")));
    governs_after_install(&m, &launcher, &probe);
}

#[test]
fn the_schemas_describe_the_files_keys() {
    let m = Machine::new();
    let schema = |format| {
        serde_json::from_str::<Value>(&m.shim(["schema", format]).finish().succeeds().stdout).unwrap()
    };
    let (policy, scope) = (schema("policy"), schema("scope"));
    assert_eq!(policy["$defs"]["Filesystem"]["properties"]["secret"]["items"]["type"], "string");
    assert_eq!(policy["properties"]["agents"]["additionalProperties"]["$ref"], "#");
    assert_eq!([&policy["additionalProperties"], &scope["additionalProperties"]], [false, false]);
    assert_eq!(scope["required"][0], "write");
}
