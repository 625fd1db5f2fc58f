//! Operators, and comparing and converting values as SQL does.

use std::cmp::Ordering;
use std::ffi::c_int;
use std::ptr;

use pgrx::pg_sys::{self, Oid};

use super::expr::Expr;
use super::{Class, Type, Value, encoding};

/// An operator where a query uses it.
#[derive(Clone, Copy)]
pub struct Operator {
    pub(super) oid: Oid,
    pub(super) collation: Oid,
}

/// What an operator says of its left operand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    Less,
    AtMost,
    Equal,
    AtLeast,
    Greater,
    Unequal,
}

/// Puts values of one type in their ordinary order.
pub struct Sorter {
    ty: Type,
    function: *mut pg_sys::FmgrInfo,
    collation: Oid,
}

impl Comparison {
    /// The first five are in the order of a B-tree's strategies.
    pub const ALL: [Self; 6] =
        [Self::Less, Self::AtMost, Self::Equal, Self::AtLeast, Self::Greater, Self::Unequal];

    /// What it says of the right operand.
    pub fn reversed(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::AtMost => Self::AtLeast,
            Self::AtLeast => Self::AtMost,
            Self::Greater => Self::Less,
            Self::Equal | Self::Unequal => self,
        }
    }

    pub fn is_range(self) -> bool {
        !matches!(self, Self::Equal | Self::Unequal)
    }
}

impl Operator {
    /// Whether it is the type's ordinary `=`, under a collation that equates nothing more.
    pub fn is_equality_of(self, ty: Type) -> bool {
        self.comparison_of(ty) == Some(Comparison::Equal)
    }

    /// Which of the type's ordinary comparisons it is, if its collation equates nothing more.
    pub fn comparison_of(self, ty: Type) -> Option<Comparison> {
        // SAFETY: the look-up is of a collation that exists.
        let is_strict = self.collation == Oid::INVALID
            || unsafe { pg_sys::get_collation_isdeterministic(self.collation) };
        self.in_family_of(ty).filter(|_| is_strict)
    }

    /// Whether it gives one result for all values that `GROUP BY` on the expression puts together.
    pub fn agrees_with_groups_of(self, expr: Expr) -> bool {
        self.in_family_of(expr.ty()).is_some() && self.collation == expr.collation()
    }

    /// Whether it is an `=` from which the planner derives others.
    pub(super) fn can_merge(self, left: Expr) -> bool {
        // SAFETY: a catalog look-up.
        unsafe { pg_sys::op_mergejoinable(self.oid, left.ty().oid) }
    }

    fn in_family_of(self, ty: Type) -> Option<Comparison> {
        // SAFETY: catalog look-ups, which find no strategy for an invalid operator or family.
        unsafe {
            let of = |operator| {
                let strategy = pg_sys::get_op_opfamily_strategy(operator, ordinary_family(ty));
                Comparison::ALL.get(usize::try_from(strategy - 1).ok()?).copied()
            };
            let is_unequal = || of(pg_sys::get_negator(self.oid)) == Some(Comparison::Equal);
            of(self.oid).or_else(|| is_unequal().then_some(Comparison::Unequal))
        }
    }

    pub fn collation(self) -> Oid {
        self.collation
    }

    /// Whether it is PostgreSQL's own operator of that name.
    pub fn is_builtin(self, name: &str) -> bool {
        self.oid.to_u32() < pg_sys::FirstGenbkiObjectId && self.name() == name
    }

    /// What it is called in a message.
    pub fn construct(self) -> String {
        match self.name().as_str() {
            "~~" => "LIKE".into(),
            "!~~" => "NOT LIKE".into(),
            "~~*" => "ILIKE".into(),
            "!~~*" => "NOT ILIKE".into(),
            name => format!("the operator {name}"),
        }
    }

    fn name(self) -> String {
        // SAFETY: the operator exists, and so has a name.
        unsafe { encoding::from_c_string(pg_sys::get_opname(self.oid)) }
    }
}

