//! Conditions as people type them, such as `region IN (north, south) AND sold_on >= 2026-11-01`.
//!
//! The text goes no further than here: what comes out is a list of columns, comparisons and values.

use pgpsi_core::query::{Comparison, RowCondition};
use pgpsi_core::{Error, ErrorKind, Result};

const FORMS: &str = "Write a dimension and then =, <>, <, <=, > or >= and a value, IN (a, b), \
                     BETWEEN a AND b, IS NULL or IS NOT NULL. Put AND between several, and a \
                     value in quotes if it has a comma, a bracket or the word AND or OR.";
/// Each before those that it starts with.
const MARKS: [&str; 16] =
    ["<=", ">=", "<>", "!=", "==", "::", "≤", "≥", "≠", "=", "<", ">", "(", ")", ",", ";"];
/// Word processors and chat programs put in the curly ones.
const QUOTES: [(char, char); 4] = [('\'', '\''), ('"', '"'), ('‘', '’'), ('“', '”')];
/// What SQL may have before a value in quotes.
const TYPES: [&str; 3] = ["date", "timestamp", "timestamptz"];

#[derive(PartialEq)]
enum Token<'a> {
    Word(&'a str),
    Quoted(String),
    Mark(&'static str),
    End,
}

struct Parser<'a> {
    text: &'a str,
    /// The byte at which the next token starts.
    at: usize,
}

/// The conditions in `text`, with the columns' names as they were typed.
pub fn parse(text: &str) -> Result<Vec<RowCondition>> {
    let mut parser = Parser { text, at: text.len() - text.trim_start().len() };
    let (mut conditions, mut open) = (Vec::new(), 0usize);
    parser.take("where")?;
    loop {
        // With nothing but AND, brackets change no meaning.
        while parser.take("(")? {
            open += 1;
        }
        parser.condition(&mut conditions)?;
        while open > 0 && parser.take(")")? {
            open -= 1;
        }
        if parser.is_next("or")? {
            return Err(parser.error("conditions cannot be combined by OR").with_hint(
                "For several values of one dimension write IN (a, b). Otherwise ask for a report \
                 each, or group by the dimension.",
            ));
        }
        if !parser.take("and")? {
            break;
        }
    }
    if open > 0 {
        parser.expect(")")?;
    }
    parser.take(";")?;
    if parser.peek()?.0 != Token::End {
        return Err(parser.expected("AND or the end"));
    }
    Ok(conditions)
}

impl<'a> Parser<'a> {
    fn condition(&mut self, conditions: &mut Vec<RowCondition>) -> Result<()> {
        let is_denied = self.take("not")?;
        let column = self.name()?;
        let mut add =
            |comparison| conditions.push(RowCondition { column: column.clone(), comparison });
        let truth = |truth: bool| Comparison::In(vec![truth.to_string()]);
        if self.is_at_end_of_condition()? {
            add(truth(!is_denied));
        } else if is_denied {
            return Err(self.error("NOT can only stand before a boolean dimension"));
        } else if self.take("is")? {
            add(if self.take("not")? {
                self.expect("null").map(|()| Comparison::IsNotNull)?
            } else if self.take("true")? {
                truth(true)
            } else if self.take("false")? {
                truth(false)
            } else {
                self.expect("null").map(|()| Comparison::IsNull)?
            });
        } else if self.take("between")? {
            add(Comparison::AtLeast(self.value()?));
            self.expect("and")?;
            add(Comparison::AtMost(self.value()?));
        } else if self.take("in")? {
            add(Comparison::In(self.list()?));
        } else if self.take("not")? {
            self.expect("in")?;
            add(Comparison::NotIn(self.list()?));
        } else {
            add(self.comparison()?);
        }
        Ok(())
    }

    fn comparison(&mut self) -> Result<Comparison> {
        let (mark, end) = self.peek()?;
        let compare: fn(String) -> Comparison = match mark {
            Token::Mark("=" | "==") => |value| Comparison::In(vec![value]),
            Token::Mark("<>" | "!=" | "≠") => |value| Comparison::NotIn(vec![value]),
            Token::Mark("<") => Comparison::Less,
            Token::Mark("<=" | "≤") => Comparison::AtMost,
            Token::Mark(">") => Comparison::Greater,
            Token::Mark(">=" | "≥") => Comparison::AtLeast,
            _ => return Err(self.expected("a comparison")),
        };
        self.pass(end);
        self.value().map(compare)
    }

