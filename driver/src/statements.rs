//! The SQL that a driver sends, which is also all that a confined login may run.

pub(super) const DESCRIBE: &str = "SELECT psi.describe($1::pg_catalog.text)";
pub(super) const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
pub(super) const OPEN: &str = "SELECT psi.open($1::pg_catalog.text, $2::pg_catalog.bytea)";
pub(super) const COMMIT_AND_CHAIN: &str = "COMMIT AND CHAIN";
pub(super) const EXCHANGE: &str = "SELECT psi.exchange($1::pg_catalog.bytea)";
pub(super) const COMMIT: &str = "COMMIT";

pub(super) const NONCE: &str = "SELECT psi.nonce()";
pub(super) const OPEN_FOR_STANDBY: &str =
    "SELECT psi.open_for_standby($1::pg_catalog.text, $2::pg_catalog.bytea, $3::pg_catalog.bytea)";
pub(super) const TICKET: &str = "SELECT psi.ticket()";
pub(super) const REDEEM: &str = "SELECT psi.redeem($1::pg_catalog.bytea)";

/// For each index that the role may ask: its schema, its name, and both as SQL writes them, each
/// followed by a zero. A monitoring role sees more than that in the views.
pub(super) const LIST: &str = "\
    SELECT coalesce(string_agg(convert_to(part, 'UTF8') || decode('00', 'hex'), '' \
        ORDER BY schema, name, place), '') \
    FROM (SELECT schema, name FROM psi.grants WHERE pg_has_role(role, 'USAGE') \
        UNION SELECT schema, name FROM psi.indexes JOIN pg_catalog.pg_class c ON c.oid = index \
        WHERE pg_has_role(c.relowner, 'USAGE')) granted, \
    unnest(ARRAY[schema::text, name::text, format('%I.%I', schema, name)]) \
        WITH ORDINALITY parts (part, place)";

/// What may be spelled in other ways too.
const SHORT_STATEMENTS: [&str; 17] = [
    DESCRIBE,
    BEGIN,
    OPEN,
    COMMIT_AND_CHAIN,
    EXCHANGE,
    COMMIT,
    NONCE,
    OPEN_FOR_STANDBY,
    TICKET,
    REDEEM,
    // What psycopg and other libraries send by themselves.
    "BEGIN",
    "ROLLBACK",
    "DEALLOCATE ALL",
    // How a pooler checks and resets a connection.
    "SELECT 1",
    "DISCARD ALL",
    // How libpq tells a primary from a standby behind a pooler.
    "SELECT pg_catalog.pg_is_in_recovery()",
    "SHOW transaction_read_only",
];

/// The settings that PgBouncer passes on, each at most once in a message.
const TRACKED: [&str; 6] = [
    "application_name",
    "client_encoding",
    "DateStyle",
    "IntervalStyle",
    "standard_conforming_strings",
    "TimeZone",
];

/// Whether the whole of `sql` is one statement of a driver's or a pooler's.
///
/// Case, spacing and a last semicolon make no difference. An argument is a parameter or a plain
/// string, and may be cast to `text` or `bytea`.
pub fn is_driver_statement(sql: &[u8]) -> bool {
    let known = |given| SHORT_STATEMENTS.iter().any(|known| words(known.as_bytes()) == given);
    sql == LIST.as_bytes() || words(sql).is_some_and(|given| known(Some(given)))
}

/// Whether `sql` is nothing but the `SET` commands by which PgBouncer passes a client's settings
/// on. Its check of a connection is none at all.
pub fn is_pooler_setting(mut sql: &[u8]) -> bool {
    for _ in TRACKED {
        sql = after_setting(sql.trim_ascii_start()).unwrap_or(sql);
    }
    sql.trim_ascii().is_empty()
}

/// What follows `SET name = 'value';`.
fn after_setting(sql: &[u8]) -> Option<&[u8]> {
    let (command, value) = sql.split_at(sql.iter().position(|byte| *byte == b'=')?);
    let is_command = |name| words(format!("SET {name}").as_bytes()) == words(command);
    TRACKED.into_iter().any(is_command).then_some(())?;
    let value = value[1..].trim_ascii_start();
    let has_escapes = value.starts_with(b"E");
    let mut rest = value[usize::from(has_escapes)..].strip_prefix(b"'")?;
    loop {
        rest = match rest {
            [b'\'', b'\'', rest @ ..] => rest,
            [b'\\', b'\\', rest @ ..] if has_escapes => rest,
            [] | [b'\\', ..] => return None,
            [b'\'', after @ ..] => {
                let after = after.trim_ascii_start();
                return after.strip_prefix(b";").or(after.is_empty().then_some(after));
            }
            [_, rest @ ..] => rest,
        };
    }
}