impl Expr {
    /// Whether nothing can tell its equal values apart, as `scale` can 1.0 and 1.00.
    pub fn is_same_if_equal(self) -> bool {
        const EQUAL_IMAGE: i16 = 4;
        let ty = self.ty();
        match ty.class() {
            Class::Numeric => return ty.has_modifier(),
            // PostgreSQL vouches for these wrongly, though for intervals only in older releases.
            Class::Char if !ty.has_modifier() => return false,
            _ if ty.oid == pg_sys::INTERVALOID => return false,
            _ => {}
        }
        // SAFETY: entries of the type cache are never freed. A family's function of that number
        // takes a type, and returns a boolean.
        unsafe {
            let entry =
                pg_sys::lookup_type_cache(ty.oid, pg_sys::TYPECACHE_BTREE_OPFAMILY as c_int);
            let (family, input) = ((*entry).btree_opf, (*entry).btree_opintype);
            let function = pg_sys::get_opfamily_proc(family, input, input, EQUAL_IMAGE);
            function != Oid::INVALID
                && pg_sys::OidFunctionCall1Coll(function, self.collation(), input.into()).value()
                    != 0
        }
    }
}

impl Sorter {
    /// `None` if the type has no order.
    pub fn new(ty: Type, collation: Oid) -> Option<Self> {
        // SAFETY: entries of the type cache are never freed.
        unsafe {
            let entry =
                pg_sys::lookup_type_cache(ty.oid, pg_sys::TYPECACHE_CMP_PROC_FINFO as c_int);
            let function = &raw mut (*entry).cmp_proc_finfo;
            ((*function).fn_oid != Oid::INVALID).then_some(Self { ty, function, collation })
        }
    }

    /// NULL equals NULL, and comes last.
    pub fn compare(&self, a: Option<Value>, b: Option<Value>) -> Ordering {
        let (Some(a), Some(b)) = (a, b) else { return a.is_none().cmp(&b.is_none()) };
        assert!(a.ty().is_like(self.ty) && b.ty().is_like(self.ty), "a value of another type");
        // SAFETY: the function takes two values of that type, and returns an `int4`.
        let sign =
            unsafe { pg_sys::FunctionCall2Coll(self.function, self.collation, a.datum, b.datum) };
        (sign.value() as i32).cmp(&0)
    }
}

impl Value {
    /// SQL's cast, under the session's settings. There must be one.
    pub fn cast(self, ty: Type) -> Self {
        let (context, form) = (
            pg_sys::CoercionContext::COERCION_EXPLICIT,
            pg_sys::CoercionForm::COERCE_EXPLICIT_CAST,
        );
        // SAFETY: the parser's state may be null. The result of `evaluate_expr` is a constant of
        // the type, and it is checked not to be NULL.
        unsafe {
            let (from, constant) = (self.ty().oid, self.constant().cast());
            let call = pg_sys::coerce_to_target_type(
                ptr::null_mut(),
                constant,
                from,
                ty.oid,
                -1,
                context,
                form,
                -1,
            );
            assert!(!call.is_null(), "the types have a cast");
            let result = pg_sys::evaluate_expr(call.cast(), ty.oid, -1, Oid::INVALID);
            let result = &*result.cast::<pg_sys::Const>();
            assert!(!result.constisnull, "the cast gives a value");
            Self::new(result.constvalue, ty.without_modifier())
        }
    }

    /// As `<` does for two types without collations, which it must be able to compare.
    pub fn compare(self, other: Self) -> Ordering {
        let (left, right) = (self.ty(), other.ty());
        // SAFETY: a family's first function for two types takes those, and returns an `int4`.
        unsafe {
            let function = pg_sys::get_opfamily_proc(ordinary_family(left), left.oid, right.oid, 1);
            assert!(function != Oid::INVALID, "the types compare");
            let sign =
                pg_sys::OidFunctionCall2Coll(function, Oid::INVALID, self.datum, other.datum);
            (sign.value() as i32).cmp(&0)
        }
    }

    pub(super) fn constant(self) -> *mut pg_sys::Const {
        let (ty, (length, by_value, _)) = (self.ty().oid, self.ty().storage());
        // SAFETY: the datum is of the type described.
        unsafe {
            pg_sys::makeConst(ty, -1, Oid::INVALID, length.into(), self.datum, false, by_value)
        }
    }
}

/// The family of the type's default B-tree operators, or an invalid one.
fn ordinary_family(ty: Type) -> Oid {
    // SAFETY: entries of the type cache are never freed.
    unsafe {
        (*pg_sys::lookup_type_cache(ty.oid, pg_sys::TYPECACHE_BTREE_OPFAMILY as c_int)).btree_opf
    }
}