    fn name(&mut self) -> Result<String> {
        let (name, end) = match self.peek()? {
            (Token::Word(word), end) => (word.into(), end),
            (Token::Quoted(name), end) => (name, end),
            _ => return Err(self.expected("a dimension")),
        };
        self.pass(end);
        Ok(name)
    }

    fn list(&mut self) -> Result<Vec<String>> {
        self.expect("(")?;
        let mut values = vec![self.value()?];
        while self.take(",")? {
            values.push(self.value()?);
        }
        self.expect(")").map(|()| values)
    }

    /// Without quotes it may have several words, and the first may be any: OR is also a state.
    fn value(&mut self) -> Result<String> {
        let start = self.at;
        let (first, mut end) = self.peek()?;
        let word = match first {
            Token::Quoted(value) => return self.quoted(value, end),
            Token::Word(word) if word.eq_ignore_ascii_case("null") => {
                return Err(self
                    .error("nothing compares with NULL")
                    .with_hint("Write IS NULL or IS NOT NULL, or put the word in quotes."));
            }
            Token::Word(word) => word,
            _ => return Err(self.expected("a value")),
        };
        loop {
            self.pass(end);
            match self.peek()? {
                (Token::Quoted(value), after)
                    if end == start + word.len()
                        && TYPES.iter().any(|name| word.eq_ignore_ascii_case(name)) =>
                {
                    return self.quoted(value, after);
                }
                (Token::Word(_), after) if !self.is_at_end_of_condition()? => end = after,
                _ => return Ok(self.text[start..end].into()),
            }
        }
    }

    /// Passes the value and a cast to one of [`TYPES`], since the dimension decides the type.
    fn quoted(&mut self, value: String, end: usize) -> Result<String> {
        self.pass(end);
        if !self.take("::")? {
            return Ok(value);
        }
        for name in TYPES {
            if self.take(name)? {
                return Ok(value);
            }
        }
        Err(self.error("a value needs no cast"))
    }

    fn is_at_end_of_condition(&self) -> Result<bool> {
        let is_last = matches!(self.peek()?.0, Token::End | Token::Mark(")" | ";"));
        Ok(is_last || self.is_next("and")? || self.is_next("or")?)
    }

    /// Whether this keyword or mark comes next.
    fn is_next(&self, wanted: &str) -> Result<bool> {
        Ok(match self.peek()?.0 {
            Token::Word(text) | Token::Mark(text) => text.eq_ignore_ascii_case(wanted),
            Token::Quoted(_) | Token::End => false,
        })
    }

    fn take(&mut self, wanted: &str) -> Result<bool> {
        let is_next = self.is_next(wanted)?;
        if is_next {
            self.pass(self.at + wanted.len());
        }
        Ok(is_next)
    }

    fn expect(&mut self, wanted: &str) -> Result<()> {
        if self.take(wanted)? { Ok(()) } else { Err(self.expected(&wanted.to_uppercase())) }
    }

    fn pass(&mut self, end: usize) {
        self.at = self.text.len() - self.text[end..].trim_start().len();
    }

    /// The next token, and the byte after it.
    fn peek(&self) -> Result<(Token<'a>, usize)> {
        let rest = &self.text[self.at..];
        let mark_at = |text: &str| MARKS.into_iter().find(|mark| text.starts_with(mark));
        if rest.is_empty() {
            return Ok((Token::End, self.at));
        }
        if let Some(mark) = mark_at(rest) {
            return Ok((Token::Mark(mark), self.at + mark.len()));
        }
        if let Some((open, close)) = QUOTES.into_iter().find(|(open, _)| rest.starts_with(*open)) {
            let (value, after) = unquoted(&rest[open.len_utf8()..], close)
                .ok_or_else(|| self.error("a quote is not closed"))?;
            return Ok((Token::Quoted(value), self.text.len() - after.len()));
        }
        // A quote within a word is an apostrophe, unless the word so far is a type.
        let is_type = |word: &str| TYPES.iter().any(|name| word.eq_ignore_ascii_case(name));
        let ends_word = |&(at, c): &(usize, char)| {
            c.is_whitespace() || mark_at(&rest[at..]).is_some() || c == '\'' && is_type(&rest[..at])
        };
        let length = rest.char_indices().find(ends_word).map_or(rest.len(), |(at, _)| at);
        Ok((Token::Word(&rest[..length]), self.at + length))
    }

