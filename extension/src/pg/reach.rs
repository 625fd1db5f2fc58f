//! The users' functions and types that an index's definition reaches, directly or not.
//!
//! `pg_depend` says what an expression or a function in standard SQL uses. It knows nothing of a
//! body that is a string, so there every word that could name something is taken to do so.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_int};
use std::mem::offset_of;

use pgpsi_core::codec::Writer;
use pgrx::pg_sys::SysCacheIdentifier as Cache;
use pgrx::pg_sys::{self, Datum, Oid};

use super::table::{DirectTable, Where};
use super::{Arena, Lock, Snapshot, Type, Value, catalog};

const OPERATOR_CHARACTERS: &str = "+-*/<>=~!@#%^&|`?";

/// Descriptions that stay the same for as long as what they describe behaves the same. They hold
/// OIDs, and so mean nothing in another cluster.
#[derive(Default)]
pub struct Reach {
    /// Of functions, of composite types, and of what each name in a body stands for.
    pub definitions: BTreeSet<Vec<u8>>,
    /// Of each label of an enum.
    pub labels: BTreeSet<Vec<u8>>,
    /// Whether some function has a body that is a string, and a search path of its own.
    pub has_own_path: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Function,
    Operator,
    Type,
}

#[derive(Default)]
struct Walk {
    reach: Reach,
    seen: BTreeSet<(Kind, u32)>,
    queue: Vec<(Kind, Oid)>,
    /// Those of the bodies that are strings, and of the functions' own settings.
    words: BTreeSet<String>,
    /// Whether a function is reached, which can look into a value in ways that printing does not.
    has_code: bool,
}

impl Reach {
    /// Takes no lock on the index or on anything that it reaches.
    pub fn of_index(index: Oid) -> Self {
        Arena::new().scope(|| {
            let mut walk = Walk::default();
            let used = uses(pg_sys::RelationRelationId, index);
            walk.has_code = used.iter().any(|&(kind, _)| kind != Kind::Type);
            if walk.has_code {
                walk.add_all(used);
                // For a search path that has "$user".
                let owner = catalog::relation(index).map(|info| info.owner);
                walk.words.extend(owner.and_then(catalog::role_name));
            }
            walk.add_all(catalog::column_types(index).iter().map(|ty| (Kind::Type, ty.oid)));
            walk.finish()
        })
    }
}

impl Walk {
    fn finish(mut self) -> Reach {
        while !self.queue.is_empty() {
            while let Some((kind, object)) = self.queue.pop() {
                match kind {
                    Kind::Function => self.visit_function(object),
                    Kind::Operator => self.add_all(uses(pg_sys::OperatorRelationId, object)),
                    Kind::Type => self.visit_type(object),
                }
            }
            if self.has_code {
                self.follow_words();
                self.follow_casts();
            }
        }
        self.reach
    }

    fn add_all(&mut self, objects: impl IntoIterator<Item = (Kind, Oid)>) {
        for (kind, object) in objects {
            if is_users(object) && self.seen.insert((kind, object.to_u32())) {
                self.queue.push((kind, object));
            }
        }
    }

    fn visit_function(&mut self, function: Oid) {
        let mut description = Writer::new();
        description.str("function").u32(function.to_u32());
        // SAFETY: that cache holds rows of pg_proc, whose columns are read as the types they have.
        unsafe {
            let cache = Cache::PROCOID as c_int;
            let tuple = pg_sys::SearchSysCache1(cache, function.into());
            if tuple.is_null() {
                return;
            }
            let row = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_proc>(tuple);
            let column = |number: u32, ty| {
                let mut is_null = false;
                let datum = pg_sys::SysCacheGetAttr(cache, tuple, number as i16, &mut is_null);
                (!is_null).then(|| Value::new(datum, Type::new(ty, -1)))
            };
            let text = |value: Option<Value>| value.map_or(String::new(), |v| v.text().into());
            let texts = [
                pg_sys::Anum_pg_proc_prosrc,
                pg_sys::Anum_pg_proc_probin,
                pg_sys::Anum_pg_proc_prosqlbody,
                pg_sys::Anum_pg_proc_proargdefaults,
            ]
            .map(|number| text(column(number, pg_sys::TEXTOID)));
            let settings = column(pg_sys::Anum_pg_proc_proconfig, pg_sys::TEXTARRAYOID);
            let settings: Vec<_> =
                settings.into_iter().flat_map(Value::elements).map(text).collect();
            description.u32(row.prolang.to_u32()).bool(row.proisstrict).bool(row.prosecdef);
            for text in texts.iter().chain(&settings) {
                description.str(text);
            }
            let [body, ..] = &texts;
            self.reach.has_own_path |=
                !body.is_empty() && settings.iter().any(|set| set.starts_with("search_path="));
            self.words.extend(settings.iter().chain([body]).flat_map(|text| words_of(text)));
            if row.prosecdef {
                self.words.extend(catalog::role_name(row.proowner));
            }
            pg_sys::ReleaseSysCache(tuple);
        }
        self.reach.definitions.insert(description.finish());
        self.add_all(uses(pg_sys::ProcedureRelationId, function));
    }

