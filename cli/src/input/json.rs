//! JSON objects as rows: one a line, or an array of them. Every name in any of them is a column.

use std::collections::HashMap;
use std::fmt;
use std::io::{BufRead, Read};

use pgpsi_core::{Error, Result};
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::limits::{self, Limit};
use super::text::{self, Lines, Text};
use super::{Name, Visit, invalid};
use crate::progress;
use crate::record::{Kind, Record};

pub struct Json {
    pub text: Text,
    /// The names in the order in which they first appear, as if on line 0.
    header: Record,
    positions: HashMap<String, usize>,
}

/// A brace alone does not tell, since a list of UUIDs may start with one.
pub fn is_start(text: &str) -> bool {
    let lines =
        text.split(['\r', '\n']).map(str::trim_start).filter(|line| !is_remark(line.as_bytes()));
    let mut marks = lines.flat_map(str::chars).filter(|mark| !mark.is_whitespace());
    matches!(
        (marks.next(), marks.next()),
        (Some('{'), Some('"' | '}')) | (Some('['), Some('{' | '"' | ']'))
    )
}

/// Between objects: a comment or a Markdown fence, to the end of its line.
fn is_remark(text: &[u8]) -> bool {
    matches!(text, [b'#' | b'/' | b'`', ..])
}

impl Json {
    pub(super) fn open(mut text: Text, name: &Name) -> Result<Self> {
        let (mut header, mut positions) = (Record::default(), HashMap::new());
        progress::begin("finding columns", text.bytes.size());
        objects(&mut text, name, &mut |line, members| {
            for (member, _) in members {
                if !positions.contains_key(&member) {
                    header.line = line;
                    header.push(&member, Kind::Quoted);
                    limits::check_growth(&header, name)?;
                    positions.insert(member, positions.len());
                }
            }
            Ok(true)
        })?;
        header.line = 0;
        Ok(Self { text, header, positions })
    }

    pub(super) fn scan(&mut self, name: &Name, visit: Visit) -> Result<()> {
        if !visit(&self.header)? {
            return Ok(());
        }
        let mut record = Record::default();
        objects(&mut self.text, name, &mut |line, members| {
            let mut values = vec![None; self.positions.len()];
            for (member, value) in members {
                let position = self.positions.get(&member);
                let position = position.ok_or_else(|| name.unreadable("it changed"))?;
                if values[*position].replace(value.get()).is_some() {
                    let message = format!("{} has more than one \"{member}\"", name.at(line));
                    return Err(invalid(message));
                }
            }
            record.clear();
            record.line = line;
            for value in values {
                let value = value.unwrap_or("null");
                match value.as_bytes()[0] {
                    b'n' => record.push("", Kind::Null),
                    b'"' => {
                        let text = serde_json::from_str::<String>(value);
                        record.push(&text.map_err(|_| not_json(name, line))?, Kind::Quoted);
                    }
                    b'-' | b'0'..=b'9' => record.push(value, Kind::Number),
                    _ => record.push(value, Kind::Json),
                }
                limits::check_growth(&record, name)?;
            }
            visit(&record)
        })
    }
}

/// An object's names in their order, with the values as written so that no digit is lost.
type Members<'a> = Vec<(String, &'a RawValue)>;

/// Visits each object with the line that it starts on, for as long as `visit` says.
fn objects(
    text: &mut Text,
    name: &Name,
    visit: &mut dyn FnMut(u64, Members) -> Result<bool>,
) -> Result<()> {
    let (mut reader, mut lines, mut in_array) = (text.reader(name)?, Lines::default(), false);
    loop {
        let next = lines.skip(&mut reader, |byte| byte.is_ascii_whitespace() || byte == b',');
        let line = lines.current();
        let failed = |cause| text::unreadable(cause, name, line);
        match (next.map_err(failed)?, in_array) {
            (None, false) => return Ok(()),
            (Some(mark @ b'['), false) | (Some(mark @ b']'), true) => {
                in_array = !in_array;
                lines.pass(&[mark]);
                reader.consume(1);
            }
            (Some(b'{'), _) => {
                let mut row = (&mut reader).take(Limit::Row.most());
                let mut parser = serde_json::Deserializer::from_reader(&mut row);
                let object = Box::<RawValue>::deserialize(&mut parser).map_err(|cause| {
                    match (cause.is_io(), row.limit()) {
                        (true, _) => failed(cause.into()),
                        (_, 0) => Limit::Row.passed(name.at(line)),
                        _ => not_json(name, line),
                    }
                })?;
                lines.pass(object.get().as_bytes());
                let members =
                    object.deserialize_map(MemberList).map_err(|_| not_json(name, line))?;
                if members.len() as u64 > Limit::Columns.most() {
                    return Err(Limit::Columns.passed(name.at(line)));
                }
                if !visit(line, members)? {
                    return Ok(());
                }
            }
            (Some(byte), _) if is_remark(&[byte]) => {
                let skipped = lines.skip(&mut reader, |byte| !b"\r\n".contains(&byte));
                skipped.map_err(failed)?;
            }
            _ => return Err(not_json(name, line)),
        }
    }
}

fn not_json(name: &Name, line: u64) -> Error {
    invalid(format!("{} does not start a valid JSON object", name.at(line))).with_hint(
        "Write one object a line, or an array of objects, with null for NaN and no comma before \
         a closing bracket. For CSV, give --delimiter.",
    )
}

struct MemberList;

impl<'de> Visitor<'de> for MemberList {
    type Value = Members<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some(member) = map.next_entry()? {
            // One more than the limit is enough to tell.
            if members.len() as u64 <= Limit::Columns.most() {
                members.push(member);
            }
        }
        Ok(members)
    }
}
