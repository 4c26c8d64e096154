//! A package for pnpm and one for uv, on a server of the test's own.

use agent_shim_tests::Machine;
use agent_shim_tests::web::{ADDRESS, Server};

use super::put_on_path;

pub const PNPM: &str = "node-tools/node_modules/pnpm/pnpm";
/// What each package prints when it is loaded.
pub const WORDS: &str = "from the dependency";

pub struct Packages {
    /// It ships a `.env` and a `.vscode`.
    pub tarball: String,
    /// It has the module `dep` and a program of that name.
    pub wheel: String,
}

/// Also puts uv and one of the versions of pnpm on the machine's PATH.
pub fn publish(m: &Machine, pnpm: &str) -> Packages {
    put_on_path(m, "pnpm", pnpm);
    put_on_path(m, "uv", "uv/bin/uv");
    for (file, text) in [
        ("package/package.json", r#"{"name": "dep", "version": "1.0.0"}"#),
        ("package/index.js", &format!("console.log('{WORDS}')")),
        ("package/.env", "A=1"),
        ("package/.vscode/tasks.json", "{}"),
        ("dep.py", &format!("print('{WORDS}')\nmain = int\n")),
        ("dep-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: dep\nVersion: 1\n"),
        ("dep-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
        ("dep-1.dist-info/entry_points.txt", "[console_scripts]\ndep = dep:main\n"),
        ("dep-1.dist-info/RECORD", ""),
    ] {
        m.write(format!("~/registry/{file}"), text);
    }
    // It is secret, and a file that cannot be read must not stop pnpm.
    m.write("~/.npmrc", "fund=false\n");
    let wheel = "dep-1-py3-none-any.whl";
    m.sh(&format!(
        "cd ~/registry && tar czf dep.tgz package && python3 -m zipfile -c {wheel} dep.py dep-1.dist-info"
    ))
    .succeeds();
    let url = format!("http://{ADDRESS}:{}/files", Server::with_files(ADDRESS, m.path("~/registry")).port);
    Packages { tarball: format!("{url}/dep.tgz"), wheel: format!("{url}/{wheel}") }
}

pub const PACKAGE_JSON: &str = r#"{"name": "app", "scripts": {"test": "node -e \"require('dep')\""}}"#;
pub const PYPROJECT: &str = "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.9'\n";
