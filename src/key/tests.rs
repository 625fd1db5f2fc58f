use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::codec::{Reader, Writer};

fn schema(columns: &[(KeyType, Rule)]) -> KeySchema {
    let columns = columns.iter().map(|&(key_type, rule)| KeyColumn { key_type, rule });
    KeySchema::new(columns.collect(), None).unwrap()
}

fn of_part(key_type: KeyType, part: Part) -> Digest {
    let schema = schema(&[(key_type, Rule::None)]);
    schema.digest(&[Some(part)]).unwrap()
}

/// `None` if the text is refused.
fn of_text(key_type: KeyType, text: &str) -> Option<Digest> {
    let digest = schema(&[(key_type, Rule::None)]).digest_text(&[Some(text)]);
    digest.ok().map(Option::unwrap)
}

#[test]
fn digests_are_pinned() {
    let cases = [
        (KeyType::Text, "café", "004222d448dd85687de86d99121e2d1f6f414024ef4d8b0300699e9f46f45872"),
        (
            KeyType::Numeric,
            "-12.50",
            "4a5a8601999f4bec03d18ab1b8e99bcfef94b652ca706087fdd3aed5bee551dc",
        ),
        (
            KeyType::Date,
            "2000-01-02",
            "db44535e8ff1b985de1ce18b31e8093c9bc8172e6469fe20879d99d9c7e9de9e",
        ),
        (
            KeyType::Bytea,
            "\\x00ff",
            "ad26c22cd13c770335ee5345d00bb89a39ec045b671a73d393d2807d4c0a1c75",
        ),
        (
            KeyType::Uuid,
            "000102030405060708090a0b0c0d0e0f",
            "261cfb7b6f41174154867c8b633869f380a724bfe5408d652589c68c77f60f27",
        ),
    ];
    for (key_type, text, expected) in cases {
        assert_eq!(hex::encode(of_text(key_type, text).unwrap().0), expected);
    }
}

#[test]
fn parts_never_run_together_and_null_matches_nothing() {
    let pair = schema(&[(KeyType::Text, Rule::None); 2]);
    let digest = |a, b| pair.digest_text(&[a, b]).unwrap();
    assert_ne!(digest(Some("ab"), Some("c")), digest(Some("a"), Some("bc")));
    assert_ne!(digest(Some("d"), Some("")), digest(Some(""), Some("d")));
    assert!(digest(Some("d"), Some("")).is_some());
    assert_eq!(digest(Some("d"), None), None);
    assert!(pair.digest_text(&[Some("a")]).is_err());
}

#[test]
fn trailing_spaces_count_in_text_but_not_in_char() {
    assert_ne!(of_text(KeyType::Text, "a "), of_text(KeyType::Text, "a"));
    assert_eq!(of_text(KeyType::Char, "a  "), of_text(KeyType::Char, "a"));
    assert_ne!(of_text(KeyType::Char, "a\t"), of_text(KeyType::Char, "a"));
}

#[test]
fn numbers_share_a_digest_exactly_when_equal() {
    let classes: [&[&str]; 9] = [
        &["0", "-0", "0.000", "0e9", ".0"],
        &["1", "1.0", "+01.00", " 1. ", "0.01e2", "10e-1"],
        &["-1", "-1.0"],
        &["10", "1e1", "10.0"],
        &["10.01", "1001E-2"],
        &["0.01", ".010"],
        &["NaN", "nan"],
        &["Infinity", "+inf"],
        &["-Infinity"],
    ];
    let mut seen = Vec::new();
    for class in classes {
        let digest = of_text(KeyType::Numeric, class[0]).unwrap();
        for text in class {
            assert_eq!(of_text(KeyType::Numeric, text), Some(digest), "{text}");
        }
        assert!(!seen.contains(&digest), "{}", class[0]);
        seen.push(digest);
    }
    for integer in [0, 100, -7, i64::MIN, i64::MAX] {
        let expected = of_text(KeyType::Numeric, &format!("{integer}.00"));
        assert_eq!(Some(of_part(KeyType::Integer, Part::Integer(integer))), expected);
    }
}

#[test]
fn typed_text_is_read_as_postgresql_reads_it() {
    let uuid = 0xa0eebc99_9c0b_4ef8_bb6d_6bb9bd380a11_u128.to_be_bytes();
    let cases = [
        (KeyType::Integer, " 007 ", Part::Integer(7)),
        (KeyType::Uuid, "{A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11}", Part::Uuid(uuid)),
        (KeyType::Date, "2000-01-01", Part::Date(0)),
        (KeyType::Date, "1970/1/1", Part::Date(-10957)),
        (KeyType::Date, "20240229", Part::Date(8825)),
        (KeyType::Date, "1999-12-31", Part::Date(-1)),
        (KeyType::Date, "4714-11-24 BC", Part::Date(-2451545)),
        (KeyType::Date, "-infinity", Part::Date(i32::MIN)),
        (KeyType::Bytea, "\\xDE ad", Part::Bytes(&[0xde, 0xad])),
        (KeyType::Bytea, "a\\\\\\001", Part::Bytes(b"a\\\x01")),
    ];
    for (key_type, text, part) in cases {
        assert_eq!(of_text(key_type, text), Some(of_part(key_type, part)), "{text}");
    }
}

