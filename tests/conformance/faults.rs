//! Damage to messages or to storage is an error, never a wrong answer.

use pgpsi_core::ErrorKind;
use pgpsi_core::grant::Request;
use pgpsi_core::protocol::Protocol;
use pgpsi_core::query::QueryKind;
use pgpsi_core::store::Sign;

use crate::table::{Table, UNWEIGHTED, keys, question, row};

fn table() -> Table {
    Table::new((0..200).map(|key| row(key, key)))
}

#[test]
fn a_reply_to_another_query_is_refused() {
    let mut table = table();
    for protocol in Protocol::ALL {
        let kind = UNWEIGHTED.into_iter().find(|kind| protocol.answers(*kind)).unwrap();
        let mut earlier = Vec::new();
        let mut record =
            |sent: bool, bytes: &mut Vec<u8>| earlier.extend((!sent).then(|| bytes.clone()));
        table.ask_over(protocol, &question(kind), &keys([1]), None, &mut record).unwrap();
        let mut earlier = earlier.into_iter();
        let mut replay = |sent: bool, bytes: &mut Vec<u8>| {
            if !sent {
                *bytes = earlier.next().unwrap();
            }
        };
        let error =
            table.ask_over(protocol, &question(kind), &keys([1]), None, &mut replay).unwrap_err();
        assert_eq!(error.message(), "invalid psi message: it belongs to another query");
    }
}

/// Cuts or lengthens a body, or neither, and mends the checksum so that the protocol sees it.
fn reshape(message: &mut Vec<u8>, how: usize) {
    message.truncate(message.len() - 4);
    match how {
        0 => message.truncate((message.len() - 1).max(12)),
        1 => message.push(0),
        2 => message.extend([0xff; 32]),
        _ => {}
    }
    message.extend(crc32fast::hash(message).to_le_bytes());
}

#[test]
fn every_message_is_checked_for_its_length() {
    let (mut table, asked) = (table(), keys(190..210));
    for protocol in table.quick_protocols() {
        for kind in UNWEIGHTED.into_iter().filter(|kind| protocol.answers(*kind)) {
            let mut messages = 0;
            table
                .ask_over(protocol, &question(kind), &asked, None, &mut |_, _| messages += 1)
                .unwrap();
            // The many layers of `circuit` are all read alike.
            for victim in (0..messages).filter(|at| *at < 24 || at % 11 == 0 || at + 4 >= messages)
            {
                let mut seen = 0;
                let mut wire = |_, bytes: &mut Vec<u8>| {
                    if seen == victim {
                        reshape(bytes, (victim + kind as usize) % 3);
                    }
                    seen += 1;
                };
                let result = table.ask_over(protocol, &question(kind), &asked, None, &mut wire);
                assert_eq!(
                    result.unwrap_err().kind(),
                    ErrorKind::Malformed,
                    "{protocol} {kind} {victim}"
                );
            }
        }
    }
}

#[test]
fn a_reply_that_does_not_decrypt_changes_nothing_that_the_client_sends() {
    let (mut table, asked) = (Table::new([row(1, 1)]), keys(0..11_071));
    for (protocol, kind) in [
        (Protocol::Bins, QueryKind::Join),
        (Protocol::Shares, QueryKind::Count),
        (Protocol::Pepsi, QueryKind::Count),
    ] {
        let [sound, spoiled] = [false, true].map(|spoil| {
            let (mut sent, mut spoil) = (Vec::new(), spoil);
            let mut wire = |is_sent: bool, bytes: &mut Vec<u8>| {
                sent.extend(is_sent.then_some(bytes.len()));
                if !is_sent && bytes.len() > 100_000 && std::mem::take(&mut spoil) {
                    bytes[100..4000].fill(0x55);
                    reshape(bytes, 3);
                }
            };
            (table.ask_over(protocol, &question(kind), &asked, None, &mut wire), sent)
        });
        assert!(sound.0.is_ok() && spoiled.0.unwrap_err().message().contains("does not decrypt"));
        assert_eq!(sound.1, spoiled.1, "{protocol}");
    }
}

