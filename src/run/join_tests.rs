//! What a client decrypts in a join, before it sorts the rows, says nothing of other columns.

use super::testing::{Fixture, digests};
use crate::protocol::Protocol;
use crate::query::{JoinedRow, QueryKind};
use crate::store::{self, Amount, Cell, Sign};

/// Logs rows of three keys: a few, more than `max_join_bytes`, and enough to be kept apart.
/// Their granted values repeat.
fn log_rows(fixture: &mut Fixture, sign: Sign, hidden: fn(usize) -> String) {
    for (digest, rows) in digests(0..3).into_iter().zip([12, 300, 3000]) {
        for row in 0..rows {
            let texts = [(row % 5).to_string(), hidden(row)];
            let cells = texts
                .each_ref()
                .map(|text| Cell { amount: Amount::Zero, join_value: Some(text.as_bytes()) });
            let mut change = Vec::new();
            fixture.index.layout.encode_change(sign, Some(digest), &cells, &mut change);
            fixture.store.log.push(change);
        }
    }
}

fn decrypted(fixture: &mut Fixture, protocol: Protocol) -> Vec<Vec<JoinedRow>> {
    let (keys, ask) = (digests(0..3), protocol.spec().asks.join.unwrap());
    let (finish, _) = fixture.with_client(protocol, QueryKind::Join, &["value"], &keys, ask);
    let rows = finish.unwrap()().unwrap().unsorted(keys.len());
    assert_eq!(rows.iter().map(Vec::len).collect::<Vec<_>>(), [12, 300, 3000]);
    rows
}

#[test]
fn an_ungranted_column_shows_neither_in_the_order_of_rows_nor_in_their_grouping() {
    let hidden: [fn(usize) -> String; 3] =
        [|_| String::new(), |row| row.to_string(), |row| format!("{:0100}", row / 2)];
    let mut fixture = Fixture::with_layout(0..0, |layout| layout.values.push(layout.values[0]));
    log_rows(&mut fixture, Sign::Insert, hidden[0]);
    let first = decrypted(&mut fixture, Protocol::Ot);
    for (old, new) in [(hidden[0], hidden[1]), (hidden[1], hidden[2])] {
        log_rows(&mut fixture, Sign::Delete, old);
        log_rows(&mut fixture, Sign::Insert, new);
        for protocol in [Protocol::Ot, Protocol::Vole, Protocol::Bins] {
            assert!(decrypted(&mut fixture, protocol) == first, "{protocol}, pending");
        }
        store::merge(&fixture.index, &mut fixture.store, store::Depth::Whole, &fixture.host)
            .unwrap();
        fixture.store.log.clear();
        for protocol in [Protocol::Ot, Protocol::Vole, Protocol::Bins, Protocol::Pepsi] {
            assert!(decrypted(&mut fixture, protocol) == first, "{protocol}, merged");
        }
    }
}
