//! Finding a token in a setting or a variable, and putting its placeholder there in the same spelling.

use agent_shim_net::tokens::Token;
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;

/// A shorter password may be an ordinary word, alone and within other text.
const MIN_WHOLE: usize = 8;
const MIN_WITHIN: usize = 16;

#[derive(Clone, Copy, Default)]
pub struct StandIns<'t>(pub &'t [Token]);

impl StandIns<'_> {
    /// `secret` is a whole value, or the login in a URL with its `@`.
    pub fn for_secret(self, secret: &[u8]) -> Option<Vec<u8>> {
        let secret = std::str::from_utf8(secret).ok()?.trim();
        let in_url = || {
            Some(
                self.at_end(secret.strip_suffix('@')?, |it| {
                    percent_decode_str(it).decode_utf8_lossy().into()
                })? + "@",
            )
        };
        let in_xml = |text: &str| {
            let entities = [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&apos;", "'"), ("&amp;", "&")];
            entities.iter().fold(text.to_owned(), |text, (entity, meant)| text.replace(entity, meant))
        };
        let in_base64 = || {
            let login = String::from_utf8(BASE64_STANDARD.decode(secret).ok()?).ok()?;
            Some(BASE64_STANDARD.encode(self.at_end(&login, str::to_owned)?))
        };
        let found = self.at_end(secret, str::to_owned).or_else(|| self.at_end(secret, in_xml));
        found.or_else(in_url).or_else(in_base64).map(Into::into)
    }

    /// For `TOKEN`, `USER:TOKEN` and `SCHEME TOKEN`.
    fn at_end(self, text: &str, decode: impl Fn(&str) -> String) -> Option<String> {
        let after = |mark| text.find(mark).map(|at| at + 1);
        [Some(0), after(':'), after(' ')].into_iter().flatten().find_map(|start| {
            let token = self.0.iter().find(|token| token.value == decode(&text[start..]))?;
            Some(format!("{}{}", &text[..start], token.placeholder))
        })
    }

    /// A variable that would be removed is kept only if it holds a token and nothing else.
    pub fn in_variable(self, value: &str, is_removed: bool) -> Option<String> {
        if let Some(token) = self.0.iter().find(|token| token.value == value) {
            return (is_removed || value.len() >= MIN_WHOLE).then(|| token.placeholder.clone());
        }
        let masked = super::masked(value.as_bytes(), self);
        let masked = masked.map_or(value.into(), |masked| String::from_utf8_lossy(&masked).into_owned());
        let long = self.0.iter().filter(|token| token.value.len() >= MIN_WITHIN);
        let shown = long.fold(masked, |text, token| text.replace(&token.value, &token.placeholder));
        (!is_removed && self.0.iter().any(|token| shown.contains(&token.placeholder))).then_some(shown)
    }
}
