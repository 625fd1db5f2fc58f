//! Taking keys out of one bundle and putting others in, for several bins side by side.
//!
//! Let `K` vanish on the points that stay. Adding `Q·K` to an interpolant changes nothing there,
//! and `Q` is chosen so that the sum passes through the points that enter. If fewer enter than
//! leave, the sum is then reduced modulo the new vanishing polynomial. Each edit so costs time
//! linear in the degree. The result is the one interpolant of the present points, and holds no
//! trace of the others.

use bytemuck::{cast_slice, cast_slice_mut};
use pulp::{Arch, Simd, WithSimd};

use super::field::{Column, Field, residue};
use super::shape::BinsShape;
use super::table::BinTable;
use crate::error::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Delete = 0,
    /// Gives a stored key new values.
    Replace = 1,
    Insert = 2,
    /// Only finds a stored key's bundle, for the sake of other polynomials.
    Keep = 3,
}

#[derive(Clone, Copy)]
pub(super) struct Edit<'a> {
    pub number: usize,
    pub action: Action,
    /// One for each table. The first is the point.
    pub values: &'a [[u8; 3]],
}

/// Some edits for each lane.
type Lanes<'a> = Vec<Vec<Edit<'a>>>;

impl Action {
    pub const ALL: [Self; 4] = [Self::Delete, Self::Replace, Self::Insert, Self::Keep];
}

impl Edit<'_> {
    #[inline(always)]
    fn value(&self, table: usize) -> u32 {
        let [low, middle, high] = self.values[table];
        u32::from_le_bytes([low, middle, high, 0])
    }
}

/// Which of the edits a bundle takes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Choice {
    /// Those that it can. The tables must start with all the slices, which decide that.
    Possible,
    /// All, since it has been decided. Of the slices, only the first need be among the tables.
    All,
}

/// Makes some of each bin's edits in one bundle's `tables`, and returns their numbers.
pub(super) fn edit_bundle(
    shape: &BinsShape,
    bins: &[Vec<Edit>],
    choice: Choice,
    tables: &mut [BinTable],
) -> Result<Vec<usize>> {
    Arch::new().dispatch(Job { shape, bins, choice, tables })
}

struct Job<'a> {
    shape: &'a BinsShape,
    bins: &'a [Vec<Edit<'a>>],
    choice: Choice,
    tables: &'a mut [BinTable],
}

/// As many bins as there are lanes.
struct Group<S: Simd> {
    field: Field<S>,
    /// The vanishing polynomial, and then each interpolant.
    polynomials: Vec<Column<S>>,
    /// How many points each lane has.
    sizes: Vec<usize>,
}

impl WithSimd for Job<'_> {
    type Output = Result<Vec<usize>>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Result<Vec<usize>> {
        let mut taken = Vec::new();
        for (number, edits) in self.bins.chunks(S::F64_LANES).enumerate() {
            if edits.iter().all(Vec::is_empty) {
                continue;
            }
            let first_bin = number * S::F64_LANES;
            let mut group = Group::read(Field(simd), self.tables, first_bin)?;
            let but = |action| {
                let others = |edits: &Vec<_>| {
                    edits.iter().copied().filter(|edit: &Edit| edit.action != action).collect()
                };
                edits.iter().map(others).collect::<Lanes>()
            };
            let (leaving, entering) = match self.choice {
                Choice::Possible => group.decide(self.shape, edits, &mut taken),
                Choice::All => (but(Action::Insert), but(Action::Delete)),
            };
            let chosen = || leaving.iter().chain(&entering).flatten();
            taken.extend(chosen().map(|edit| edit.number));
            // While the keys stay the same, so do the polynomials of their slices.
            let first_changed = match self.choice {
                _ if chosen().next().is_none() => continue,
                _ if chosen().any(|edit| edit.action != Action::Replace) => 0,
                Choice::Possible => self.shape.slices,
                Choice::All => 1,
            };
            group.change(&leaving, &entering, first_changed.max(1));
            let tables = self.tables.iter_mut().zip(&group.polynomials).skip(first_changed);
            for (table, column) in tables {
                table.write_bins(first_bin, S::F64_LANES, cast_slice(column));
            }
        }
        self.tables.iter_mut().for_each(BinTable::trim);
        Ok(taken)
    }
}

