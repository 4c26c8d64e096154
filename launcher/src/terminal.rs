//! What the shim says to the operator. All of it goes to stderr, as text.

use std::fmt::Display;
use std::io::{BufRead, IsTerminal, Write};

/// Escapes whatever a terminal would act on, line breaks and direction marks included.
pub fn plain(text: impl Display) -> String {
    let mut plain = String::new();
    for character in text.to_string().chars() {
        if character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            plain.extend(character.escape_default());
        } else {
            plain.push(character);
        }
    }
    plain
}

/// One line of the shim's own.
pub fn say(text: impl Display) {
    write_line(format_args!("agent-shim: {text}"));
}

/// One line that belongs to the line before it.
pub fn detail(text: impl Display) {
    write_line(format_args!("  {text}"));
}

fn write_line(text: impl Display) {
    // A terminal that hung up must not end the watcher.
    let _ = std::io::stderr().write_all((plain(text) + "\n").as_bytes());
}

pub fn is_interactive() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

/// Asks on the terminal. Anything but a yes is a no, and so is having no terminal.
pub fn confirm(question: impl Display) -> bool {
    let mut answer = String::new();
    is_interactive()
        && write!(std::io::stderr(), "agent-shim: {} [y/N] ", plain(question)).is_ok()
        && std::io::stdin().lock().read_line(&mut answer).is_ok()
        && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}
