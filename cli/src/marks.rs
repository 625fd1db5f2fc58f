//! Looking for a few bytes in a short text, which is done several times for every row of a file.

/// Whether the text has any of these bytes. It compares sixteen at a time.
#[inline(always)]
pub fn has_any<const N: usize>(text: &str, marks: [u8; N]) -> bool {
    let bytes = text.as_bytes();
    let Some(last) = bytes.last_chunk() else {
        return bytes.iter().any(|byte| marks.iter().any(|mark| mark == byte));
    };
    let mut found = [0; 16];
    note(&mut found, last, marks);
    for chunk in bytes.as_chunks().0 {
        note(&mut found, chunk, marks);
    }
    found != [0; 16]
}

/// Written so that the compiler makes one vector comparison of each mark.
#[inline(always)]
fn note<const N: usize>(found: &mut [u8; 16], chunk: &[u8; 16], marks: [u8; N]) {
    for mark in marks {
        for (found, byte) in found.iter_mut().zip(chunk) {
            *found |= u8::from(*byte == mark).wrapping_neg();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_is_found_at_every_place_of_every_length() {
        for length in 0..70 {
            assert!(!has_any(&"a".repeat(length), *b",;"));
            for place in 0..length {
                let text = format!("{};{}", "a".repeat(place), "a".repeat(length - place - 1));
                assert!(has_any(&text, *b",;"));
            }
        }
    }
}
