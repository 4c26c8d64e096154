// The text of every profile, for `include!`. The launcher and the probe both read them.
[include_str!("claude.toml"), include_str!("codex.toml"), include_str!("opencode.toml"), include_str!("pi.toml")]
