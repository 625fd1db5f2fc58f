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
        (Rule::Casefold, "\u{feff}Ann\u{a0}Lee\u{200e} ", "ann lee"),
        (Rule::Casefold, "Ann\u{202f}Le\u{ad}e", "ann lee"),
        (Rule::Name, " José\u{a0} O’Neil–Núñez ", "jose o'neil-nunez"),
        (Rule::Name, "D´Arcy\tO`Hara", "d'arcy o'hara"),
        (Rule::Name, "Łukasz Søren Weiß İpek Đặng", "lukasz soren weiss ipek dang"),
        (Rule::Name, "Ｌｅｅ", "lee"),
        (Rule::Name, "がくと किरण 정", "がくと किरण 정"),
        (
            Rule::Name,
            "Ann-Marie-Wolfeschlegelsteinhausen-Bergerds",
            "ann-marie-wolfeschlegelsteinhausen-bergerds",
        ),
        (Rule::NamePlain, " Valéry  O’Neil-Weiß ", "valéry oneilweiß"),
        (Rule::Alnum, "de89 3704-0044.0532/0130 00", "DE89370400440532013000"),
        (Rule::Alnum, "mu\u{308}–ab\u{a0}１２™", "MÜAB12"),
        (Rule::Alnum, "京a·12345", "京A12345"),
        (Rule::EmailGoogle, "A. nn+x@googlemail.com", "ann@googlemail.com"),
        (Rule::EmailPlain, "A.nn+x@GMail.com", "a.nn+x@gmail.com"),
        (Rule::EmailUid2, "A.nn+x@GMail.com", "ann@gmail.com"),
        (Rule::EmailUid2, "A.nn+x@googlemail.com", "a.nn+x@googlemail.com"),
        (Rule::Email, "\u{200b}o'neil@bücher.example\u{a0}", "o'neil@bücher.example"),
        (Rule::PhoneDigits, "+1 (650) 555-1212", "16505551212"),
        (Rule::PhoneDigits, "4930901820", "4930901820"),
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
        ("821012345678", Some("KR"), Some("+821012345678")),
        ("'+12025550101", None, Some("+12025550101")),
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
fn what_is_not_an_identifier_has_no_key() {
    let key = |value, rule| normalize(value, rule, Some("US")).unwrap();
    for rule in Rule::ALL {
        for blank in ["", " ", "\t\r\n", "\u{a0}", "\u{200b} \u{feff}"] {
            assert_eq!(key(blank, rule).is_some(), rule == Rule::None, "{rule}");
            assert_eq!(normalize_to_sha256(blank, rule, None).unwrap(), None, "{rule}");
        }
    }
    let addresses = [
        "n/a",
        "@",
        "a@",
        "@x.org",
        "none@none",
        "a@.org",
        "a@x.",
        "a@@x.org",
        "a b@x.org",
        "a***@x.org",
        "+x@gmail.com",
        "a@x.org;b@x.org",
        "Ann <a@x.org>",
        "\u{fffd}@x.org",
    ];
    let numbers = ["n/a", "0", "000-000-0000", "1111111111", "(999) 999-9999", "1234567890", "+"];
    let cases: [(Rule, &[&str]); 4] = [
        (Rule::Email, &addresses),
        (Rule::Phone, &numbers),
        (Rule::Name, &["-", "?", "\u{301}"]),
        (Rule::Alnum, &["--", "€"]),
    ];
    for (rule, values) in cases {
        for value in values {
            assert_eq!(key(value, rule), None, "{value}");
        }
    }
}

#[test]
fn the_rules_tables_are_of_one_unicode_version() {
    let (major, minor, patch) = unicode_normalization::UNICODE_VERSION;
    assert_eq!(unicode_properties::UNICODE_VERSION, (major.into(), minor.into(), patch.into()));
}

const HEX: &str = "b4c9a289323b21a01c3e940f150eb9b8c542587f1abfd8f0e1cc1ffc5e475514";
const BASE64: &str = "tMmiiTI7IaAcPpQPFQ65uMVCWH8av9jw4cwf/F5HVRQ=";

