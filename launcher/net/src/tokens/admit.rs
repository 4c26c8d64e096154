//! Judging a request to a token's host, and putting the real value in.

use agent_shim_policy::{Credential, Destination};
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::body::Incoming;
use hyper::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, HOST, HeaderMap, HeaderValue, SEC_WEBSOCKET_EXTENSIONS,
    TE, UPGRADE,
};
use hyper::http::request::Parts;
use hyper::{Method, Request};
use percent_encoding::percent_decode_str;

use super::forge;
use super::push::Push;
use super::scrub::MIN_LENGTH;
use super::{Ordering, Replayed, Scrubber, Token, TokenUse, Tokens, is_same_service};

/// The only places where a placeholder is replaced.
const AUTHORIZATION_HEADERS: [&str; 11] = [
    "authorization",
    "api-key",
    "deploy-token",
    "job-token",
    "private-token",
    "x-api-key",
    "x-auth-token",
    "x-goog-api-key",
    "x-jfrog-art-api",
    "x-nuget-apikey",
    "x-vault-token",
];
/// With these, a server may take a request for another than the one that was judged.
const OVERRIDES: [&str; 8] = [
    "forwarded",
    "x-forwarded-host",
    "x-host",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];
const NPM_AUDITS: [&str; 2] = ["/-/npm/v1/security/advisories/bulk", "/-/npm/v1/security/audits/quick"];

pub struct Admitted {
    pub request: Request<Replayed>,
    /// What to name in `Host`.
    pub destination: Destination,
    pub scrubber: Scrubber,
    pub uses: Vec<TokenUse>,
}

pub struct Denial {
    pub attempt: TokenUse,
    pub rule: String,
    /// For a push, the answer in git's protocol.
    pub report: Option<Vec<u8>>,
}

impl Tokens {
    pub(crate) async fn admit(
        &self,
        request: Request<Incoming>,
        destination: &Destination,
        is_tls: bool,
    ) -> Result<Admitted, Box<Denial>> {
        let (mut head, body) = request.into_parts();
        let (mut body, mut scrubber) = (Replayed::from(body), Scrubber::default());
        let named = named_hosts(&head, is_tls);
        // One loopback port has many names, and a direct connection does not say which was meant.
        let alias = named.iter().flatten().find(|it| is_same_service(it, destination));
        let (destination, mut carried) = (alias.unwrap_or(destination).clone(), Vec::<&Token>::new());
        for token in &self.all {
            let Some(host) = token.host_at(&destination) else { continue };
            scrubber.hide_token(&token.value, &token.placeholder);
            // Two grants of one value share a placeholder, and the rules of both hold.
            let is_carried = carried.iter().any(|it| it.placeholder == token.placeholder);
            if (is_tls || host.is_plain) && (is_carried || put_in(token, &mut head.headers, &mut scrubber)) {
                carried.push(token);
            }
        }
        let attempt = |token: &Token| TokenUse {
            token: token.credential.name.clone(),
            host: destination.to_string(),
            method: head.method.to_string(),
            path: head.uri.path().into(),
        };
        let denial = |token, rule, report| Box::new(Denial { attempt: attempt(token), rule, report });
        let path = percent_decode_str(head.uri.path()).decode_utf8_lossy();
        for &token in &carried {
            let rule = if token.is_revoked.load(Ordering::Relaxed) {
                Err("the operator has revoked it".into())
            } else if !named.iter().all(|it| it.as_ref().is_some_and(|it| it.host == destination.host)) {
                Err(format!("the request names another host than {}", destination.host))
            } else {
                judge(token.credential, &head, &path)
            };
            rule.map_err(|rule| denial(token, rule, None))?;
        }
        if let Some(&token) = carried.iter().find(|it| it.credential.guards_branches())
            && !head.method.is_safe()
            && forge::is_graphql(head.uri.path())
        {
            let kinds: Vec<_> = head.headers.get_all(CONTENT_TYPE).iter().collect();
            let is_json = matches!(kinds[..], [kind] if kind.as_bytes().starts_with(b"application/json"));
            let is_plain =
                is_json && head.uri.query().is_none() && !head.headers.contains_key(CONTENT_ENCODING);
            if !(is_plain && body.whole().await.is_some_and(forge::is_harmless_graphql)) {
                return Err(denial(token, token.credential.api_refusal("this GraphQL request"), None));
            }
        }
        if let Some(&first) = carried.first().filter(|_| may_be_push(&head, &path)) {
            let read = match head.headers.contains_key(CONTENT_ENCODING) {
                true => Err("a compressed push cannot be checked; push with git itself"),
                false => Push::read(&mut body).await,
            };
            let push = read.map_err(|why| denial(first, why.into(), None))?;
            for &token in &carried {
                if let Some((rule, report)) = push.refusal(token.credential) {
                    body.discard().await;
                    return Err(denial(token, rule, report));
                }
            }
        }
        carried.dedup_by_key(|token| &token.placeholder);
        let uses: Vec<_> = carried.into_iter().map(attempt).collect();
        if !uses.is_empty() {
            keep_answer_readable(&mut head.headers);
        }
        Ok(Admitted { request: Request::from_parts(head, body), destination, scrubber, uses })
    }
}

