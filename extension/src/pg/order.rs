//! How a column's values compare, in terms that mean the same on another server.

use std::ffi::{CStr, c_int};

use libsodium_rs::crypto_generichash::generichash;
use pgpsi_core::Result;
use pgpsi_core::codec::{Reader, Writer};
use pgrx::pg_sys::{self, Oid, SysCacheIdentifier};

use super::{Class, Type};
use crate::pg::table::{DirectTable, Where};
use crate::pg::{Lock, Snapshot, catalog, encoding};

#[derive(PartialEq)]
pub enum Order {
    /// The type alone decides.
    OfType,
    Text {
        collation: Collation,
        ignores_case: bool,
    },
    /// An enum's, by a hash of its labels in their order.
    Labels(Vec<u8>),
}

/// A collation by its definition, since its name is a matter of one database.
#[derive(Clone)]
pub struct Collation {
    /// As in `CREATE COLLATION`.
    provider: String,
    locale: String,
    /// For `libc`, which has a second locale for letters and their cases.
    ctype: String,
    rules: String,
    pub is_deterministic: bool,
}

/// A row of `pg_collation` or `pg_database`. Their columns differ from one version to the next.
struct Row {
    cache: SysCacheIdentifier::Type,
    catalog: Oid,
    oid: Oid,
}

impl Order {
    pub fn of(ty: Type, collation: Oid) -> Self {
        // SAFETY: a catalog look-up.
        let element = unsafe { pg_sys::get_element_type(ty.oid) };
        let ty = if element == Oid::INVALID { ty } else { Type::new(element, -1) };
        if collation != Oid::INVALID {
            let ignores_case = ty.class == Class::Citext;
            return Self::Text { collation: Collation::of(collation), ignores_case };
        }
        // SAFETY: a catalog look-up.
        if unsafe { pg_sys::type_is_enum(ty.oid) } { Self::of_enum(ty.oid) } else { Self::OfType }
    }

    fn of_enum(ty: Oid) -> Self {
        let mut writer = Writer::new();
        writer.str("psi/v1/enum-labels");
        enum_labels(ty).iter().for_each(|label| _ = writer.str(label));
        Self::Labels(generichash(&writer.finish(), None, 16).expect("a valid BLAKE2b length"))
    }

    /// Whether values that are not the same text may be equal.
    pub fn is_loose(&self) -> bool {
        matches!(self, Self::Text { collation, ignores_case } if *ignores_case || !collation.is_deterministic)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut writer = Writer::new();
        match self {
            Self::OfType => writer.u8(0),
            Self::Text { collation, ignores_case } => {
                let Collation { provider, locale, ctype, rules, is_deterministic } = collation;
                writer.u8(1).str(provider).str(locale).str(ctype).str(rules);
                writer.bool(*is_deterministic).bool(*ignores_case)
            }
            Self::Labels(hash) => writer.u8(2).bytes(hash),
        };
        writer.finish()
    }

    /// Reads what another server sent.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut reader = Reader::message(bytes);
        let order = match reader.u8()? {
            0 => Self::OfType,
            1 => {
                let collation = Collation {
                    provider: reader.str()?.into(),
                    locale: reader.str()?.into(),
                    ctype: reader.str()?.into(),
                    rules: reader.str()?.into(),
                    is_deterministic: reader.bool()?,
                };
                Self::Text { collation, ignores_case: reader.bool()? }
            }
            2 => Self::Labels(reader.bytes()?.into()),
            _ => return Err(reader.invalid("unknown order of a column")),
        };
        reader.finish().map(|()| order)
    }
}

/// In their order.
pub(super) fn enum_labels(ty: Oid) -> Vec<String> {
    let by_order = Some(pg_sys::EnumTypIdSortOrderIndexId.into());
    let labels = DirectTable::open(pg_sys::EnumRelationId, by_order, Lock::AccessShare);
    let of_type = Where::Equal(pg_sys::Anum_pg_enum_enumtypid as i16, ty.into());
    let last_first = labels.collect(&Snapshot::latest(), &[of_type], |row| {
        row.value(pg_sys::Anum_pg_enum_enumlabel as i16).text().into_owned()
    });
    last_first.into_iter().rev().collect()
}

impl Collation {
    fn of(oid: Oid) -> Self {
        let (row, [provider, locale, old_locale, collate, ctype, rules]) = match oid {
            pg_sys::DEFAULT_COLLATION_OID => (Row::database(), DATABASE_COLUMNS),
            _ => (Row::collation(oid), COLLATION_COLUMNS),
        };
        let text = |column| row.text(column).unwrap_or_default();
        let named = row.text(locale).unwrap_or_else(|| text(old_locale));
        let (provider, locale, ctype) = match (text(provider).as_str(), named.as_str()) {
            ("i", _) => ("icu", named, String::new()),
            ("b", "C") => ("libc", named.clone(), named),
            ("b", _) => ("builtin", named, String::new()),
            _ => ("libc", text(collate), text(ctype)),
        };
        // SAFETY: the collation exists.
        let is_deterministic = unsafe { pg_sys::get_collation_isdeterministic(oid) };
        Self { provider: provider.into(), locale, ctype, rules: text(rules), is_deterministic }
    }

