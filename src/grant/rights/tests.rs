use super::*;
use QueryKind::{Count, Intersect, Sum};

fn rights(queries: &[QueryKind], protocols: Option<&[Protocol]>) -> Rights {
    let protocols = protocols.map(Into::into);
    Rights { queries: queries.into(), protocols, ..Rights::all(Vec::new()) }
}

#[test]
fn a_count_is_shuffled_only_beside_intersect_or_when_named() {
    let shuffled = |rights: Rights| rights.protocols_for(Count).contains(&Protocol::Filter);
    assert!(!shuffled(rights(&[Count, Sum], None)));
    assert!(shuffled(rights(&[Count, Intersect], None)));
    assert!(shuffled(rights(&[Count], Some(&[Protocol::Filter]))));
}

#[test]
fn aggregates_are_never_granted_by_both_kinds() {
    let both = Some(&[Protocol::Filter, Protocol::Pepsi][..]);
    assert!(rights(&[Count], both).validate().is_err());
    assert!(rights(&[Count, Sum], both).validate().is_err());
    assert!(rights(&[Count, Intersect], both).validate().is_ok());
    assert!(rights(&[Count], Some(&[Protocol::Filter])).validate().is_ok());
}

#[test]
fn a_protocol_without_tags_goes_with_either_kind() {
    for other in [Protocol::Filter, Protocol::Shares] {
        assert!(rights(&[Count], Some(&[other, Protocol::Dh])).validate().is_ok());
    }
}

#[test]
fn min_count_allows_only_aggregates_by_shares_and_vole() {
    let with_min = |queries, protocols| Rights { min_count: 4, ..rights(queries, protocols) };
    assert_eq!(
        with_min(&[Count, Sum], None).protocols_for(Count),
        [Protocol::Shares, Protocol::Vole]
    );
    assert!(with_min(&[Count, Sum], None).validate().is_ok());
    assert!(with_min(&[Count, Intersect], None).validate().is_err());
    assert!(with_min(&[Count, QueryKind::Join], None).validate().is_err());
    assert!(with_min(&[QueryKind::WeightedSum], None).validate().is_err());
    assert!(with_min(&[Count], Some(&[Protocol::Shares, Protocol::Pepsi])).validate().is_err());
}

#[test]
fn a_budget_takes_ot_out_unless_it_is_named() {
    let by_ot = |keys_per_day, protocols| {
        Rights { keys_per_day, ..rights(&[Intersect], protocols) }
            .protocols_for(Intersect)
            .contains(&Protocol::Ot)
    };
    assert!(by_ot(None, None) && !by_ot(Some(1), None) && by_ot(Some(1), Some(&[Protocol::Ot])));
}

#[test]
fn a_change_to_or_from_shuffled_counting_takes_a_rebuild() {
    let shuffled = rights(&[Count], Some(&[Protocol::Bins]));
    let (masked, open) = (rights(&[Count], None), rights(&[Intersect], None));
    assert!(shuffled.is_undermined_by(&masked) && shuffled.is_undermined_by(&open));
    assert!(masked.is_undermined_by(&shuffled));
    assert!(!shuffled.is_undermined_by(&shuffled) && !masked.is_undermined_by(&masked));
    assert!(!open.is_undermined_by(&shuffled));
}

#[test]
fn every_granted_query_needs_a_protocol() {
    assert!(rights(&[Count, Sum], Some(&[Protocol::Filter])).validate().is_err());
}

#[test]
fn an_aggregate_that_shows_more_than_the_rows_do_names_its_protection() {
    use QueryKind::{Join, WeightedSum};
    let is_valid = |queries, min_count, exact| {
        Rights { min_count, exact, ..rights(queries, None) }.validate().is_ok()
    };
    for queries in [&[Intersect][..], &[Intersect, Count], &[Join, Count, Sum, WeightedSum]] {
        assert!(is_valid(queries, 0, false), "{queries:?}");
    }
    for queries in [&[Count][..], &[Sum], &[WeightedSum], &[Intersect, Sum]] {
        assert!(!is_valid(queries, 0, false) && is_valid(queries, 0, true), "{queries:?}");
    }
    assert!(!is_valid(&[Count, Sum], 1, false) && is_valid(&[Count, Sum], 2, false));
}

#[test]
fn grants_add_up_only_where_no_limit_is_lost() {
    let of = |queries, columns: &[&str]| Rights {
        columns: columns.iter().map(ToString::to_string).collect(),
        ..rights(queries, None)
    };
    let (matching, summing) = (of(&[Intersect], &["a", "b"]), of(&[Sum], &["a"]));
    assert_eq!(matching.combined(&summing), Some(of(&[Intersect, Sum], &["a"])));
    assert_eq!(summing.combined(&matching), Some(of(&[Intersect, Sum], &["a"])));
    for limited in [
        Rights { min_count: 2, ..of(&[Count], &["a"]) },
        Rights { protocols: Some(vec![Protocol::Dh]), ..of(&[Count], &["a"]) },
        of(&[QueryKind::Join], &["b"]),
    ] {
        assert_eq!((summing.combined(&limited), limited.combined(&summing)), (None, None));
    }
    let budgeted = Rights { keys_per_day: Some(5), ..summing };
    assert!(!budgeted.combined(&matching).unwrap().allows(Intersect, Protocol::Ot));
    assert_eq!(matching.combined(&budgeted), None);
}

#[test]
fn a_count_that_can_show_the_matches_is_paid_by_the_grant_that_may_see_them() {
    let grants = [rights(&[Count, Sum], None), rights(&[Intersect], None)];
    let payer = |kind, protocol| Rights::paying(&grants, |rights| rights, kind, protocol);
    assert_eq!(payer(Count, Protocol::Shares), Some(&grants[0]));
    assert_eq!(payer(Count, Protocol::Filter), Some(&grants[1]));
    assert_eq!(payer(Intersect, Protocol::Bins), Some(&grants[1]));
}
