//! From rows of a table to the core's changes. No value makes this fail.

use std::borrow::Cow;
use std::cell::RefCell;
use std::rc::Rc;

use ethnum::I256;
use pgpsi_core::key::{Decimal, Digest, KeySchema, Survey};
use pgpsi_core::store::{Amount, Cell, Layout, Sign, SumType};

use super::keys;
use crate::pg::projection::{Projection, TableRow};
use crate::pg::text_form::Printer;
use crate::pg::{Class, Relation, Value};

/// Encodes the changes of one index, for as long as the memory context it was made in lasts.
pub struct Encoder {
    layout: Layout,
    projection: Projection,
    /// One for each INCLUDE column; `None` where nothing is printed.
    printers: Vec<Option<Printer>>,
    /// Counts the keys of a build.
    survey: Option<Rc<RefCell<Survey>>>,
}

/// All that an index keeps of a row.
#[derive(PartialEq)]
struct Image<'a> {
    digest: Option<Digest>,
    cells: Vec<(Amount, Option<Cow<'a, [u8]>>)>,
}

impl Encoder {
    pub fn new(index: &Relation, layout: Layout) -> Self {
        let projection = Projection::new(index);
        let included = projection.types().skip(index.key_count());
        let prints = |class| layout.max_join_bytes > 0 && class != Class::Bytea;
        let printers = included.map(|ty| prints(ty.class()).then(|| Printer::new(ty))).collect();
        Self { layout, projection, printers, survey: None }
    }

    pub fn surveyed_by(self, survey: Option<Rc<RefCell<Survey>>>) -> Self {
        Self { survey, ..self }
    }

    /// Appends what it takes to replace `old` by `new`, and returns how many changes that is.
    pub fn encode(&self, old: Option<TableRow>, new: Option<TableRow>, out: &mut Vec<u8>) -> u64 {
        let [old, new] = [old, new].map(|row| self.projection.apply(row?));
        if old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| are_identical(old, new)) {
            return 0;
        }
        let [old, new] =
            [&old, &new].map(|values| values.as_deref().map(|values| self.image(values)));
        if old == new {
            return 0;
        }
        let mut count = 0;
        for (sign, image) in [(Sign::Delete, old), (Sign::Insert, new)] {
            let Some(Image { digest, cells }) = &image else { continue };
            let cells = cells
                .iter()
                .map(|(amount, shown)| Cell { amount: *amount, join_value: shown.as_deref() });
            self.layout.encode_change(sign, *digest, &cells.collect::<Vec<_>>(), out);
            count += 1;
        }
        count
    }

    fn image<'a>(&self, values: &'a [Option<Value>]) -> Image<'a> {
        let (key, included) = values.split_at(self.layout.key.columns().len());
        let digest = match &self.survey {
            Some(survey) => keys::digest_surveyed(&mut survey.borrow_mut(), key),
            None => digest(&self.layout.key, key),
        };
        let Some(digest) = digest else {
            return Image { digest: None, cells: Vec::new() };
        };
        let columns = self.layout.values.iter().zip(&self.printers);
        let cells = included.iter().zip(columns).map(|(value, (column, printer))| match value {
            None => (Amount::Zero, None),
            Some(value) => (
                column.sum.map_or(Amount::Zero, |sum| amount(value, sum)),
                self.shown(value, printer.as_ref()),
            ),
        });
        Image { digest: Some(digest), cells: cells.collect() }
    }

    fn shown<'a>(&self, value: &'a Value, printer: Option<&Printer>) -> Option<Cow<'a, [u8]>> {
        if self.layout.max_join_bytes == 0 {
            return None;
        }
        if value.size() > Layout::MAX_KEY_BYTES {
            // It is not even read: all that is kept of such a value is that it is too long.
            return Some(vec![0; Layout::MAX_KEY_BYTES + 1].into());
        }
        Some(match printer.map(|printer| printer.print(value)) {
            None => value.bytes().into(),
            Some(Cow::Borrowed(text)) => text.as_bytes().into(),
            Some(Cow::Owned(text)) => text.into_bytes().into(),
        })
    }
}

/// The digest of a key whose parts all have key types.
pub fn digest(schema: &KeySchema, key: &[Option<Value>]) -> Option<Digest> {
    keys::with_parts(key, |parts| schema.digest(parts))
}

fn amount(value: &Value, sum: SumType) -> Amount {
    // A float has the digits that a cast to numeric would give it.
    let text = match value.ty().class() {
        Class::Numeric => value.text(),
        Class::Float4 => format!("{:.*e}", f32::DIGITS as usize - 1, value.float()).into(),
        Class::Float8 => format!("{:.*e}", f64::DIGITS as usize - 1, value.float()).into(),
        _ => return Amount::Units(I256::from(value.integer())),
    };
    Decimal::parse_rounded(&text, sum.scale)
        .map_or(Amount::NotFinite, |decimal| Amount::Units(decimal.units))
}

fn are_identical(old: &[Option<Value>], new: &[Option<Value>]) -> bool {
    old.iter().zip(new).all(|pair| match pair {
        (Some(old), Some(new)) => old.is_identical(*new),
        (old, new) => old.is_none() && new.is_none(),
    })
}