/// Those in its URL and its `Host` headers. `None` is one that is malformed.
fn named_hosts(head: &Parts, is_tls: bool) -> Vec<Option<Destination>> {
    let headers = head.headers.get_all(HOST).iter().map(|value| value.to_str().unwrap_or_default());
    let in_url = head.uri.authority().and_then(|it| it.as_str().rsplit('@').next());
    in_url
        .into_iter()
        .chain(headers)
        .map(|text| Destination::parse(text, if is_tls { 443 } else { 80 }))
        .collect()
}

/// Returns whether the placeholder was there.
fn put_in(token: &Token, headers: &mut HeaderMap, scrubber: &mut Scrubber) -> bool {
    let swap = |text: &str| {
        text.contains(&token.placeholder).then(|| text.replace(&token.placeholder, &token.value))
    };
    let mut found = false;
    for (_, value) in headers.iter_mut().filter(|(name, _)| AUTHORIZATION_HEADERS.contains(&name.as_str())) {
        let Ok(text) = value.to_str() else { continue };
        let mut in_basic = || {
            let (scheme, encoded) = text.split_once(' ').filter(|it| it.0.eq_ignore_ascii_case("basic"))?;
            let login = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
            let real = BASE64_STANDARD.encode(swap(&login)?);
            scrubber.hide(real.trim_end_matches('='), encoded.trim());
            Some(format!("{scheme} {real}"))
        };
        let Some(real) = in_basic().or_else(|| swap(text)) else { continue };
        if token.value.len() < MIN_LENGTH {
            scrubber.hide(&real, text);
        }
        if let Ok(real) = HeaderValue::try_from(real) {
            (*value, found) = (real, true);
        }
    }
    found
}

fn may_be_push(head: &Parts, path: &str) -> bool {
    let kinds = head.headers.get_all(CONTENT_TYPE).iter().flat_map(|kind| kind.to_str());
    let query = percent_decode_str(head.uri.query().unwrap_or_default()).decode_utf8_lossy();
    !matches!(head.method, Method::GET | Method::HEAD)
        && kinds.chain([path, &query]).any(|text| text.to_ascii_lowercase().contains("git-receive-pack"))
}

fn judge(credential: &Credential, head: &Parts, path: &str) -> Result<(), String> {
    let asks_git = |service: &str| {
        head.uri.path().ends_with(&format!("/{service}"))
            && head.headers.get_all(CONTENT_TYPE).iter().eq([&format!("application/x-{service}-request")])
    };
    // No escape and no query, so that the server sees no other request in it.
    let is_plain_post =
        head.method == Method::POST && head.uri.query().is_none() && !path.contains([';', '?', '#']);
    let only_reads = is_plain_post
        && (asks_git("git-upload-pack") || NPM_AUDITS.iter().any(|audit| head.uri.path().ends_with(audit)));
    let is_granted_push = is_plain_post && credential.push.is_some() && asks_git("git-receive-pack");
    if is_granted_push || only_reads && credential.judge_request("GET", path).is_ok() {
        return credential.judge_path(path);
    }
    credential.judge_request(head.method.as_str(), path)?;
    if head.method.is_safe() {
        return Ok(());
    }
    // Some servers resolve `//`, `.` and `..` first.
    let (resolved, is_deletion) = (path_clean::clean(path), head.method == Method::DELETE);
    let mut references =
        [path, &resolved.to_string_lossy()].map(|it| reference_at(it, is_deletion)).into_iter().flatten();
    references.try_for_each(|reference| credential.judge_push(&reference, is_deletion))?;
    let sent = head.uri.path();
    // Rails and its heirs let `_method` in the query stand for the method.
    let is_harmless = forge::is_graphql(sent)
        || forge::is_harmless_path(sent, is_deletion)
            && !head.uri.query().is_some_and(|it| it.contains("_method"));
    match credential.guards_branches() && !is_harmless {
        true => Err(credential.api_refusal(&format!("{} {sent}", head.method))),
        false => Ok(()),
    }
}

/// What a forge's API, or git's old WebDAV protocol, changes at this path.
fn reference_at(path: &str, is_deletion: bool) -> Option<String> {
    let whole =
        path.find("/refs/heads/").or_else(|| path.find("/refs/tags/")).map(|at| path[at + 1..].into());
    let branch = path.split_once("/branches/").filter(|_| is_deletion);
    whole.or(branch.map(|(_, name)| format!("refs/heads/{name}")))
}

/// An echo is found only in an answer that is not compressed.
fn keep_answer_readable(headers: &mut HeaderMap) {
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    // CGI and its heirs take `_` for `-`.
    let overrides = headers.keys().filter(|name| OVERRIDES.contains(&&*name.as_str().replace('_', "-")));
    for name in overrides.cloned().chain([TE, SEC_WEBSOCKET_EXTENSIONS]).collect::<Vec<_>>() {
        headers.remove(name);
    }
    if headers.get_all(UPGRADE).iter().any(|it| !it.as_bytes().eq_ignore_ascii_case(b"websocket")) {
        headers.remove(UPGRADE);
    }
}
