//! Builds work offline from what the operator has downloaded, and leave those downloads alone.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;

use agent_shim_tests::{Host, Machine, cannot_run, offline, on_each};

/// Serves `~/registry` on loopback for as long as `download` runs, and gives it the URL.
fn with_registry(m: &Machine, download: impl FnOnce(&str)) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, folder) = (listener.local_addr().unwrap(), m.mkdir("~/registry"));
    let server = std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let Some(path) = request.first().and_then(|line| line.split(' ').nth(1)) else { return };
            let body = std::fs::read(folder.join(&path[1..])).unwrap();
            write!(client, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len())
                .unwrap();
            client.write_all(&body).unwrap();
        }
    });
    download(&format!("http://{address}"));
    // An empty request ends the server.
    TcpStream::connect(address).unwrap();
    server.join().unwrap();
}

/// The developer's own user, who can reach the toolchains, with and without seals.
fn hosts() -> [Host; 2] {
    let host = if rustix::process::getuid().is_root() { Host::ROOT } else { Host::USER };
    [host, host.without_namespaces()]
}

/// Shell text that puts the developer's `program` on PATH.
fn using(program: &Path) -> String {
    format!("PATH={}:$PATH;", program.parent().unwrap().display())
}

#[track_caller]
fn builds_and_leaves_alone(m: &Machine, cache: &str, build: &str) {
    let survey = || m.sh(&format!("find {cache} -type f -printf '%p %s %T@\n' | sort")).stdout;
    let before = survey();
    m.run(build).succeeds().prints("from the dependency");
    m.run(&format!("echo started; find {cache} -type f -exec sh -c 'echo x >> $0' {{}} ';'"))
        .prints("started");
    assert!(!before.is_empty());
    assert_eq!(survey(), before);
}

#[test]
fn cargo_builds_offline() {
    on_each(hosts(), |m| {
        let toolchain = using(Path::new(env!("CARGO")));
        let package = |name| format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");
        m.write("~/dep-1.0.0/Cargo.toml", package("dep"));
        m.write("~/dep-1.0.0/src/lib.rs", r#"pub const TEXT: &str = "from the dependency";"#);
        m.write("Cargo.toml", package("app") + "[dependencies]\ndep = '1'\n");
        m.write("src/main.rs", "fn main() { println!(\"{}\", dep::TEXT) }");
        with_registry(m, |url| {
            let sum =
                m.sh("cd && tar czf registry/dep.crate dep-1.0.0 && sha256sum registry/dep.crate").stdout;
            let entry = serde_json::json!({"name": "dep", "vers": "1.0.0", "deps": [], "features": {}, "cksum": sum[..64]});
            m.write("~/registry/3/d/dep", entry.to_string());
            m.write("~/registry/config.json", format!(r#"{{"dl": "{url}/{{crate}}.crate"}}"#));
            let mirror =
                format!("source.crates-io.replace-with = 'mirror'\nsource.mirror.registry = 'sparse+{url}/'");
            m.write("~/.cargo/config.toml", mirror);
            m.sh(&format!("{toolchain} cargo fetch")).succeeds();
        });
        let build = format!("{toolchain} cargo run --offline");
        builds_and_leaves_alone(m, "~/.cargo", &build);
    });
}

#[test]
fn npm_installs_offline() {
    on_each(hosts(), |m| {
        if !m.sh("command -v npm").status.success() {
            return cannot_run("npm is not in /usr/bin");
        }
        m.write("~/package/package.json", r#"{"name": "dep", "version": "1.0.0"}"#);
        m.write("~/package/index.js", "console.log('from the dependency')");
        m.write("~/.npmrc", "audit=false\nfund=false\nupdate-notifier=false\n");
        m.write("package.json", "{}");
        with_registry(m, |url| {
            let install = format!("npm install {url}/dep.tgz && rm -r node_modules");
            m.sh(&format!("tar czf ~/registry/dep.tgz -C ~ package && {install}")).succeeds();
        });
        let build = "npm ci --offline --no-audit --no-update-notifier && node node_modules/dep";
        builds_and_leaves_alone(m, "~/.npm", build);
    });
}

#[test]
fn pip_builds_and_installs_offline() {
    on_each(hosts(), |m| {
        if !m.sh("python3 -c 'import setuptools, wheel, pip'").status.success() {
            return cannot_run("/usr/bin/python3 lacks pip, setuptools or wheel");
        }
        m.write("~/dep/setup.cfg", "[metadata]\nname = dep\nversion = 1\n[options]\npy_modules = dep\n");
        m.write("~/dep/pyproject.toml", "");
        m.write("~/dep/dep.py", "print('from the dependency')");
        m.sh("mkdir ~/downloads && tar czf ~/downloads/dep-1.tar.gz -C ~ dep").succeeds();
        let build = "python3 -m pip install --no-index --find-links ~/downloads --no-build-isolation \
                     --target target dep && python3 target/dep.py";
        builds_and_leaves_alone(m, "~/downloads", build);
    });
}

#[test]
fn ccache_works_in_either_of_its_folders() {
    on_each(hosts(), |m| {
        if !m.sh("command -v ccache && command -v cc").status.success() {
            return cannot_run("ccache or cc is not in /usr/bin");
        }
        m.write("main.c", "int main(void) { return 0; }");
        let build = "ccache cc -c main.c && ccache cc -c main.c && ccache --print-stats";
        m.run(build).succeeds().prints("direct_cache_hit\t1");
        m.mkdir("~/.ccache");
        m.run(build).succeeds().prints("direct_cache_hit\t1");
        m.sh("find ~/.ccache ~/.cache/ccache -type f | wc -l").prints("0\n");
    });
}

#[test]
fn chromium_works_without_its_own_sandbox_and_says_so() {
    offline(|| {
        let m = Machine::new();
        if !m.sh("command -v chromium").status.success() {
            return cannot_run("chromium is not in /usr/bin");
        }
        m.write("page.html", "<script>document.write(6 * 7)</script>");
        let show = "chromium --headless --disable-gpu --dump-dom page.html";
        m.run(show).fails().says("--no-sandbox");
        m.run(&format!("{show} --no-sandbox")).succeeds().prints("42");
    });
}
