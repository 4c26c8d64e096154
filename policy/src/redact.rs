//! Finds logins in text whose format is not known: settings files, command lines and variables' values.

use std::ops::Range;

/// How a secret's name ends, in lower case and without punctuation.
const ENDINGS: &[&str] = &[
    "accesskey",
    "accesstokens",
    "apikey",
    "authident",
    "authorization",
    "authtokens",
    "cookie",
    "extraheader",
    "gprkey",
    "keypass",
    "masterkey",
    "passphrase",
    "passwd",
    "password",
    "privatekey",
    "publishkey",
    "repopass",
    "secret",
    "secretkey",
    "secretkeybase",
    "smtppass",
    "sonarlogin",
    "storepass",
    "token",
];
/// These count only as a whole last word.
const LAST_WORDS: &[&str] = &["auth", "jwt", "pass", "pat"];
/// How the tokens of well-known services start.
const PREFIXES: &[&str] = &[
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "pypi-Ag",
    "sk-ant-",
    "sk-proj-",
    "sk_live_",
    "xoxb-",
    "xoxp-",
];
/// These count only before a long run of letters and digits.
const SHORT_PREFIXES: &[&str] = &["hf_", "npm_", "sk-"];
/// Programs, the letters of their options that take a secret, and whether that can be the next argument.
const SHORT_OPTIONS: &[(&str, &str, bool)] = &[
    (
        "mysql mysqladmin mysqldump mysqlimport mysqlsh mariadb mariadb-admin mariadb-dump 7z 7za rar unrar",
        "p",
        false,
    ),
    (
        "sshpass login mongo mongosh mongodump mongorestore mongoexport mongoimport cqlsh cypher-shell",
        "p",
        true,
    ),
    ("curl", "uU", true),
    ("redis-cli valkey-cli http https xh", "a", true),
    ("sqlcmd bcp ipmitool mosquitto_pub mosquitto_sub zip unzip", "P", true),
    ("ldapadd ldapdelete ldapmodify ldapsearch ldapwhoami", "w", true),
    ("smbclient rpcclient", "U", true),
    ("lftp", "u", true),
    ("ssh-keygen", "NP", true),
];
const MIN_TOKEN: usize = 20;
const MIN_VALUE: usize = 4;
/// How far to look for the start of a line, or for the end of a password with a slash.
const NEARBY: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Syntax {
    /// INI, JSON, TOML, XML, YAML and their like. Secrets are taken out.
    Settings,
    /// A shell's start-up file. Secrets are taken out.
    Script,
    /// Groovy or Kotlin, where only a plain string is a value. Secrets are taken out.
    Code,
    /// A command's arguments, with a NUL between them.
    Arguments,
    /// A variable's value.
    Value,
}

/// Whether a setting or a flag of this name holds a secret.
fn is_secret_name(name: &str) -> bool {
    let letters = name.to_ascii_lowercase().replace(|it: char| !it.is_ascii_alphanumeric(), "");
    let last_word = name.rsplit(['_', '-', '.']).next().unwrap_or_default().to_ascii_lowercase();
    // Bundler names a login after its host.
    let is_bundlers = name.starts_with("BUNDLE_")
        && ["__COM", "__ORG", "__IO", "__NET", "__DEV"].iter().any(|it| name.ends_with(it));
    ENDINGS.iter().any(|ending| letters.ends_with(ending)) || LAST_WORDS.contains(&&*last_word) || is_bundlers
}

/// The text with each secret replaced by `mark`, or `None` if it holds none. An empty mark takes a URL's user too.
///
/// `is_secret` says so of a name, or says that its value stays whatever it looks like, or does not know it.
pub fn redact(
    text: &[u8],
    syntax: Syntax,
    mark: &str,
    is_secret: impl Fn(&str) -> Option<bool>,
) -> Option<Vec<u8>> {
    redact_but(text, syntax, mark, is_secret, |_| None)
}