    fn expected(&self, what: &str) -> Error {
        self.error(&format!("expected {what}"))
    }

    fn error(&self, cause: &str) -> Error {
        let place = match self.text[..self.at].chars().count() {
            _ if self.at == self.text.len() => "its end".into(),
            before => format!("character {}", before + 1),
        };
        let message = format!("cannot read a condition at {place}: {cause}");
        Error::new(ErrorKind::InvalidArgument, message).with_hint(FORMS)
    }
}

/// What stands before the closing quote, and what follows it. As in SQL, two stand for one.
fn unquoted(mut text: &str, close: char) -> Option<(String, &str)> {
    let mut value = String::new();
    loop {
        let (part, after) = text.split_once(close)?;
        value.push_str(part);
        let Some(rest) = after.strip_prefix(close) else { return Some((value, after)) };
        value.push(close);
        text = rest;
    }
}

#[cfg(test)]
mod tests {
    use Comparison::*;

    use super::*;

    fn among(values: &[&str]) -> Comparison {
        In(values.iter().map(|value| value.to_string()).collect())
    }

    #[test]
    fn a_condition_is_read_however_it_is_typed() {
        let day = || String::from("2026-11-01");
        for (texts, expected) in [
            (&["a=x", "a == 'x'", "WHERE (\"a\" = \"x\");", "a = ‘x’"][..], vec![among(&["x"])]),
            (&["a = New  York", "a in ('New  York')"], vec![among(&["New  York"])]),
            (&["a = O'Brien", "a = 'O''Brien'"], vec![among(&["O'Brien"])]),
            (&["a IN (OR, IN, '', 'x, and y')"], vec![among(&["OR", "IN", "", "x, and y"])]),
            (&["a = 'NULL'"], vec![among(&["NULL"])]),
            (&["a<>-1", "a != -1", "a NOT IN (-1)"], vec![NotIn(vec!["-1".into()])]),
            (
                &["a>=2026-11-01", "a ≥ date '2026-11-01'", "a >= DATE'2026-11-01'"],
                vec![AtLeast(day())],
            ),
            (&["a < '2026-11-01'::date"], vec![Less(day())]),
            (&["a > 2026-11-01 12:30:00"], vec![Greater("2026-11-01 12:30:00".into())]),
            (
                &["a between 1 and 2 and a is not null", "((a >= 1) AND a <= 2) AND a IS NOT NULL"],
                vec![AtLeast("1".into()), AtMost("2".into()), IsNotNull],
            ),
            (&[" a Is Null "], vec![IsNull]),
            (
                &["a AND NOT a", "a IS TRUE AND a IS FALSE"],
                vec![among(&["true"]), among(&["false"])],
            ),
        ] {
            for text in texts {
                let conditions = parse(text).unwrap();
                assert!(conditions.iter().all(|condition| condition.column == "a"), "{text}");
                let found = Vec::from_iter(conditions.into_iter().map(|each| each.comparison));
                assert_eq!(found, expected, "{text}");
            }
        }
    }

    #[test]
    fn what_cannot_be_asked_is_refused_with_its_place() {
        for (text, said) in [
            ("", "its end: expected a dimension"),
            ("a =", "its end: expected a value"),
            ("é = x OR a = y", "character 7: conditions cannot be combined by OR"),
            ("a = x, y", "character 6: expected AND or the end"),
            ("a = x b = y", "character 9: expected AND or the end"),
            ("a = 'x", "character 5: a quote is not closed"),
            ("a = null", "character 5: nothing compares with NULL"),
            ("a IN ()", "character 7: expected a value"),
            ("a LIKE 'x%'", "character 3: expected a comparison"),
            ("a NOT BETWEEN 1 AND 2", "character 7: expected IN"),
            ("NOT a = x", "character 7: NOT can only stand before a boolean dimension"),
            ("a = '1.5'::int", "character 12: a value needs no cast"),
            ("(a = x", "its end: expected )"),
            ("a = x; DROP TABLE t", "character 8: expected AND or the end"),
        ] {
            let error = parse(text).unwrap_err();
            assert_eq!(error.message(), format!("cannot read a condition at {said}"), "{text}");
        }
    }
}
