//! `agent-shim allow registry`, with the real package managers.

use std::path::Path;

use agent_shim_tests::site::{MARK, Site, token};
use agent_shim_tests::{Host, Machine, Run, cannot_run};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::{assert_has, exported, recorded, run, search};
use crate::week::{put_on_path, with_tools};

pub const NPM_INSTALL: &str = "npm install --fetch-retries=0 --no-fund --no-update-notifier @own/dep && cat node_modules/@own/dep/index.js";
pub const PIP_INSTALL: &str = "python3 -m pip install -q --disable-pip-version-check --target $TMPDIR/pip dep && cat $TMPDIR/pip/dep.py";

const UV_SETTINGS: &str = "~/.config/uv/uv.toml";

/// Puts a package named `dep` into `/npm` and into `/pypi`.
pub fn publish(site: &Site) {
    let (s, wheel) = (&site.machine, "dep-1-py3-none-any.whl");
    let version = serde_json::json!({"name": "@own/dep", "version": "1.0.0", "dist": {"tarball": "https://listed.test/npm/dep.tgz"}});
    s.write("~/package/package.json", version.to_string());
    s.write("~/package/index.js", "// from npm\n");
    let all = serde_json::json!({"name": "@own/dep", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}});
    s.write("~/site/npm/@own/dep", all.to_string());
    s.write("~/dep.py", "# from the index\n");
    s.write("~/dep-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: dep\nVersion: 1\n");
    s.write("~/dep-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n");
    s.write("~/dep-1.dist-info/RECORD", "");
    s.write(
        "~/site/pypi/simple/dep/index.html",
        format!("<!DOCTYPE html><a href=\"/pypi/{wheel}\">{wheel}</a>"),
    );
    s.sh(&format!("cd; tar czf site/npm/dep.tgz package && python3 -m zipfile -c site/pypi/{wheel} dep.py dep-1.dist-info")).succeeds();
}

/// Logs npm and pip in, as their manuals say.
pub fn log_in(m: &Machine) {
    let (npm, pypi) = (token("npm"), token("pypi"));
    m.write(
        "~/.npmrc",
        format!("registry=https://listed.test/npm/\r\n//listed.test/npm/:_authToken={npm}\r\n"),
    );
    m.write(
        "~/.config/pip/pip.conf",
        format!("[global]\nindex-url = https://me:{pypi}@listed.test/pypi/simple\n"),
    );
    m.write("package.json", "{}");
}

#[test]
fn uv_cargo_maven_and_python_download_with_the_logins_that_they_have() {
    download(|host| host, |_| {});
}

#[test]
fn without_seals_logins_among_the_settings_of_uv_cargo_and_maven_work_and_are_hidden() {
    download(Host::without_namespaces, |m| {
        m.sh("rm ~/.netrc; cd ~/.cargo; grep token credentials.toml >> config.toml; rm credentials.toml")
            .succeeds();
        let login = format!("https://me:{}@", token("pypi"));
        m.write(UV_SETTINGS, m.read(UV_SETTINGS).replace("https://", &login));
        m.sh(&search()).prints("/uv.toml").prints("/config.toml").prints("/settings.xml");

        m.write("~/.mavenrc", "MAVEN_OPTS=-Xmx512m\n");

        // The machine's and the project's settings still hold.
        m.write("~/system/uv/uv.toml", "link-mode = 'symlink'\n");
        m.write("uv.toml", "compile-bytecode = true\n");
        let mut shown =
            m.walled("uv pip install --show-settings dep | grep -e link_mode -e compile_bytecode");
        let shown = shown.env("XDG_CONFIG_DIRS", m.path("~/system")).finish();
        shown.prints("link_mode: Symlink").prints("compile_bytecode: true").never_shows("can read");
        m.sh("rm uv.toml").succeeds();
    });
}

