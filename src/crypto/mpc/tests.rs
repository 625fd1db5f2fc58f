//! Each building block against plain arithmetic, with shares that look random.

use ethnum::U256;

use super::*;
use crate::crypto::bgv::MODULUS;
use crate::crypto::random::Generator;
use crate::error::Result;

const WIDE: Wide = Wide { bytes: 16 };

/// Runs `play` as both parties, and returns the client's result and the server's.
/// `tamper` may change the server's messages, which it gets with their numbers.
pub(crate) fn both_with<T: 'static>(
    play: impl AsyncFn(&mut Party) -> Result<T> + Clone + 'static,
    mut tamper: impl FnMut(usize, &mut Vec<u8>),
) -> Result<[T; 2]> {
    let [mut client, mut server] = [Role::Client, Role::Server].map(|role| {
        let (conversation, play) = (Conversation::default(), play.clone());
        Session::new(&conversation.clone(), async move {
            let mut party = Party::connect(role, conversation).await?;
            let result = play(&mut party).await?;
            party.reveal_if(WIDE, &[false], &[U256::ZERO]).await.map(|_| result)
        })
    });
    let (mut turn, mut last) = (client.resume(&[])?, None);
    for number in 0.. {
        if let Some(result) = turn.result {
            return Ok([result, last.unwrap()]);
        }
        let Turn { mut outgoing, result, .. } = server.resume(&turn.outgoing)?;
        tamper(number, &mut outgoing);
        (turn, last) = (client.resume(&outgoing)?, result);
    }
    unreachable!()
}

pub(crate) fn both<T: 'static>(
    play: impl AsyncFn(&mut Party) -> Result<T> + Clone + 'static,
) -> [T; 2] {
    both_with(play, |_, _| {}).unwrap()
}

fn looks_random(bits: impl ExactSizeIterator<Item = bool>) -> bool {
    let count = bits.len() as f64;
    (bits.filter(|bit| *bit).count() as f64 - count / 2.0).abs() < 3.5 * count.sqrt()
}

#[test]
fn numbers_are_equal_only_if_every_bit_is() {
    for bits in [1, 4, 5, 44, 75] {
        // Each single differing bit, one beyond those that count, and many equal pairs.
        let shares = both(async move |party| {
            let client = party.is_client();
            let number = |i: usize| {
                0x1234_5678_9abc_def0_1357 ^ u128::from(client && i <= bits) << i.min(127)
            };
            party.equal((0..400).map(number).collect(), bits).await
        });
        assert!((0..400).all(|i| shares[0][i] ^ shares[1][i] == (i >= bits)));
        assert!(shares.iter().all(|shares| looks_random(shares.iter().copied())));
    }
}

#[test]
fn the_multiplexer_keeps_or_clears_whole_vectors() {
    let bit = |client: bool, i: usize| i >> usize::from(client) & 1 == 1;
    let value = |client: bool, i: usize| if client { i as u32 } else { MODULUS - 1 };
    let shares = both(async move |party| {
        let bits: Vec<_> = (0..200).map(|i| bit(party.is_client(), i)).collect();
        party
            .select(Slot, &bits, &(0..600).map(|i| value(party.is_client(), i)).collect::<Vec<_>>())
            .await
    });
    for (i, (client, server)) in shares[0].iter().zip(&shares[1]).enumerate() {
        let expected = Slot
            .when(bit(true, i / 3) ^ bit(false, i / 3), Slot.add(value(true, i), value(false, i)));
        assert_eq!(Slot.add(*client, *server), expected);
    }
    assert!(
        shares.iter().all(|shares| looks_random(shares.iter().map(|share| *share > MODULUS / 2)))
    );
}

#[test]
fn shares_are_lifted_on_both_sides_of_every_wrap() {
    let edges = [0, 1, (1 << 19) - 1, 1 << 19, MODULUS / 2, MODULUS / 2 + 1, MODULUS - 1];
    let cases: Vec<_> =
        edges[..3].iter().flat_map(|number| edges.map(|share| (*number, share))).collect();
    let split = cases.clone();
    let shares = both(async move |party| {
        let own = split.iter().map(|(number, share)| {
            if party.is_client() { *share } else { Slot.subtract(*number, *share) }
        });
        party.lift(WIDE, &own.collect::<Vec<_>>()).await
    });
    for (i, (number, _)) in cases.iter().enumerate() {
        assert_eq!(WIDE.add(shares[0][i], shares[1][i]).as_u128(), u128::from(*number));
        assert!(shares[0][i].as_i128().unsigned_abs() > 1 << 64, "a share is not masked");
    }
}

#[test]
fn the_sign_of_a_shared_number_is_right_at_every_carry() {
    let mut generator = Generator::from_seed([11; 32]);
    let splits = [0, 1, u32::MAX, 1 << 31, (1 << 31) - 1, generator.u64() as u32];
    let cases: Vec<_> = [0, -1, 1, -2, i32::MIN, i32::MAX, 1 << 28]
        .iter()
        .flat_map(|n| splits.map(|s| (*n, s)))
        .collect();
    let split = cases.clone();
    let shares = both(async move |party| {
        let own = split.iter().map(|(number, share)| {
            if party.is_client() { *share } else { (*number as u32).wrapping_sub(*share) }
        });
        party.is_negative(&own.collect::<Vec<_>>()).await
    });
    assert!(
        cases
            .iter()
            .enumerate()
            .all(|(i, (number, _))| shares[0][i] ^ shares[1][i] == (*number < 0))
    );
    assert!(shares.iter().all(|shares| shares.contains(&true) && shares.contains(&false)));
}

