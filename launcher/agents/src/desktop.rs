//! How the agents reach for the operator's desktop.

/// Codex speaks to the display by itself, which the walls refuse. With this set, even to nothing, it then asks
/// Windows for the image, through a program that the watcher can answer for.
pub(crate) const WSL_VARIABLE: &str = "WSL_INTEROP";

/// Whether these are the arguments of the shell that Codex starts for that.
pub fn asks_wsl_for_image(args: &[String]) -> bool {
    matches!(args, [_, _, name, .., script] if name == "codex-wsl-clipboard" && script.contains("GetImage()"))
}

pub fn has_display() -> bool {
    is_set("DISPLAY") || is_set("WAYLAND_DISPLAY")
}

pub fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty())
}