/// `arrange` may move the logins before they are granted.
fn download(vary: fn(Host) -> Host, arrange: fn(&Machine)) {
    with_tools(|| {
        // The developer's own user can reach the toolchains.
        let host = if rustix::process::getuid().is_root() { Host::ROOT } else { Host::USER };
        let (site, Some(m)) = (Site::start(), Machine::on(vary(host))) else { return };
        if !m.sh("command -v mvn").status.success() {
            return cannot_run("mvn is not in /usr/bin");
        }
        publish(&site);
        put_on_path(&m, "uv", "uv/bin/uv");
        m.write(UV_SETTINGS, "[[index]]\nurl = 'https://listed.test/pypi/simple'\ndefault = true\n");
        let other = format!("machine a.wild.test login me password {}", token("other"));
        m.write(
            "~/.netrc",
            format!("{other}\nmachine listed.test\n login me\n password {}\n", token("pypi")),
        );

        let package = |name| {
            format!(
                "package = {{name = '{name}', version = '1.0.0', edition = '2021'}}\nlib.path = 'lib.rs'\n"
            )
        };
        site.machine.write("~/far-1.0.0/Cargo.toml", package("far"));
        site.machine.write(
            "~/site/cargo/config.json",
            r#"{"dl": "https://listed.test/cargo/{crate}", "auth-required": true}"#,
        );
        let sum =
            site.machine.sh("cd && tar czf site/cargo/far far-1.0.0 && sha256sum site/cargo/far").stdout;
        let entry =
            format!(r#"{{"name":"far","vers":"1.0.0","deps":[],"features":{{}},"cksum":"{}"}}"#, &sum[..64]);
        site.machine.write("~/site/cargo/3/f/far", entry);
        m.write("Cargo.toml", package("app") + "dependencies.far = {version = '1', registry = 'my-own'}");
        let registry = "index = 'sparse+https://listed.test/cargo/'\ncredential-provider = 'cargo:token'";
        m.write("~/.cargo/config.toml", format!("net.retry = 0\n[registries.my-own]\n{registry}\n"));
        m.write(
            "~/.cargo/credentials.toml",
            format!("[registries.my-own]\ntoken = \"Bearer {}\"\n", token("cargo")),
        );

        let project = |rest: &str| format!("<project><modelVersion>4.0.0</modelVersion>{rest}</project>");
        let far = "<groupId>test</groupId><artifactId>far</artifactId><version>1</version>";
        site.machine
            .write("~/site/maven/test/far/1/far-1.pom", project(&format!("{far}<packaging>pom</packaging>")));
        m.write("pom.xml", project(&format!("<parent>{far}</parent><artifactId>app</artifactId>")));
        let server = |id| {
            format!(
                "<server><id>{id}</id><username>me</username><password>a&amp;{}</password></server>",
                token(id)
            )
        };
        let mirror =
            "<mirror><id>maven</id><mirrorOf>*</mirrorOf><url>https://listed.test/maven</url></mirror>";
        let (known, unknown) = (server("maven"), server("deploy"));
        m.write(
            "~/.m2/settings.xml",
            format!("<settings><servers>{known}{unknown}</servers><mirrors>{mirror}</mirrors></settings>"),
        );

        arrange(&m);
        m.policy("network: {mode: allowlist}");
        m.shim(["allow", "registry"])
            .finish()
            .succeeds()
            .never_shows("a.wild.test")
            .says("allow token maven:deploy");
        let script = format!(
            "set -e; uv pip install -q --target $TMPDIR/uv dep; cat $TMPDIR/uv/dep.py; PATH={}:$PATH cargo fetch; mvn -q validate
             python3 -c 'import urllib.request as r; print(r.urlopen(\"https://listed.test/open/echo\").status)'
             curl -sS -X PUT -H \"Authorization: $CARGO_REGISTRIES_MY_OWN_TOKEN\" https://listed.test/cargo/new; {}",
            Path::new(env!("CARGO")).parent().unwrap().display(),
            search()
        );
        // Java takes the home folder from /etc/passwd.
        let options = format!("-Duser.home={} -XX:TieredStopAtLevel=1", m.home.display());
        exported(&m, &site, &mut m.walled(&script))
            .env_remove("API_KEY_1")
            .env("JAVA_TOOL_OPTIONS", options)
            .finish()
            .succeeds()
            .prints("from the index")
            .prints("200\n")
            .prints("PUT is not in credentials.cargo:my-own.methods: [GET, HEAD]")
            .never_shows("found: ");
        let used = recorded(&m, "token-used").join("\n");
        assert_has(&used, "cargo:my-own listed.test:443 GET /cargo/far");
        assert_has(&used, "maven:maven listed.test:443 GET /maven/test/far/1/far-1.pom");
    });
}

#[test]
fn every_spelling_of_a_login_gets_its_placeholder_and_a_projects_file_redirects_none() {
    with_tools(|| {
        let (site, m) = (Site::start(), Machine::new());
        let [password, both] =
            [token("one"), format!("me:{}", token("two"))].map(|it| BASE64_STANDARD.encode(it));
        m.write("~/.npmrc", format!(
            "//listed.test/one/:_password=\"{password}\"\n//listed.test/two/:_auth={both}\n//listed.test/api/:_authToken=${{API_KEY_1}}\n"
        ));
        m.write(
            ".npmrc",
            format!(
                "//listed.test/own/:_authToken={}\n//a.wild.test/:_authToken=${{OTHER_TOKEN}}\n",
                token("own")
            ),
        );
        m.write("~/.profile", format!("export API_KEY_1=\"{}\"\n", token("api")));
        let with_variables = |mut command| {
            let index = format!("https://me:p%40{}@listed.test/pypi/simple", token("pypi"));
            exported(&m, &site, &mut command)
                .env("OTHER_TOKEN", token("other"))
                .env("PIP_INDEX_URL", index)
                .finish()
        };
        with_variables(m.shim(["allow", "registry"]))
            .succeeds()
            .says("allow token OTHER_TOKEN")
            .never_shows("a.wild.test");
        let script = format!(
            r#". ~/.profile; value() {{ sed -n "s|^//listed.test/$1/[^=]*=||p" $2 | tr -d '"'; }}
            ask() {{ curl -sS -H "Authorization: $2" https://listed.test/$1/echo; }}
            ask one "$(value one ~/.npmrc | base64 -d)"; ask two "Basic $(value two ~/.npmrc)"; ask own $(value own .npmrc)
            ask api $API_KEY_1; curl -sS $PIP_INDEX_URL/echo; {}"#,
            search()
        );
        let outcome = with_variables(m.walled(&script)).never_shows(MARK).never_shows("found: ");
        assert_eq!(outcome.stdout.matches("known ").count(), 5, "{}", outcome.stdout);
        assert!(!outcome.stdout.contains("unknown") && !outcome.stdout.contains(&both), "{}", outcome.stdout);

        m.write("~/.npmrc", "");
        m.write(".npmrc", "");
        run(&m, &site, "true")
            .succeeds()
            .says("the session has no token npm:listed.test: npm's settings no longer hold");
    });
}