    fn visit_type(&mut self, ty: Oid) {
        // SAFETY: look-ups that tolerate what is missing, in caches of these catalogs' rows. A
        // name ends in a zero.
        let parts = unsafe {
            let name = |name: &pg_sys::NameData| CStr::from_ptr(name.data.as_ptr()).to_bytes();
            match pg_sys::get_typtype(ty) as u8 {
                pg_sys::TYPTYPE_ENUM => {
                    let describe = |label: &pg_sys::FormData_pg_enum| {
                        [&label.oid.to_u32().to_le_bytes(), name(&label.enumlabel)].concat()
                    };
                    self.reach.labels.extend(listed(Cache::ENUMTYPOIDNAME, ty.into(), describe));
                    Vec::new()
                }
                pg_sys::TYPTYPE_COMPOSITE => {
                    let relation = pg_sys::get_typ_typrelid(ty).into();
                    let describe = |field: &pg_sys::FormData_pg_attribute| {
                        let mut description = Writer::new();
                        description.str("field").u32(ty.to_u32()).u16(field.attnum as u16);
                        description.raw(if self.has_code { name(&field.attname) } else { b"" });
                        (field.attnum > 0 && !field.attisdropped)
                            .then(|| (description.finish(), field.atttypid))
                    };
                    let fields = listed(Cache::ATTNUM, relation, describe).into_iter().flatten();
                    let (descriptions, types): (Vec<_>, _) = fields.unzip();
                    self.reach.definitions.extend(descriptions);
                    types
                }
                pg_sys::TYPTYPE_DOMAIN => vec![pg_sys::getBaseType(ty)],
                pg_sys::TYPTYPE_RANGE => vec![pg_sys::get_range_subtype(ty)],
                pg_sys::TYPTYPE_MULTIRANGE => vec![pg_sys::get_multirange_range(ty)],
                _ => vec![pg_sys::get_element_type(ty)],
            }
        };
        self.add_all(parts.into_iter().map(|part| (Kind::Type, part)));
    }

    /// An index's code runs with only `pg_catalog` on its path, so any other schema that it uses
    /// is among the words too. What others make in schemas of their own is not reached.
    fn follow_words(&mut self) {
        let named = self.words.iter().filter_map(|word| catalog::schema(word));
        let schemas: Vec<Oid> = named.chain([pg_sys::PG_CATALOG_NAMESPACE.into()]).collect();
        let mut found = Vec::new();
        for word in &self.words {
            for (kind, object, schema) in objects_named(word, &schemas) {
                let mut description = Writer::new();
                description.str("name").str(word).u32(schema.to_u32()).u32(object.to_u32());
                self.reach.definitions.insert(description.finish());
                found.push((kind, object));
            }
        }
        self.add_all(found);
    }

    /// A cast calls its function without naming it. One to or from a type that is not reached is
    /// never used, and anyone can make such a cast.
    fn follow_casts(&mut self) {
        if !self.seen.iter().any(|&(kind, _)| kind == Kind::Type) {
            return;
        }
        // pg_cast and its columns, which pgrx does not name.
        let casts = DirectTable::open(2605.into(), None, Lock::AccessShare);
        let (source, target, function) = (2, 3, 4);
        let functions = casts.collect(&Snapshot::latest(), &[], |cast| {
            let is_seen = |ty: Oid| {
                // SAFETY: a look-up that tolerates any OID.
                let element = unsafe { pg_sys::get_element_type(ty) };
                [ty, element].iter().any(|ty| self.seen.contains(&(Kind::Type, ty.to_u32())))
            };
            let ends = [source, target].map(|end| cast.value(end).oid());
            let is_used = ends.into_iter().any(is_seen)
                && ends.into_iter().all(|end| is_seen(end) || !is_users(end));
            is_used.then(|| cast.value(function).oid())
        });
        self.add_all(functions.into_iter().flatten().map(|function| (Kind::Function, function)));
    }
}