fn spellings_of_a_digest() -> [String; 7] {
    let for_urls = BASE64.replace('/', "_");
    let bare = for_urls.replace('=', "");
    let (of_sql, padded) = (format!("\\x{HEX}"), format!(" {HEX}\n"));
    [HEX.into(), HEX.to_uppercase(), of_sql, padded, BASE64.into(), for_urls, bare]
}

#[test]
fn a_value_and_every_spelling_of_its_digest_are_one_key() {
    let raw = hex::decode(HEX).unwrap();
    for key_type in [KeyType::Text, KeyType::Char, KeyType::Bytea] {
        let column = KeyColumn { key_type, rule: Rule::Email };
        let schema = KeySchema::hashed(vec![(column, Hash::Sha256)], None).unwrap();
        let of = |text: &str| schema.digest_text(&[Some(text)]).unwrap();
        let expected = of(" USER@example.com");
        assert!(expected.is_some() && expected != of("other@example.com"));
        assert_eq!(schema.digest(&[Some(Part::Bytes(&raw))]), expected);
        for spelling in spellings_of_a_digest() {
            assert_eq!(of(&spelling), expected, "{spelling}");
        }
        let as_long_as_a_digest = "abcdefghijklmnopqrst@example.com";
        let bytes = Part::Bytes(as_long_as_a_digest.as_bytes());
        assert_eq!(schema.digest(&[Some(bytes)]), of(as_long_as_a_digest));
        let of_a_blank = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
        assert_eq!(of(of_a_blank), None);

        let mut writer = Writer::new();
        schema.encode(&mut writer);
        assert_eq!(KeySchema::decode(&mut Reader::stored(&writer.finish())).unwrap(), schema);
    }
}

#[test]
fn a_word_for_a_missing_value_may_be_a_name_but_no_address() {
    let key = |value: &str, rule| normalize_to_sha256(value, rule, None).unwrap();
    let of_nan = key("Nan", Rule::Name).unwrap();
    assert_eq!(key(&of_nan, Rule::Name).as_ref(), Some(&of_nan));
    assert_eq!(key(&of_nan, Rule::Email), None);
}

#[test]
fn digests_in_text_match_plain_bytes() {
    let expected = of_part(KeyType::Bytea, Part::Bytes(&hex::decode(HEX).unwrap()));
    for spelling in spellings_of_a_digest() {
        assert_eq!(of_text(KeyType::Bytea, &spelling), Some(expected), "{spelling}");
    }
    let of_md5 = of_part(KeyType::Bytea, Part::Bytes(&[0; 16]));
    assert_eq!(of_text(KeyType::Bytea, &"0".repeat(32)), Some(of_md5));
    assert_eq!(of_text(KeyType::Bytea, &format!("{}==", "A".repeat(22))), Some(of_md5));
    assert_eq!(
        of_text(KeyType::Bytea, "cafe"),
        Some(of_part(KeyType::Bytea, Part::Bytes(b"cafe")))
    );
}

/// The findings on keys of one column, in the US: all its words, and whether it is an error.
fn findings(key_type: KeyType, rule: Rule, keys: &[&str]) -> (String, bool) {
    let schema = KeySchema::new(vec![KeyColumn { key_type, rule }], Some("US")).unwrap();
    let mut survey = Survey::new(&schema);
    keys.iter().for_each(|key| _ = survey.digest_text(&[Some(key)]));
    let findings = survey.findings(|at| Some(format!("at {at}")), "Say so.");
    let is_error = findings.is_err();
    let words = findings.unwrap_or_else(|error| vec![error]).into_iter().map(|error| {
        format!("{error}. {} {}", error.detail().unwrap(), error.hint().unwrap_or_default())
    });
    (words.collect(), is_error)
}

