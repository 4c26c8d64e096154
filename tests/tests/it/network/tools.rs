//! Everyday tools work through the proxy unchanged, also when their own config names another.

use std::path::Path;

use agent_shim_tests::web::{ADDRESS, GREETING, Server};
use agent_shim_tests::{Host, Machine, Run, cannot_run};

use super::{allow, hosts_in, walled, walled_on};

const OTHER_PROXY: &str = "http://127.0.0.1:9";

/// `prepare` fills `~/files` and returns a command that downloads from the URL where those are served.
#[track_caller]
fn works_only_while_listed(prepare: impl Fn(&Machine, &str) -> String) {
    // The developer's own user can reach the toolchains.
    let host = if rustix::process::getuid().is_root() { Host::ROOT } else { Host::USER };
    walled_on([host], |m| {
        let place = format!("listed.test:{}", Server::with_files(ADDRESS, m.mkdir("~/files")).port);
        let download = prepare(m, &format!("http://{place}/files"));
        allow(m, &[]);
        m.run(&download).fails().says(&format!("allow host {place}"));
        allow(m, &["listed.test"]);
        m.run(&download).succeeds();
        assert_eq!(hosts_in(m, "host-reached"), [place]);
    });
}

#[test]
fn git_clones() {
    works_only_while_listed(|m, url| {
        m.sh("git clone -q --bare . ~/files/remote && git -C ~/files/remote update-server-info").succeeds();
        m.sh(&format!("git config --global http.proxy {OTHER_PROXY}")).succeeds();
        format!("git clone -q {url}/remote $TMPDIR/clone && test -f $TMPDIR/clone/README.md")
    });
}

#[test]
fn cargo_fetches() {
    works_only_while_listed(|m, url| {
        let package = |name| {
            format!(
                "package = {{name = '{name}', version = '1.0.0', edition = '2021'}}\nlib.path = 'lib.rs'\n"
            )
        };
        m.write("~/far-1.0.0/Cargo.toml", package("far"));
        m.write("Cargo.toml", package("app") + "dependencies.far = {version = '1', registry = 'own'}");
        let sum = m.sh("cd && tar czf files/far far-1.0.0 && sha256sum files/far").stdout;
        m.write(
            "~/files/3/f/far",
            format!(r#"{{"name":"far","vers":"1.0.0","deps":[],"features":{{}},"cksum":"{}"}}"#, &sum[..64]),
        );
        m.write("~/files/config.json", format!(r#"{{"dl": "{url}/{{crate}}"}}"#));
        m.write(
            "~/.cargo/config.toml",
            format!("registries.own.index = 'sparse+{url}/'\nhttp.proxy = '{OTHER_PROXY}'\nnet.retry = 0"),
        );
        format!("PATH={}:$PATH cargo fetch", Path::new(env!("CARGO")).parent().unwrap().display())
    });
}

#[test]
fn npm_installs() {
    works_only_while_listed(|m, url| {
        m.write("~/package/package.json", r#"{"name": "far", "version": "1.0.0"}"#);
        m.write(
            "~/.npmrc",
            format!("audit=false\nupdate-notifier=false\nproxy={OTHER_PROXY}\nfetch-retries=0"),
        );
        m.sh("tar czf ~/files/far.tgz -C ~ package && echo {} > package.json").succeeds();
        format!("npm install {url}/far.tgz && test -f node_modules/far/package.json")
    });
}

#[test]
fn pip_installs() {
    works_only_while_listed(|m, url| {
        m.write("~/far-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: far\nVersion: 1\n");
        m.write("~/far-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n");
        m.write("~/far-1.dist-info/RECORD", "");
        m.write("~/.config/pip/pip.conf", format!("[global]\nproxy = {OTHER_PROXY}\nretries = 0\n"));
        m.sh("cd && python3 -m zipfile -c files/far-1-py3-none-any.whl far-1.dist-info").succeeds();
        format!("python3 -m pip install --no-index --target target {url}/far-1-py3-none-any.whl")
    });
}

#[test]
fn tls_runs_from_end_to_end() {
    walled(|m| {
        m.write("~/page", GREETING);
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out certificate";
        m.sh(&format!("cd && openssl req -x509 {key} -subj /CN=listed.test")).succeeds();
        let serve =
            format!("cd && exec openssl s_server -WWW -accept {ADDRESS}:443 -key key -cert certificate");
        let server = m.unwalled(&serve).start();
        server.expect("ACCEPT");
        m.run("curl -fsS --cacert ~/certificate https://listed.test/page").succeeds().prints(GREETING);
    });
}

#[test]
fn maven_downloads_through_the_proxy_into_the_projects_own_repository() {
    walled_on([Host::USER, Host::USER.without_namespaces()], |m| {
        if !m.sh("command -v mvn").status.success() {
            return cannot_run("mvn is not in /usr/bin");
        }
        let place = format!("listed.test:{}", Server::with_files(ADDRESS, m.mkdir("~/files")).port);
        let project = |rest: &str| format!("<project><modelVersion>4.0.0</modelVersion>{rest}</project>");
        let far = "<groupId>test</groupId><artifactId>far</artifactId><version>1</version>";
        m.write("~/files/test/far/1/far-1.pom", project(&format!("{far}<packaging>pom</packaging>")));
        m.write("pom.xml", project(&format!("<parent>{far}</parent><artifactId>app</artifactId>")));
        let mirror = format!("<id>own</id><mirrorOf>*</mirrorOf><url>http://{place}/files</url>");
        m.write(
            "~/.m2/settings.xml",
            format!("<settings><mirrors><mirror>{mirror}</mirror></mirrors></settings>"),
        );
        allow(m, &["listed.test"]);
        // Java takes the home folder from /etc/passwd.
        let options = format!("-Duser.home={} -XX:TieredStopAtLevel=1", m.home.display());
        m.walled("mvn -q validate").env("JAVA_TOOL_OPTIONS", options).finish().succeeds();
        assert_eq!(hosts_in(m, "host-reached"), [place]);
        m.sh("find ~/.m2 ~/.cache -name far-1.pom").prints("/.cache/agent-shim/").never_shows("/.m2/");
    });
}
