//! What a session holds in a token's place. Tools check a token's form, so it keeps that.

use std::io;

use agent_shim_policy::redact::token_prefix;
use agent_shim_sys::random;

/// A shorter one could turn up in a header by chance.
const MIN_LENGTH: usize = 16;
const MIN_RANDOM: usize = 20;
const LABEL: &str = "placeholder";
const ALPHANUMERIC: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

pub fn for_value(value: &str) -> io::Result<String> {
    let prefix = token_prefix(value);
    let rest = &value.as_bytes()[prefix.len()..];
    let is_hex = rest.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'-');
    let (alphabet, label) = match is_hex {
        true => (&ALPHANUMERIC[..16], ""),
        false => (ALPHANUMERIC, if rest.len() >= LABEL.len() + MIN_RANDOM { LABEL } else { "" }),
    };
    let mut placeholder = format!("{prefix}{label}");
    while placeholder.len() < value.len().max(MIN_LENGTH) {
        for number in random::bytes::<64>()?.into_iter().take(value.len().max(MIN_LENGTH) - placeholder.len())
        {
            // The dots of a JWT and the dashes of a UUID. A short password gives nothing away.
            let kept = value.as_bytes().get(placeholder.len()).filter(|byte| b".-_".contains(byte));
            let kept = kept.filter(|_| rest.len() >= LABEL.len() + MIN_RANDOM);
            placeholder.push(char::from(*kept.unwrap_or(&alphabet[usize::from(number) % alphabet.len()])));
        }
    }
    Ok(placeholder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placeholder_has_the_tokens_form_and_none_of_its_secret() {
        let github = for_value("ghp_0123456789abcdefghijABCDEFGHIJ012345").unwrap();
        assert!(github.starts_with("ghp_placeholder") && github.len() == 40, "{github}");
        let uuid = for_value("123e4567-e89b-12d3-a456-426614174000").unwrap();
        assert_eq!(uuid.split('-').map(str::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);
        assert!(uuid.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-'), "{uuid}");
        for password in ["pw", "my-pä$$ word", "correct-horse-battery-staple"] {
            let placeholder = for_value(password).unwrap();
            assert!(placeholder.bytes().all(|byte| byte.is_ascii_alphanumeric()), "{placeholder}");
            assert_eq!(placeholder.len(), password.len().max(MIN_LENGTH));
        }
    }
}