/// As [`redact`], where `stand_in` may give a secret a replacement of its own.
pub fn redact_but(
    text: &[u8],
    syntax: Syntax,
    mark: &str,
    is_secret: impl Fn(&str) -> Option<bool>,
    stand_in: impl Fn(&[u8]) -> Option<Vec<u8>>,
) -> Option<Vec<u8>> {
    let (mut clean, mut copied, mut at, mut scanned) = (Vec::new(), 0, 0, 0);
    let mut options = None;
    while at < text.len() {
        let word = at..skip(text, at, |byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
        at = word.end.max(at + 1);
        let Some(name) = std::str::from_utf8(&text[word.clone()]).ok().filter(|name| !name.is_empty()) else {
            continue;
        };
        if syntax == Syntax::Arguments {
            options = SHORT_OPTIONS
                .iter()
                .find(|(names, ..)| names.split(' ').any(|it| it == name))
                .filter(|_| !text[word.end..].starts_with(b":"))
                .or(options);
        }
        let is_user = syntax != Syntax::Value && matches!(name, "-u" | "--user" | "user");
        // In a trail or a start-up file, taking too much does little harm.
        let is_key = matches!(syntax, Syntax::Arguments | Syntax::Script)
            && name.ends_with("_KEY")
            && !name.contains("PUBLI");
        let looks_secret = || (is_key || syntax != Syntax::Value && is_secret_name(name)).then_some(true);
        let (mut after, is_secret) = ("", is_secret(name).or_else(looks_secret));
        let span = if text[word.end..].starts_with(b"://") {
            let login = login_in_url(text, word.end + 3, name);
            after = if mark.is_empty() { "" } else { "@" };
            login.map(|(login, secret)| if mark.is_empty() { login } else { secret..login.end })
        } else if let Some(value) =
            options.and_then(|(_, letters, is_apart)| short_value(text, &word, letters, *is_apart))
        {
            Some(value)
        } else if is_secret == Some(false) {
            at = value_after(text, word, syntax).map_or(at, |value| value.end);
            None
        } else if is_token(name) {
            Some(word)
        } else if name == "KEY-----" && text[..word.start].ends_with(b"PRIVATE ") {
            let body = text[word.end..].windows(2).take_while(|pair| *pair != b"--" && pair[0] != 0).count();
            (body > MIN_TOKEN).then_some(word.end..word.end + body)
        } else if word.start >= scanned && (is_user || is_secret.is_some()) {
            // A long value that is no secret is not read again for each name in it.
            let value =
                value_after(text, word, syntax).inspect(|value| scanned = value.end.saturating_sub(NEARBY));
            let is_login = |found: &[u8]| found.contains(&b':') && found.iter().any(u8::is_ascii_alphabetic);
            let is_string = |value: &Range<usize>| {
                b"\"'".contains(&text[value.start - 1]) && !text[value.clone()].contains(&b'$')
            };
            value.filter(|value| syntax != Syntax::Code || is_string(value)).filter(|value| {
                let value = &text[value.clone()];
                // An argument is what was meant, however short.
                let is_short = syntax == Syntax::Arguments && is_user && !value.starts_with(b"$");
                (is_short || is_literal(value, syntax)) && (!is_user || is_login(value))
            })
        } else {
            None
        };
        let Some(span) = span else { continue };
        let shown = stand_in(&text[span.clone()]).unwrap_or_else(|| [mark, after].concat().into());
        clean.extend([&text[copied..span.start], &shown].concat());
        (copied, at) = (span.end, span.end);
    }
    (copied > 0).then(|| [&clean, &text[copied..]].concat())
}

fn skip(text: &[u8], from: usize, is_skipped: impl Fn(u8) -> bool) -> usize {
    from + text[from..].iter().take_while(|byte| is_skipped(**byte)).count()
}

/// The value of `-pVALUE` or `-p VALUE`, if `word` starts such an option. It may stand in a line for a shell.
fn short_value(text: &[u8], word: &Range<usize>, letters: &str, is_apart: bool) -> Option<Range<usize>> {
    let before = *text[..word.start].last().filter(|byte| b" \0".contains(byte))?;
    let option = text[word.clone()].strip_prefix(b"-")?;
    let is_secret = |letter: &u8| letters.as_bytes().contains(letter);
    // Several options may share the dash, as in `curl -su`.
    let is_last =
        is_apart && option.iter().all(u8::is_ascii_alphabetic) && option.last().is_some_and(is_secret);
    let mut start =
        if option.first().is_some_and(is_secret) { word.start + 2 } else { is_last.then_some(word.end)? };
    start += usize::from(is_apart && text.get(start) == Some(&before));
    let end = match text.get(start)? {
        quote @ (b'"' | b'\'') if before == b' ' => {
            start += 1;
            skip(text, start, |byte| byte != *quote && byte != 0)
        }
        _ => skip(text, start, |byte| byte != before && byte != 0),
    };
    (end > start).then_some(start..end)
}

/// The start of a token that only says what kind it is.
pub fn token_prefix(token: &str) -> &str {
    let known = PREFIXES.iter().chain(SHORT_PREFIXES).find(|prefix| token.starts_with(**prefix));
    let own = || {
        let (kind, rest) = token.split_once(['_', '-'])?;
        let is_kind = kind.len() <= 5 && kind.bytes().all(|byte| byte.is_ascii_lowercase());
        (is_kind && rest.len() >= MIN_TOKEN && rest.contains(|it: char| it.is_ascii_digit()))
            .then_some(kind.len() + 1)
    };
    let length = known.map(|prefix| prefix.len()).or_else(own).filter(|length| token.len() >= length + 16);
    &token[..length.unwrap_or(0)]
}

fn is_token(word: &str) -> bool {
    let is_random = |rest: &str| rest.len() >= 30 && rest.bytes().all(|byte| byte.is_ascii_alphanumeric());
    word.len() >= MIN_TOKEN
        && (PREFIXES.iter().any(|prefix| word.starts_with(prefix))
            || SHORT_PREFIXES.iter().any(|prefix| word.strip_prefix(prefix).is_some_and(is_random)))
}

/// Neither a switch nor a reference to where the secret is.
fn is_literal(value: &[u8], syntax: Syntax) -> bool {
    let is_reference = match value {
        [b'$', b'{' | b'(', ..] | [b'`' | b'{' | b'[' | b'(' | b'!', ..] | [b'~', b'/', ..] => true,
        [b'$', name @ ..] => {
            syntax == Syntax::Script
                || !name.iter().take_while(|it| it.is_ascii_alphanumeric()).any(u8::is_ascii_lowercase)
        }
        _ => false,
    };
    let is_switch =
        ["true", "false", "none", "null"].iter().any(|it| value.eq_ignore_ascii_case(it.as_bytes()));
    value.len() >= MIN_VALUE && !is_reference && !is_switch
}

/// `user:password@` or `token@`, and where its secret part starts.
fn login_in_url(text: &[u8], start: usize, scheme: &str) -> Option<(Range<usize>, usize)> {
    let ends_url = |byte| b"\"'<>\0 \t\r\n".contains(&byte);
    let authority = &text[start..skip(text, start, |byte| !ends_url(byte) && !b"/?".contains(&byte))];
    let colon = authority.iter().position(|byte| *byte == b':');
    // What follows the colon is no port, so a slash in a password has cut it short.
    let is_cut = colon
        .is_some_and(|at| authority.get(at + 1).is_some_and(u8::is_ascii_alphabetic) && authority[0] != b'[');
    let further = || {
        text[start..].iter().take(NEARBY).take_while(|byte| !ends_url(**byte)).position(|byte| *byte == b'@')
    };
    let length = authority.iter().rposition(|byte| *byte == b'@').or_else(|| is_cut.then(further)?)?;
    let secret = match colon.filter(|colon| *colon < length) {
        Some(colon) if colon < MIN_TOKEN => colon + 1,
        Some(_) => 0,
        None if scheme.ends_with("https") && length >= MIN_TOKEN => 0,
        None => return None,
    };
    (secret < length && !b"${".contains(&text[start + secret]))
        .then_some((start..start + length + 1, start + secret))
}

/// What follows a name in `NAME=…`, `NAME: …`, `"NAME": "…"`, `<NAME>…<`, `key="NAME" value="…"`, `--NAME …` or `set NAME …`.
fn value_after(text: &[u8], name: Range<usize>, syntax: Syntax) -> Option<Range<usize>> {
    let blanks = |from| skip(text, from, |byte| byte == b' ' || byte == b'\t');
    let is_quoted = matches!(text.get(name.end), Some(b'"' | b'\''));
    let after = blanks(name.end + usize::from(is_quoted));
    let line = text[name.start.saturating_sub(NEARBY)..name.start]
        .rsplit(|byte| b"\n\0".contains(byte))
        .next()?
        .trim_ascii_start();
    let start = match *text.get(after)? {
        _ if line.ends_with(b"${") || line.ends_with(b"$") => return None,
        b'>' if line.ends_with(b"<") => return element_text(text, after + 1),
        b'<' => return element_text(text, value_element(text, after)?),
        b'=' if text[after..].starts_with(b"=\\\n") => blanks(after + 3),
        b'=' => blanks(after + 1),
        b':' if is_quoted || text.get(after + 1) == Some(&b' ') || line.starts_with(b"SETUVAR") => {
            blanks(after + 1)
        }
        b':' if syntax == Syntax::Arguments && line.is_empty() => after + 1,
        b'"' if is_quoted && syntax == Syntax::Settings => after,
        // Groovy needs no sign between a setter and its value.
        b'"' | b'\'' if syntax == Syntax::Code && after > name.end && !is_quoted => after,
        _ if text[after..].starts_with(b"value=") => after + 6,
        _ if syntax != Syntax::Value && (text[name.start] == b'-' || line.starts_with(b"set -")) => {
            Some(skip(text, name.end, |byte| byte == b' ' || byte == 0))
                .filter(|start| *start > name.end && text.get(*start) != Some(&b'-'))?
        }
        _ => return None,
    };
    let until = |start: usize, ends: &[u8]| {
        let mut is_escaped = false;
        let is_inside = |byte: &&u8| {
            let goes_on = !b"\r\n\0".contains(byte) && (is_escaped || !ends.contains(byte));
            is_escaped = !is_escaped && **byte == b'\\';
            goes_on
        };
        start..start + text[start..].iter().take_while(is_inside).count()
    };
    let is_key = syntax != Syntax::Script
        && syntax != Syntax::Value
        && !line.iter().any(|byte| b" =?&\"'{#".contains(byte));
    match *text.get(start)? {
        quote @ (b'"' | b'\'') if syntax == Syntax::Script && line == b"export " => {
            let end = skip(text, start + 1, |byte| byte != quote);
            (end < text.len()).then_some(start + 1..end)
        }
        quote @ (b'"' | b'\'') => {
            let value = until(start + 1, &[quote]);
            // Otherwise the quote ends a prompt, as in `read -p "Password: " reply`.
            (text.get(value.end) == Some(&quote) && !b" ;),".contains(&text[value.start])).then_some(value)
        }
        _ if is_quoted => None,
        _ if is_key => Some(until(start, b"")),
        // Prose, unless it is a header or as long as a token.
        _ if text[start - 1] == b' ' && text[after] == b':' => {
            match text[name].eq_ignore_ascii_case(b"authorization") {
                true => Some(until(start, b"\"'")),
                false => Some(until(start, b"\"' ")).filter(|value| value.len() >= MIN_TOKEN),
            }
        }
        _ => Some(until(start, b"\"' \t;&)")),
    }
}

/// Where the text starts in `</name> <value>`.
fn value_element(text: &[u8], at: usize) -> Option<usize> {
    let rest = text[at..].strip_prefix(b"</name>")?.trim_ascii_start().strip_prefix(b"<value>")?;
    Some(text.len() - rest.len())
}

fn element_text(text: &[u8], start: usize) -> Option<Range<usize>> {
    let start = skip(text, start, |byte| byte.is_ascii_whitespace());
    let Some(data) = text[start..].strip_prefix(b"<![CDATA[") else {
        return Some(start..skip(text, start, |byte| byte != b'<'));
    };
    let start = text.len() - data.len();
    Some(start..start + data.windows(3).position(|end| end == b"]]>").unwrap_or(data.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(syntax: Syntax, mark: &str, text: &str) -> String {
        redact(text.as_bytes(), syntax, mark, |_| None)
            .map_or(text.into(), |clean| String::from_utf8(clean).unwrap())
    }

    #[test]
    fn settings_lose_their_logins_and_keep_their_shape() {
        for (text, clean) in [
            (
                "registry=https://r.test/\n//r.test/:_authToken=abc123\n",
                "registry=https://r.test/\n//r.test/:_authToken=\n",
            ),
            ("index-url = https://me:p%40ss@r.test/simple", "index-url = https://r.test/simple"),
            ("url = https://0123456789abcdef01234@git.test/a", "url = https://git.test/a"),
            ("\textraheader = AUTHORIZATION: basic eC1hY2Nlc3M=\n", "\textraheader = \n"),
            (
                "<id>a</id><password>\n  {enc}</password><password>two words</password>",
                "<id>a</id><password>\n  {enc}</password><password></password>",
            ),
            (r#"{"auths": {"r.test": {"auth": "bWU6cHc="}}}"#, r#"{"auths": {"r.test": {"auth": ""}}}"#),
            (r#"{"password": "a\"b\\", "n": 1}"#, r#"{"password": "", "n": 1}"#),
            (
                r#"<add key="ClearTextPassword" value="hunter2" />"#,
                r#"<add key="ClearTextPassword" value="" />"#,
            ),
            ("nexusPassword=hunter2\norg.gradle.jvmargs=-Xmx2g", "nexusPassword=\norg.gradle.jvmargs=-Xmx2g"),
            ("BUNDLE_GEMS__EXAMPLE__COM: \"me:pw\"", "BUNDLE_GEMS__EXAMPLE__COM: \"\""),
            ("if true; then export GH_TOKEN=abcd; fi", "if true; then export GH_TOKEN=; fi"),
            ("password=ab&rest; of it\nnext=$literal1\ntoken=$literal1", "password=\nnext=$literal1\ntoken="),
            ("helper = \"!f() { echo password=abcd; }; f\"", "helper = \"!f() { echo password=; }; f\""),
            ("<password><![CDATA[a<bcd]]></password>", "<password><![CDATA[]]></password>"),
            (
                "<name>Private-Token</name>\n<value>abcd</value>",
                "<name>Private-Token</name>\n<value></value>",
            ),
            ("\"//r.test/:_authToken\" \"abcd\"", "\"//r.test/:_authToken\" \"\""),
            ("set -gx NPM_TOKEN abcdef\n", "set -gx NPM_TOKEN \n"),
            ("user = \"me:hunter2\"", "user = \"\""),
        ] {
            assert_eq!(with(Syntax::Settings, "", text), clean);
        }
    }

    #[test]
    fn a_script_keeps_a_granted_variable_and_loses_values_of_several_lines() {
        let text =
            "export KEPT=ghp_0123456789abcdefghij\nexport A_TOKEN=\\\n  abcd\nexport APP_KEY=\"ab\ncd\"\n";
        let clean =
            redact(text.as_bytes(), Syntax::Script, "", |name| (name == "KEPT").then_some(false)).unwrap();
        assert_eq!(
            clean,
            b"export KEPT=ghp_0123456789abcdefghij\nexport A_TOKEN=\\\n  \nexport APP_KEY=\"\"\n"
        );
    }

    #[test]
    fn what_is_no_secret_stays() {
        for text in [
            "url = git@git.test:a/b\nurl = ssh://git@git.test/a\nurl = https://me@git.test/a",
            "_authToken=${NPM_TOKEN}\nalways-auth=true\nMAX_THINKING_TOKENS=32000\nPATH=/usr/bin",
            "read -p \"Password: \" reply; echo \"$reply\"\n# the token: see the manual",
            "PATH=/opt/auth:/usr/bin:/home/user:/opt/a\nURL=http://auth:8080/v1/@me\nIMAGE=acme/auth:latest",
            "fetch = +refs/heads/fix-auth:refs/remotes/origin/fix-auth\n[branch \"fix-auth\"]\necho \"${GH_TOKEN:-none}\" ${GH_TOKEN=none}",
            "export GH_TOKEN=$(gh auth token)\nsigningKey = ABCD1234\nuser = someone\ndocker run -u 1000:1000",
        ] {
            assert_eq!([Syntax::Settings, Syntax::Script].map(|syntax| with(syntax, "", text)), [text; 2]);
        }
    }

    #[test]
    fn arguments_lose_only_the_secret() {
        for (line, clean) in [
            ("git push -f https://me:hunter2@git.test/a", "git push -f https://me:***@git.test/a"),
            (
                "git clone https://0123456789abcdef01234:x-oauth-basic@git.test/a",
                "git clone https://***@git.test/a",
            ),
            ("psql postgres://me:pa/ss@db.test/app", "psql postgres://me:***@db.test/app"),
            ("mysql -uroot -pX -P3306 app", "mysql -uroot -p*** -P3306 app"),
            ("mysql -p app", "mysql -p app"),
            ("sudo /usr/bin/sshpass -p X ssh host", "sudo /usr/bin/sshpass -p *** ssh host"),
            ("curl -su a:b https://a.test -a", "curl -su *** https://a.test -a"),
            ("curl -ua:b --user a:b", "curl -u*** --user ***"),
            ("docker login -p X", "docker login -p ***"),
            ("redis-cli -p 6379 -a X", "redis-cli -p 6379 -a ***"),
            ("mkdir -p src", "mkdir -p src"),
            ("login --token abcdef --force", "login --token *** --force"),
            ("env API_KEY=abcdef ghp_0123456789abcdefghij", "env API_KEY=*** ***"),
            (
                "curl -u me:pw https://a.test/?access_token=abcdef&n=1",
                "curl -u *** https://a.test/?access_token=***&n=1",
            ),
        ] {
            assert_eq!(with(Syntax::Arguments, "***", &line.replace(' ', "\0")).replace('\0', " "), clean);
        }
        assert_eq!(with(Syntax::Arguments, "***", "sh\0-c\0mysql -p'a b' app"), "sh\0-c\0mysql -p'***' app");
        assert_eq!(
            with(Syntax::Arguments, "***", "-H\0Authorization: Bearer abc\0url"),
            "-H\0Authorization: ***\0url"
        );
    }

    #[test]
    fn any_text_is_read_without_a_panic_and_in_linear_time() {
        let parts = [
            "token",
            "user",
            "curl",
            "-u",
            "=",
            ":",
            " ",
            "\"",
            "'",
            "\\",
            "<",
            ">",
            "$",
            "://",
            "@",
            "/",
            "\0",
            "\n",
            "a",
            "-",
            "<![CDATA[",
            "é",
        ];
        let syntaxes = [Syntax::Settings, Syntax::Script, Syntax::Arguments, Syntax::Value];
        let mut random = fastrand::Rng::with_seed(14);
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..12)).map(|_| parts[random.usize(..parts.len())]).collect();
            let clean = with(syntaxes[random.usize(..4)], "", &text);
            assert!(clean.len() <= text.len(), "{text:?}");
        }
        for unit in ["token=$", "user=", "<token>", "a://b:c"] {
            let text = unit.repeat(50_000);
            assert!(syntaxes.iter().all(|syntax| with(*syntax, "", &text).len() <= text.len()));
        }
    }
}