#[test]
fn pairs_are_put_in_order_whichever_bit_decides() {
    for bits in [2, 3, 63, 64, 65, 127] {
        // Pairs whose highest differing bit is each in turn, and whose lower bits mislead.
        let pairs = move || {
            let pair = move |at: u32| {
                let above = ((u128::MAX / 5) >> (128 - bits)) >> at >> 1 << 1 << at;
                [above | 1 << at, above | ((1 << at) - 1)]
            };
            (0..bits).map(pair).flat_map(|[high, low]| [[high, low], [low, high], [low, low]])
        };
        let shares = both(async move |party| {
            let (mut masks, client) = (Generator::from_seed([15; 32]), party.is_client());
            let share = |number: u128| {
                u128::from_le_bytes(masks.array()) >> (128 - bits) ^ if client { number } else { 0 }
            };
            let mut numbers: Vec<_> = pairs().flatten().map(share).collect();
            let places: Vec<_> = (0..3 * bits).map(|pair| [2 * pair, 2 * pair + 1]).collect();
            let swaps = party.is_greater(numbers.as_chunks().0, bits).await?;
            let mut triples = party.triples(swaps.len()).await?;
            party.swap(&mut numbers, bits, &places, &swaps, &mut triples).await.map(|()| numbers)
        });
        let opened = shares[0].iter().zip(&shares[1]).map(|(client, server)| client ^ server);
        assert!(opened.eq(pairs().flat_map(|[a, b]| [a.min(b), a.max(b)])), "{bits} bits");
    }
}

#[test]
fn a_closed_gate_sends_nothing_of_the_servers_share() {
    const SECRET: u128 = 0x0123_4567_89ab_cdef_0123_4567_89ab_cdef;
    for gates in [[false, false], [true, true], [true, false], [false, true]] {
        let play = async move |party: &mut Party| {
            let server = usize::from(!party.is_client());
            party.gated_shares(WIDE, &[gates[server]], &[[5, SECRET][server].into()]).await
        };
        let shown = both_with(play, |_, message| {
            assert!(!message.windows(16).any(|bytes| bytes == SECRET.to_le_bytes()));
        });
        let [(open, theirs), _] = shown.unwrap();
        assert_eq!(
            (open[0], theirs[0].as_u128()),
            if gates[0] == gates[1] { (false, 0) } else { (true, SECRET) }
        );
    }
}

#[test]
fn the_client_checks_every_matrix_from_the_server() {
    // The server's first message ends with its matrix, the check's rows and the proof.
    let play = async |party: &mut Party| party.select(Slot, &[true; 8], &[1; 8]).await;
    let result = both_with(play, |number, message| {
        let matrix = message.len().saturating_sub(crate::crypto::ot::Sender::checked_bytes(8));
        message
            .iter_mut()
            .skip(matrix)
            .take(if number == 0 { 8 } else { 0 })
            .for_each(|byte| *byte ^= 0xff);
    });
    assert!(result.unwrap_err().message().contains("not consistent"));
}

#[test]
fn a_server_that_is_told_to_checks_the_matrices_of_the_client() {
    let outcome = |flipped: usize| {
        let play = async move |party: &mut Party| {
            party.checks_client = true;
            if !party.is_client() {
                return party.offer(8).await.map(drop);
            }
            party.choose(&[true; 8]);
            party.conversation.write(|message| {
                let matrix = message.0.len() - crate::crypto::ot::Sender::checked_bytes(8);
                message.0[matrix..][..flipped].iter_mut().for_each(|byte| *byte ^= 0xff);
            });
            Ok(())
        };
        both_with(play, |_, _| {})
    };
    outcome(0).unwrap();
    assert!(outcome(8).unwrap_err().message().contains("not consistent"));
}

#[test]
fn what_the_server_sends_looks_random_whatever_its_inputs_are() {
    let mut messages = Vec::new();
    let equality = async |party: &mut Party| party.equal(vec![0; 500], 4).await;
    both_with(equality, |_, message| messages.push(message.clone())).unwrap();
    // Without their pads, the 500 tables of 16 bits would take two values.
    let tables = messages[1].as_chunks::<2>().0.iter().collect::<std::collections::BTreeSet<_>>();
    assert!(tables.len() > 450);

    let gates = async |party: &mut Party| {
        let mut triples = party.triples(4000).await?;
        party.and(&[(false, 0u8); 4000], 7, &mut triples).await
    };
    messages.clear();
    both_with(gates, |_, message| messages.push(message.clone())).unwrap();
    assert!(
        (0..8).all(|bit| looks_random(messages[1][..4000].iter().map(|byte| byte >> bit & 1 == 1)))
    );
}