    /// Whether it sorts text in UTF-8 as its bytes.
    pub fn is_bytewise(&self) -> bool {
        let locale = self.locale.to_ascii_lowercase();
        let is_plain = matches!(&*locale, "c" | "posix" | "c.utf-8" | "c.utf8");
        self.provider == "builtin" || self.provider == "libc" && is_plain
    }

    pub fn is_default(&self) -> bool {
        *self == Self::of(pg_sys::DEFAULT_COLLATION_OID)
    }

    /// The name, as SQL writes it, of the oldest collation here that has this definition.
    pub fn local_name(&self) -> Option<String> {
        if self.is_default() {
            return Some("pg_catalog.\"default\"".into());
        }
        let all = DirectTable::open(pg_sys::CollationRelationId, None, Lock::AccessShare);
        // SAFETY: reads the session's state.
        let encodings = [-1, i64::from(unsafe { pg_sys::GetDatabaseEncoding() })];
        let usable = all.collect(&Snapshot::latest(), &[], |row| {
            let column = |number: u32| row.value(number as i16);
            let schema =
                catalog::schema_name(column(pg_sys::Anum_pg_collation_collnamespace).oid());
            let name = catalog::quoted(&column(pg_sys::Anum_pg_collation_collname).text());
            let name = format!("{}.{name}", catalog::quoted(&schema));
            let suits =
                encodings.contains(&column(pg_sys::Anum_pg_collation_collencoding).integer());
            (suits && !schema.starts_with("pg_temp_"))
                .then(|| (column(pg_sys::Anum_pg_collation_oid).oid(), name))
        });
        let same = usable.into_iter().flatten().filter(|(oid, _)| Self::of(*oid) == *self);
        same.min_by_key(|(oid, _)| oid.to_u32()).map(|(_, name)| name)
    }

    /// What `CREATE COLLATION` takes in its parentheses.
    pub fn definition(&self) -> String {
        let mut options = vec![("provider", &self.provider)];
        match self.ctype.is_empty() || self.ctype == self.locale {
            true => options.push(("locale", &self.locale)),
            false => options.extend([("lc_collate", &self.locale), ("lc_ctype", &self.ctype)]),
        }
        options.extend((!self.rules.is_empty()).then_some(("rules", &self.rules)));
        let option = |(name, value): (_, &String)| format!("{name} = {}", catalog::literal(value));
        let loose = (!self.is_deterministic).then(|| "deterministic = false".into());
        options.into_iter().map(option).chain(loose).collect::<Vec<_>>().join(", ")
    }
}

impl PartialEq for Collation {
    fn eq(&self, other: &Self) -> bool {
        // `en_US.UTF-8` is also spelled `en_US.utf8`, and ICU's `en-US` also `en_US`.
        let plain = |locale: &str| match locale {
            "POSIX" => "c".into(),
            "und" => String::new(),
            _ => locale.to_ascii_lowercase().replace("utf-8", "utf8").replace('_', "-"),
        };
        self.provider == other.provider
            && plain(&self.locale) == plain(&other.locale)
            && plain(&self.ctype) == plain(&other.ctype)
            && self.rules == other.rules
            && self.is_deterministic == other.is_deterministic
    }
}

/// The provider, the locale under its names from and before 17, libc's two locales, and the rules.
const COLLATION_COLUMNS: [&CStr; 6] = [
    c"collprovider",
    c"colllocale",
    c"colliculocale",
    c"collcollate",
    c"collctype",
    c"collicurules",
];
const DATABASE_COLUMNS: [&CStr; 6] =
    [c"datlocprovider", c"datlocale", c"daticulocale", c"datcollate", c"datctype", c"daticurules"];

impl Row {
    fn collation(oid: Oid) -> Self {
        Self { cache: SysCacheIdentifier::COLLOID, catalog: pg_sys::CollationRelationId, oid }
    }

    fn database() -> Self {
        // SAFETY: set once, when the backend connects.
        let oid = unsafe { pg_sys::MyDatabaseId };
        Self { cache: SysCacheIdentifier::DATABASEOID, catalog: pg_sys::DatabaseRelationId, oid }
    }

    /// `None` if it is NULL, or this version has no such column.
    fn text(&self, column: &CStr) -> Option<String> {
        let (cache, mut is_null) = (self.cache as c_int, false);
        let (mut output, mut is_varlena) = (Oid::INVALID, false);
        // SAFETY: both caches are keyed by one OID. The row is pinned while it is printed by its
        // column's own function.
        unsafe {
            let number =
                Some(pg_sys::get_attnum(self.catalog, column.as_ptr())).filter(|n| *n > 0)?;
            let ty = pg_sys::get_atttype(self.catalog, number);
            pg_sys::getTypeOutputInfo(ty, &mut output, &mut is_varlena);
            let row = std::ptr::NonNull::new(pg_sys::SearchSysCache1(cache, self.oid.into()))?;
            let datum = pg_sys::SysCacheGetAttr(cache, row.as_ptr(), number, &mut is_null);
            let text = (!is_null).then(|| pg_sys::OidOutputFunctionCall(output, datum));
            pg_sys::ReleaseSysCache(row.as_ptr());
            text.map(|text| encoding::from_c_string(text))
        }
    }
}
