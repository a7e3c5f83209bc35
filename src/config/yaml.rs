//! Limits on a YAML file. Each alias becomes a copy, so a few nested ones could take all memory.

use std::collections::HashMap;

use yaml_rust2::parser::{Event, Parser};

const MAX_DEPTH: usize = 64;
const MAX_BYTES: usize = 32 << 20;
/// About what one value takes in memory, beside its text.
const VALUE_BYTES: usize = 64;
const NO_ANCHOR: usize = 0;

/// What a value comes to once its aliases are copied.
#[derive(Clone, Copy, Default)]
struct Size {
    bytes: usize,
    depth: usize,
}

/// Measures the file without building it. A syntax error is left for the loader to describe.
pub fn check_size(text: &str) -> Result<(), String> {
    let mut parser = Parser::new_from_str(text);
    let mut anchored: HashMap<usize, Size> = HashMap::new();
    // The lists and maps that have begun and not ended, each with its anchor.
    let mut open: Vec<(usize, Size)> = Vec::new();
    let mut total_bytes = 0;
    while let Ok((event, _)) = parser.next_token() {
        let (anchor, size) = match event {
            Event::StreamEnd => break,
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                open.push((anchor, Size { bytes: VALUE_BYTES, depth: 1 }));
                total_bytes += VALUE_BYTES;
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => open.pop().unwrap_or_default(),
            Event::Scalar(text, _, anchor, _) => {
                total_bytes += VALUE_BYTES + text.len();
                (anchor, Size { bytes: VALUE_BYTES + text.len(), depth: 0 })
            }
            Event::Alias(anchor) => {
                let size = anchored.get(&anchor).copied().unwrap_or_default();
                total_bytes += size.bytes;
                (NO_ANCHOR, size)
            }
            _ => continue,
        };
        if anchor != NO_ANCHOR {
            anchored.insert(anchor, size);
            // The loader keeps a copy of its own.
            total_bytes += size.bytes;
        }
        if total_bytes > MAX_BYTES {
            return Err("with its aliases written out, it is larger than 32 MiB".into());
        }
        if open.len() + size.depth > MAX_DEPTH {
            return Err(format!("it nests deeper than {MAX_DEPTH} levels"));
        }
        if let Some((_, parent)) = open.last_mut() {
            parent.bytes += size.bytes;
            parent.depth = parent.depth.max(size.depth + 1);
        }
    }
    // After a syntax error, the loader would still descend this far.
    if open.len() > MAX_DEPTH {
        return Err(format!("it nests deeper than {MAX_DEPTH} levels"));
    }
    Ok(())
}