#[test]
fn mostly_unreadable_keys_are_an_error_that_says_what_they_look_like() {
    let (text, ann) = (KeyType::Text, "ann@example.org");
    let cases = [
        (text, Rule::Email, ann, HEX, "hash = 'sha256'"),
        (text, Rule::Phone, "+12025550101", BASE64, "hash = 'sha256'"),
        (text, Rule::Name, "Ann", HEX, "hash = 'sha256'"),
        (text, Rule::Email, ann, &HEX[..32], "not by SHA-256"),
        (text, Rule::Email, ann, "a@example.org ::: b@example.org", "several addresses"),
        (text, Rule::Email, ann, "+1 202 555 0101", "telephone number"),
        (text, Rule::Email, ann, "secret", "e-mail address"),
        (text, Rule::Phone, "202 555 0101", ann, "e-mail address"),
        (text, Rule::Phone, "202 555 0101", "202 555 0102; 202 555 0103", "several numbers"),
        (text, Rule::Phone, "202 555 0101", "442079460958", "country code"),
        (KeyType::Date, Rule::None, "1990-05-17", "33010", "serial number"),
        (KeyType::Integer, Rule::None, "7", "secret", "invalid key for type integer"),
    ];
    for (key_type, rule, good, bad, look) in cases {
        let lists: [(&[&str], bool); 4] = [
            (&[bad], true),
            (&[good, bad, bad, good, bad], true),
            (&[good, bad, good], false),
            (&[good, bad, bad, good, bad, good], false),
        ];
        for (keys, is_error) in lists {
            let (words, found) = findings(key_type, rule, keys);
            assert!(found == is_error && words.contains(look), "{keys:?}: {words}");
            assert!(!words.contains(bad), "{words}");
        }
    }
    assert_eq!(findings(text, Rule::Email, &["", " ", "", ann]), (String::new(), false));
    let (words, is_error) = findings(text, Rule::Email, &[ann, "", "n/a", "?"]);
    assert!(
        !is_error
            && words.starts_with("2 keys could not be normalized and cannot match, first at 2")
    );
}

#[test]
fn numbers_that_fit_a_country_code_are_noticed_anywhere_in_a_long_list() {
    let judge = |parts: &[(&'static str, usize)]| {
        let keys = parts.iter().flat_map(|&(key, times)| std::iter::repeat_n(key, times));
        let (words, is_error) = findings(KeyType::Text, Rule::Phone, &keys.collect::<Vec<_>>());
        (words.contains("Say so."), is_error)
    };
    // Each is ten digits or has a 1 before them, so that all can be read in the US.
    let (berlin, at_home, with_code) = ("4930901820", "2025550101", "12025550101");
    assert_eq!(judge(&[(with_code, 1000), (berlin, 2000)]), (true, true));
    assert_eq!(judge(&[(with_code, 2000), (berlin, 1000)]), (true, false));
    assert_eq!(judge(&[(at_home, 2000), (berlin, 1000)]), (false, false));
    assert_eq!(judge(&[(with_code, 10), ("6463451234", 10)]), (false, false));

    let column = KeyColumn { key_type: KeyType::Text, rule: Rule::Phone };
    let schema = KeySchema::new(vec![column], Some("US")).unwrap();
    let mut survey = Survey::new(&schema).with_country_codes(true);
    for given in [berlin, "011 49 30 901820", "+49 30 901820"] {
        let expected = schema.digest_text(&[Some("+4930901820")]).unwrap();
        assert_eq!(survey.digest_text(&[Some(given)]).unwrap(), expected);
    }
    assert!(survey.findings(|_| None, "").unwrap().is_empty());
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
    fn normalising_twice_changes_nothing(value in "\\PC{0,12}|\\PC{1,4}@\\w{1,3}\\.org|\\+?[0-9 ]{6,15}") {
        for rule in Rule::ALL {
            // Within a region, a number without its plus is a national one.
            let region = (rule != Rule::PhoneDigits).then_some("GB");
            if let Some(key) = normalize(&value, rule, region).unwrap() {
                prop_assert_eq!(normalize(&key, rule, region).unwrap(), Some(key));
            }
        }
    }

    #[test]
    fn printed_decimals_read_back(units: i128, scale in -20i16..60) {
        let decimal = Decimal { units: units.into(), scale };
        prop_assert_eq!(Decimal::parse_rounded(&decimal.to_string(), scale), Some(decimal));
    }
}
