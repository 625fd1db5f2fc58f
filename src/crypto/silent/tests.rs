use super::*;
use crate::crypto::gf128::add_multiples;

/// The server's side, and the client's second message before the server has read it.
fn half_set_up(transfers: usize) -> (SilentClient, SilentServerSetup, Vec<u8>, usize) {
    let [mut greeting, mut reply, mut message] = [(); 3].map(|()| Writer::new());
    let client = SilentClientSetup::start(&mut greeting);
    let server = SilentServerSetup::start(transfers, &mut Reader::message(&greeting.0), &mut reply);
    let client = client.finish(transfers, &mut Reader::message(&reply.0), &mut message).unwrap();
    let bytes = greeting.0.len() + reply.0.len() + message.0.len();
    (client, server.unwrap(), message.0, bytes)
}

fn pair(transfers: usize) -> (SilentClient, SilentServer) {
    let (client, server, message, _) = half_set_up(transfers);
    (client, server.finish(&mut Reader::message(&message)).unwrap())
}

fn vole(positions: usize) -> (ClientVole, Vec<u128>, u128) {
    let ((mut client, mut server), mut reply) =
        (pair(transfers_for_vole(positions)), Writer::new());
    let (b, mut reply) = (server.vole(positions, &mut reply), Reader::message(&reply.0));
    let vole = client.vole(positions, &mut reply).unwrap();
    reply.finish().unwrap();
    (vole, b, server.delta())
}

/// Over GF(2).
fn rank(words: impl Iterator<Item = u128>) -> usize {
    let mut basis = Vec::new();
    for word in words {
        let rest = basis.iter().fold(word, |word: u128, known| word.min(word ^ known));
        basis.extend((rest != 0).then_some(rest));
    }
    basis.len()
}

#[test]
fn transfers_are_correlated_and_balanced_however_they_are_drawn() {
    for draws in [&[0, 1, 900][..], &[2480], &[2481], &[5000, 1, 70_000], &[700_000, 1_400_000, 9]]
    {
        let total: usize = draws.iter().sum();
        let ((mut client, mut server), mut ones, mut seen) = (pair(total), 0, Vec::new());
        for count in draws.iter().copied() {
            let (delta, mut reply) = (server.delta(), Writer::new());
            let (b, mut reply) = (server.transfers(count, &mut reply), Reader::message(&reply.0));
            let c = client.transfers(count, &mut reply).unwrap();
            reply.finish().unwrap();
            assert!(b.len() == count && b.iter().zip(&*c).all(|(b, c)| b ^ c == delta * (c & 1)));
            ones += c.iter().filter(|c| *c & 1 == 1).count();
            seen.extend(b.iter().filter(|b| *b >> 124 == 0));
        }
        assert!((2 * ones).abs_diff(total) < 7 * total.isqrt(), "{ones} of {total}");
        seen.sort_unstable();
        assert!(seen.is_sorted_by(|a: &u128, b| a < b), "a transfer was drawn twice");
    }
}

#[test]
fn the_client_can_choose_its_bits() {
    let ((mut client, mut server), mut reply, mut message) =
        (pair(5001), Writer::new(), Writer::new());
    let (delta, wanted) = (server.delta(), (0..5001).map(|at| at % 3 == 0));
    let b = server.transfers(5001, &mut reply);
    let c = client.transfers(5001, &mut Reader::message(&reply.0)).unwrap();
    choose(c, wanted.clone(), &mut message);
    follow(b, delta, &mut Reader::message(&message.0)).unwrap();
    assert!(b.iter().zip(c).zip(wanted).all(|((b, c), bit)| b ^ *c == delta * u128::from(bit)));
}

#[test]
fn a_vole_of_any_size_holds() {
    for positions in [0, 1, 19, 20, 256, 257, 3969, 100_000, 1_020_000] {
        let (ClientVole { a, c }, mut b, delta) = vole(positions);
        add_multiples(&mut b, delta, &a);
        assert!(b.len() == positions && b == c, "{positions}");
    }
}

#[test]
fn the_traffic_is_as_estimated() {
    for (transfers, positions) in [(10, 0), (0, 60), (50_000, 9000)] {
        let (_, server, message, bytes) = half_set_up(transfers + transfers_for_vole(positions));
        let (mut server, mut reply) =
            (server.finish(&mut Reader::message(&message)).unwrap(), Writer::new());
        server.vole(positions, &mut reply);
        server.transfers(transfers, &mut reply);
        assert_eq!(bytes + reply.0.len(), traffic(transfers, positions));
    }
}

/// With a binary code these would have rank 124 at most, but for the few that have noise of
/// their own. A server that knew some of the client's keys could then test others.
#[test]
fn the_masks_of_a_vole_lie_in_no_subspace() {
    let (ClientVole { a, .. }, ..) = vole(124 << 10);
    for window in a.chunks_exact(192).step_by(8) {
        assert_eq!(rank(window.iter().copied()), 128);
    }
}

/// Each noise value is packed from transfers. A client that could use one column of a transfer
/// alone would learn a bit of `Δ`, and with enough of them every key's mask.
#[test]
fn a_client_whose_first_transfers_probe_delta_is_refused() {
    let (_, server, mut message, _) = half_set_up(transfers_for_vole(10_000));
    (1..128).for_each(|bit| message[16 * bit + bit / 8] ^= 1 << (bit % 8));
    let error = server.finish(&mut Reader::message(&message)).map(drop).unwrap_err();
    assert!(error.message().contains("not consistent"));
}

/// So whatever a server puts in its trees, the client goes on, and masks what it sends alike.
#[test]
fn faulty_trees_change_neither_the_masks_nor_the_choices() {
    let total = transfers_for_vole(5000) + 1_100_000;
    let (mut coins, mut length) = (Generator::from_seed([1; 32]), Writer::new());
    let first: Vec<_> =
        (0..Pool::first_transfers(total)).map(|_| u128::from_le_bytes(coins.array())).collect();
    let mut server = pair(total).1;
    server.vole(5000, &mut length);
    server.transfers(1_100_000, &mut length);
    let [(one, one_c), (other, other_c)] = [0u8, 1].map(|key| {
        let trees = crate::crypto::random::stream(&[key; 32], 0, length.0.len());
        // The server also has a say in the first transfers, but for their choices.
        let first = first.iter().map(|c| c ^ u128::from(key) << 9).collect();
        let mut client =
            SilentClient { pool: Pool::new(total, first), forest: Forest::new([key; 16]) };
        let mut reply = Reader::message(&trees);
        let ClientVole { a, c } = client.vole(5000, &mut reply).unwrap();
        let transfers = client.transfers(1_100_000, &mut reply).unwrap();
        ((a, transfers.iter().map(|c| c & 1 == 1).collect::<Vec<_>>()), c)
    });
    assert!(one == other && one_c != other_c);
}