/// A server can spoil its trees so that only some of the client's keys are affected.
#[test]
fn spoiled_trees_or_masks_change_nothing_that_a_client_of_vole_sends() {
    let (mut table, asked) = (table(), keys(0..3000));
    let mut run = |victim: usize| {
        let (mut sent, mut replies) = (Vec::new(), 0);
        let mut wire = |is_sent: bool, bytes: &mut Vec<u8>| {
            sent.extend(is_sent.then_some(bytes.len()));
            replies += usize::from(!is_sent);
            if !is_sent && replies == victim {
                bytes.truncate(bytes.len() - 4);
                bytes.iter_mut().rev().take(1000).for_each(|byte| *byte = !*byte);
                bytes.extend(crc32fast::hash(bytes).to_le_bytes());
            }
        };
        let question = question(QueryKind::Join);
        (table.ask_over(Protocol::Vole, &question, &asked, None, &mut wire).ok(), sent)
    };
    let (sound, sent) = run(0);
    // The third reply has the trees, and the fifth the piece.
    for victim in [3, 5] {
        let (spoiled, sent_then) = run(victim);
        assert!(sound.is_some() && spoiled != sound && sent_then == sent, "reply {victim}");
    }
}

#[test]
fn cut_off_descriptions_and_requests_are_refused() {
    let description = table().description().unwrap();
    let plan = pgpsi_core::run::Plan::new(&description, &question(QueryKind::Sum), [], None, None)
        .unwrap();
    let (request, encoded) = (plan.request().encode(), description.encode());
    assert!((0..request.len()).all(|length| Request::decode(&request[..length]).is_err()));
    assert!(
        (0..encoded.len())
            .all(|length| pgpsi_core::grant::Description::decode(&encoded[..length]).is_err())
    );
}

#[test]
fn a_damaged_or_missing_block_is_found_and_never_believed() {
    let (mut table, asked) = (table(), keys(190..210));
    table.insert([row(205, 1)]);
    let sound = table.store.clone();
    let mut addresses: Vec<_> = sound.blocks.keys().copied().collect();
    addresses.dedup_by_key(|(part, _)| *part);
    for (address, remove) in
        addresses.iter().flat_map(|address| [(address, false), (address, true)])
    {
        table.store = sound.clone();
        match remove {
            true => _ = table.store.blocks.remove(address),
            false => table.store.blocks.get_mut(address).unwrap()[3] ^= 4,
        }
        assert_eq!(
            table.faults().iter().map(|fault| fault.kind).collect::<Vec<_>>(),
            ["damaged block"]
        );
        for protocol in table.quick_protocols() {
            let question =
                question(UNWEIGHTED.into_iter().rfind(|kind| protocol.answers(*kind)).unwrap());
            match table.ask(protocol, &question, &asked) {
                Ok(answer) => table.assert_right(&question, &asked, &answer, protocol),
                Err(error) => {
                    assert!(error.hint().is_some_and(|hint| hint.contains("REINDEX")), "{error}")
                }
            }
        }
    }
}

#[test]
fn verify_names_each_way_in_which_the_table_differs() {
    let mut table = table();
    assert_eq!(table.faults(), []);
    table.rows[0].a = Some(-1);
    table.rows[1].key = Some("new".into());
    table.rows[2].note = Some(b"changed".into());
    let mut kinds: Vec<_> = table.faults().iter().map(|fault| fault.kind).collect();
    kinds.sort();
    assert_eq!(kinds, ["extra rows", "missing rows", "wrong values", "wrong values"]);
}

#[test]
fn deleting_a_row_that_was_never_indexed_is_an_error() {
    let mut table = table();
    table.store.log.push(table.change(Sign::Delete, &row("stranger", 0)));
    let error = table.ask(Protocol::Filter, &question(QueryKind::Count), &keys([1])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Damaged);
}
