//! The scripts that git's settings name.

/// Settings whose command runs in the course of everyday commands, unlike an alias. `*` is any subsection.
const UNASKED: &str = "core.askpass core.editor core.fsmonitor core.pager core.sshcommand credential.helper \
                       credential.*.helper diff.external diff.*.command diff.*.textconv filter.*.clean filter.*.process \
                       filter.*.smudge gpg.program gpg.*.program hook.*.command merge.*.driver sequence.editor";
/// Programs that run the file which follows them.
const RUNNERS: &str = ". bash bun dash deno env exec node perl php python ruby run sh source tsx uv zsh";

pub fn runs_unasked(key: &str) -> bool {
    let (Some((section, rest)), Some((_, name))) = (key.split_once('.'), key.rsplit_once('.')) else {
        return false;
    };
    let form = if rest == name { key.to_owned() } else { format!("{section}.*.{name}") };
    UNASKED.split(' ').any(|it| it == form)
}

/// The paths that a line of shell runs, as written. Git starts it at the top of the worktree.
pub fn scripts_in(line: &[u8]) -> Vec<String> {
    let line =
        String::from_utf8_lossy(line).replace("$(git rev-parse --show-toplevel)", ".").replace("$PWD", ".");
    let line = line.replace("$HOME", "~").replace(['"', '\''], "");
    line.trim_start_matches('!').split([';', '&', '|', '\n', '(', ')']).filter_map(script_of).collect()
}

fn script_of(command: &str) -> Option<String> {
    let is_runner = |word: &str| {
        let name = word.rsplit('/').next().unwrap_or(word);
        RUNNERS
            .split(' ')
            .any(|it| it == name || it == name.trim_end_matches(|it: char| it.is_numeric() || it == '.'))
    };
    let mut words =
        command.split_whitespace().filter(|word| !word.starts_with(['-', '%', '$']) && !word.contains('='));
    let first = words.next()?;
    let script = if is_runner(first) { words.find(|word| !is_runner(word))? } else { first };
    (script != first || first.contains('/')).then(|| script.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_run_is_a_script() {
        for (line, scripts) in [
            ("./tools/lint --fix src/a.js", &["./tools/lint"][..]),
            ("eslint src/a.js", &[]),
            ("!A=b /usr/bin/env python3.12 -u check.py src && 'bin/x' %f", &["check.py", "bin/x"]),
            ("sh \"$(git rev-parse --show-toplevel)/hook.sh\"", &["./hook.sh"]),
            ("true", &[]),
        ] {
            assert_eq!(scripts_in(line.as_bytes()), scripts, "{line}");
        }
    }
}