impl<S: Simd> Group<S> {
    #[inline(always)]
    fn read(field: Field<S>, tables: &[BinTable], first_bin: usize) -> Result<Self> {
        let mut polynomials = Vec::new();
        for table in tables {
            let mut column = field.zeros(table.rows());
            table.read_bins(first_bin, S::F64_LANES, cast_slice_mut(&mut column));
            polynomials.push(column);
        }
        let mut sizes = Vec::new();
        for lane in 0..S::F64_LANES {
            let highest = |column: &Column<S>| {
                (0..column.len()).rfind(|row| Field::<S>::get(column, *row, lane) != 0.0)
            };
            let (vanishing, others) = polynomials.split_first().expect("at least one");
            let size = highest(vanishing).filter(|size| {
                Field::<S>::get(vanishing, *size, lane) == 1.0
                    && others.iter().all(|other| highest(other) < Some(*size))
            });
            let damaged = || Error::damaged("a bin's polynomials do not belong together");
            sizes.push(size.ok_or_else(damaged)?);
        }
        // A table leaves out the rows of zeros at its end.
        let most = sizes.iter().copied().max().expect("a lane");
        for (position, column) in polynomials.iter_mut().enumerate() {
            column.resize(most + usize::from(position == 0), field.0.splat_f64s(0.0));
        }
        Ok(Self { field, polynomials, sizes })
    }

    /// The edits whose points leave the bundle, and those whose points enter. A replacement is both.
    /// The numbers of those that it finds and keeps go to `kept`.
    #[inline(always)]
    fn decide<'a>(
        &self,
        shape: &BinsShape,
        edits: &[Vec<Edit<'a>>],
        kept: &mut Vec<usize>,
    ) -> (Lanes<'a>, Lanes<'a>) {
        let (field, get) = (self.field, Field::<S>::get);
        let at_points = field.evaluate(&[&self.polynomials[0]], &values(field, edits, 0)).remove(0);
        let mut roots: Lanes = vec![Vec::new(); S::F64_LANES];
        for (lane, edits) in edits.iter().enumerate() {
            for (row, edit) in edits.iter().enumerate() {
                if edit.action != Action::Insert && get(&at_points, row, lane) == 0.0 {
                    roots[lane].push(*edit);
                }
            }
        }
        let links = Vec::from_iter(&self.polynomials[1..shape.slices]);
        let links = field.evaluate(&links, &values(field, &roots, 0));

        let (mut leaving, mut entering) = (Lanes::new(), Lanes::new());
        for (lane, edits) in edits.iter().enumerate() {
            let (mut out, mut out_points) = (Vec::new(), Vec::new());
            for (row, edit) in roots[lane].iter().enumerate() {
                let agrees =
                    |slice: usize| residue(get(&links[slice - 1], row, lane)) == edit.value(slice);
                // Two keys may have the same sub-item, which is then in a bundle for each.
                if !(1..shape.slices).all(agrees) || out_points.contains(&edit.value(0)) {
                    continue;
                }
                if edit.action == Action::Keep {
                    kept.push(edit.number);
                } else {
                    out.push(*edit);
                    out_points.push(edit.value(0));
                }
            }
            let mut new: Vec<_> =
                out.iter().copied().filter(|edit| edit.action == Action::Replace).collect();
            let mut new_points: Vec<_> = new.iter().map(|edit| edit.value(0)).collect();
            let room = shape.degree - (self.sizes[lane] - out.len());
            for (row, edit) in edits.iter().enumerate() {
                let point = edit.value(0);
                if edit.action == Action::Insert
                    && new.len() < room
                    && (get(&at_points, row, lane) != 0.0 || out_points.contains(&point))
                    && !new_points.contains(&point)
                {
                    new.push(*edit);
                    new_points.push(point);
                }
            }
            leaving.push(out);
            entering.push(new);
        }
        (leaving, entering)
    }