/// Whether an index's definition names a function, operator or type that is not built in.
pub fn has_users_code(index: Oid) -> bool {
    links_from(pg_sys::RelationRelationId, index).iter().any(|link| kind_of(link.0).is_some())
}

/// What `pg_depend` says that an object uses. A column counts as its type.
fn uses(class: Oid, object: Oid) -> Vec<(Kind, Oid)> {
    let used = links_from(class, object).into_iter().filter_map(|(class, object, column)| {
        match column {
            0 => kind_of(class).map(|kind| (kind, object)),
            // SAFETY: a look-up that tolerates a missing column.
            _ => Some((Kind::Type, unsafe { pg_sys::get_atttype(object, column) })),
        }
    });
    used.collect()
}

/// The catalog, the OID and the column's number of all that an object depends on.
fn links_from(class: Oid, object: Oid) -> Vec<(Oid, Oid, i16)> {
    // pg_depend, its index by dependent object and its columns, which pgrx does not name.
    let links = DirectTable::open(2608.into(), Some(2673.into()), Lock::AccessShare);
    let of_object = [Where::Equal(1, class.into()), Where::Equal(2, object.into())];
    links.collect(&Snapshot::latest(), &of_object, |link| {
        (link.value(4).oid(), link.value(5).oid(), link.value(6).integer() as i16)
    })
}

fn kind_of(class: Oid) -> Option<Kind> {
    match class {
        pg_sys::ProcedureRelationId => Some(Kind::Function),
        pg_sys::OperatorRelationId => Some(Kind::Operator),
        pg_sys::TypeRelationId => Some(Kind::Type),
        _ => None,
    }
}

/// The users' objects of that name in those schemas, each with its schema.
fn objects_named(word: &str, schemas: &[Oid]) -> Vec<(Kind, Oid, Oid)> {
    // Each of the three catalogs starts with these columns.
    #[repr(C)]
    struct Named {
        oid: Oid,
        name: pg_sys::NameData,
        schema: Oid,
    }
    const _: () =
        assert!(offset_of!(Named, schema) == offset_of!(pg_sys::FormData_pg_proc, pronamespace));
    let caches: &[_] = match word.chars().all(|c| OPERATOR_CHARACTERS.contains(c)) {
        true => &[(Kind::Operator, Cache::OPERNAMENSP)],
        false => &[(Kind::Function, Cache::PROCNAMEARGSNSP), (Kind::Type, Cache::TYPENAMENSP)],
    };
    let name = Value::name(word).datum;
    // SAFETY: the first key of each of these caches is a name.
    let all = caches.iter().flat_map(|&(kind, cache)| unsafe {
        listed(cache, name, |row: &Named| (kind, row.oid, row.schema))
    });
    all.filter(|(_, object, schema)| is_users(*object) && schemas.contains(schema)).collect()
}

/// All that could be an identifier or an operator, also inside strings, which `EXECUTE` may run.
fn words_of(text: &str) -> Vec<String> {
    let is_letter = |c: char| c.is_ascii_alphanumeric() || "_$".contains(c) || !c.is_ascii();
    // A dollar sign may be part of a name, or of the quote before one.
    let plain = text.split(|c| !is_letter(c)).flat_map(|word| word.split('$').chain([word]));
    let quoted = text.split('"').filter(|word| word.len() < pg_sys::NAMEDATALEN as usize);
    // A sign may follow an operator without a space.
    let operators = text.split(|c| !OPERATOR_CHARACTERS.contains(c));
    let operators = operators.flat_map(|run| [run, run.trim_end_matches(['+', '-'])]);
    let words = plain.map(str::to_ascii_lowercase).chain(quoted.chain(operators).map(String::from));
    words.filter(|word| !word.is_empty()).collect()
}

fn is_users(object: Oid) -> bool {
    object.to_u32() >= pg_sys::FirstNormalObjectId
}

/// Reads each row of a catalog cache that has that first key.
///
/// # Safety
/// The cache must have more keys than one, and its rows must start with a `Form`.
unsafe fn listed<Form, T>(cache: Cache::Type, key: Datum, read: impl Fn(&Form) -> T) -> Vec<T> {
    // SAFETY: the list and its rows are pinned until it is released.
    unsafe {
        let list = pg_sys::SearchSysCacheList(cache as c_int, 1, key, Datum::null(), Datum::null());
        let rows = (*list).members.as_slice((*list).n_members as usize).iter();
        let items = rows.map(|&row| read(&*pg_sys::heap_tuple_get_struct(&raw mut (*row).tuple)));
        let items = items.collect();
        pg_sys::ReleaseCatCacheList(list);
        items
    }
}
