//! What any release stored or sent, this build still opens.

use pgpsi_core::grant::{Description, Request};
use pgpsi_core::protocol::Protocol;
use pgpsi_core::query::QueryKind;
use pgpsi_core::store::BinEncoding;

use crate::samples::{Conversation, Sample, asked, checksum, serve};
use crate::table::{UNWEIGHTED, question, row};

#[test]
fn stored_indexes_verify_answer_and_take_changes() {
    for Sample { name, mut table, .. } in Sample::all() {
        assert!(!table.store.log.is_empty());
        for _ in 0..2 {
            assert_eq!(table.faults(), [], "{name}");
            let stored = [Protocol::Filter, Protocol::Bins, Protocol::Bloom];
            table.check_by(&stored, &[QueryKind::Intersect], &asked());
            if table.index.layout.bin_encoding == BinEncoding::Links {
                table.check_by(&[Protocol::Bins, Protocol::Shares], &UNWEIGHTED, &asked());
            }
            table.insert([row("stranger", 4)]);
            table.delete(|row| row.key.as_deref() == Some("0"));
            table.merge();
        }
    }
}

#[test]
fn cached_filters_spare_their_downloads() {
    let mut checked = 0;
    for Sample { name, mut table, cache, conversations, .. } in Sample::all() {
        for conversation in conversations {
            let ((protocol, kind), lengths) = (conversation.subject(), conversation.lengths);
            if [Protocol::Filter, Protocol::Bloom].contains(&protocol) {
                let (question, before, mut messages) = (question(kind), cache.entries(), 0);
                let mut wire = |sent, _: &mut Vec<u8>| messages += usize::from(sent);
                let answer = table.ask_over(protocol, &question, &asked(), Some(&cache), &mut wire);
                table.assert_right(&question, &asked(), &answer.unwrap(), protocol);
                assert!(
                    messages < lengths.len() && cache.entries() == before,
                    "{name}: {protocol}"
                );
                checked += 1;
            }
        }
    }
    assert!(checked >= 6);
}

#[test]
fn a_peer_of_the_first_release_is_told_which_side_to_upgrade() {
    let mut refused = 0;
    for Sample { name, description, conversations, .. } in Sample::all() {
        for old in conversations.iter().filter(|said| said.is_outdated()) {
            let by_server = Request::decode(&old.request).unwrap_err();
            let by_client = Description::decode(&description).unwrap_err();
            assert!(by_server.hint().unwrap().starts_with("Upgrade the client"), "{name}");
            assert!(by_client.hint().unwrap().starts_with("Upgrade the server"), "{name}");
            assert_eq!([by_server.sqlstate(), by_client.sqlstate()], ["0A000"; 2]);
            refused += 1;
        }
    }
    assert!(refused >= 20);
}

/// A client must be able to read that far, or it would never learn that it is too old.
#[test]
fn a_description_starts_as_it_did_in_the_first_release() {
    for Sample { name, mut table, description, conversations, .. } in Sample::all() {
        if conversations[0].is_outdated() {
            // Its grant named every query and protocol that there was then.
            table.rights.queries.retain(|kind| *kind != QueryKind::Sample);
            table.rights.protocols = Some(Protocol::ALL[..Protocol::Vole as usize].into());
            // It ended with an empty string of additions, and a checksum.
            let opening = &description[..description.len() - 5];
            assert!(table.description().unwrap().encode().starts_with(opening), "{name}");
        }
    }
}

#[test]
fn the_server_answers_old_clients_as_it_did() {
    for Sample { name, mut table, description, conversations, .. } in Sample::of_this_wire() {
        let described = table.description().unwrap();
        assert_eq!(Description::decode(&description).unwrap(), described, "{name}");
        for Conversation { request, steps, .. } in conversations {
            let mut server = serve(&table, &request, &described);
            let asked = Request::decode(&request).unwrap();
            assert!(!steps.is_empty(), "{name}: {asked:?}");
            for (number, step) in steps.iter().enumerate() {
                let reply = server.respond(&step.message, &mut table.store, &table.host).unwrap();
                let is_same = step.reply_checksum.is_none_or(|old| old == checksum(&reply));
                assert!(is_same && reply.len() == step.reply_bytes, "{name}: {asked:?}, {number}");
            }
        }
    }
}

#[test]
fn the_client_sends_what_old_servers_expect() {
    for Sample { name, mut table, conversations, .. } in Sample::of_this_wire() {
        for old in conversations {
            let (protocol, kind) = old.subject();
            let new = old.again(&mut table);
            // After the version and the length comes the field of the query's random id.
            assert_eq!((new.request[0], &new.request[12..]), (old.request[0], &old.request[12..]));
            assert_eq!(new.lengths, old.lengths, "{name}: {kind} by {protocol}");
        }
    }
}

#[test]
fn every_kind_of_query_has_a_pinned_conversation() {
    let conversations = Sample::of_this_wire().into_iter().flat_map(|sample| sample.conversations);
    let (reports, others): (Vec<_>, Vec<_>) = conversations.partition(Conversation::is_report);
    assert!(!reports.is_empty());
    let pinned: Vec<_> = others.iter().map(|said| said.subject().1).collect();
    for kind in QueryKind::ALL {
        assert!(pinned.contains(&kind), "{kind}");
    }
}