#[test]
fn text_of_another_type_is_refused() {
    let cases: [(KeyType, &[&str]); 5] = [
        (KeyType::Integer, &["", "1.5", "1.2E+11", "1,000", "NaN"]),
        (KeyType::Numeric, &["", ".", "e5", "1e", "--1", "-nan"]),
        (KeyType::Uuid, &["", "a0eebc99", "{"]),
        (KeyType::Date, &["03/04/2025", "2023-02-29", "2024-13-01", "0000-01-01"]),
        (KeyType::Bytea, &["\\xabc", "\\xgg", "\\9"]),
    ];
    for (key_type, texts) in cases {
        for text in texts {
            assert_eq!(of_text(key_type, text), None, "{text}");
        }
    }
}

#[test]
fn text_rules_give_the_documented_keys() {
    let cases = [
        (Rule::None, " A ", " A "),
        (Rule::Casefold, "\u{a0}Straße\t", "strasse"),
        (Rule::Casefold, "CAFE\u{301}", "café"),
        (Rule::Casefold, "ΟΔΟΣ οδος", "οδοσ οδοσ"),
        (Rule::Casefold, "  ", ""),
        (Rule::Email, " A.nn+x@Example.org", "a.nn+x@example.org"),
        (Rule::Email, "A.nn+x.y@GMail.com", "ann@gmail.com"),
        (Rule::Email, "a.nn@googlemail.com", "ann@googlemail.com"),
        (Rule::Email, "a.nn@notgmail.com", "a.nn@notgmail.com"),
        (Rule::Email, "E\u{301}ß@x.de", "éß@x.de"),
    ];
    for (rule, value, expected) in cases {
        assert_eq!(normalize(value, rule, None).unwrap().unwrap(), expected);
    }
}

#[test]
fn phone_numbers_become_e164() {
    let cases = [
        ("(415) 555-2671", Some("US"), Some("+14155552671")),
        ("1-415-555-2671 ext. 9", Some("us"), Some("+14155552671")),
        ("011 44 20 7946 0958", Some("US"), Some("+442079460958")),
        ("+44 (0)20 7946 0958", None, Some("+442079460958")),
        ("447911123456", Some("GB"), Some("+447911123456")),
        ("+49 151 23456789", Some("US"), Some("+4915123456789")),
        ("+39 06 6988 4857", Some("GB"), Some("+390669884857")),
        ("8 812 123-45-67", Some("RU"), Some("+78121234567")),
        ("+7 812 123-45-67", None, Some("+78121234567")),
        ("011 15-2345-6789", Some("AR"), Some("+5491123456789")),
        ("０９０－１２３４－５６７８", Some("JP"), Some("+819012345678")),
        ("415 555 2671", None, None),
        ("555 26", Some("US"), None),
        ("4.155552671E+9", Some("US"), None),
        ("unknown", Some("US"), None),
        ("", Some("US"), None),
    ];
    for (value, region, expected) in cases {
        let key = normalize(value, Rule::Phone, region).unwrap();
        assert_eq!(key.as_deref(), expected, "{value}");
    }
    assert!(normalize("1", Rule::Phone, Some("XX")).is_err());
}

#[test]
fn rules_apply_only_to_text() {
    let column = KeyColumn { key_type: KeyType::Uuid, rule: Rule::Email };
    assert!(KeySchema::new(vec![column], None).is_err());
}

#[test]
fn schema_remembers_the_versions_it_was_built_with() {
    let column = KeyColumn { key_type: KeyType::Text, rule: Rule::Phone };
    let built = KeySchema::new(vec![column], Some("gb")).unwrap();
    let encode = |schema: &KeySchema| {
        let mut writer = Writer::new();
        schema.encode(&mut writer);
        writer.finish()
    };
    let mut bytes = encode(&built);
    let decoded = KeySchema::decode(&mut Reader::stored(&bytes)).unwrap();
    assert_eq!(decoded, built);
    assert_eq!(decoded.phone_region(), Some("GB"));
    assert!(decoded.rules_are_current());

    *bytes.last_mut().unwrap() ^= 1;
    let older = KeySchema::decode(&mut Reader::stored(&bytes)).unwrap();
    assert!(!older.rules_are_current());
    assert_eq!(encode(&older), bytes);
    for length in 0..bytes.len() {
        assert!(KeySchema::decode(&mut Reader::stored(&bytes[..length])).is_err());
    }
}

#[test]
fn decimals_round_and_print_as_numeric_does() {
    let cases = [
        ("19.99", 2, "19.99"),
        ("0.1", 2, "0.10"),
        ("-0.005", 2, "-0.01"),
        ("-0.0049", 2, "0.00"),
        ("0.0009", 2, "0.00"),
        ("2.5", 0, "3"),
        ("999.5e-1", 1, "100.0"),
        ("1250", -2, "1300"),
        ("49", -2, "0"),
        ("1e-2000000000", 0, "0"),
        ("0e2000000000", 0, "0"),
    ];
    for (text, scale, expected) in cases {
        assert_eq!(Decimal::parse_rounded(text, scale).unwrap().to_string(), expected);
    }
    assert!(Decimal::parse_rounded("9e69", 0).is_some());
    for text in ["1e70", "NaN", "Infinity", "", "1 2"] {
        assert_eq!(Decimal::parse_rounded(text, 0), None, "{text}");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn normalising_twice_changes_nothing(value in "\\PC{0,12}|\\+?[0-9 ]{6,15}") {
        for rule in Rule::ALL {
            if let Some(key) = normalize(&value, rule, Some("GB")).unwrap() {
                prop_assert_eq!(normalize(&key, rule, Some("GB")).unwrap(), Some(key));
            }
        }
    }

    #[test]
    fn printed_decimals_read_back(units: i128, scale in -20i16..60) {
        let decimal = Decimal { units: units.into(), scale };
        prop_assert_eq!(Decimal::parse_rounded(&decimal.to_string(), scale), Some(decimal));
    }
}