#[derive(Debug, PartialEq)]
enum Word {
    /// A keyword, a name or a number, in lower case; or one mark of punctuation.
    Plain(Vec<u8>),
    Argument,
}

/// `None` if it is longer than any short statement, or has a string whose end is in doubt.
fn words(mut sql: &[u8]) -> Option<Vec<Word>> {
    const MOST_WORDS: usize = 16;
    const CASTS: [&[u8]; 4] = [b"::text", b"::bytea", b"::pg_catalog.text", b"::pg_catalog.bytea"];
    let run =
        |text: &[u8], is_part: fn(&u8) -> bool| text.iter().take_while(|b| is_part(b)).count();
    let is_of_name: fn(&u8) -> bool = |byte| byte.is_ascii_alphanumeric() || *byte == b'_';
    sql = sql.trim_ascii();
    sql = sql.strip_suffix(b";").unwrap_or(sql).trim_ascii();
    let mut words = Vec::new();
    while !sql.is_empty() && words.len() < MOST_WORDS {
        let argument_length = match sql {
            [b'$', b'1'..=b'3', ..] => Some(2),
            [b'\'', rest @ ..] => {
                let length = rest.iter().position(|byte| *byte == b'\'')?;
                // Whether a backslash escapes the quote depends on a setting.
                (!rest[..length].ends_with(b"\\")).then_some(())?;
                Some(length + 2)
            }
            _ => None,
        };
        if let Some(length) = argument_length {
            sql = &sql[length..];
            let after_cast = CASTS.iter().find_map(|cast| sql.strip_prefix(*cast));
            sql = after_cast.unwrap_or(sql);
            words.push(Word::Argument);
        } else {
            let (word, rest) = sql.split_at(run(sql, is_of_name).max(1));
            words.push(Word::Plain(word.to_ascii_lowercase()));
            sql = rest;
        }
        sql = sql.trim_ascii_start();
    }
    sql.is_empty().then_some(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_drivers_statements_are_known_however_they_are_spelled() {
        let spelled = [
            "select psi.describe($1);",
            " SELECT psi.open ( 'members' , '\\x00'::bytea ) ; ",
            "commit\nand chain",
            "select 1",
        ];
        for sql in SHORT_STATEMENTS.into_iter().chain(spelled).chain([LIST]) {
            assert!(is_driver_statement(sql.as_bytes()), "{sql}");
        }
    }

    #[test]
    fn a_pooler_sets_only_what_it_tracks() {
        for sql in ["", "SET DateStyle='ISO, MDY';SET application_name=E'it''s \\\\';"] {
            assert!(is_pooler_setting(sql.as_bytes()), "{sql}");
        }
        for sql in [
            "SET search_path='a'",
            "SET TimeZone='UTC'; SELECT 1",
            "SET TimeZone='UTC' SET TimeZone='UTC'",
            "SET TimeZone=E'\\';SET TimeZone='; SELECT 2; --'",
            "SET TimeZone='\\';SET TimeZone='; SELECT 2; --'",
            "SET TimeZone='UTC",
            "SELECT 1='1'",
            &"SET TimeZone='UTC';".repeat(7),
        ] {
            assert!(!is_pooler_setting(sql.as_bytes()), "{sql}");
        }
    }

    #[test]
    fn nothing_can_be_added_to_one() {
        for sql in [
            "",
            "SELECT 1; SELECT 1",
            "SELECT 1 FROM t",
            "SELECT 11",
            "SELECT $1",
            "SELECT psi.describe($1) FROM t",
            "SELECT psi.describe($1::regclass::text)",
            "SELECT psi.describe($1::text2)",
            "SELECT psi.describe($1::text.t)",
            "SELECT psi.describe('a' || current_user)",
            "SELECT psi.describe(E'a')",
            "SELECT psi.describe($$a$$)",
            "SELECT psi.describe('a)",
            "SELECT psi.open('\\', '), pg_sleep(1) --')",
            "SELECT psi.describe(/* */ $1)",
            "SELECT public.describe($1)",
            "SELECT psi.grant($1)",
            "SELECT psi.describe($100000000)",
            &LIST.replace("USAGE", "MEMBER"),
        ] {
            assert!(!is_driver_statement(sql.as_bytes()), "{sql}");
        }
    }
}
