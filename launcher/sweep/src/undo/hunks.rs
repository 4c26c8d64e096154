//! The bodies of a patch, in git's two forms.

use std::io;
use std::io::Write;
use std::ops::Range;

use gix_imara_diff::{Algorithm, Diff, InternedInput, Token};

#[derive(Default)]
pub struct Hunks {
    pub text: Vec<u8>,
    pub added: usize,
    pub removed: usize,
    pub is_binary: bool,
    /// What the text says in place of lines, in brackets.
    pub remark: String,
}

/// Git's own test.
pub fn is_binary(content: &[u8]) -> bool {
    content[..content.len().min(8000)].contains(&0)
}

pub fn unified(before: &[u8], after: &[u8], context: u32) -> Hunks {
    let input = InternedInput::new(before, after);
    let mut diff = Diff::compute(Algorithm::Myers, &input);
    diff.postprocess_lines(&input);
    let changes: Vec<_> = diff.hunks().collect();
    let mut text = Vec::new();
    for group in changes.chunk_by(|a, b| b.before.start - a.before.end <= 2 * context) {
        let (first, last) = (&group[0], &group[group.len() - 1]);
        let lead = first.before.start.min(context);
        let trail = (input.before.len() as u32 - last.before.end).min(context);
        let old = first.before.start - lead..last.before.end + trail;
        let new = first.after.start - lead..last.after.end + trail;
        text.extend(format!("@@ -{} +{} @@\n", span(&old), span(&new)).bytes());

        let mut print = |sign: u8, side: &[Token], lines: Range<u32>| {
            for token in &side[lines.start as usize..lines.end as usize] {
                let line = input.interner[*token];
                text.push(sign);
                text.extend_from_slice(line);
                if !line.ends_with(b"\n") {
                    text.extend_from_slice(b"\n\\ No newline at end of file\n");
                }
            }
        };
        let mut printed = old.start;
        for change in group {
            print(b' ', &input.before, printed..change.before.start);
            print(b'-', &input.before, change.before.clone());
            print(b'+', &input.after, change.after.clone());
            printed = change.before.end;
        }
        print(b' ', &input.before, printed..old.end);
    }
    Hunks {
        text,
        added: diff.count_additions() as usize,
        removed: diff.count_removals() as usize,
        ..Hunks::default()
    }
}

/// Lines count from 1, and an empty span names the line before it.
fn span(lines: &Range<u32>) -> String {
    format!("{},{}", lines.start + u32::from(!lines.is_empty()), lines.len())
}

/// One direction of a binary patch: the whole content, deflated, in lines of base 85.
pub fn literal(content: &[u8]) -> io::Result<Vec<u8>> {
    const DIGITS: &[u8; 85] =
        b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    let mut deflater = gix::zlib::stream::deflate::Write::new(Vec::new(), gix::zlib::Compression::BEST_SPEED);
    deflater.write_all(content)?;
    deflater.flush()?;
    let mut text = format!("literal {}\n", content.len()).into_bytes();
    for line in deflater.into_inner().chunks(52) {
        // The length comes first, as a letter.
        text.push(DIGITS[9 + line.len()]);
        for group in line.chunks(4) {
            let mut padded = [0; 4];
            padded[..group.len()].copy_from_slice(group);
            let number = u32::from_be_bytes(padded);
            text.extend((0..5).rev().map(|power| DIGITS[(number / 85u32.pow(power) % 85) as usize]));
        }
        text.push(b'\n');
    }
    text.push(b'\n');
    Ok(text)
}