    /// Changes the vanishing polynomial, and the interpolants from position `first` on.
    #[inline(always)]
    fn change(&mut self, leaving: &Lanes, entering: &Lanes, first: usize) {
        let (field, simd) = (self.field, self.field.0);
        let counts = |lanes: &Lanes| lanes.iter().map(Vec::len).collect::<Vec<_>>();
        let each = |a: &[usize], b: &[usize], both: fn(usize, usize) -> usize| {
            a.iter().zip(b).map(|(a, b)| both(*a, *b)).collect::<Vec<_>>()
        };
        let one_more = |counts: &[usize]| each(counts, counts, |count, _| count + 1);
        let (left, entered) = (counts(leaving), counts(entering));
        let stayed = each(&self.sizes, &left, |size, left| size - left);
        let (slices, interpolants) = self.polynomials.split_at_mut(first);

        // Reversed, polynomials of any degrees divide as power series do.
        let mut reversed = field.reversed(&slices[0], &one_more(&self.sizes), usize::MAX);
        field.divide(&mut reversed, &field.leaf(&values(field, leaving, 0), &[]).0);
        let kept = field.reversed(&reversed, &one_more(&stayed), usize::MAX);

        // `Q` must be `(y - P) / K` at each point that enters, and 0 in the unused rows.
        let points = values(field, entering, 0);
        let mut gaps = field.evaluate(&Vec::from_iter(interpolants.iter().chain([&kept])), &points);
        let mut inverses = gaps.pop().expect("those of `K`");
        field.fill_unused(&mut inverses, &entered, 1.0);
        field.invert_all(&mut inverses);
        field.fill_unused(&mut inverses, &entered, 0.0);
        for (position, gaps) in (first..).zip(&mut gaps) {
            for (row, value) in values(field, entering, position).into_iter().enumerate() {
                gaps[row] = field.multiply(simd.sub_f64s(value, gaps[row]), inverses[row]);
            }
        }
        let solved = field.through(&entered, &points, &mut gaps);
        let factor = field.factor(&kept);
        for (interpolant, solved) in interpolants.iter_mut().zip(&solved[1..]) {
            field.add_product(interpolant, &field.reversed(solved, &entered, usize::MAX), &factor);
            field.reduce_all(interpolant);
        }
        let new_roots = field.reversed(&solved[0], &one_more(&entered), usize::MAX);
        slices[0] = field.sum_of_products(&[(&new_roots, &kept)]);

        let surplus = each(&left, &entered, usize::saturating_sub);
        let Some(most) = surplus.iter().copied().max().filter(|most| *most > 0) else { return };
        let new_sizes = each(&stayed, &entered, |stayed, entered| stayed + entered);
        let divisor = field.reversed(&slices[0], &one_more(&new_sizes), most);
        let factor = field.factor(&slices[0]);
        for interpolant in interpolants {
            let mut top = field.reversed(interpolant, &self.sizes, most);
            field.divide(&mut top, &divisor);
            let mut quotient = field.reversed(&top, &surplus, usize::MAX);
            for coefficient in &mut quotient {
                *coefficient = simd.neg_f64s(*coefficient);
            }
            field.add_product(interpolant, &quotient, &factor);
            field.reduce_all(interpolant);
        }
    }
}

/// One value of each edit, with zeros in the rows that a lane does not use.
#[inline(always)]
fn values<S: Simd>(field: Field<S>, lanes: &[Vec<Edit>], table: usize) -> Column<S> {
    let mut column = field.zeros(lanes.iter().map(Vec::len).max().unwrap_or(0));
    for (lane, edits) in lanes.iter().enumerate() {
        for (row, edit) in edits.iter().enumerate() {
            *Field::<S>::cell(&mut column, row, lane) = edit.value(table).into();
        }
    }
    field.reduce_all(&mut column);
    column
}
